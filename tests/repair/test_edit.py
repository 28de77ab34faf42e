"""Binaries that editors have been known to break."""

import os
import struct
import sys

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.project import PYTHON, dynamic, extract, members
from tests.support.toolchains import cuda_home
from tests.support.tools import run, tool

LONG_FOLDER = "p/" + "/".join(["x" * 99] * 3)


def segments(path, kind="PT_LOAD"):
    with path.open("rb") as file:
        return [segment.header for segment in ELFFile(file).iter_segments(kind)]


def cross_wheel(project, architecture):
    return project.wheel(f"py3-none-linux_{architecture}")


def runs_under_qemu(project, wheel, architecture, program):
    run(tool("unzip"), "-q", wheel, "-d", project.root / "site")
    for library in project.lib.iterdir():
        library.unlink()
    return run(
        tool(f"qemu-{architecture}"), "-L", f"/usr/{architecture}-linux-gnu", project.root / "site" / program
    ).stdout


def test_huge_pages_stay_congruent_under_a_long_rpath(project):
    flags = ["-Wl,-z,max-page-size=0x200000", "-Wl,-z,noseparate-code"]
    project.extension("p/e.so", *flags, needs=[project.library("liba.so", *flags)])
    wheel = project.repair("--lib-dir", LONG_FOLDER)["path"]
    assert len(dynamic(extract(wheel, "e.so"), "RPATH")[0]) > 300
    for path in (extract(wheel, "e.so"), extract(wheel, "liba-*")):
        assert all((load.p_vaddr - load.p_offset) % load.p_align == 0 for load in segments(path))
    assert project.install(wheel).value() == 1


def test_aarch64_keeps_its_64_kib_pages(project):
    project.cc = "aarch64-linux-gnu-gcc"
    a = project.library("liba.so", "-Wl,-z,max-page-size=0x10000", needs=[project.library("libb.so")])
    project.program("p/run", needs=[a])
    wheel = project.repair("--lib-dir", LONG_FOLDER, "--strip", wheel=cross_wheel(project, "aarch64"))["path"]
    assert wheel.name.endswith("manylinux_2_34_aarch64.whl")
    for load in [*segments(extract(wheel, "liba-*")), *segments(extract(wheel, "run"))]:
        assert load.p_align % 0x10000 == (load.p_vaddr - load.p_offset) % 0x10000 == 0
    assert runs_under_qemu(project, wheel, "aarch64", "p/run") == "2 0"


def test_s390x_is_repaired_from_here_without_its_loader(project):
    project.cc = "s390x-linux-gnu-gcc"
    root = project.root / "sysroot"
    a = project.library(
        "liba.so.1.0", "-Wl,--hash-style=sysv", code="__thread int n = 5;", value="n", soname="liba.so.1"
    )
    assert "ld64.so.1" in dynamic(a, "NEEDED")
    project.program("p/run", needs=[a], rpath="")
    (root / "opt/a").mkdir(parents=True)
    (root / "etc/ld.so.conf.d").mkdir(parents=True)
    (root / "etc/ld.so.conf").write_text("include ld.so.conf.d/*.conf\n")
    (root / "etc/ld.so.conf.d/a.conf").write_text("# comment\n/opt/a\n")
    (root / "opt/a/liba.so.1").symlink_to("/opt/a/liba.so.1.0")
    a.rename(root / "opt/a/liba.so.1.0")
    report = project.repair("--sysroot", root, wheel=cross_wheel(project, "s390x"))
    assert [library["name"] for library in report["bundled"]] == ["liba.so.1"]
    assert runs_under_qemu(project, report["path"], "s390x", "p/run") == "5 0"


def test_program_headers_already_at_the_end_of_the_file(project):
    path = project.extension(needs=[project.library("liba.so")])
    data = bytearray(path.read_bytes())
    (start,), (count,) = struct.unpack_from("<Q", data, 0x20), struct.unpack_from("<H", data, 0x38)
    table = data[start : start + 56 * count]
    data += bytes(-len(data) % 0x1000)
    size = len(table) + 56
    table += struct.pack("<IIQQQQQQ", 1, 4, len(data), 0x100000, 0x100000, size, size, 0x1000)
    struct.pack_into("<Q", data, 0x20, len(data))
    struct.pack_into("<H", data, 0x38, count + 1)
    path.write_bytes(data + table)
    assert run(sys.executable, "-c", "import e; print(e.value())", cwd=path.parent).stdout == "1\n"
    assert project.install(project.repair("--lib-dir", LONG_FOLDER)["path"]).value() == 1


def test_a_900_mb_bss_costs_no_bytes(project):
    code = "char big[900 << 20];"
    project.extension(needs=[project.library("liba.so", code=code, value="big[899 << 20] + 3")])
    wheel = project.repair("--lib-dir", LONG_FOLDER)["path"]
    assert max(map(len, members(wheel).values())) < 1 << 20
    assert project.install(wheel).value() == 3


def test_a_file_with_both_rpath_and_runpath(project):
    path = project.extension("p/e.so", "-Wl,-soname,/build/old", needs=[project.library("liba.so")])
    data = bytearray(path.read_bytes())
    (section,) = segments(path, "PT_DYNAMIC")
    for at in range(section.p_offset, section.p_offset + section.p_filesz, 16):
        if data[at : at + 8] == struct.pack("<Q", 14):
            data[at] = 15  # DT_SONAME becomes DT_RPATH
    path.write_bytes(data)
    wheel = project.repair()["path"]
    assert set(dynamic(extract(wheel, "e.so"), "RPATH")) == {"$ORIGIN/../p.libs"}
    assert dynamic(extract(wheel, "e.so"), "RUNPATH") == []
    assert project.install(wheel).value() == 1


def test_a_symbol_whose_name_ends_the_old_rpath_survives(project):
    a = project.library("liba.so", code="int lib(void) { return 6; }", value=0)
    project.extension(needs=[a], code="int lib(void);", value="lib()")
    assert project.install(project.repair()["path"]).value() == 6


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("true", "its list of needed libraries should be"),
        ('"$real" "$@" && "$real" --set-rpath /wrong "$file"', "its RPATH and RUNPATH should be"),
        ('"$real" "$@" && sed -i s/a_value/A_value/ "$file"', "its symbols changed"),
        ('"$real" "$@" && sed -i s/a-constant/A-constant/ "$file"', "the contents of .rodata changed"),
        ('"$real" "$@" && truncate -s 5000 "$file"', "the edit damaged it"),
        ("echo out of memory; kill -SEGV $$", "signal 11"),
    ],
)
def test_an_editor_that_goes_wrong_is_caught(project, script, cause):
    project.files["p/liba.so.1"] = a = project.library("liba.so.1", soname="liba.so")
    project.extension(needs=[a], code='const char text[] = "a-constant";')
    editor = project.root / "editor"
    editor.write_text(f"#!/bin/sh\nreal={tool('patchelf')}\nfor file; do :; done\n{script}\n")
    editor.chmod(0o755)
    (project.root / "tmp").mkdir()
    report = project.repair(env={"MANYWHEEL_PATCHELF": editor, "TMPDIR": project.root / "tmp"}, expect=1)
    assert cause in report["findings"][0]["cause"]
    assert report["findings"][0]["file"] == "p/e.so"
    assert os.listdir(project.root / "wheelhouse") == os.listdir(project.root / "tmp") == []


@pytest.mark.parametrize("section", [".rela.dyn", ".gnu.hash", ".init_array"])
def test_an_editor_that_damages_a_table_is_caught(project, section):
    project.extension(rpath="/build")
    find = f"readelf -SW \"$file\" | sed -n 's/.* {section} //p' | awk '{{print $3}}'"
    damage = f'printf ?? | dd of="$file" bs=1 seek=$((0x$({find}) + 4)) conv=notrunc'
    editor = project.root / "editor"
    editor.write_text(f'#!/bin/sh\nfor file; do :; done\n{tool("patchelf")} "$@" && {damage}\n')
    editor.chmod(0o755)
    (finding,) = project.repair(env={"MANYWHEEL_PATCHELF": editor}, expect=1)["findings"]
    assert f"the contents of {section} changed" in finding["cause"]


@pytest.mark.parametrize("patcher", ["auto", "patchelf"])
def test_a_library_is_not_unlinked_while_its_versions_are_needed(project, patcher):
    """ld.so would abort the whole process."""
    (project.root / "versions").write_text("V1 { global: *; };")
    project.extension(
        needs=[project.library("libpython3.9.so.1.0", f"-Wl,--version-script={project.root}/versions")]
    )
    finding = project.repair("--patcher", patcher, expect=1)["findings"][-1]
    assert (finding["code"], finding["file"]) == ("bad-edit", "p/e.so")
    assert "symbol versions from libpython3.9.so.1.0" in finding["cause"]
    assert os.listdir(project.root / "wheelhouse") == []


def test_patchelf_is_the_packaged_one_and_runs_once_for_each_binary(project):
    project.extension(needs=[project.library("liba.so", needs=[project.library("libb.so")])])
    spy = project.root / "bin/patchelf"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho run >> {project.root}/log\nexec {tool("patchelf")} "$@"\n')
    spy.chmod(0o755)
    ours = project.repair()["path"].read_bytes()
    on_path = {"PATH": f"{spy.parent}:{os.environ['PATH']}"}
    packaged = project.repair("--patcher", "patchelf", env=on_path)["path"].read_bytes()
    assert not (project.root / "log").exists()
    assert project.repair(env={"MANYWHEEL_PATCHELF": spy})["path"].read_bytes() == packaged != ours
    assert (project.root / "log").read_text() == "run\n" * 3


def test_an_edit_that_is_not_known_to_be_safe_goes_to_patchelf(project):
    project.program("p/run", "-no-pie", needs=[project.library("liba.so")], rpath="")
    wheel = project.repair(env={"LD_LIBRARY_PATH": project.lib})["path"]
    assert run(project.install(wheel).site / "p/run").stdout == "1 0"


@pytest.mark.parametrize("has_header", [True, False])
def test_an_executable_stack_is_reported_and_cleared_on_request(project, has_header):
    path = project.extension("p/e.so", "-Wl,-z,execstack", value=2)
    if not has_header:
        path.write_bytes(path.read_bytes().replace(struct.pack("<II", 0x6474E551, 7), bytes(8)))
    assert project.repair()["codes"] == ["executable-stack"]
    report = project.repair("--clear-execstack")
    assert report["findings"] == []
    assert [header.p_flags for header in segments(extract(report["path"], "e.so"), "PT_GNU_STACK")] == [6]
    assert project.install(report["path"]).value() == 2


def test_strip_removes_symbols_but_never_touches_gpu_code(project):
    (project.root / "k.cu").write_text('extern "C" __global__ void k(float *x) { *x = 1; }')
    run(cuda_home() / "bin/nvcc", "-cubin", "-arch=sm_90", "k.cu", "-o", "k.cubin")
    (project.root / "k.ll").write_text("define amdgpu_kernel void @k() { ret void }")
    run(tool("clang-15"), "--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib", "k.ll", "-o", "k.hsaco")
    kernels = {f"p/{name}": (project.root / name).read_bytes() for name in ("k.cubin", "k.hsaco")}
    assert all(content.startswith(b"\x7fELF") for content in kernels.values())
    project.files |= kernels
    project.extension("p/e.so", "-g", needs=[project.library("liba.so", "-g")])
    report = project.repair("--strip")
    wheel = report["path"]
    assert kernels.items() <= members(wheel).items()
    assert report["codes"] == ["no-licence-text"]
    for name in ("e.so", "liba-*"):
        sections = run("readelf", "-SW", extract(wheel, name)).stdout
        assert ".symtab" not in sections
        assert ".debug_info" not in sections
    assert project.repair("--strip", "-w", "again", wheel=wheel)["path"].read_bytes() == wheel.read_bytes()
    assert project.install(wheel).value() == 1


def test_a_file_that_patchelf_has_rearranged_is_not_stripped(project):
    project.extension(needs=[project.library("liba.so")])
    patched = project.repair("--patcher", "patchelf")["path"]
    report = project.repair("--strip", "-w", "again", wheel=patched)
    assert set(report["codes"]) == {"not-stripped"}
    assert project.install(report["path"]).value() == 1


def test_patcher_none_forbids_edits(project):
    project.extension()
    project.repair("--patcher", "none")
    project.extension(rpath="/build")
    assert project.repair(env={"AUDITWHEEL_PATCHER": "none"}, expect=1)["codes"] == ["edit-forbidden"]


def test_a_binary_for_another_machine_is_left_alone(project):
    project.extension()
    project.cc = "aarch64-linux-gnu-gcc"
    project.files["p/arm/liba.so"] = a = project.library("liba.so", rpath="/build")
    report = project.repair("--strip")
    assert report["codes"] == ["foreign-binary"]
    assert members(report["path"])["p/arm/liba.so"] == a.read_bytes()
    project.library("f.so", code="void PyInit_f(void) {}")
    assert (
        project.repair(wheel=project.wheel(after_record={"p/f.so": project.lib / "f.so"}), expect=1)["codes"][
            -1
        ]
        == "wrong-architecture"
    )
    mislabelled = project.wheel(f"{PYTHON}-{PYTHON}-linux_s390x")
    assert project.repair(wheel=mislabelled, expect=1)["codes"] == ["wrong-architecture"]


@pytest.mark.parametrize("flags", [[], ["--patcher=patchelf"], ["--strip"]])
def test_data_that_is_appended_to_a_program_stays_at_its_end(project, flags):
    program = project.program("p/tool", needs=[project.library("liba.so")])
    with open(program, "ab") as file:
        file.write(b"PAYLOAD")
    report = project.repair(*flags, env={"LD_LIBRARY_PATH": project.lib})
    assert "appended-data" in [finding["code"] for finding in report["findings"]]
    installed = project.install(report["path"]).site / "p/tool"
    assert installed.read_bytes().endswith(b"PAYLOAD")
    assert run(installed, env={}).stdout == "1 0"
