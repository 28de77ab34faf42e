"""Labels, shared wheels, torch's channels, and the image that goes with a platform tag."""

from pathlib import Path

import pytest

from manywheel import config, matrix
from manywheel.builder.workspace import variables_of
from manywheel.errors import InputError
from manywheel.matrix.stamp import Stamp
from manywheel.pipeline.plan import plan_run
from tests.support.project import Project
from tests.support.tools import manywheel_json


def plan(text, python="3.12"):
    Path("m.yml").write_text(f"project: p\npython: {python}\n{text}")
    return matrix.plan(config.load(Path("m.yml")))


@pytest.mark.parametrize(
    ("label", "version"),
    [
        ("none", "1.0"),
        ("'{variant}'", "1.0+cu130.torch2.14"),
        ("pt{torch}{accelerator}", "1.0+pt214cu130"),
        ("'{accelerator}torch{torch_dotted}-Cxx11_ABI'", "1.0+cu130torch2.14.cxx11.abi"),
    ],
)
def test_the_label_is_filled_in_and_the_variant_stays(label, version):
    (build,) = plan(f"torch: 2.14\ntargets: cu130\nlabel: {label}").builds
    assert variables_of(build, Stamp("1.0"))["BUILD_VERSION"] == version
    assert build.name == "py3.12-cu130.torch2.14-x86_64"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("targets: [cpu, cu130]\nlabel: none", "both have no label"),
        ("targets: cu130\ntorch: [2.13, 2.14]\nlabel: '{accelerator}'", "both have the label cu130"),
        (
            "targets: [cpu, {accelerator: xpu, python: 3.13}]\nlabel: none\npy3_none: true",
            "both have no label",
        ),
        ("targets: cpu\nlabel: pt{torch}", "this target has none"),
        ("targets: cpu\nlabel: '{cuda}'", "unknown placeholder"),
        ("targets: cpu\nlabel: {variant}", "expected text"),
        ("targets: cpu\nlabel: a/b", "not a local version label"),
        ("targets: cpu\nabi3: true\npy3_none: true", "cannot be both"),
        ("targets: {accelerator: cpu, gpu_env: {A: '{gpus}'}}", "does not apply to cpu"),
        ("targets: {accelerator: cu130, gpu_env: {A: b}}", "has no {gpus}"),
        ("targets: {accelerator: cu130, gpu_env: {A: '{gpus:80}'}}", "does not show two GPUs"),
        ("targets: {accelerator: cu130, gpu_env: {A: '{gpus:gfx90a gfx942}'}}", "not a GPU of this target"),
    ],
)
def test_a_mistake_is_a_config_error(text, message):
    with pytest.raises(InputError) as caught:
        plan(text)
    assert message in str(caught.value) and "m.yml:" in str(caught.value)


def test_publish_takes_a_wheels_variant_from_its_build(tmp_path):
    plan("targets: [cpu, {accelerator: xpu, label: none}]", python=3.11)
    wheels = []
    for version in ("1.0+cpu", "1.0"):
        project = Project(tmp_path / version, "p", version)
        project.extension()
        wheels.append(project.wheel("cp311-cp311-manylinux_2_28_x86_64"))
    report = manywheel_json("publish", *wheels, "--to=index", "--config=m.yml")
    assert {(file["variant"], file["name"].split("-")[1]) for file in report["files"]} == {
        ("cpu", "1.0+cpu"),
        ("xpu", "1.0"),
    }


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{gpus}", "8.0;9.0a;12.0+PTX"),
        ("{gpus:8.0 9.0}", "8.0 9.0a 12.0+PTX"),
        ("-DA={gpus:80;90} ${HOME} {x}", "-DA=80;90a;120 ${HOME} {x}"),
        ("{gpus:sm_80,sm_90}", "sm_80,sm_90a,sm_120"),
        ("{gpus:80-real;90}", "80-real;90a-real;120"),
    ],
)
def test_a_projects_gpu_variable_is_spelled_like_its_example_and_env_stays_literal(template, value):
    target = f"{{accelerator: cu130, cuda_arch: [8.0, 9.0a, 12.0+PTX], gpu_env: {{MINE: '{template}'}}}}"
    (build,) = plan(f"targets: {target}\nenv: {{MINE: replaced, LITERAL: '{{gpus}}'}}").builds
    assert variables_of(build, Stamp()).items() >= {"MINE": value, "LITERAL": "{gpus}"}.items()


@pytest.mark.parametrize(
    ("setting", "built_with"),
    [
        ("abi3: 3.12", {"3.10": "3.10", "3.12": "3.12", "3.13": "3.12", "3.14t": "3.14t"}),
        ("py3_none: true", dict.fromkeys(("3.10", "3.12", "3.13", "3.14t"), "3.10")),
    ],
)
def test_each_test_job_knows_which_build_has_its_wheel(setting, built_with):
    planned = plan(f"targets: cpu\n{setting}", python="[3.10, 3.12, 3.13, 3.14t]")
    run = plan_run(config.load(Path("m.yml")), planned, {}, "", [])
    assert run.built_with == {"cpu-x86_64": built_with}
    assert set(run.lanes["cpu-x86_64"]["builds"]) == set(built_with.values())


def test_an_old_torch_is_dropped_where_it_never_existed_and_prereleases_have_their_channels():
    planned = plan("torch: [2.6, nightly, 2.17.0rc1]\ntargets: [cu126, cu130]")
    assert [dropped.reason for dropped in planned.dropped] == ["torch 2.6 has no cu130 build"]
    indexes = {lane.variant: lane.parts.torch_index().partition("/whl/")[2] for lane in planned.lanes}
    assert (
        indexes.items()
        >= {
            "cu126.torch2.6": "cu126",
            "cu130.torchnightly": "nightly/cu130",
            "cu130.torch2.17": "test/cu130",
        }.items()
    )


def test_an_older_policy_gets_an_image_that_fits_or_a_warning():
    planned = plan("targets: [cpu, cu126]\nrepair: {plat: manylinux2014}")
    assert "manylinux2014_x86_64" in planned.lanes[0].image
    assert ["needs glibc 2.17" in finding.cause for finding in planned.findings] == [True]
