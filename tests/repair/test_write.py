"""The ZIP that a repair writes, and the ones that it refuses."""

import errno
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from installer.sources import WheelFile

from manywheel import api
from tests.support.project import TAG, Installed, Project, members
from tests.support.tools import manywheel, manywheel_json, run, tool


@pytest.fixture
def wheel(project):
    project.extension(needs=[project.library("liba.so")])
    return project.wheel()


def assert_sound(wheel):
    with WheelFile.open(wheel) as source:
        source.validate_record()
    run(tool("unzip"), "-tq", wheel)


def pip_install(wheel, folder):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", folder, wheel)
    return folder


def raw_bytes(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        info = archive.getinfo(name)
    start = info.header_offset + 30 + len(name)
    return wheel.read_bytes()[start : start + info.compress_size]


def test_unchanged_members_are_copied_still_compressed_with_their_modes(project, wheel):
    with zipfile.ZipFile(wheel, "a") as archive:
        member = zipfile.ZipInfo("p/run.sh", (2020, 1, 2, 3, 4, 6))
        member.external_attr = 0o104750 << 16
        archive.writestr(member, "".join(map(str, range(9999))), zipfile.ZIP_DEFLATED, compresslevel=1)
    output = project.repair(wheel=wheel)["path"]
    assert raw_bytes(output, "p/run.sh") == raw_bytes(wheel, "p/run.sh")
    with zipfile.ZipFile(output) as archive:
        info = archive.getinfo("p/run.sh")
        assert (info.external_attr >> 16, info.date_time) == (0o100750, (2020, 1, 2, 3, 4, 6))
        assert archive.namelist()[-1] == "p-1.dist-info/RECORD"
        assert [".dist-info" in name for name in archive.namelist()] == [False] * 4 + [True] * 4


def test_a_false_record_is_replaced_with_a_warning(project, wheel):
    record = members(wheel)["p-1.dist-info/RECORD"] + b"p/,,\r\n"
    changes = {
        "p-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: p\nVersion: 1\nSummary: late\n",
        "p/": "",
    }
    report = project.repair(
        wheel=project.wheel(after_record={**changes, "p-1.dist-info/RECORD": record, "p/x": ""})
    )
    warned = {finding["file"] for finding in report["findings"] if finding["code"] == "record"}
    assert warned == {"p-1.dist-info/METADATA", "p/", "p/x"}
    assert_sound(report["path"])


def test_any_legal_name(project, wheel):
    names = [
        "p/a b,c.txt",
        'p/"q".txt',
        "p/é 中.txt",
        "p/-x",
        "p/$ORIGIN",
        "p/..a",
        "p/[*].txt",
        f"p/{'n' * 250}",
    ]
    project.files |= {name: name for name in names}
    project.extension("p/sp ace, é/f.so", needs=[project.lib / "liba.so"])
    output = project.repair()["path"]
    assert_sound(output)
    site = pip_install(output, project.root / "site")
    assert [(site / name).read_text() for name in names] == names
    installed = project.install(output)
    code = f"import sys; sys.path.append('{installed.site}/p/sp ace, \\xe9'); import f; print(f.value())"
    assert installed.run(code).stdout == "1\n"


def test_more_than_65535_members(project, wheel):
    project.files |= {f"p/d{n // 500}/{n}": str(n) for n in range(66_000)}
    output = project.repair()["path"]
    run(tool("unzip"), "-tq", output)
    assert project.install(output).value() == 1
    assert (pip_install(output, project.root / "site") / "p/d131/65999").read_text() == "65999"


@pytest.mark.large
def test_a_library_over_4_gib(project):
    a = project.library("liba.so", value=8)
    project.extension(needs=[a])
    with a.open("ab") as file:
        file.truncate(4_400_000_000)
    output = project.repair("-z", "0")["path"]
    assert output.stat().st_size > 4_400_000_000
    run(tool("unzip"), "-tq", output)
    shutil.rmtree(pip_install(output, project.root / "site"))
    again = project.repair("-z", "1", "-w", "again", wheel=output)["path"]
    assert Installed(project.root / "env", output).value() == project.install(again).value() == 8
    shutil.rmtree(project.root)


def test_the_same_input_gives_the_same_bytes(project, wheel, tmp_path):
    project.library("liba.so", code=f'const char big[] = "{"".join(map(str, range(700_000)))}";')
    first = project.repair("--jobs", "1", wheel=wheel, env={"PYTHONHASHSEED": 1, "TZ": "UTC"}, umask=0o022)[
        "path"
    ]
    moved = shutil.copy(wheel, shutil.copytree(project.build, tmp_path / "elsewhere"))
    shutil.rmtree(project.build)
    os.utime(tmp_path / "elsewhere/lib/liba.so", (10**9, 10**9))
    env = {
        "PYTHONHASHSEED": 2,
        "TZ": "Asia/Tokyo",
        "LC_ALL": "C",
        "LD_LIBRARY_PATH": tmp_path / "elsewhere/lib",
    }
    second = project.repair("--jobs", "5", "-w", "second", wheel=moved, env=env, umask=0o077)["path"]
    assert first.read_bytes() == second.read_bytes()
    with zipfile.ZipFile(second) as archive:
        assert {info.date_time for info in archive.infolist()} == {(2024, 2, 3, 4, 5, 6)}


@pytest.mark.parametrize(
    "flags", [[], ["-z", "9"], ["--local-version", "cu130", "--require", "a", "--build-tag", "2"]]
)
def test_a_second_repair_changes_no_byte(project, wheel, flags):
    project.program("p-1.data/scripts/run", needs=[project.lib / "liba.so"])
    first = project.repair(*flags)["path"]
    shutil.rmtree(project.build)
    second = project.repair(*flags, "-w", "again", wheel=first)
    assert (second["path"].name, second["path"].read_bytes()) == (first.name, first.read_bytes())
    assert second["findings"] == []


def test_source_date_epoch(project, wheel):
    with zipfile.ZipFile(project.repair(env={"SOURCE_DATE_EPOCH": 1_700_000_000})["path"]) as archive:
        assert {info.date_time for info in archive.infolist()} == {(2023, 11, 14, 22, 13, 20)}
    assert (
        "SOURCE_DATE_EPOCH" in manywheel("repair", wheel, env={"SOURCE_DATE_EPOCH": "now"}, expect=2).stderr
    )


@pytest.mark.parametrize(("level", "method"), [("", zipfile.ZIP_DEFLATED), ("0", zipfile.ZIP_STORED)])
def test_a_stored_wheel_is_compressed_unless_the_level_is_0(project, wheel, level, method):
    project.files["p/__init__.py"] = "# text\n" * 99
    stored = project.wheel(method=zipfile.ZIP_STORED)
    output = project.repair(wheel=stored, env={"AUDITWHEEL_ZIP_COMPRESSION_LEVEL": level})["path"]
    with zipfile.ZipFile(output) as archive:
        assert {info.compress_type for info in archive.infolist()} == {method}
    assert_sound(output)


def add_member(name):
    def spoil(wheel):
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.writestr(name, "x")

    return spoil


def rewrite(change):
    return lambda wheel: wheel.write_bytes(change(wheel.read_bytes()))


def rezip(change):
    def spoil(wheel):
        files = change(members(wheel))
        with zipfile.ZipFile(wheel, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return spoil


def bad_crc(wheel):
    rezip(dict)(wheel)
    rewrite(lambda data: data.replace(b"PyInit_e", b"PyInit_f"))(wheel)


BAD_INPUTS = {
    "empty": (rewrite(lambda data: b""), 2, "it is empty"),
    "not a zip": (rewrite(lambda data: b"<html>404</html>" * 9), 2, "not a ZIP file"),
    "cut off": (rewrite(lambda data: data[:1000]), 2, "cut off inside member p/e.so"),
    "bytes lost": (rewrite(lambda data: data[:200] + data[300:]), 2, "bytes were lost or added"),
    "bad crc": (bad_crc, 2, "p/e.so: has a bad CRC"),
    "bad deflate": (rewrite(lambda data: data[:100] + b"\xff" * 200 + data[300:]), 2, "p/e.so: "),
    "two names": (
        rewrite(lambda data: data.replace(b"p/e.so", b"p/f.so", 1)),
        2,
        "p/e.so: its local header does not",
    ),
    "twice": (add_member("p/e.so"), 2, "p/e.so: is in the wheel twice"),
    "twice in disguise": (add_member("./p//e.so"), 2, "p/e.so: is in the wheel twice"),
    "parent": (add_member("p/../../x"), 2, "p/../../x: would be installed outside"),
    "absolute": (add_member("/etc/x"), 2, "/etc/x: would be installed outside"),
    "file and folder": (add_member("p/e.so/x"), 2, "p/e.so: is both a file and a folder"),
    "same place": (add_member("p-1.data/platlib/p/e.so"), 1, "installs over p/e.so"),
    "unknown scheme": (add_member("p-1.data/other/x"), 1, "not in a folder that installers know"),
    "no dist-info": (
        rezip(lambda f: {n: c for n, c in f.items() if "dist-info" not in n}),
        2,
        "no .dist-info",
    ),
    "two dist-infos": (add_member("q-1.dist-info/METADATA"), 2, "2 .dist-info folders"),
    "no WHEEL": (rezip(lambda f: {n: c for n, c in f.items() if "WHEEL" not in n}), 2, "WHEEL: is missing"),
    "empty METADATA": (
        rezip(lambda f: {**f, "p-1.dist-info/METADATA": b""}),
        2,
        "has no Name and no Version",
    ),
    "damaged elf": (rezip(lambda f: {**f, "p/e.so": f["p/e.so"][:5000]}), 1, "p/e.so: is a damaged ELF file"),
    "empty module": (rezip(lambda f: {**f, "p/f.abi3.so": b""}), 1, "p/f.abi3.so: is a damaged ELF file"),
}


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("case", BAD_INPUTS)
def test_bad_input_gets_a_short_message_and_no_output(project, wheel, case):
    spoil, exit_code, cause = BAD_INPUTS[case]
    spoil(wheel)
    before = wheel.read_bytes()
    errors = manywheel("repair", wheel, "-q", expect=exit_code).stderr.partition("error[")[2]
    assert cause in errors
    assert len(errors.splitlines()) <= 2
    assert not (project.root / "wheelhouse").exists()
    assert wheel.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("p.whl", "is not named like a wheel"),
        (f"q-1-{TAG}.whl", "METADATA says p"),
        ("p-1-cp311-cp311-win_amd64.whl", "cibuildwheel"),
        ("p-1-cp311-cp311-macosx_11_0_x86_64.whl", "cibuildwheel"),
    ],
)
def test_a_wrong_file_name(wheel, name, cause):
    assert cause in manywheel("repair", wheel.rename(name), expect=2).stderr


def test_one_bad_wheel_does_not_stop_the_rest(project, wheel):
    other = Project(project.root, "q")
    other.extension()
    document = manywheel_json("repair", f"absent-1-{TAG}.whl", wheel, project.root, other.wheel(), expect=2)
    assert [report["exit_code"] for report in document["wheels"]] == [2, 0, 2, 0]
    assert (document["format_version"], document["exit_code"]) == (1, 2)
    assert len(os.listdir("wheelhouse")) == 2


def test_no_output_replaces_an_input_or_another_output(project, wheel):
    before = wheel.read_bytes()
    assert project.repair("--no-update-tags", "-w", "dist", wheel=wheel, expect=2)["codes"] == [
        "would-replace-input"
    ]
    assert (os.listdir(wheel.parent), wheel.read_bytes()) == ([wheel.name], before)
    repaired = project.repair(wheel=wheel)["path"]
    assert project.repair(wheel=repaired)["path"] == repaired  # the same bytes, so nothing is lost
    twin = shutil.copy(wheel, project.root)
    assert f"replacing the result of {wheel}" in manywheel("repair", wheel, twin, expect=1).stderr


def test_an_unwritable_output_folder(project, wheel):
    assert project.repair("-w", wheel / "below", wheel=wheel, expect=1)["codes"] == ["io-error"]


def test_the_whole_wheel_is_on_the_disk_before_it_gets_its_name(project, wheel, monkeypatch):
    folder, synced, sync = project.root / "out", [], os.fsync

    def spy(descriptor):
        sync(descriptor)
        synced.append((Path(f"/proc/self/fd/{descriptor}").read_bytes(), list(folder.glob("*.whl"))))

    monkeypatch.setattr(os, "fsync", spy)
    api.repair(wheel, wheel_dir=folder, ldpaths=[str(project.lib)])
    (repaired,) = folder.glob("*.whl")
    assert synced[-1] == (repaired.read_bytes(), [])


def test_a_write_that_fails_late_leaves_no_wheel(project, wheel, monkeypatch):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fail_once(_descriptor):  # as Linux does
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fail_once)
    (report,) = api.repair(wheel, wheel_dir=project.root / "out", ldpaths=[str(project.lib)])
    assert [finding.code for finding in report.findings] == ["io-error"]
    assert os.listdir(project.root / "out") == []


def test_verbose_may_come_first_as_for_auditwheel(wheel):
    assert "edited" in manywheel("-v", "repair", wheel).stdout
    assert "--dry-run" in manywheel("-v", "--dry-run", "repair", wheel, expect=2).stderr
