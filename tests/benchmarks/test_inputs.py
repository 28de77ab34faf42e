"""The inputs that tests and benchmarks share: the downloads, and the raw torch made from them."""

import os
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from installer.sources import WheelFile

from ci.fetch_inputs import Download, fetch_all, find
from ci.raw_torch import PATCHELF, cached_raw_wheel
from tests.support.tools import run, tool


@pytest.fixture
def source(tmp_path):
    """A tiny stand-in for published torch, in a folder that pip can use as an index."""
    library = tmp_path / "libc10.so"
    run(tool("gcc"), "-shared", "-xc", os.devnull, "-Wl,-rpath,$ORIGIN", "-o", library)
    wheel = tmp_path / "index/torch-1.0-py3-none-manylinux_2_17_x86_64.manylinux2014_x86_64.whl"
    wheel.parent.mkdir()
    tags = "Tag: py3-none-manylinux_2_17_x86_64\nTag: py3-none-manylinux2014_x86_64\n"
    with ZipFile(wheel, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("torch/lib/libgomp.so.1", "bundled")
        archive.writestr("torch/a,b.py", str(list(range(5000))))
        archive.write(library, "torch/lib/libc10.so")
        archive.writestr("torch-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 1.0\n")
        archive.writestr("torch-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\n{tags}")
        archive.writestr("torch-1.0.dist-info/RECORD", "")
    return wheel


@pytest.mark.parametrize(("variant", "rpath"), [("cpu", "$ORIGIN"), ("cu130", "")])
def test_raw_wheel_is_valid_and_differs_only_in_its_tag_libgomp_and_rpaths(source, tmp_path, variant, rpath):
    raw = cached_raw_wheel(source, variant, tmp_path / "cache")
    assert raw.name == "torch-1.0-py3-none-linux_x86_64.whl"
    with WheelFile.open(raw) as wheel:
        wheel.validate_record()
        assert wheel.read_dist_info("WHEEL") == "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n"
    with ZipFile(source) as old, ZipFile(raw) as new:
        assert set(old.namelist()) ^ set(new.namelist()) == {"torch/lib/libgomp.so.1"}
        assert new.getinfo("torch/a,b.py").compress_size == old.getinfo("torch/a,b.py").compress_size
        assert run(PATCHELF, "--print-rpath", new.extract("torch/lib/libc10.so")).stdout.strip() == rpath


def test_raw_wheel_is_made_once_and_again_when_its_source_changes(source, tmp_path):
    def make(_=None):
        raw = cached_raw_wheel(source, "cpu", tmp_path / "cache")
        return raw, raw.stat().st_mtime_ns

    with ThreadPoolExecutor(4) as pool:
        ((first, _),) = set(pool.map(make, range(4)))
    with ZipFile(source, "a") as archive:
        archive.writestr("torch/new.py", "")
    with ZipFile(make()[0]) as raw:
        assert "torch/new.py" in raw.namelist()
    assert not first.exists()


@pytest.fixture
def local_index(source, monkeypatch):
    wheel = source.rename(source.with_name("torch-1.0-py3-none-any.whl"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    monkeypatch.setenv("CI", "true")


@pytest.mark.usefixtures("local_index")
def test_a_download_is_repeated_only_when_its_file_is_gone(tmp_path, capsys):
    folder, downloads = tmp_path / "wheels", [Download(("torch",))]
    assert fetch_all(downloads, folder) == fetch_all(downloads, folder) == 0
    assert capsys.readouterr().out.count("fetching") == 1
    find("torch-*", folder).unlink()
    assert fetch_all(downloads, folder) == 0
    assert find("torch-*", folder)


@pytest.mark.usefixtures("local_index")
@pytest.mark.parametrize(("ci", "status", "label"), [("true", 1, "error:"), ("", 0, "warning:")])
def test_the_wrong_build_is_not_kept_and_fails_only_ci(tmp_path, monkeypatch, capsys, ci, status, label):
    monkeypatch.setenv("CI", ci)
    assert fetch_all([Download(("torch",), "torch-*+cpu-*.whl")], tmp_path / "wheels") == status
    assert capsys.readouterr().err.startswith(label)
    assert find("*", tmp_path / "wheels") is None
