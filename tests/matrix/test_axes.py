"""The torch axis, abi3, overrides, pins, and selecting part of a matrix."""

import json
from pathlib import Path

import pytest

from manywheel import config, matrix
from manywheel.config.pins import Pins
from manywheel.errors import InputError
from manywheel.matrix import selection
from manywheel.matrix.outlets import outlet_findings
from manywheel.wheel.filename import WheelName
from tests.support.tools import REPOSITORY, manywheel, manywheel_json


def load(text):
    Path("m.yml").write_text(f"project: p\n{text}")
    return config.load(Path("m.yml"))


def names(planned):
    return [build.name for build in planned.builds]


def test_the_extension_example_is_three_torches_by_two_cudas_by_five_pythons():
    rows = manywheel_json("matrix", cwd=REPOSITORY / "examples/torch-extension")["include"]
    assert len(rows) == 30
    assert {row["variant"] for row in rows} == {f"cu{c}.torch2.{t}" for c in (126, 130) for t in (12, 13, 14)}


def test_what_pytorch_did_not_publish_is_dropped_and_a_newer_torch_is_trusted():
    planned = matrix.plan(load("python: [3.14, 3.15]\ntorch: [2.13, 2.20]\ntargets: [cu128, cpu, tpu]"))
    reasons = {item.combination.name: item.reason for item in planned.dropped}
    assert reasons["py3.14-cu128.torch2.13-x86_64"] == "torch 2.13 has no cu128 build"
    assert reasons["py3.15-cpu.torch2.13-x86_64"] == "torch 2.13 has no build for Python 3.15"
    assert "py3.14-cu128.torch2.20-x86_64" in names(planned)
    assert reasons["py3.15-cu128.torch2.20-x86_64"] == "the image for cu128 predates Python 3.15"
    assert [test.wheels.variant for test in planned.tests] == ["cpu.torch2.13", "cpu.torch2.20"]
    assert [finding.code for finding in planned.findings] == ["config-unknown-torch"]


def test_two_patch_releases_of_torch_would_share_a_file_name():
    with pytest.raises(InputError, match="share a file name"):
        matrix.plan(load("python: 3.12\ntorch: [2.14.0, 2.14.1]\ntargets: cpu"))


def test_abi3_builds_once_with_the_oldest_python_except_for_the_free_threaded():
    planned = matrix.plan(load("python: [3.14t, 3.12, 3.10]\nabi3: true\ntargets: cpu"))
    assert {build.python: build.serves for build in planned.builds} == {
        "3.10": ("3.12", "3.10"),
        "3.14t": ("3.14t",),
    }
    build = planned.build_named("py3.12-cpu-x86_64")
    accepted = {
        "cp310-abi3": True,
        "cp39-abi3": True,
        "py3-none": True,
        "cp311-abi3": False,
        "cp310-cp310": False,
    }
    assert {
        tag: build.accepts(WheelName.parse(f"p-1-{tag}-linux_x86_64.whl")) for tag in accepted
    } == accepted


def test_a_target_overrides_the_file():
    loaded = load(
        "python: 3.12\ntorch: 2.13\nenv: {A: 1, B: 2}\nrepair: {strip: true, exclude: 'a, b'}\ntargets:\n"
        "- {accelerator: cu130, python: 3.11, torch: 2.14.1,"
        " env: {B: ''}, repair: {strip: no}, runner: 'x, y'}"
    )
    (lane,) = matrix.plan(loaded).lanes
    assert (lane.pythons, lane.runner, lane.variables) == (("3.11",), ("x", "y"), {"A": "1", "B": ""})
    assert lane.options(loaded, "repair") == {"strip": False, "exclude": ("a", "b")}
    assert lane.requirements[0] == "torch==2.14.1"


def test_pins_win_over_the_catalog_and_a_target_wins_over_pins():
    lane = "cu130.torch2.14-x86_64"
    pins = Pins({"cu130-x86_64": "a@sha256:1"}, {lane: ("8.0",)}, {"cu130.torch2.14": ("torch==2.14.0",)})
    Path("m.pins.json").write_text(pins.dumps())
    (pinned,) = matrix.plan(load("python: 3.12\ntorch: 2.14\ntargets: cu130")).lanes
    assert (pinned.image, pinned.gpus, pinned.requirements[0]) == ("a@sha256:1", ("8.0",), "torch==2.14.0")
    (own,) = matrix.plan(
        load("python: 3.12\ntorch: 2.14\ntargets: {accelerator: cu130, image: b, cuda_arch: 9.0}")
    ).lanes
    assert (own.image, own.gpus) == ("b", ("9.0",))


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format_version": 2}', '{"format_version": 1, "images": {"a": "-v"}}']
)
def test_bad_pins_are_named(text):
    Path("m.pins.json").write_text(text)
    with pytest.raises(InputError, match=r"m\.pins\.json"):
        load("python: 3.12")


@pytest.mark.parametrize(
    ("rule", "count"),
    [("all", 8), ("none", 0), ("{python: 3.12, accelerator: cuda}", 3), ("[{arch: arm64}]", 2)],
)
def test_pull_request_rules(rule, count):
    targets = "[cpu, cu126, {accelerator: cu130, arch: [amd64, arm64]}]"
    loaded = load(f"python: [3.11, 3.12]\ntargets: {targets}\npull_request: {rule}")
    assert len(selection.for_pull_request(matrix.plan(loaded), loaded).builds) == count


def test_rows_for_pytorchs_domain_libraries():
    said = manywheel("matrix", "--format", "test-infra", cwd=REPOSITORY / "examples/pytorch").stdout
    assert said.count("\n") == 1
    (rows,) = json.loads(said).values()
    by_name = {row["build_name"]: row for row in rows}
    assert len(by_name) == len(rows) == 88
    assert list(by_name["manywheel-py3_12-cuda13_0"].items()) == [
        ("python_version", "3.12"),
        ("gpu_arch_type", "cuda"),
        ("gpu_arch_version", "13.0"),
        ("desired_cuda", "cu130"),
        ("container_image", "pytorch/manylinux2_28-builder:cuda13.0"),
        ("package_type", "manywheel"),
        ("build_name", "manywheel-py3_12-cuda13_0"),
        ("validation_runner", "l-x86iavx512-29-115-t4"),
        ("installation", "pip3 install --pre torch --index-url https://wheels.example/whl/nightly/cu130"),
        ("channel", "nightly"),
        ("upload_to_base_bucket", "no"),
        ("stable_version", "2.14.0"),
    ]
    assert by_name["wheel-py3_12-cuda-aarch6413_0-aarch64"]["package_type"] == "wheel"
    assert [row["python_version"] for row in rows[:12]] == ["3.10"] * 11 + ["3.11"]


def test_a_target_that_a_new_torch_empties_is_a_warning():
    planned = matrix.plan(
        load("python: [3.10, 3.11]\ntorch: [2.15, 2.16]\ntargets: [cu126, cu132, rocm10.1]")
    )
    assert names(planned) == [
        *("py3.11-cu132.torch2.15-x86_64", "py3.11-cu132.torch2.16-x86_64"),
        "py3.11-rocm10.1.torch2.16-x86_64",
    ]
    assert ("warning", "config-empty-target") in [(f.severity, f.code) for f in planned.findings]
    with pytest.raises(InputError, match="has no cu126 build"):
        matrix.plan(load("python: 3.12\ntorch: 2.16\ntargets: cu126"))


def test_torch_for_s390x_needs_an_openblas_that_the_image_lacks():
    text = "python: 3.12\ntorch: 2.14\ntargets: {accelerator: cpu, arch: [x86_64, s390x]}\n"
    assert ["OpenBLAS" in item.reason for item in matrix.plan(load(text)).dropped] == [True]
    assert not matrix.plan(load(text + "hooks: {before_build: dnf install -y openblas}")).dropped


def test_the_stable_abi_is_built_with_the_oldest_torch_and_tested_with_each_that_has_the_python():
    text = "python: [3.10, 3.12]\ntorch: [newest 2, 2.14]\ntorch_stable_abi: true\ntargets: cu130"
    planned = matrix.plan(loaded := load(text))
    assert names(selection.for_pull_request(planned, loaded)) == ["py3.12-cu130-x86_64"]
    rows = planned.to_json()["include"]
    assert [(row["name"], row["torch"], list(row["test_torches"])) for row in rows] == [
        ("py3.10-cu130-x86_64", "2.14", ["2.14"]),
        ("py3.12-cu130-x86_64", "2.14", ["2.14", "2.15", "2.16"]),
    ]


def test_a_nightly_that_is_listed_beside_releases_is_never_built_against_for_the_stable_abi():
    text = "python: 3.12\ntorch: [2.14, nightly]\ntorch_stable_abi: true\ntargets: [cu126, rocm10.1]"
    planned = matrix.plan(load(text))
    assert [lane.torches for lane in planned.lanes] == [["2.14", "nightly"]]
    assert "config-unknown-torch" in [finding.code for finding in planned.findings]  # 2.16 has no cu126


def test_a_patch_release_stands_for_its_series_among_the_newest():
    assert load("torch: [2.16.0, newest 2]").torches == ("2.16.0", "2.15")


@pytest.mark.parametrize(
    ("torch", "built"),
    [("[2.12, 2.14, nightly]", ["xpu.torch2.12", "xpu.torch2.14"]), ("[2.13, 2.14, nightly]", ["xpu"])],
)
def test_a_stable_abi_wheel_for_xpu_does_not_span_two_oneapi_majors(torch, built):
    planned = matrix.plan(load(f"python: 3.12\ntorch: {torch}\ntorch_stable_abi: true\ntargets: [xpu, cpu]"))
    assert [lane.variant for lane in planned.lanes] == [*built, "cpu"]
    assert any("another major version" in f.cause for f in planned.findings) is (len(built) > 1)


def test_the_stable_abi_with_a_torch_that_predates_it_gets_a_warning():
    planned = matrix.plan(load("python: 3.12\ntorch: [2.4, 2.14]\ntorch_stable_abi: true\ntargets: cpu"))
    assert ["no stable headers" in finding.cause for finding in planned.findings] == [True]


STABLE = "python: 3.12\ntorch_stable_abi: true\n"


@pytest.mark.parametrize(
    ("torch", "variant", "fits"), [("2.9, 2.10", "cu128", False), ("2.10", "cu130", True)]
)
def test_on_pypi_the_stable_abi_must_fit_the_newest_torch(torch, variant, fits):
    loaded = load(f"{STABLE}torch: [{torch}]\ntargets: {variant}\npublish: {{pypi: {variant}}}")
    assert [f.code for f in outlet_findings(loaded, matrix.plan(loaded))] == ["pypi-wrong-torch"] * (not fits)


def test_the_stable_abi_cannot_test_several_torches_from_one_image():
    with pytest.raises(InputError, match="gives only one"):
        matrix.plan(load(STABLE + "torch: [2.13, 2.14]\ntorch_from: image\ntargets: cpu"))


def test_rules_and_device_tests_know_the_torches_that_are_only_tested_with():
    rules = "exclude: [{accelerator: tpu, torch: 2.13}]\npull_request: [{torch: 2.14}]\n"
    planned = matrix.plan(loaded := load(STABLE + rules + "torch: [2.13, 2.14]\ntargets: [cpu, tpu]"))
    assert [group.torches for group in (*planned.lanes, *planned.tests)] == [["2.13", "2.14"], ["2.14"]]
    assert names(selection.for_pull_request(planned, loaded)) == ["py3.12-cpu-x86_64"]
    assert planned.findings == ()


def test_a_pin_does_not_outlive_the_torch_that_the_stable_abi_was_built_with():
    Path("m.pins.json").write_text(Pins(requirements={"cpu": ("torch==2.13.1",)}).dumps())
    kept, stale = (matrix.plan(load(f"{STABLE}torch: {v}\ntargets: cpu")) for v in ("2.13", "2.14"))
    assert (kept.lanes[0].requirements, kept.findings) == (("torch==2.13.1",), ())
    assert (stale.lanes[0].requirements, stale.findings[0].code) == (("torch==2.14.*",), "pin-unused")


def test_a_device_test_in_the_targets_own_image_follows_its_pin():
    Path("m.pins.json").write_text(Pins(images={"own:latest": "own:latest@sha256:00"}).dumps())
    (lane,) = matrix.plan(load("python: 3.12\ntargets: {accelerator: cu130, image: 'own:latest'}")).lanes
    assert lane.image == lane.device_image == "own:latest@sha256:00"


def test_a_shared_wheel_answers_to_the_name_of_each_python_and_a_nightly_does_not_prove_the_sdist():
    planned = matrix.plan(load("python: [3.11, 3.12]\nabi3: true\ntorch: [nightly, 2.14]\ntargets: cpu"))
    assert names(selection.by_name(planned, ["py3.12-cpu.torch2.14-*"])) == ["py3.11-cpu.torch2.14-x86_64"]
    assert planned.builds_for_sdist("x86_64")[0].lane.torch == "2.14"


@pytest.mark.parametrize("platform", ["macosx_11_0_x86_64", "musllinux_1_2_x86_64"])
def test_another_systems_wheel_is_no_builds(platform):
    (build,) = matrix.plan(load("python: 3.12\ntargets: cpu")).builds
    assert build.accepts(WheelName.parse("p-1-cp312-cp312-linux_x86_64.whl"))
    assert not build.accepts(WheelName.parse(f"p-1-cp312-cp312-{platform}.whl"))
