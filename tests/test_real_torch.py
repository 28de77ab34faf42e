"""The main job on the real thing."""

import zipfile

import pytest

from tests.support.inputs import WHEELS, raw_torch
from tests.support.tools import manywheel_json


@pytest.mark.parametrize("flags", [[], pytest.param(["--rename", "libgomp*"], marks=pytest.mark.large)])
def test_raw_cpu_torch_imports_after_a_repair(flags):
    command = ["repair", raw_torch(), *flags]
    (repair,) = manywheel_json(*command)["wheels"]
    assert repair["findings"] == []
    (bundled,) = repair["bundled"]
    edited = {edit["file"] for edit in repair["edited"]}
    if not flags:
        assert bundled["destination"] == "torch/lib/libgomp.so.1"
        assert not any(name.startswith("torch/lib/libtorch") for name in edited)
    assert "torch/bin/test_api" in edited
    with zipfile.ZipFile(repair["output"]) as archive:
        assert [name for name in archive.namelist() if "libgomp" in name and "dist-info" not in name] == [
            bundled["destination"]
        ]

    options = ["--installer", "uv", "--no-index", "--find-links", WHEELS, "--import", "torch"]
    (preflight,) = manywheel_json("preflight", repair["output"], *options)["wheels"]
    openmp = [(lib["path"], lib["origin"]) for lib in preflight["libraries"] if "libgomp" in lib["path"]]
    assert openmp == [(bundled["destination"], "wheel")]
