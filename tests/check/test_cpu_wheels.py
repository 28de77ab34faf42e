"""A CPU wheel must not hold what a GPU build has left in the source folder."""

from pathlib import Path

import pytest

from tests.gpucode.conftest import link, nvcc
from tests.support.act import PYTHON
from tests.support.in_process import call
from tests.support.project import ARCH


def test_kernels_fail_a_wheel_that_is_labelled_cpu_or_comes_from_a_cpu_build(project, check):
    nvcc(project.root, "kernel.o", "-c", "-arch=sm_90")
    project.files["p/libkernels.so"] = link(project.root, "kernel.o")
    project.extension()
    fault = "error wrong-variant p/libkernels.so"
    assert fault not in check()["seen"]
    Path("ci").mkdir()
    Path("ci/manywheel.yml").write_text(f"project: p\npython: {PYTHON}\ntargets: cpu\nlabel: none")
    as_built = ("--build", f"py{PYTHON}-cpu-{ARCH}")
    assert fault in check(*as_built)["seen"]
    project.version = "1+cu130"
    assert fault not in check(*as_built)["seen"]
    project.version = "1+cpu"
    report = check()
    assert fault in report["seen"] and "holds CUDA code" in report["text"]
    assert "wrong-variant" in call("publish", report["input"], "--to", "site", expect=1).stderr


@pytest.mark.parametrize(
    ("name", "is_for_a_gpu"),
    [
        *((name, True) for name in ("libcudart.so.11.0", "libcublas-0123abcd.so.13", "libcuda.so.1")),
        *((name, True) for name in ("libamdhip64.so.7", "libsycl.so.9", "libc10_cuda.so")),
        *((name, False) for name in ("libmkl_rt.so.3", "libomp.so", "libtorch_cpu.so", "libtpu.so")),
    ],
)
def test_linking_a_gpu_library_fails_a_cpu_wheel(project, check, name, is_for_a_gpu):
    project.version = "1+cpu.torch2.14"
    project.extension(needs=[project.library(name)], rpath="")
    assert ("error wrong-variant p/e.so" in check()["seen"]) == is_for_a_gpu
