"""`--build NAME` on repair, check and preflight."""

import json
import os
import re
from pathlib import Path
from types import MappingProxyType

from manywheel.pipeline.option_reader import OptionReader
from tests.support.act import PYTHON
from tests.support.in_process import call, call_json
from tests.support.loopback_index import serve_indexes
from tests.support.project import Project, members


def configure(target, rest=""):
    Path("ci").mkdir(exist_ok=True)
    Path("ci/manywheel.yml").write_text(f"project: p\npython: {PYTHON}\ntargets: {target}\n{rest}")


def test_the_lane_beats_the_images_variable_and_a_flag_beats_the_lane(project, monkeypatch):
    configure("{accelerator: cpu, plat: manylinux_2_34, repair: {only_plat: true}}", "repair: {build_tag: 7}")
    monkeypatch.setenv("AUDITWHEEL_PLAT", "manylinux_2_28_x86_64")
    project.extension()
    arguments = ("repair", project.wheel(), "--build", f"py{PYTHON}-cpu-x86_64")
    (report,) = call_json(*arguments)["wheels"]
    assert Path(report["output"]).name.startswith("p-1+cpu-cp3")
    assert report["output"].endswith("-manylinux_2_34_x86_64.whl")
    assert call_json(*arguments, "--plat=manylinux_2_31_x86_64")["wheels"][0]["output"].endswith(
        "2_31_x86_64.whl"
    )


def test_the_torch_axis_becomes_a_requirement(project):
    configure("{accelerator: cpu, plat: auto}", "torch: 2.13")
    project.extension()
    (report,) = call_json("repair", project.wheel(), "--build", f"py{PYTHON}-cpu.torch2.13-x86_64")["wheels"]
    assert (
        b"Requires-Dist: torch==2.13.*" in members(report["output"])["p-1+cpu.torch2.13.dist-info/METADATA"]
    )


def test_check_holds_the_wheel_to_the_lanes_gpus(project):
    configure("cu130")
    project.extension()
    call("check", project.wheel())
    assert (
        "no-device-code"
        in call("check", project.wheel(), "--build", f"py{PYTHON}-cu130-x86_64", expect=1).stderr
    )


def test_a_published_wheel_still_gets_its_variants_torch_and_skips_the_smoke_checks(tmp_path, monkeypatch):
    wheel = Project(tmp_path, "p", "1+cu126").wheel("py3-none-any", "Requires-Dist: torch\n", purelib=True)
    torch = Project(tmp_path, "torch", "2.14.0+cu126").wheel("py3-none-any", purelib=True)
    with serve_indexes(tmp_path / "indexes") as indexes:
        indexes.publish("cu126", torch)
        index = f"runtimes: {{torch: {{distributions: {{torch: {{index: '{indexes.url}/{{variant}}'}}}}}}}}"
        configure("cu126", f"{index}\npreflight: {{smoke: absent.py}}")
        monkeypatch.delenv("PIP_NO_INDEX")
        # Hide PIP_INDEX_URL from manywheel, so that it acts as pip's built-in default index.
        monkeypatch.setattr("manywheel.preflight.install.main_index_setting", str)
        monkeypatch.setenv("PIP_INDEX_URL", f"{indexes.url}/default")
        ours = indexes.publish("ours", wheel)
        call("preflight", "p", "--from-index", ours, "--build", f"py{PYTHON}-cu126-x86_64")


def test_the_configs_label_is_used_except_in_a_workflow_run(project, monkeypatch):
    configure("{accelerator: cpu, plat: auto}", "repair:\n  local_version: mine\n  build_tag: 7")
    project.extension()
    arguments = ("repair", project.wheel(), "--build", f"py{PYTHON}-cpu-x86_64")
    done = call(*arguments)
    assert "wheelhouse/p-1+mine-cp3" in done.stdout
    assert re.findall(r"config-overridden\] (\S+ \w+)", done.stderr) == ["ci/manywheel.yml:6: build_tag"]

    monkeypatch.setenv("MANYWHEEL_VERSION", "1")
    done = call(*arguments, "--build-tag=3")
    assert "wheelhouse/p-1+cpu-3-cp3" in done.stdout
    assert re.findall(r"config-overridden\] (\S+ \w+)", done.stderr) == ["ci/manywheel.yml:5: local_version"]


def test_a_label_that_two_lanes_share_is_refused(project):
    configure("[{accelerator: cpu, plat: auto}, cu130]", "repair:\n  local_version: mine")
    project.extension()
    arguments = ("repair", project.wheel(), "--build", f"py{PYTHON}-cpu-x86_64")
    refusal = call(*arguments, expect=2).stderr
    assert "ci/manywheel.yml:5: local_version: the wheels of cpu-x86_64 and cu130-x86_64" in refusal
    assert "p-1+given-cp3" in call(*arguments, "--local-version=given").stdout
    configure("[{accelerator: cpu, plat: auto, repair: {local_version: mine}}, cu130]")
    assert "p-1+mine-cp3" in call(*arguments).stdout


def test_pruning_for_the_cuda_builds_stops_neither_a_cpu_build_nor_show(project):
    configure("[{accelerator: cpu, plat: auto}, cu130]", "repair: {prune_archs: true}")
    project.extension()
    call("repair", project.wheel(), "--build", f"py{PYTHON}-cpu-x86_64")
    call("show", project.wheel())
    assert OptionReader({"as_build": f"py{PYTHON}-cu130-x86_64"}, {}).repair().prune_archs


def test_the_config_may_end_in_yaml(project):
    configure("{accelerator: cpu, plat: auto}")
    Path("ci/manywheel.yml").rename("ci/manywheel.yaml")
    project.extension()
    assert "p-1+cpu-cp3" in call("repair", project.wheel(), "--build", f"py{PYTHON}-cpu-x86_64").stdout
    call("workflows")
    assert "ci/manywheel.yaml" in next(Path(".github/actions").glob("*/action.yml")).read_text()


def test_cache_variables_reach_the_smoke_script_and_not_our_own_environment(tmp_path):
    configure("cpu", "caches: {test: {MY_CACHE: .cache/mine}}\npreflight: {smoke: smoke.py}")
    Path("smoke.py").write_text(f"import os\nassert os.environ['MY_CACHE'] == '{tmp_path}/.cache/mine'")
    wheel = Project(tmp_path).wheel("py3-none-any", purelib=True)
    before = dict(os.environ)
    (report,) = call_json("preflight", wheel, "--build", f"py{PYTHON}-cpu-x86_64")["wheels"]
    assert [check["status"] for check in report["smoke"]] == ["passed"]
    assert dict(os.environ) == before


def test_the_toolkit_of_an_earlier_build_is_used_and_changes_nothing(tmp_path):
    configure("cu130")
    name = f"py{PYTHON}-cu130-x86_64"
    Path(".manywheel", name).mkdir(parents=True)
    record = {"python": "venv/bin/python", "variables": {"CUDA_HOME": "/cuda", "LD_LIBRARY_PATH": "/a:/b"}}
    Path(".manywheel", name, "handover.json").write_text(json.dumps(record))
    read_only = MappingProxyType
    options = OptionReader(read_only({"as_build": name}), read_only({"LD_LIBRARY_PATH": "/c"})).repair()
    assert (options.python, options.variables["CUDA_HOME"]) == ("venv/bin/python", "/cuda")
    assert (options.ld_library_path, options.local_version) == (("/a", "/b"), "cu130")
