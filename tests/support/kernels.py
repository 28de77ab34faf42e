"""A project with a kernel, a C file and a module. Only the module depends on Python."""

import os
import zipfile
from pathlib import Path

from tests.support.guides import write
from tests.support.inputs import published
from tests.support.tools import CACHE, unavailable

SOURCES = {
    "value.h": "#define VALUE 1\n",
    "core.c": '#include "value.h"\nint core(void) { return VALUE; }\n',
    "kernel.cu": """\
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#include "value.h"
static __global__ void kernel(float *x) { *x *= VALUE + 0.5f; }
extern "C" void launch(float *x) { kernel<<<1, 1>>>(x); }
#ifndef __CUDA_ARCH__
extern "C" int on_host(void) { return 10; }
#endif
""",
    "plain.c": """\
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "plain"};
PyMODINIT_FUNC PyInit_plain(void) { return PyModule_Create(&module); }
""",
}
# It starts the GPU compiler by its path, and takes a header from a build requirement, as torch's users do.
SETUPTOOLS = {
    "setup.py": """\
import os, subprocess, setuptools
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, extension):
        for gpu in filter(None, os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(".", "").split(";")):
            nvcc = os.environ["CUDA_HOME"] + "/bin/nvcc"
            self.gpu_object(extension, nvcc, f"-arch=sm_{gpu}", "-Xcompiler=-fPIC", "--threads", "2")
            extension.extra_link_args += ["-L" + os.environ["CUDA_HOME"] + "/lib", "-lcudart_static"]
        if gpu := os.environ.get("PYTORCH_ROCM_ARCH"):
            self.gpu_object(extension, "hipcc", f"--offload-arch={gpu}", "-fPIC")
            extension.libraries.append("amdhip64")
        super().build_extension(extension)

    def gpu_object(self, extension, *compiler):
        subprocess.run([*compiler, *FLAGS, "-c", "kernel.cu", "-o", "kernel.o"], check=True)
        extension.extra_objects.append("kernel.o")
        extension.libraries.append("stdc++")

FLAGS = ["-I" + os.path.dirname(os.path.dirname(setuptools.__file__)) + "/headers"]
plain = setuptools.Extension("plain", ["plain.c", "core.c"], extra_compile_args=FLAGS)
setuptools.setup(name="plain", version="1.0", ext_modules=[plain], cmdclass={"build_ext": Build})
"""
}
_PYPROJECT = """\
[build-system]
requires = [{}]
build-backend = "{}"
[project]
name = "plain"
version = "1.0"
"""
CMAKE = {
    "pyproject.toml": _PYPROJECT.format('"scikit-build-core"', "scikit_build_core.build"),
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.20)
project(plain C CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(plain MODULE WITH_SOABI plain.c core.c kernel.cu)
install(TARGETS plain DESTINATION .)
""",
}
MESON = {
    "pyproject.toml": _PYPROJECT.format('"meson-python", "ninja"', "mesonpy"),
    "meson.build": """\
project('plain', 'c', 'cpp', 'cuda')
import('python').find_installation(pure: false).extension_module(
  'plain', 'plain.c', 'core.c', 'kernel.cu', cuda_args: '-arch=sm_90', install: true)
""",
}


def write_project(backend=SETUPTOOLS, **changed):
    """Write the project into the current folder. A keyword such as core_c replaces that file."""
    write(Path(), SOURCES | backend | {name.replace("_", "."): text for name, text in changed.items()})


def python_of(version):
    """Return one of the Pythons that ci/install-toolchains.sh installs."""
    python = CACHE / "tools/pythons" / version / "bin/python"
    return python if python.exists() else unavailable(f"Python {version} in {python.parents[2]}")


def path_with(folder, *pythons, sccache=False):
    """Return a PATH that has these Pythons from ci/install-toolchains.sh, and perhaps a recent sccache."""
    folder.mkdir(exist_ok=True)
    for version in pythons:
        (folder / f"python{version}").symlink_to(python_of(version))
    if sccache:
        wheel = zipfile.ZipFile(published("sccache-*"))
        (folder / "sccache").write_bytes(
            wheel.read(next(n for n in wheel.namelist() if n.endswith("/sccache")))
        )
        (folder / "sccache").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"
