"""A short, repeatable run of each fuzz target, and inputs that a mutator is unlikely to hit."""

import os
import sys

import pytest

from fuzz import targets
from fuzz.seeds import SEEDS
from manywheel.elf import dynamic as dt
from manywheel.elf.image import BytesSource
from manywheel.elf.read import read_elf
from manywheel.elf.synthesize import tiny_library
from tests.support.hostile import TARGET
from tests.support.tools import REPOSITORY, run

RUNS = {
    "zip": 120,
    "sdist": 300,
    "wheel": 25,
    "elf": 800,
    "binary": 35,
    "fatbin": 300,
    "hip": 500,
    "sycl": 500,
    "config": 80,
    "pins": 40,
    "deflate": 300,
    "edit": 100,
    "loose": 300,
    "setup-py": 10,
    "cmake": 10,
    "pyproject": 20,
    "version": 200,
    "page": 50,
    "manifest": 200,
    "tools": 200,
    "machine": 100,
}
DIGITS = "9" * 5000  # more than Python converts to a number
DEEP = "(" * 5000
NESTED = "(os_name == 'posix' and "


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_seeded_run(target):
    env = {**os.environ, "PYTHONPATH": str(REPOSITORY), "PYTHONHASHSEED": "0"}
    done = run(sys.executable, "-m", "fuzz.worker", "seeded", target, RUNS[target], ".", env=env)
    assert f"{RUNS[target]} runs, 0 distinct failures" in done.stdout


def test_the_editor_accepts_its_seeds_while_they_are_undamaged():
    # The one that needs a file on disk is a program whose former section table now counts as appended data.
    (left,) = (seed for seed in SEEDS["edit"]() if not targets.edit_twice(seed))
    assert read_elf(BytesSource(left)).trailer_size


def metadata(lines, version="1"):
    return {"p-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: p\nVersion: {version}\n{lines}\n"}


def sbom(components):
    start = '{"metadata": {"properties": [{"name": "manywheel:format", "value": "1"}], "tools": 1}'
    return {"p-1.dist-info/sboms/manywheel.cdx.json": f'{start}, "components": {components}}}'}


WHEELS = {
    "a deep preload": {"p/_manywheel_preload.py": "FORMAT = " + "-" * 5000 + "1"},
    "a deeper preload": {"p/_manywheel_preload.py": "FORMAT = " + "-" * 50_000 + "1"},
    "a file where a folder must go": {"p-1.dist-info/RECORD/x": ""},
    "a deep SBOM": sbom("[" * 50_000),
    "an SBOM with odd references": sbom('[{"bom-ref": [1]}, {"bom-ref": 1}, {"bom-ref": "a"}]'),
    "a codec that is not for text": {"p/__init__.py": "# coding: hex\n"},
    "a NUL in a source": {"p/__init__.py": '"""\0"""\0'},
    "a deep marker": metadata(f"Requires-Dist: a; {DEEP}"),
    **{
        f"a sound marker {depth} deep": metadata(
            f"Requires-Dist: torch; {NESTED * depth}os_name == 'posix'{')' * depth}"
        )
        for depth in (250, 350, 450)
    },
    "a marker that compares nothing": metadata('Requires-Dist: torch; os_name ~= "posix"'),
    "a marker without a variable": metadata('Requires-Dist: torch; "a" == "b"'),
    "a marker with a lock file's variable": metadata('Requires-Dist: torch; "a" in extras'),
    "a marker that is not a string": metadata('Requires-Dist: torch; os_name == "\\x"'),
    "a long version": metadata("", DIGITS),
    "a long version in a requirement": metadata(f"Requires-Dist: nvidia-cuda-runtime=={DIGITS}"),
    "a long version in a marker": metadata(f'Requires-Dist: torch; python_version > "{DIGITS}"'),
    "a long Python version": metadata(f"Requires-Python: >={DIGITS}"),
    "a long tag": {
        "p-1.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: cp3{DIGITS}-none-manylinux_2_{DIGITS}_x\n"
    },
    "a long module suffix": {f"p/e.cpython-3{DIGITS[:4000]}-x86_64-linux-gnu.so": ""},
}


@pytest.mark.parametrize("case", WHEELS)
def test_an_odd_wheel(case):
    members = {**targets.DIST_INFO, "p/__init__.py": b""} | {n: t.encode() for n, t in WHEELS[case].items()}
    targets.wheel(targets.MEMBER_MARK.join(name.encode() + b"\n" + text for name, text in members.items()))


@pytest.mark.parametrize(
    "text", [f"libcudart.so.{DIGITS}", "libcudart.so.²", "", "/", "a/" * 3000, "\udcff"], ids=range(6)
)
@pytest.mark.parametrize("tag", [dt.DT_NEEDED, dt.DT_RPATH])
def test_an_odd_name_in_a_binary(tag, text):
    targets.binary(tiny_library(TARGET, 0, [(dt.DT_NEEDED, "liba.so"), (tag, text)]))


def test_a_long_symbol_version(project):
    script = project.root / "versions"
    script.write_text(f"GLIBC_2.{DIGITS} {{ global: *; }};")
    libm = project.library("libm.so.6", f"-Wl,--version-script={script}")
    targets.binary(project.extension(needs=[libm], rpath="").read_bytes())


CONFIG = "project: p\npython: 3.12\ntargets: {accelerator: cpu}\n"


@pytest.mark.parametrize(
    "text",
    [
        f"format: {DIGITS}",
        f"repair: {{max_size: {DIGITS}}}",
        f"repair: {{require: 'a; {DEEP}'}}",
        f"repair: {{cuda_arch: {DIGITS}.0}}",
        CONFIG.replace("3.12", f"3.{DIGITS}"),
        CONFIG.replace("cpu", f"cuda, version: {DIGITS}.0, image: x"),
        CONFIG.replace("cpu", f"cuda, version: 13.0, cuda_arch: {DIGITS}.0"),
        CONFIG + f"torch: 2.{DIGITS}",
    ],
    ids=range(8),
)
def test_an_odd_config(text):
    targets.config_file(text.encode())


def test_an_ld_so_conf_that_includes_itself_under_another_name():
    targets.machine_file(b"include ./ld.so.conf")


def test_a_name_far_past_the_end_of_the_string_table():
    content = tiny_library(TARGET, 0, [(dt.DT_RPATH, "/a"), (dt.DT_RPATH, "/b")])
    first = content.index(dt.DT_RPATH.to_bytes(8, "little")) + 8
    targets.edit(content[:first] + bytes([0xFF] * 8) + content[first + 8 :])
