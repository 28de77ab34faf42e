"""examples/torch-extension, against the real CUDA torch."""

import re
import shutil

import pytest

from tests.support.act import PYTHON
from tests.support.inputs import WHEELS, published
from tests.support.project import members
from tests.support.tools import REPOSITORY, manywheel_json

pytestmark = pytest.mark.large


def test_it_is_built_repaired_and_proven_with_no_gpu(tmp_path, monkeypatch):
    published("torch-2.14.1-*")
    shutil.copytree(REPOSITORY / "examples/torch-extension", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PIP_FIND_LINKS", str(WHEELS))
    name = f"py{PYTHON}-cu130.torch2.14-x86_64"

    built = manywheel_json("build", name, "--version=v0.1.0-rc1")
    assert built["torch"] == "2.14.1"
    (repaired,) = manywheel_json("repair", built["wheel"], "--build", name, "--plat=auto")["wheels"]
    assert repaired["bundled"] == []
    metadata = members(repaired["output"])["fused_saxpy-0.1.0+cu130.torch2.14.dist-info/METADATA"]
    assert re.findall(rb"Requires-Dist: (torch.*)", metadata) == [b"torch==2.14.*"]
    (checked,) = manywheel_json("check", repaired["output"], "--build", name)["wheels"]
    assert [finding for finding in checked["findings"] if finding["severity"] != "note"] == []
    shutil.rmtree(".manywheel")
    manywheel_json("preflight", repaired["output"], "--build", name, "--installer=uv", "-f", WHEELS)
