"""Large edited members: what they cost in disk and memory, and that no fault in reusing blocks gets out."""

import os
import random
import shutil
import struct
import zipfile

import pytest

from manywheel.options.repair import RepairOptions
from manywheel.pipeline import steps
from manywheel.repair.edit import LARGE
from manywheel.wheel.zip import splice, writer
from manywheel.wheel.zip.deflate import START, compress_part
from manywheel.wheel.zip.reader import MemberReader
from tests.support.project import dynamic
from tests.support.tools import run, tool


def with_data(project, name, data, **options):
    """A library that holds these bytes, and has a build folder for its search path."""
    (project.root / "data").write_bytes(data)
    code = f'__asm__(".section .rodata; .incbin \\"{project.root}/data\\"; .text");'
    project.files[f"p/{name}"] = project.library(name, code=code, rpath="/b", **options)
    return project.files[f"p/{name}"]


@pytest.fixture
def wheel(project):
    """liba has to grow its string table, and is large enough to have checkpoints."""
    text = bytes(random.Random(1).choices(b"abcdefgh", k=1 << 20)) * 5
    project.extension(needs=[with_data(project, "liba.so", text, needs=[project.library("libb.so")])])
    return project.wheel()


def repair_here(project, wheel, **options):
    options = RepairOptions(
        wheel_dir=project.root / "wheelhouse", library_path=(str(project.lib),), **options
    )
    (result,) = steps.repair([wheel], options)
    return result.repair


def test_an_edit_needs_no_file_and_compresses_little(project, wheel, monkeypatch):
    fresh = []
    monkeypatch.setattr(
        writer, "compress_part", lambda *call: fresh.append(len(call[0])) or compress_part(*call)
    )
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.mkdtemp", None)
        outputs = {repair_here(project, wheel, jobs=jobs).output.read_bytes() for jobs in (1, 2, 16)}
    assert len(outputs) == 1
    assert 0 < sum(fresh) / 3 < 600_000
    assert project.install(*project.root.glob("wheelhouse/*.whl")).value() == 2


def flip_a_reused_bit(monkeypatch):
    reuse = splice._reuse

    def flipping(*arguments):
        for part in reuse(*arguments):
            yield part[:5000] + bytes([part[5000] ^ 1]) + part[5001:] if len(part) > 5000 else part

    monkeypatch.setattr(splice, "_reuse", flipping)


def reuse_a_changed_block(monkeypatch):
    runs = splice._reusable_runs
    monkeypatch.setattr(splice, "_reusable_runs", lambda old, size, _changed: runs(old, size, []))
    # As if the CRC suited the result, so that only the hash can tell.
    monkeypatch.setattr(
        MemberReader, "stream", lambda self, member, notes=None: self.resume(member, START, 1 << 20, notes)
    )


@pytest.mark.parametrize("fault", [flip_a_reused_bit, reuse_a_changed_block])
@pytest.mark.parametrize("patcher", ["auto", "patchelf"])
def test_a_wrong_splice_never_gets_a_name(project, wheel, monkeypatch, fault, patcher):
    fault(monkeypatch)
    report = repair_here(project, wheel, patcher=patcher)
    assert [finding.code for finding in report.findings] == ["bad-output"]
    assert os.listdir(project.root / "wheelhouse") == []


def test_large_files_go_to_patchelf_and_the_disk_one_at_a_time(project):
    project.extension(
        needs=[with_data(project, f"lib{name}.so", bytes(LARGE)) for name in "xyz"], rpath="$ORIGIN"
    )
    spy = project.root / "spy"
    count = f'find "$TMPDIR" -type f -size +1M | wc -l >> {project.root}/log'
    spy.write_text(f'#!/bin/sh\nsleep 0.2\n{count}\nexec {tool("patchelf")} "$@"\n')
    spy.chmod(0o755)
    (project.root / "tmp").mkdir()
    report = project.repair("-j", "8", env={"MANYWHEEL_PATCHELF": spy, "TMPDIR": project.root / "tmp"})
    assert (project.root / "log").read_text().split() == ["1", "1", "1"]
    assert project.install(report["path"]).value() == 3


@pytest.mark.large
def test_a_member_over_4_gib_is_spliced_and_grows(project):
    a = project.library("liba.so", needs=[project.library("libb.so")], rpath="", value=7)
    project.extension(needs=[a], rpath="$ORIGIN")
    content = bytearray(a.read_bytes())
    (sections_at,) = struct.unpack_from("<Q", content, 0x28)
    struct.pack_into("<Q", content, 0x28, 4200 << 20)
    noise = random.Random(1).randbytes(1 << 14).ljust(1 << 20, b"\0")
    wheel = project.wheel()
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("p/liba.so", "w", force_zip64=True) as member,
    ):
        for part in (content.ljust(1 << 20, b"\0"), *[noise] * 4199, content[sections_at:]):
            member.write(part)
    output = project.repair(wheel=wheel, env={"LD_LIBRARY_PATH": project.lib})["path"]
    assert abs(output.stat().st_size - wheel.stat().st_size) < 100_000  # so it was not compressed again
    run(tool("pip"), "install", "--no-deps", "--target", project.root / "site", output)
    assert dynamic(project.root / "site/p/liba.so", "RPATH") == ["$ORIGIN/../p.libs"]
    shutil.rmtree(project.root / "site")
    assert project.install(output).value() == 8
    shutil.rmtree(project.root)
