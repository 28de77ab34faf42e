"""Which builds a config gives, why the others are dropped, and which settings are refused."""

from pathlib import Path

import pytest

from manywheel import config, matrix
from manywheel.errors import InputError
from tests.support.tools import REPOSITORY, manywheel, manywheel_json


def plan(targets, python="3.12", rest=""):
    Path("m.yml").write_text(f"project: p\npython: {python}\ntargets: {targets}\n{rest}")
    return matrix.plan(config.load(Path("m.yml")))


def names(planned):
    return [build.name for build in planned.builds]


def dropped(planned):
    return {item.combination.name: item.reason for item in planned.dropped}


def test_json_has_a_row_for_each_wheel_and_lists_tests_apart():
    document = manywheel_json("matrix", cwd=REPOSITORY)
    rows = {row["name"]: row for row in document["include"]}
    assert len(rows) == len(document["include"]) == 60
    assert {row["variant"] for row in rows.values()} == {
        "cpu",
        "cu126",
        "cu130",
        "rocm7.2",
        "rocm7.14",
        "xpu",
    }
    assert rows["py3.10-cu130-aarch64"] == {
        "name": "py3.10-cu130-aarch64",
        "python": "3.10",
        "accelerator": "cuda",
        "version": "13.0",
        "arch": "aarch64",
        "variant": "cu130",
        "torch": "",
        "lane": "cu130-aarch64",
        "toolkit": "13.0",
        "abi3": False,
        "test_pythons": ["3.10"],
        "test_torches": [],
        "image": "docker.io/pytorch/manylinuxaarch64-builder:cuda13.0",
        "plat": "manylinux_2_28_aarch64",
        "runner": ["ubuntu-24.04-arm"],
        "emulated": False,
        "cuda_arch": "8.0;9.0;10.0;11.0;12.0+PTX",
        "rocm_arch": "",
        "label": "cu130",
        "ptx": "auto",
        "env": {"TORCH_CUDA_ARCH_LIST": "8.0;9.0;10.0;11.0;12.0+PTX"},
    }
    assert [test["builds"] for test in document["tests"]] == [
        [f"py{python}-cpu-x86_64" for python in ("3.11", "3.12", "3.13", "3.14", "3.14t")]
    ]
    assert [row["name"] for row in document["dropped"]] == ["py3.10-tpu-x86_64"]


def test_what_does_not_exist_is_dropped_with_its_reason():
    planned = plan(
        "[{accelerator: cpu, arch: s390x}, {accelerator: rocm7.2, arch: [x86_64, arm64]}]",
        "[3.13t, 3.14, 3.15]",
    )
    assert names(planned) == ["py3.14-cpu-s390x", "py3.14-rocm7.2-x86_64", "py3.15-rocm7.2-x86_64"]
    reasons = dropped(planned)
    assert len(reasons) == 6
    assert reasons["py3.15-cpu-s390x"] == "the s390x lane stops at 3.14t"
    assert reasons["py3.14-rocm7.2-aarch64"] == "rocm exists only on x86_64"
    assert reasons["py3.13t-cpu-s390x"] == "the catalog's images have no Python 3.13t"
    assert [finding.cause for finding in planned.findings] == ["no wheel is built for Python 3.13t"]


def test_an_exclusion_must_match_on_all_its_axes():
    rules = "exclude:\n- {python: cp310, accelerator: cu130}\n- {version: 12.6, python: [3.11, 3.12]}"
    planned = plan("[cu126, cu130]", "[3.10, 3.12]", rules)
    assert names(planned) == ["py3.10-cu126-x86_64", "py3.12-cu130-x86_64"]
    assert dropped(planned) == {
        "py3.10-cu130-x86_64": "excluded on line 5",
        "py3.12-cu126-x86_64": "excluded on line 6",
    }
    assert planned.findings == ()


def test_a_test_lane_follows_the_wheels_that_exist():
    planned = plan(
        "[tpu, cpu]", "[3.12, 3.13]", "exclude: {accelerator: cpu, python: 3.12}\nrunners: {tpu: [a, b]}"
    )
    (test,) = planned.tests
    assert (test.pythons, test.runner, test.wheels.name) == (("3.13",), ("a", "b"), "cpu-x86_64")


def test_an_own_image_brings_its_own_versions():
    target = "{accelerator: cu1210, arch: arm64, image: 'me/{arch}:{version}', cuda_arch: 9.0a, ptx: keep}"
    (build,) = plan(target, "3.9").builds
    assert build.name == "py3.9-cu1210-aarch64"
    assert (build.lane.image, build.lane.plat, build.lane.ptx) == ("me/aarch64:12.10", "auto", "keep")
    assert build.lane.gpus == ("9.0a",)


def test_each_lane_adds_its_architecture_to_plat():
    planned = plan("{accelerator: cpu, arch: [amd64, arm64], plat: manylinux_2_34, image: none}")
    assert [(lane.plat, lane.image) for lane in planned.lanes] == [
        ("manylinux_2_34_x86_64", ""),
        ("manylinux_2_34_aarch64", ""),
    ]


def test_s390x_is_emulated_until_it_has_a_runner():
    target = "{accelerator: cpu, arch: s390x}"
    assert plan(target).lanes[0].emulated
    assert not plan(target, rest="runners: {s390x: linux.s390x}").lanes[0].emulated


@pytest.mark.parametrize(
    ("targets", "rest", "message"),
    [
        ("cpu", "exclude: {python: 3.11}", "matches nothing"),
        ("{accelerator: cu130, cuda_arch: [7.0, 8.7]}", "", "cannot compile for compute capability 7.0"),
        ("cpu", "build: {stop_after: 60, continuations: 0}", "`build.stop_after` has no effect"),
        ("{accelerator: cpu, arch: arm64, image: a_x86_64}", "", "seems to be for x86_64"),
        ("cpu", "runners: {tpu: a}", "nothing runs on the tpu runner"),
        ("cpu", "runners: {amd64: ubuntu-latest}", "can move to a new OS version without notice"),
        ("{accelerator: cu131, image: x}", "", "TORCH_CUDA_ARCH_LIST is not set"),
    ],
)
def test_a_suspicious_setting_is_a_warning(targets, rest, message):
    (finding,) = plan(targets, rest=rest).findings
    assert finding.severity == "warning"
    assert message in finding.cause


@pytest.mark.parametrize(
    ("targets", "rest", "message"),
    [
        ("[cu130, {accelerator: cuda, version: 13.0, ptx: keep}]", "", "share a file name"),
        ("[cpu, tpu, tpu]", "", "run twice"),
        ("[cpu, {accelerator: xpu, arch: s390x}]", "", "has no builds: xpu exists only on x86_64"),
        ("[cpu, xpu]", "exclude: {accelerator: xpu}", "has no builds: excluded on line 4"),
        ("[xpu, tpu]", "", "cpu wheel for x86_64, which is not built"),
        ("{accelerator: cpu, arch: arm64, plat: manylinux_2_28_x86_64}", "", "does not fit aarch64"),
        ("{accelerator: cpu, arch: s390x, image: none}", "", "cannot build for s390x"),
    ],
)
def test_a_target_that_cannot_work_is_a_config_error(targets, rest, message):
    with pytest.raises(InputError, match=f"^m.yml:3: .*{message}"):
        plan(targets, rest=rest)


@pytest.mark.parametrize("command", ["matrix", "workflows"])
@pytest.mark.parametrize(
    ("text", "codes"),
    [("repair: {strip: true}", ["config-missing-key"] * 3), ("python: [", ["config-syntax"])],
)
def test_a_bad_config_exits_2_and_writes_nothing(command, text, codes):
    Path("m.yml").write_text(text)
    document = manywheel_json(command, "--config", "m.yml", expect=2)
    assert [finding["code"] for finding in document["findings"]] == codes
    assert list(Path().iterdir()) == [Path("m.yml")]


def test_a_missing_config_is_named():
    assert "ci/manywheel.yml: cannot read" in manywheel("matrix", expect=2).stderr
