"""Kernels from repaired wheels, on a real NVIDIA GPU: `make test-gpu`."""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.guides import write
from tests.support.inputs import published
from tests.support.kernels import path_with
from tests.support.project import Installed, extract
from tests.support.saxpy import EXAMPLE, build_saxpy
from tests.support.toolchains import cuobjdump
from tests.support.tools import manywheel_json, run, tool

pytestmark = pytest.mark.gpu
COMPUTE = (
    "import saxpy; assert saxpy.backend == 'cuda'; assert saxpy.saxpy(2, [1, 2, 3], [4, 5, 6]) == [6, 9, 12]"
)
PTX_ONLY = {"CUDA_FORCE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}


@pytest.fixture(scope="module")
def gpu():
    return run(tool("nvidia-smi"), "--query-gpu=compute_cap", "--format=csv,noheader").stdout.split()[0]


def repaired(folder, gpu, *flags, version="1.0.0"):
    """Build saxpy for 7.5 and for this GPU with PTX, repair it, delete the build folder and install it."""
    wheel = build_saxpy(folder / "source", "cuda", version, {"TORCH_CUDA_ARCH_LIST": f"7.5;{gpu}+PTX"})
    (report,) = manywheel_json("repair", wheel, "--cuda-arch", gpu, *flags)["wheels"]
    shutil.rmtree(folder / "source")
    installed = Installed(folder / "env")
    run(sys.executable, "-m", "pip", "--python", installed.python, "install", "--no-deps", report["output"])
    runtime = installed.site / "saxpy.libs"
    if report["requirements"]:
        runtime = provide_runtime(installed)
    return report, installed, runtime


def provide_runtime(installed):
    """Provide NVIDIA's CUDA runtime wheel: this interpreter's if it has one, or else the downloaded one."""
    try:
        site = Path(importlib.metadata.distribution("nvidia-cuda-runtime").locate_file(""))
        (installed.site / "runtime.pth").write_text(str(site))
    except importlib.metadata.PackageNotFoundError:
        site = installed.site
        run(
            sys.executable,
            "-m",
            "pip",
            "--python",
            installed.python,
            "install",
            published("nvidia_cuda_runtime-13.0*"),
        )
    return site.resolve() / "nvidia/cu13/lib"


@pytest.mark.parametrize("mode", ["link", "bundle"])
def test_a_release_runs_and_its_ptx_is_gone(tmp_path, gpu, mode):
    report, installed, runtime = repaired(tmp_path, gpu, "--runtime", mode)
    assert report["device_code"]["ptx_bytes"] > 0
    assert [path.parent for path in installed.mapped(COMPUTE, "libcudart")] == [runtime]
    assert ("nvidia" in runtime.parts) is (mode == "link")
    (driver,) = installed.mapped(COMPUTE, "libcuda.so")
    assert not driver.is_relative_to(installed.folder)
    assert "cuda error 209" in installed.run(COMPUTE, env=PTX_ONLY, expect=1).stderr  # no kernel image


def test_a_dev_version_runs_both_ways(tmp_path, gpu):
    report, installed, _ = repaired(tmp_path, gpu, version="1.1.0.dev1")
    assert report["device_code"]["files"] == []
    installed.run(COMPUTE)
    installed.run(COMPUTE, env=PTX_ONLY)


def test_a_pruned_wheel_runs(tmp_path, gpu):
    report, installed, _ = repaired(tmp_path, gpu, "--prune-archs")
    assert "sm_75" in report["device_code"]["files"][0]["dropped_entries"]
    installed.run(COMPUTE)


def test_a_wheel_from_a_warm_cache_has_the_same_kernels_and_results_as_a_cold_one(tmp_path, gpu):
    shutil.copytree(EXAMPLE, "checkout", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    target = f"{{accelerator: cu13, cuda_arch: {gpu}}}"
    write(Path("checkout"), {"ci/manywheel.yml": f"project: saxpy\npython: {python}\ntargets: [{target}]"})
    variables = {"PATH": path_with(tmp_path / "bin", sccache=True), "SCCACHE_DIR": tmp_path / "cache"}
    name, hits, kernels, results = f"py{python}-cu13-x86_64", [], [], []
    for state in ("cold", "warm"):
        built = manywheel_json("build", name, "--no-isolation", cwd="checkout", env=variables)
        flags = ("--build", name, "--plat=auto", "-w", tmp_path / state)
        (report,) = manywheel_json("repair", built["wheel"], *flags, cwd="checkout")["wheels"]
        installed = Installed(tmp_path / state / "env", report["output"])
        provide_runtime(installed)
        hits.append(built["cache"]["hits"])
        kernels.append(run(cuobjdump(), "-sass", extract(Path(report["output"]), "_saxpy*.so")).stdout)
        code = f"{COMPUTE}; print(saxpy.saxpy(0.1, [n / 7 for n in range(999)], [n / 3 for n in range(999)]))"
        results.append(installed.run(code).stdout)
    assert hits == [0, 3]
    assert "DFMA" in kernels[0]
    assert (kernels[0], results[0]) == (kernels[1], results[1])
