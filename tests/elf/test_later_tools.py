"""An edited binary runs after any sequence of other tools, wherever the unedited one would.

Each case is a linker, an architecture and a kind of binary. Its flags and its sequences of tools are drawn
from a seed. `make test-edits` runs every case with many seeds, and a plain run takes a sample.
"""

import itertools
import os
import random
import shutil
import subprocess
import zipfile

import pytest

from manywheel.elf.image import BytesSource
from manywheel.repair.edit import patch_binary
from manywheel.repair.plan import BinaryEdit
from tests.support.inputs import WHEELS, published
from tests.support.project import ARCH, without_section_table
from tests.support.toolchains import linker_flag
from tests.support.tools import tool

CASES = list(
    itertools.product(
        ["bfd", "gold", "lld", "mold"],
        ["x86_64", "aarch64", "s390x"],
        ["library", "pie", "non-pie", "bare-library", "bare-non-pie"],  # a bare file has no section table
    )
)
SEQUENCES, STEPS = 5, 6
CHOICES = [
    ["", "-g", "-s"],
    ["", "-Wl,--hash-style=sysv", "-Wl,--hash-style=both"],
    ["", "-Wl,-z,now", "-Wl,-z,norelro"],
    ["", "", "-Wl,-z,max-page-size=0x10000"],
    ["", "", "-Wl,--build-id=none"],
    ["", "-Wl,-rpath,/b"],
    ["", "", "-DOWN_NOTE"],  # which cannot slide, so there is no room for another program header
    ["-DBSS=1", "-DBSS=3000", "-DBSS=100000"],
]
SOURCE = """
#include <stdio.h>
int b_value(void);
#ifdef OWN_NOTE
__attribute__((section(".note.own"), aligned(4))) const struct { int sizes[3]; char owner[4]; int value; }
#else
const struct { int sizes[3]; char owner[4]; int value; }
#endif
    own = {{4, 4, 1}, "own", 10};
char zeros[BSS]; __thread int mine = 5; static int made; int *const table[] = {&made};
__attribute__((constructor)) static void make(void) { *table[0] = 20 + ((const volatile int *)&own)[4]; }
int a_value(void) {
    int sum = b_value() + mine + made;
    for (int at = 0; at < BSS; at++) sum += zeros[at]++;
    return sum;
}
"""
MAIN = '#include <stdio.h>\nint a_value(void); int main(void) { printf("%d", a_value()); }'


@pytest.fixture(scope="module")
def old_patchelfs(tmp_path_factory):
    programs = []
    for version in ("0.14", "0.17"):
        with zipfile.ZipFile(published("patchelf-*", WHEELS / f"patchelf-{version}")) as wheel:
            (name,) = (
                name for name in wheel.namelist() if name.endswith(("/bin/patchelf", "/scripts/patchelf"))
            )
            programs.append(wheel.extract(name, tmp_path_factory.mktemp(f"patchelf-{version}-")))
        os.chmod(programs[-1], 0o755)
    return programs


def tools(arch):
    """Each command changes the file whose name is added to it. PATH stands for a longer search path."""
    gnu = "" if arch == ARCH else f"{arch}-linux-gnu-"
    return [
        [f"{gnu}strip"],
        [f"{gnu}strip", "--strip-debug"],
        [f"{gnu}objcopy"],
        [f"{gnu}objcopy", "--add-gnu-debuglink=debug"],
        ["llvm-strip"],
        ["llvm-objcopy", "--remove-section=.comment"],
        ["eu-strip"],
        ["patchelf", "--set-rpath", "PATH"],
        ["patchelf", "--force-rpath", "--set-rpath", "PATH"],
        ["patchelf", "--add-needed", "libm.so.6"],
        ["repair"],
        ["repair"],
    ]


class Subject:
    """A program that prints 36, and the binary under test, which is that program or its library."""

    def __init__(self, project, linker, arch, kind, flags):
        project.cc = "gcc" if arch == ARCH else f"{arch}-linux-gnu-gcc"
        self.folder, self.arch = project.lib, arch
        (project.root / "versions").write_text("V1 { global: *_value; };")
        versions = f"-Wl,--version-script={project.root}/versions"
        b = project.library("libb.so", versions)
        flags = [linker_flag(linker, arch, project.root), *flags]
        self.program = self.path = self.folder / "run"
        if kind.endswith("library"):
            self.path = self.folder / "liba.so"
            project.compile(self.path, SOURCE, "-shared", versions, *flags, needs=[b], rpath="")
            project.compile(self.program, MAIN, needs=[self.path], rpath="$ORIGIN")
        else:
            flags += ["-pie"] if kind == "pie" else ["-fno-pic", "-no-pie"]
            project.compile(self.program, SOURCE + MAIN, *flags, needs=[b], rpath="")
        # A bare file gets no help from the tools, which need sections.
        self.content = (without_section_table if "bare" in kind else bytes)(self.path.read_bytes())
        (self.folder / "debug").write_text("debug")
        (self.folder / "built").mkdir()
        shutil.copy(b, self.folder / "built")
        b.rename(self.folder / "libb-0123456789.so")

    def first_failure(self, sequence, is_edited):
        """Return the number of steps after which something fails, and what, or None."""
        self.path.write_bytes(self.content)
        for number, step in enumerate([["repair"], *sequence]):
            path = f"/{'x' * 40 * (number + 1)}:$ORIGIN"
            if step != ["repair"]:
                command = [tool(step[0]), *(path if word == "PATH" else word for word in step[1:]), self.path]
                done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
                if done.returncode:
                    return number, done.stderr
            elif is_edited and not self.repair(path):
                return number, "our editor left it to patchelf"
            if (said := self.run(is_edited)) != "36":
                return number, said
        return None

    def repair(self, path):
        edit = BinaryEdit(rpath=tuple(path.split(":")), replace_needed={"libb.so": "libb-0123456789.so"})
        if patched := patch_binary(BytesSource(self.path.read_bytes()), self.path.name, edit):
            self.path.write_bytes(patched.read(0, patched.size))
        return bool(patched)

    def run(self, is_edited):
        qemu = [] if self.arch == ARCH else [tool(f"qemu-{self.arch}"), "-L", f"/usr/{self.arch}-linux-gnu"]
        variables = {} if is_edited else {"LD_LIBRARY_PATH": str(self.folder / "built")}
        command = [*qemu, self.program]
        done = subprocess.run(
            command, env=variables, capture_output=True, errors="replace", check=False, timeout=60
        )
        return done.stdout + done.stderr + (f"exit status {done.returncode}" if done.returncode else "")


def seeded_cases():
    first = int(os.environ.get("FIRST_SEED", "0"))
    for number, case in enumerate(CASES):
        for seed in range(first, first + 10):
            # Since 3 and 5 have no common factor with 4, the sample has each architecture with each kind.
            marks = () if seed == first and number % 4 == 0 else pytest.mark.exhaustive
            yield pytest.param(*case, seed, marks=marks)


@pytest.mark.parametrize(("linker", "arch", "kind", "seed"), list(seeded_cases()))
def test_an_edited_binary_runs_wherever_the_unedited_one_would(
    project, old_patchelfs, linker, arch, kind, seed
):
    chance = random.Random(f"{linker} {arch} {kind} {seed}")
    flags = [flag for choice in CHOICES if (flag := chance.choice(choice))]
    if arch == "s390x" and linker in ("lld", "mold"):  # their old-style hash table does not load there
        flags = [flag for flag in flags if "sysv" not in flag]
    subject = Subject(project, linker, arch, kind, flags)
    assert subject.first_failure([], is_edited=False) is None
    usable = [step for step in tools(arch) if "bare" not in kind or step[0].startswith(("llvm", "repair"))]
    sequences = [chance.choices(usable, k=STEPS) for _ in range(SEQUENCES)]
    # An old patchelf runs only once, since a second run often breaks even a file that was never edited.
    for program in old_patchelfs if "bare" not in kind else ():
        before, after = chance.choices([step for step in usable if "strip" in step[0]], k=2)
        sequences.append([before, [program, "--set-rpath", "PATH"], after][chance.randrange(2) :])
    for sequence in sequences:
        if failure := subject.first_failure(sequence, is_edited=True):
            steps = sequence[: failure[0]]
            assert steps, failure[1]
            assert subject.first_failure(steps, is_edited=False), f"{failure[1]} after {steps} with {flags}"


@pytest.mark.parametrize("change", [["--set-rpath", "PATH"], ["--add-needed", "libm.so.6"]])
@pytest.mark.parametrize("before", [[], [["strip"]]])
def test_a_non_pie_program_survives_an_old_patchelf_and_then_strip(project, old_patchelfs, change, before):
    subject = Subject(project, "bfd", ARCH, "non-pie", ["-DBSS=1"])
    for program in old_patchelfs:
        assert subject.first_failure([*before, [program, *change], ["strip"]], is_edited=True) is None
