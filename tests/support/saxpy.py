"""Building examples/saxpy with the real compilers."""

import os
import shutil
import sys
from pathlib import Path

from tests.support.toolchains import cuda_home, cuda_library_file, rocm_home
from tests.support.tools import REPOSITORY, run

EXAMPLE = REPOSITORY / "examples/saxpy"
CUDA_ARCH_LIST = "8.0;9.0+PTX"
ROCM_ARCH_LIST = "gfx90a;gfx1030"


def build_saxpy(folder, backend="cpu", version=None, env=None):
    """Copy the example into `folder`, build it offline, and return the raw wheel.

    The wheel needs `folder`/build/native/libsaxpy.so.1. `env` overrides any variable, such as the GPU lists.
    """
    folder = Path(folder).resolve()
    litter = shutil.ignore_patterns("build", "dist", "wheelhouse", "*.egg-info", "__pycache__")
    shutil.copytree(EXAMPLE, folder, ignore=litter, dirs_exist_ok=True)
    shutil.rmtree(folder / "dist", ignore_errors=True)

    variables = {**os.environ, "SAXPY_BACKEND": backend, "BUILD_VERSION": version or ""}
    if backend == "cuda":
        cuda_library_file()  # the example links the runtime
        variables |= {"CUDA_HOME": cuda_home(), "TORCH_CUDA_ARCH_LIST": CUDA_ARCH_LIST}
    elif backend == "hip":
        variables |= {"ROCM_HOME": rocm_home(), "PYTORCH_ROCM_ARCH": ROCM_ARCH_LIST}
    variables = {name: str(value) for name, value in (variables | (env or {})).items()}
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=folder, env=variables)
    (wheel,) = (folder / "dist").glob("*.whl")
    return wheel
