"""What the reader of each guide starts with, made small."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pip

from tests.support import providers
from tests.support.guides import write
from tests.support.project import TAG, Project
from tests.support.toolchains import c_compiler, cuda_home, cuda_library_file, hipcc
from tests.support.tools import REPOSITORY, run, tool, unavailable

_CPP_EXTENSION = """
import os, subprocess, torch
from setuptools import Extension
from setuptools.command.build_ext import build_ext

CppExtension = Extension

def CUDAExtension(name, sources):
    folders = [torch.__path__[0] + "/lib", *(os.environ["CUDA_HOME"] + lib for lib in ("/lib64", "/lib"))]
    libraries = ["torch", "torch_cuda", ":libcudart.so.13"]
    return Extension(name, sources, library_dirs=folders, libraries=libraries)

class BuildExtension(build_ext):
    def build_extension(self, extension):
        kernel, output = extension.sources.pop(), "kernel.o"
        gpus = [gpu.replace(".", "") for gpu in os.environ["TORCH_CUDA_ARCH_LIST"].split(";")]
        flags = [f"-gencode=arch=compute_{gpu},code=sm_{gpu}" for gpu in gpus]
        if not os.path.exists(output):  # it is the same for every torch
            subprocess.run(["nvcc", "-c", "-Xcompiler=-fPIC", *flags, kernel, "-o", output], check=True)
        extension.extra_objects.append(output)
        super().build_extension(extension)
"""
_MODULE = """
#include <Python.h>
extern "C" int %(function)s();
PyMODINIT_FUNC PyInit_%(name)s() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "%(name)s"};
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", %(function)s());
  return module;
}
"""
_KERNEL = "__global__ void twice(float *x) { *x *= 2; }\n"


def torch_extension(folder):
    """The example's own setup.py and pyproject.toml, over sources that need none of torch's headers."""
    sources = {
        "csrc/saxpy.cpp": _MODULE % {"name": "_C", "function": "torch_cuda_value"},
        "csrc/saxpy_kernel.cu": _KERNEL,
        "fused_saxpy/__init__.py": "import torch\nfrom ._C import answer\n",
    }
    write(folder, sources)
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(REPOSITORY / "examples/torch-extension" / name, folder)


def torch_for_building(root, version, cuda):
    """An extension of it answers with the minor version of the torch that it has loaded."""
    label = f"{version}+cu{cuda.replace('.', '')}"
    library = {"torch/lib/libtorch_cuda.so": {"value": version.split(".")[1]}}
    torch = providers.torch(root, label, cuda, library)
    torch.files["torch/__init__.py"] += "class cuda:\n    is_available = bool\n"
    torch.files["torch/utils/cpp_extension.py"] = _CPP_EXTENSION
    return torch.wheel(providers.ANY_PYTHON, "Requires-Dist: nvidia-cuda-runtime\n")


def python_with_quick_venvs(folder):
    """Its new environments share this one's pip, which would take most of a build to install."""
    script = f"""#!/bin/sh
[ "$2" = venv ] || exec {sys.executable} "$@"
{sys.executable} "$@" --without-pip && ln -s {pip.__path__[0]} "$4"/lib/python3*/site-packages
"""
    write(folder, {"python": script})
    return folder / "python"


def cuda_posing_as(version, folder):
    """The real toolkit, whose nvcc states another version."""
    script = f'[ "$1" = --version ] && exec echo "nvcc, release {version}"\nexec {cuda_home()}/bin/nvcc "$@"'
    write(folder, {"bin/nvcc": f"#!/bin/sh\n{script}\n"})
    (folder / "lib").symlink_to(cuda_library_file().parent)
    return folder


_HIP_CALLS = ("__hipRegisterFatBinary", "__hipRegisterFunction", "__hipUnregisterFatBinary")
_HIP_CALLS += ("__hipPopCallConfiguration", "hipLaunchKernel")
_ROCM_DATA = {
    "lib/rocblas/library": ["Tensile_gfx90a.dat", "Tensile_gfx1030.dat", "Tensile_gfx1100.dat"],
    "lib/hipblaslt/library": ["Tensile_gfx90a.dat"],
    "lib/hipsparselt/library": ["Tensile_gfx90a.dat"],
    "share/miopen/db": ["gfx90a68.db"],
}


def rocm_toolkit(root):
    toolkit = providers.classic_rocm(root, _ROCM_DATA)
    toolkit.library("libamdhip64.so.7", code="".join(f"void {name}(void) {{}}" for name in _HIP_CALLS))
    return toolkit.build


def hip_kernel(folder):
    write(folder, {"kernel.hip": f"#include <hip/hip_runtime.h>\n{_KERNEL}"})
    gpus = ("--offload-arch=gfx90a", "--offload-arch=gfx1030")
    run(
        hipcc(),
        "-c",
        "-fPIC",
        *gpus,
        "kernel.hip",
        cwd=folder,
        env=os.environ | {"HIP_PLATFORM": "amd"},
    )
    return folder / "kernel.o"


def ember(root, version, kernel, runtime, tag=TAG):
    """A raw wheel in torch's shape: a module, and the library beside it that holds the kernels."""
    project = Project(root, "ember", version)
    library = project.library("libember_hip.so", "-xnone", kernel, runtime, rpath=str(runtime.parent))
    project.extension("ember/_C.so", needs=[library], rpath="$ORIGIN/lib")
    project.files |= {"ember/lib/libember_hip.so": library, "ember/__init__.py": "from . import _C\n"}
    return project.wheel(tag, "Requires-Dist: filelock<3\n")


_CPP_LIBRARY = """
extern "C" int counted() { try { throw new int(42); } catch (int *n) { int m = *n; delete n; return m; } }
"""


def cpp_wheel(root, sysroot=None):
    """A C++ module that needs a C++ library outside the wheel, for this machine or for the sysroot's."""
    compile_, link = [tool("g++"), f"-I{sysconfig.get_path('include')}"], [tool("g++")]
    libraries = []
    if sysroot:
        triple = f"{sysroot.arch}-linux-gnu"
        compile_ = [
            _clang(),
            f"--target={triple}",
            "-nostdinc++",
            f"--sysroot={sysroot.path}",
            *sysroot.include_flags,
        ]
        link, libraries = [c_compiler(sysroot.cc)], [sysroot.path / "usr/lib" / triple / "libstdc++.so.6"]
    write(
        root, {"count.cpp": _CPP_LIBRARY, "_tally.cpp": _MODULE % {"name": "_tally", "function": "counted"}}
    )
    run(*compile_, "-c", "-fPIC", "count.cpp", "_tally.cpp", cwd=root)
    run(*link, "-shared", "count.o", *libraries, "-Wl,-soname,libcount.so.1", "-olibcount.so.1", cwd=root)
    run(*link, "-shared", "_tally.o", "libcount.so.1", f"-Wl,-rpath,{root}", "-o_tally.so", cwd=root)
    project = Project(root, "tally", "1.0")
    project.files = {"tally/_tally.so": root / "_tally.so", "tally/__init__.py": "from ._tally import answer"}
    return project.wheel(sysroot.tag if sysroot else TAG)


def _clang():
    """The cross gcc has no C++. hipcc brings a clang, whose name may have a version."""
    found = (path for folder in os.get_exec_path() for path in sorted(Path(folder).glob("clang++*")))
    return next(found, None) or unavailable("clang++")
