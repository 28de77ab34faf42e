"""Which wheel `pick` chooses, and what it says if none fits. index/test_every_torch.py runs the commands."""

import os
import sys
from pathlib import Path

import pytest

from manywheel.preflight.system import gpu_targets
from manywheel.release.index.facts import FACTS, BuildFacts, dump_facts
from tests.release.index.hosted import command, wheel
from tests.support.in_process import call, call_json, codes
from tests.support.project import ARCH, Installed, Project
from tests.support.toolchains import cuda_home
from tests.support.tools import run

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def publish(*versions, python=PYTHON, platform=f"manylinux_2_17_{ARCH}"):
    """A wheel whose label names a torch also requires it."""
    for version in versions:
        torch = version.partition("torch")[2]
        path = wheel(
            version, python=python, platform=platform, metadata=torch and f"Requires-Dist: torch=={torch}.*\n"
        )
        command("publish", path, "--to=index", "--channel=release")


@pytest.fixture
def environment(tmp_path, monkeypatch):
    found = Installed(tmp_path / "env")
    monkeypatch.setenv("VIRTUAL_ENV", str(found.folder))
    return found


def with_torch(environment, version, **fields):
    """Lay out a torch as PyPI has it. It must not be imported."""
    (environment.site / "torch").mkdir()
    (environment.site / "torch/__init__.py").write_text("raise SystemExit")
    (environment.site / "torch/version.py").write_text(
        "".join(f"{k}: str = {v!r}\n" for k, v in fields.items())
    )
    (info := environment.site / f"torch-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: torch\nVersion: {version}\n")


def with_nvidia_smi(monkeypatch, output):
    Path("bin").mkdir()
    Path("bin/nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\n")
    Path("bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")


def pick(*flags, name="p", expect=0):
    return call_json("pick", name, "--from=index", *flags, expect=expect)


@pytest.mark.parametrize(
    ("fields", "gpu", "variant"),
    [
        ({"cuda": "13.0"}, "9.0", "cu130.torch2.13"),
        ({"cuda": "13.2"}, "9.0", "cu130.torch2.13"),
        ({"cuda": "12.6"}, "none", "cu126.torch2.13"),
        ({"cuda": "12.8"}, "9.0", "cu128.torch2.13"),
        ({"hip": "7.2.1"}, "gfx942", "rocm7.2.torch2.13"),
        ({"cuda": "11.8"}, "none", "cpu.torch2.13"),
        ({}, "9.0", "cpu.torch2.13"),
    ],
)
def test_the_installed_torch_decides(environment, fields, gpu, variant):
    publish(
        *(f"1+{base}.torch2.13" for base in ("cpu", "cu126", "cu128", "cu130", "rocm7.2")),
        "1+cu130.torch2.14",
    )
    with_torch(environment, "2.13.1", **fields)
    chosen = pick("--gpu", gpu)
    assert chosen["variant"] == variant
    assert chosen["install"].startswith(
        f"uv pip install p==1+{variant} 'torch==2.13.*' --extra-index-url file://"
    )


@pytest.mark.parametrize(
    ("smi", "variant"), [("9.0, 580.65.06", "cu130"), ("9.0, 570.1", "cu126"), ("", "cpu")]
)
def test_without_torch_the_gpu_and_its_driver_decide(environment, monkeypatch, smi, variant):
    publish("1+cpu", "1+cu126", "1+cu130")
    with_nvidia_smi(monkeypatch, smi)
    assert pick()["variant"] == variant


def test_a_wheel_with_no_code_for_the_gpu_is_passed_over(environment):
    Path("k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    for label, code in (
        ("cu130", "arch=compute_90,code=sm_90"),
        ("cu132", "arch=compute_100,code=[sm_100,compute_100]"),
    ):
        run(cuda_home() / "bin/nvcc", "-c", "-Xcompiler=-fPIC", f"-gencode={code}", "k.cu")
        run("cc", "-shared", "-o", "libk.so", "k.o")
        project = Project(Path.cwd(), version=f"1.dev1+{label}")
        project.files["p/libk.so"] = Path("libk.so")
        command("publish", project.wheel(f"py3-none-linux_{ARCH}"), "--to=index", "--ignore=missing-symbol")
    assert [pick("--channel=nightly", "--gpu", gpu)["variant"] for gpu in ("9.0", "sm_100", "12.0")] == [
        "cu130",
        "cu132",
        "cu132",
    ]
    refusal = call("pick", "p", "--from=index", "--channel=nightly", "--gpu=8.0", expect=1)
    assert (
        "it has no code for the GPU 8.0; it has compute_100, sm_100" in refusal.stderr and not refusal.stdout
    )


@pytest.mark.parametrize(
    ("version", "cuda", "nearest", "reason"),
    [
        ("2.15.0", "13.0", "cu130.torch2.14", "it needs torch==2.14.*, and the installed torch is 2.15.0"),
        ("2.14.0", "12.6", "cu130.torch2.14", "it is built for cu130, and the installed torch for cu126"),
    ],
)
def test_if_none_fits_it_says_why_and_never_falls_back_on_the_cpu(
    environment, version, cuda, nearest, reason
):
    publish("1+cpu.torch2.14", "1+cu130.torch2.13", "1+cu130.torch2.14")
    with_torch(environment, version, cuda=cuda)
    (finding,) = pick("--gpu=9.0", expect=1)["findings"]
    assert f"The nearest is p-1+{nearest}-" in finding["cause"] and finding["cause"].endswith(reason)


def test_the_python_and_the_system_count_and_an_older_version_is_explained(environment):
    publish("1+cpu", "4+cpu")
    publish("2+cpu", python="3.8")
    publish("3+cpu", platform=f"manylinux_2_99_{ARCH}")
    command("release", "yank", "4", "--to=index")
    chosen = pick("--gpu=none", "--installer=pip", name="P[fast]")
    assert chosen["install"].startswith("pip install 'p[fast]==1+cpu' ") and codes(chosen) == ["pick-older"]
    assert (
        "it is for Python 3.8, and this is"
        in pick("--gpu=none", name="p==2", expect=1)["findings"][0]["cause"]
    )


def test_a_wrong_address_name_or_channel_is_named(environment):
    publish("1+cpu")
    assert "its projects are: p" in call("pick", "q", "--from=index", expect=1).stderr
    assert "try --channel release" in call("pick", "p", "--from=index", "--channel=test", expect=1).stderr
    assert "no channel or variant" in call("pick", "p", "--from=index/cpu", expect=2).stderr
    for words in (
        ["p"],
        ["p", "--from=s3://bucket"],
        ["a b", "--from=index"],
        ["p", "--from=index", "--gpu=fast"],
    ):
        assert codes(call_json("pick", *words, expect=2)) == ["usage"]


def test_amd_gpus_are_read_from_the_kernel(tmp_path):
    for node, version in enumerate((0, 90010, 110001)):
        (folder := tmp_path / f"sys/class/kfd/kfd/topology/nodes/{node}").mkdir(parents=True)
        (folder / "properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
    assert [gpu for gpu in gpu_targets(tmp_path)[0] if gpu.startswith("gfx")] == ["gfx90a", "gfx1101"]


def test_a_torch_for_a_gpu_gets_the_cpu_wheel_only_as_a_last_resort(environment):
    with_torch(environment, "2.13.0", cuda="13.0")
    publish("2+cpu.torch2.13")
    assert "no wheel for a GPU fits" in str(pick("--gpu=none")["findings"])
    publish("1+cu130.torch2.13")
    chosen = pick("--gpu=none")
    assert chosen["version"] == "1+cu130.torch2.13" and "pick-older" in codes(chosen)


def test_the_nearest_wheel_is_for_the_nearest_torch(environment):
    with_torch(environment, "2.12.0")
    publish("1+cpu.torch2.9", "1+cpu.torch2.13", "1+cpu.torch2.14")
    assert "The nearest is p-1+cpu.torch2.13" in str(pick(expect=1)["findings"])


def test_outside_a_virtual_environment_the_command_names_its_python(environment, monkeypatch):
    publish("1+cpu")
    monkeypatch.delenv("VIRTUAL_ENV")
    monkeypatch.setenv("PATH", f"{environment.folder / 'bin'}:{os.environ['PATH']}")
    assert f"--python {environment.folder}/bin/python3 " in pick()["install"]


def test_a_gpu_wheel_for_another_system_does_not_count(environment):
    publish("1+cpu")
    publish("1+cu130", platform="win_amd64")
    assert pick("--gpu=9.0")["variant"] == "cpu"


def test_the_gpu_code_of_a_wheel_with_no_label_counts(environment):
    publish("1")
    (name,) = (path.name for path in Path("index/cpu/p").glob("*.whl"))
    Path("index/cpu/p", FACTS).write_bytes(dump_facts({name: BuildFacts(gpu_code=("sm_90",))}))
    assert pick("--gpu=9.0")["findings"] == []
    assert "no code for the GPU 7.5" in pick("--gpu=7.5", expect=1)["findings"][0]["cause"]
    assert pick("--gpu=none")["variant"] == "cpu"
