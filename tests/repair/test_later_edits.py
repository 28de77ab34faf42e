"""What `repair` writes keeps working when conda, Nix or PyInstaller edit it again."""

import shutil
import zipfile

import pytest

from tests.support.project import ARCH, PYTHON, extract, without_section_table
from tests.support.toolchains import linker_flag
from tests.support.tools import run, tool


def unpacked(report):
    folder = report["path"].parent / "unpacked"
    shutil.rmtree(folder, ignore_errors=True)
    with zipfile.ZipFile(report["path"]) as archive:
        archive.extractall(folder)
    (folder / "p/run").chmod(0o755)
    return folder


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_a_repaired_wheel_loads_after_patchelf_and_strip(project, linker):
    flag = linker_flag(linker, ARCH, project.root)
    project.extension(None, flag, needs=[project.library("liba.so", flag, value=7)], rpath="")
    installed = project.install(project.repair(f"--ldpaths={project.lib}")["path"])
    for binary in (installed.site / "p/e.so", *(installed.site / "p.libs").iterdir()):
        run(tool("patchelf"), "--set-rpath", f"/{'x' * 99}:$ORIGIN/../p.libs", binary)
        run("strip", binary)
    assert installed.value() == 7


def test_a_bundled_library_can_be_stripped_and_bundled_again(project):
    library = project.library("liba.so", "-g", value=7)
    project.extension(needs=[library], rpath="")
    for number in range(3):
        report = project.repair(f"--ldpaths={library.parent}", f"--lib-dir=p/libs{number}", "--rename=liba*")
        assert len(report["bundled"]) == 1
        library = extract(report["path"], f"p/libs{number}/liba*")
        project.files["p/e.so"] = extract(report["path"], "p/e.so")
        run("strip", library, project.files["p/e.so"])
    project.files[f"p/libs{number}/{library.name}"] = library
    assert project.install(project.wheel()).value() == 7


def test_a_second_repair_can_strip_what_the_first_has_edited(project):
    project.extension(None, "-g", needs=[project.library("liba.so", "-g", value=7)], rpath="")
    first = project.repair(f"--ldpaths={project.lib}")
    second = project.repair("--strip", "-w", "again", wheel=first["path"])
    assert (second["codes"], [edit["strip"] for edit in second["edited"]]) == ([], [True, True])
    assert project.install(second["path"]).value() == 7


@pytest.mark.parametrize(
    ("linker", "arch", "bss"), [("bfd", "s390x", 1), ("mold", ARCH, 100_000), ("mold", ARCH, 3000)]
)
def test_a_program_at_a_fixed_address_runs_even_once_stripped(project, linker, arch, bss):
    prefix = "" if arch == ARCH else f"{arch}-linux-gnu-"
    project.cc = f"{prefix}gcc"
    (project.root / "zeros.c").write_text(f"char zeros[{bss}];")
    flags = ("-no-pie", linker_flag(linker, arch, project.root), project.root / "zeros.c")
    project.program("p/run", *flags, needs=[project.library("liba.so", value=7)], rpath="")
    wheel = project.wheel(f"{PYTHON}-{PYTHON}-linux_{arch}")
    program = unpacked(project.repair(f"--ldpaths={project.lib}", wheel=wheel)) / "p/run"
    shutil.rmtree(project.build)
    qemu = [tool(f"qemu-{arch}"), "-L", f"/usr/{arch}-linux-gnu"] if prefix else []
    assert ".manywheel." in run("readelf", "-SW", program).stdout  # so patchelf was not needed
    assert run(*qemu, program).stdout == "7 0"
    run(f"{prefix}strip", program)
    assert run(*qemu, program).stdout == "7 0"


def test_libraries_without_a_section_table_are_bundled_and_load(project):
    library = project.library("liba.so", needs=[project.library("libb.so", value=6)], rpath="")
    for path in (project.extension(needs=[library], rpath=""), *project.lib.iterdir()):
        path.write_bytes(without_section_table(path.read_bytes()))
    assert project.install(project.repair(f"--ldpaths={project.lib}")["path"]).value() == 7
