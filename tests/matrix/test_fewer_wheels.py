"""One wheel for a CUDA major, newer toolkits, and the jobs and compilations that a config costs."""

import re
import shutil
from pathlib import Path

import pytest

from ci.fetch_inputs import ALONE
from manywheel import config
from manywheel.builder.workspace import variables_of
from manywheel.errors import InputError
from manywheel.matrix.jobs import jobs_of
from manywheel.matrix.stamp import Stamp
from tests.matrix.test_labels_and_channels import plan
from tests.support import providers
from tests.support.act import PYTHON
from tests.support.guides import write
from tests.support.inputs import WHEELS, published
from tests.support.project import members
from tests.support.saxpy import EXAMPLE
from tests.support.toolchains import cuda_home
from tests.support.tools import manywheel, manywheel_json


@pytest.mark.parametrize(
    ("target", "variant", "toolkit", "torch_from"),
    [
        ("version: 12", "cu12", "12.6", "cu126"),
        ("version: cu13, torch: 2.14", "cu13.torch2.14", "13.0", "cu130"),
        ("version: 13, torch: nightly", "cu13.torchnightly", "13.0", "nightly/cu130"),
        ("version: 12, torch: 2.6, image: 'own:{version}'", "cu12.torch2.6", "12.4", "cu124"),
        ("version: 12, torch: 2.5, toolkit: 12.6", "cu12.torch2.5", "12.6", "cu121"),
        ("version: 12.6, torch: 2.14, toolkit: 12.8", "cu126.torch2.14", "12.8", "cu126"),
    ],
)
def test_the_toolkit_is_torchs_oldest_unless_a_newer_one_is_named(target, variant, toolkit, torch_from):
    (build,) = plan(f"targets: [{{accelerator: cuda, {target}}}]").builds
    assert (build.lane.label, build.to_json()["toolkit"]) == (variant, toolkit)
    assert build.lane.image.endswith(toolkit)
    assert build.lane.parts.torch_index().endswith(f"/whl/{torch_from}")
    assert variables_of(build, Stamp())["CU_VERSION"] == torch_from.removeprefix("nightly/")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("accelerator: cuda, version: 11", "`11` is not a cuda version"),
        ("accelerator: rocm, version: 7", "`7` is not a rocm version"),
        ("accelerator: rocm7.2, toolkit: 7.14", "does not apply to rocm"),
        ("accelerator: cu129, torch: 2.13, toolkit: 12.8", "older than the 12.9"),
        (
            "accelerator: cu126, torch: 2.14, toolkit: 13.0",
            "no build of this target would be compiled with 13.0",
        ),
        ("accelerator: cu126, torch: 2.14, toolkit: 12", "is not one toolkit"),
        ("accelerator: cu126, toolkit: 12.8", "`toolkit` needs `torch`"),
        ("accelerator: cu12, torch: 2.5", "needs cuda 12.1, which the catalog has no image for"),
        ("accelerator: cu13, torch: 2.8", "torch 2.8 has no cu13 build"),
    ],
)
def test_a_version_that_cannot_work_is_refused(target, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(f"targets: [{{{target}}}]")


def test_a_cu12_release_keeps_ptx_for_the_gpus_that_later_minors_added():
    major, minor = plan("targets: [cu12, {accelerator: cu126, cuda_arch: 9.0+PTX}]").lanes
    assert (major.gpus_for("1.0")[-1], minor.gpus_for("1.0")) == ("9.0+PTX", ("9.0",))


def test_a_wheel_for_a_major_works_beside_two_minors_and_not_beside_another_major(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("build"))
    text = f"project: saxpy\npython: {PYTHON}\ntargets: [{{accelerator: cuda, version: 13, cuda_arch: 9.0}}]"
    write(tmp_path, {"ci/manywheel.yml": f"{text}\nbuild: {{sccache: false}}"})
    manywheel("run", "--image=none", env={"CUDA_HOME": cuda_home(), "PIP_FIND_LINKS": WHEELS})
    (wheel,) = Path("wheelhouse").absolute().iterdir()
    assert wheel.name.startswith("saxpy-1.0.0+cu13-")
    assert (
        b"Requires-Dist: nvidia-cuda-runtime<14,>=13.0;"
        in members(wheel)["saxpy-1.0.0+cu13.dist-info/METADATA"]
    )
    for runtime in (published("nvidia_cuda_runtime-13.0*"), published("*runtime-13.2*", WHEELS / ALONE)):
        (tmp_path / runtime.stem).mkdir()
        shutil.copy(runtime, tmp_path / runtime.stem)
        (report,) = manywheel_json("preflight", wheel, "--installer=uv", "-f", runtime.stem)["wheels"]
        assert {lib["name"]: lib["origin"] for lib in report["libraries"]}["libcudart.so.13"] == "dependency"

    beside_12 = providers.Installed(tmp_path / "env", wheel, published("nvidia_cuda_runtime_cu12-*"))
    on_system = Path("/usr/local").glob("cuda*")
    said = beside_12.run("import saxpy", prefix=providers.hiding(cuda_home(), *on_system), expect=1).stderr
    assert re.search(r"needs libcudart.so.13.*pip install 'nvidia-cuda-runtime<14,>=13.0'", said)
    assert "wrong-variant" in manywheel("repair", wheel, "--local-version=cu12", "-w", "out", expect=1).stderr


@pytest.mark.parametrize(("cuda", "is_accepted"), [("13.0", True), ("13.2", True), ("12.9", False)])
def test_the_preload_accepts_every_torch_of_the_major(project, cuda, is_accepted):
    parts = {"torch/lib/libc10_cuda.so": {}}
    built_with = providers.torch(project.root / "built", cuda="13.0", more=parts)
    site = providers.environment(project.root, built_with).site
    project.extension(needs=[site / "torch/lib/libc10_cuda.so"])
    report = project.repair("--local-version=cu13.torch2.14")
    assert report["requirements"] == ["torch<2.15,>=2.14"]
    installed = project.install(report["path"], providers.torch(project.root, cuda=cuda, more=parts).path)
    said = installed.run("import p.e", expect=0 if is_accepted else 1).stderr
    assert is_accepted or re.search(r"needs a torch built for CUDA 13, but torch 2.14.1 is installed", said)


ONE, EACH = ["3.11+3.12"], ["3.11", "3.12"]


@pytest.mark.parametrize(
    ("rest", "builds", "preflights"),
    [
        ("targets: cpu", ONE, ONE),
        ("targets: cpu\nabi3: true", ["3.11"], ONE),
        ("targets: [{accelerator: cpu, arch: s390x}]", EACH, ONE),
        ("targets: cpu\nbuild: {sccache: false}", EACH, ONE),
        ("targets: [{accelerator: cpu, build: {job_per_python: true}}]", EACH, ONE),
        ("targets: cpu\npreflight: {job_per_python: true}", ONE, EACH),
        ("targets: cpu\nhooks: {before_build: a, before_test: b}", ONE, ONE),  # each gets a fresh container
        ("targets: [{accelerator: cpu, image: none}]\nhooks: {before_build: a, before_test: b}", EACH, EACH),
        (
            "targets: [{accelerator: cpu, image: none}]\nbuild: {job_per_python: no}\n"
            "hooks: {after_build: a}",
            ONE,
            ONE,
        ),
    ],
)
def test_a_lanes_pythons_share_a_job_unless_something_needs_them_apart(rest, builds, preflights):
    (lane,) = plan(rest, "[3.11, 3.12]").lanes
    assert jobs_of(config.load(Path("m.yml")), lane)[:2] == (builds, preflights)


@pytest.mark.parametrize(
    ("hook", "step", "jobs"),
    [
        ("before_setup", "docker login", (ONE, ONE)),
        ("before_setup", "echo ${{ matrix['python'] }}", (EACH, EACH)),
        ("after_build", "unzip -l wheelhouse/*.whl", (EACH, ONE)),
        ("before_test", "pip install wheelhouse/*.whl", (ONE, EACH)),
    ],
)
def test_actions_steps_that_expect_one_python_keep_a_job_for_each(hook, step, jobs):
    write(Path(), {"workflows_src/hooks.j2": f"<% macro {hook}() %>\n- run: {step}\n<% endmacro %>"})
    (lane,) = plan("targets: cpu", "[3.11, 3.12]").lanes
    assert jobs_of(config.load(Path("m.yml")), lane)[:2] == jobs


def test_pythons_that_share_a_job_have_as_many_jobs_in_all_as_they_would_apart():
    (lane,) = plan("targets: cpu", "[3.10, 3.11, 3.12, 3.13, 3.14, 3.15]").lanes
    assert jobs_of(config.load(Path("m.yml")), lane).continuations == 5


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("", "6 wheels, from 2 compilations"),
        ("py3_none: true\nsdist: true", "2 wheels, from 3 compilations"),
        ("build: {job_per_python: true}", "6 wheels, from 6 compilations"),
        ("build: {sccache: false, job_per_python: false}", "6 wheels, from 6 compilations"),
    ],
)
def test_matrix_says_what_a_config_costs(rest, said):
    plan(f"targets: [{{accelerator: cuda, version: [12, 13]}}]\n{rest}", "[3.11, 3.12, 3.13]")
    assert manywheel("matrix", "--config=m.yml").stdout.startswith(f"p: {said}\n")
    assert f"from {manywheel_json('matrix', '--config=m.yml')['compilations']} " in said
