"""The example accelerator from docs/contributing.md works with every command."""

import json
import re
from pathlib import Path

import pytest

from manywheel.catalog import lanes
from tests.support.act import PYTHON
from tests.support.in_process import call, call_json
from tests.support.project import Project
from tests.support.tools import REPOSITORY

BUILD = f"py{PYTHON}-npu8.1-x86_64"
REQUIREMENT = 'npu-runtime<9,>=8.1; platform_system == "Linux"'
RUNTIME = """\
runtimes:
  npu:
    title: NPU
    accelerator: npu
    label: npu(?P<major>[0-9]+)\\.(?P<minor>[0-9]+)
    auto: link
    bound: major
    versions: {"8.1": {npu-runtime: "8.1"}}
    distributions: {npu-runtime: {}}
    libraries:
      - {name: libnpurt.so.8, role: preload, distribution: npu-runtime, folder: npu_runtime/lib}
      - {name: libnpudriver.so.1, role: driver}
"""


@pytest.fixture(autouse=True)
def catalog(monkeypatch):
    (entry,) = re.findall(r"```json\n(.*?)```", (REPOSITORY / "docs/contributing.md").read_text(), re.DOTALL)
    data = json.loads(lanes.DATA.read_text())
    data["accelerators"]["npu"] = json.loads(entry)
    extended = lanes.parse(json.dumps(data))
    monkeypatch.setattr(lanes, "load", lambda: extended)
    Path("ci").mkdir()
    config = f"project: p\npython: {PYTHON}\ntargets: npu8.1\nrunners: {{npu: mine}}\n{RUNTIME}"
    Path("ci/manywheel.yml").write_text(config)


def test_it_gets_builds_variables_and_a_device_test():
    assert [row["name"] for row in call_json("matrix")["include"]] == [BUILD]
    assert call_json("env", BUILD)["env"].items() >= {"USE_NPU": "1", "NPU_LIST": "n1;n2"}.items()
    call("workflows")
    assert 'DOCKER_npu: "--device=/dev/npu0"' in Path(".github/workflows/_wheel-lane.yml").read_text()


def test_its_runtime_is_linked_and_its_device_required(project, tmp_path):
    vendor = Project(tmp_path, "npu_runtime", "8.1")
    vendor.files["npu_runtime/lib/libnpurt.so.8"] = runtime = vendor.library("libnpurt.so.8")
    project.extension(needs=[runtime])
    (report,) = call_json("repair", project.wheel(), "--build", BUILD)["wheels"]
    assert (report["bundled"], report["requirements"]) == ([], [REQUIREMENT])
    call("check", report["output"], "--build", BUILD)
    arguments = ("preflight", report["output"], "--build", BUILD, "-f", vendor.wheel().parent)
    call(*arguments)
    assert "no npu device: there is no /dev/npu0" in call(*arguments, "--require-device", expect=1).stderr
