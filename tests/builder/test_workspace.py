import shlex
from pathlib import Path

import pytest
import yaml

from tests.support.tools import manywheel, manywheel_json, run

LIST = "7.5;8.0;8.6;9.0;10.0;12.0"


def env(build, *flags, targets="[cu130]", rest="", **options):
    Path("m.yml").write_text(f"project: p\npython: 3.12\ntargets: {targets}\n{rest}")
    said = manywheel("env", f"py3.12-{build}", "--config=m.yml", *flags, **options).stdout
    return dict(word.split("=", 1) for word in shlex.split(said) if word != "export")


@pytest.mark.parametrize(
    ("version", "gpus", "built"),
    [
        ("2.15.0.dev20261001", f"{LIST}+PTX", "2.15.0.dev20261001+cu130"),
        ("2.15.0a0", f"{LIST}+PTX", "2.15.0a0+cu130"),
        ("v2.14.0-rc2", LIST, "2.14.0+cu130"),
        ("2.14.0rc2", LIST, "2.14.0rc2+cu130"),
        ("2.14.0+other", LIST, "2.14.0+cu130"),
        ("", f"{LIST}+PTX", None),
    ],
)
def test_a_release_gets_no_ptx(version, gpus, built):
    variables = env("cu130-x86_64", "--version", version)
    assert (variables["TORCH_CUDA_ARCH_LIST"], variables.get("PYTORCH_BUILD_VERSION")) == (gpus, built)
    assert variables["CUDAARCHS"].endswith(";120" if "PTX" in gpus else ";120-real")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("cuda_arch: 8.0+PTX", "8.0+PTX"),
        ("cuda_arch: 8.0+PTX, ptx: strip", "8.0"),
        ("ptx: keep", f"{LIST}+PTX"),
    ],
)
def test_ptx_stays_where_a_gpu_needs_it_or_the_target_says_so(target, expected):
    variables = env("cu130-x86_64", "--version=1.0", targets=f"{{accelerator: cu130, {target}}}")
    assert variables["TORCH_CUDA_ARCH_LIST"] == expected


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        ("cpu-x86_64", {"DESIRED_CUDA": "cpu", "USE_CUDA": "0", "GPU_ARCH_VERSION": ""}),
        (
            "cu130-aarch64",
            {"GPU_ARCH_TYPE": "cuda-aarch64", "GPU_ARCH_VERSION": "13.0-aarch64", "FORCE_CUDA": "1"},
        ),
        (
            "rocm7.14-x86_64",
            {"DESIRED_CUDA": "rocm7.14", "USE_ROCM": "1", "PYTORCH_ROCM_ARCH": "gfx942;gfx1100"},
        ),
        ("xpu-x86_64", {"USE_XPU": "1", "TORCH_XPU_ARCH_LIST": "pvc,bmg,dg2,arl-h,mtl-h,lnl-m,ptl-h,ptl-u"}),
    ],
)
def test_each_accelerator_is_forced_on(build, expected):
    targets = (
        "[cpu, xpu, {accelerator: cu130, arch: arm64}, {accelerator: rocm7.14, rocm_arch: gfx942;gfx1100}]"
    )
    assert env(build, targets=targets).items() >= expected.items()


def test_the_runs_decision_beats_the_ref():
    github = {"GITHUB_REF": "refs/tags/v3.0.0-rc1"}
    assert env("cu130-x86_64", env=github)["BUILD_VERSION"] == "3.0.0+cu130"
    assert env("cu130-x86_64", "--ref=nightly", env=github)["MANYWHEEL_CHANNEL"] == "nightly"
    decided = {**github, "MANYWHEEL_VERSION": "4.0.dev1", "MANYWHEEL_BUILD_TAG": "7"}
    document = manywheel_json("env", "py3.12-cu130-x86_64", "--config=m.yml", env=decided)
    assert (document["version"], document["build_tag"], document["channel"]) == ("4.0.dev1", "7", "nightly")


def test_a_shell_gets_each_value_as_typed():
    text = 'it\'s "$(touch owned)" `id` \\n é\n::error::two lines '
    env("cu130-x86_64", rest=yaml.safe_dump({"env": {"MINE": text}}))
    said = manywheel("env", "py3.12-cu130-x86_64", "--config=m.yml").stdout
    assert run("sh", "-c", f'{said}\nprintf %s "$MINE"').stdout == text
    assert not Path("owned").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["py3.12-cu130"], "did you mean py3.12-cu130-x86_64?"),
        (["py3.12-xpu-aarch64"], "xpu exists only on x86_64"),
        (["py3.12-tpu-x86_64"], "builds no wheel"),
        (["py3.12-cpu-x86_64", "--version=latest"], "`latest` is not a version"),
    ],
)
def test_a_bad_call_says_why(arguments, message):
    env("cpu-x86_64", targets="[cpu, tpu, cu130, {accelerator: xpu, arch: [amd64, arm64]}]")
    done = manywheel("env", *arguments, "--config=m.yml", expect=2)
    assert (message in done.stderr, done.stdout) == (True, "")
