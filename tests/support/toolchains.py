"""Compilers and sandboxes that are known to work here. A test that asks for any other skips with the reason.

Being on PATH is not enough: a cross compiler may lack its C library, and a GPU toolkit may lack any part.
"""

import functools
import os
import shutil
import tempfile
from pathlib import Path

from manywheel.environments.compilers import toolkit_of
from tests.support.tools import CACHE, run, tool, unavailable

CUDA_VERSION = "13.0"
_KERNEL = "__global__ void k(float *x) { *x += 1; }\n"
# Read on import, because tests change PATH, and each starts with the CUDA_ and ROCM_ variables cleared.
_VARIABLES = dict(os.environ)


@functools.cache
def _failure(*command, source):
    """Run the command once on the source. Return the end of its errors, or None if it succeeds."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "source").write_text(source)
        done = run(*command, cwd=folder, env=_VARIABLES | {"HIP_PLATFORM": "amd"}, expect=None)
    return " ".join(done.stderr.splitlines()[-3:]) if done.returncode else None


def _working(program, *arguments, source=""):
    if (failure := _failure(program, *arguments, source=source)) is not None:
        unavailable(f"a working {Path(program).name} ({failure})")
    return program


def c_compiler(name):
    """Return the path of a C compiler that can link a program."""
    return _working(tool(name), "-xc", "source", source="#include <stdio.h>\nint main(void) {}\n")


def bwrap():
    """Return the path of bubblewrap, which many containers install but do not allow to run."""
    return _working(tool("bwrap"), "--dev-bind", "/", "/", "true")


def hipcc():
    """Return the path of a hipcc that has its headers and device libraries."""
    source = f"#include <hip/hip_runtime.h>\n{_KERNEL}"
    return _working(tool("hipcc"), "--offload-arch=gfx90a", "-c", "-x", "hip", "source", source=source)


def rocm_home():
    """Return the ROCm installation that hipcc belongs to."""
    path = f"{Path(hipcc()).parent}:{_VARIABLES['PATH']}"
    return toolkit_of("hipcc", _VARIABLES | {"PATH": path}) or unavailable("the toolkit of hipcc")


@functools.cache
def cuda_home():
    """Return the toolkit from ci/install-toolchains.sh, else CUDA_HOME, else that of the nvcc on PATH."""
    named = [f"{_VARIABLES['CUDA_HOME']}/bin"] if _VARIABLES.get("CUDA_HOME") else []
    path = os.pathsep.join([str(CACHE / "tools/bin"), *named, _VARIABLES["PATH"]])
    home = toolkit_of("nvcc", _VARIABLES | {"PATH": path}) or unavailable("nvcc")
    nvcc = _working(home / "bin/nvcc", "-c", "-x", "cu", "source", source=_KERNEL)
    if f"release {CUDA_VERSION}," not in run(nvcc, "--version").stdout:
        unavailable(f"CUDA {CUDA_VERSION} ({home} is another version)")
    return home


def cuda_library_file(name="libcudart.so.13"):
    """Return one of the toolkit's libraries. NVIDIA's installer puts them in lib64, and its wheels in lib."""
    paths = [cuda_home() / folder / name for folder in ("lib64", "lib")]
    return next(filter(Path.exists, paths), None) or unavailable(f"{name} in {cuda_home()}")


def toolkit(name):
    """Return `rocm6`, `hip-clang`, `bundler`, `cuda12` or `cuobjdump12` from ci/install-toolchains.sh."""
    home = CACHE / "tools" / name
    return home if (home / ".complete").exists() else unavailable(f"the toolkit {home}")


def hip_clang(output, *flags):
    """Compile a kernel with clang 19, which compresses bundles and knows gfx942 and generic targets."""
    home, gcc = toolkit("hip-clang"), Path(run("g++", "-print-libgcc-file-name").stdout.strip()).parent
    command = [home / "bin/clang++", "--no-default-config", "--sysroot=/", f"--gcc-install-dir={gcc}"]
    command += [f"--rocm-path={home}", f"--rocm-device-lib-path={home}/lib/amdgcn/bitcode"]
    source = output.with_suffix(".hip")
    source.write_text(f"#include <hip/hip_runtime.h>\n{_KERNEL}")
    run(*command, "-fPIC", "-c", *flags, source, "-o", output)
    return output


def cuobjdump():
    return shutil.which("cuobjdump", path=cuda_home() / "bin") or tool("cuobjdump")


def linker_flag(linker, arch, folder):
    """Return the flag that makes gcc, even a cross compiler, link with bfd, gold, lld or mold."""
    if linker in ("bfd", "gold"):
        tool(f"{arch}-linux-gnu-ld.{linker}")
        return f"-fuse-ld={linker}"
    is_too_new_for_debians = (linker, arch) == ("lld", "s390x")
    program = toolkit("hip-clang") / "bin/ld.lld" if is_too_new_for_debians else tool(f"ld.{linker}")
    (folder / linker).mkdir(exist_ok=True)
    if not (folder / linker / "ld").exists():
        (folder / linker / "ld").symlink_to(program)
    return f"-B{folder / linker}"
