"""Building examples/saxpy with the real compilers."""

import os
import shutil
import sys
from pathlib import Path

from tests.support.tools import CACHE, REPOSITORY, run, tool, unavailable

EXAMPLE = REPOSITORY / "examples/saxpy"
CUDA_ARCH_LIST = "8.0;9.0+PTX"
ROCM_ARCH_LIST = "gfx90a;gfx1030"

# Read on import, because each test starts with the CUDA_ variables cleared.
_DEVELOPERS_CUDA_HOME = os.environ.get("CUDA_HOME")


def cuda_home():
    """The toolkit from ci/install-toolchains.sh, else CUDA_HOME, else the one that holds nvcc on PATH."""
    on_path = shutil.which("nvcc")
    homes = [CACHE / "tools/cuda/nvidia/cu13", _DEVELOPERS_CUDA_HOME]
    for home in filter(None, [*homes, on_path and Path(on_path).resolve().parents[1]]):
        if Path(home, "bin/nvcc").exists():
            return Path(home)
    return unavailable("nvcc")


def cuobjdump():
    return shutil.which("cuobjdump", path=cuda_home() / "bin") or tool("cuobjdump")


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
        variables |= {"CUDA_HOME": cuda_home(), "TORCH_CUDA_ARCH_LIST": CUDA_ARCH_LIST}
    elif backend == "hip":
        variables |= {
            "ROCM_HOME": Path(tool("hipcc")).resolve().parents[1],
            "PYTORCH_ROCM_ARCH": ROCM_ARCH_LIST,
        }
    variables = {name: str(value) for name, value in (variables | (env or {})).items()}
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=folder, env=variables)
    (wheel,) = (folder / "dist").glob("*.whl")
    return wheel
