"""Real compiler output, built once. Tests share these files, so they edit copies."""

import os

import pytest

from tests.support.toolchains import cuda_home, cuda_library_file, hipcc
from tests.support.tools import run, tool

KERNEL = "__global__ void NAME(float *x) { x[0] += 1; }\n"


def nvcc(folder, output, *flags, source="kernel.cu"):
    (folder / "kernel.cu").write_text(KERNEL.replace("NAME", output.removesuffix(".o")))
    run(cuda_home() / "bin/nvcc", "-Xcompiler=-fPIC", *flags, source, "-o", output, cwd=folder)


def with_ptx(arch):
    return f"-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]"


def link(folder, *objects):
    run(tool("g++"), "-shared", *objects, "-o", "library.so", cwd=folder)
    return folder / "library.so"


@pytest.fixture(scope="session")
def cuda_library(tmp_path_factory):
    """A library with two containers: the first has more architectures, and the second is compressed."""
    folder = tmp_path_factory.mktemp("cuda")
    extras = ["-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_100f,code=sm_100f"]
    nvcc(folder, "first.o", "-c", with_ptx(80), with_ptx(90), *extras)
    nvcc(folder, "second.o", "-c", with_ptx(80), with_ptx(90), "-Xfatbin=-compress-all")
    return link(folder, "first.o", "second.o")


@pytest.fixture(scope="session")
def rdc_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rdc")
    nvcc(folder, "kernel.o", "-c", "-rdc=true", with_ptx(90))
    libraries = cuda_library_file("libcudadevrt.a").parent
    nvcc(folder, "linked.o", "-dlink", with_ptx(90), f"-L{libraries}", source="kernel.o")
    return link(folder, "kernel.o", "linked.o")


@pytest.fixture(scope="session")
def hip_library(tmp_path_factory):
    """A library with two HIP offload bundles."""
    folder = tmp_path_factory.mktemp("hip")
    for name, targets in {"first.o": ["gfx90a:xnack-", "gfx1030"], "second.o": ["gfx90a"]}.items():
        kernel = KERNEL.replace("NAME", name.removesuffix(".o"))
        (folder / "kernel.hip").write_text(f"#include <hip/hip_runtime.h>\n{kernel}")
        flags = [f"--offload-arch={target}" for target in targets]
        variables = {**os.environ, "HIP_PLATFORM": "amd"}
        run(hipcc(), "-fPIC", "-c", *flags, "kernel.hip", "-o", name, cwd=folder, env=variables)
    return link(folder, "first.o", "second.o")
