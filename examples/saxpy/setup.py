"""Build the extension and, outside the wheel, the library that it needs. README.md lists the variables."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("build/native").resolve()
LIBRARY = NATIVE / "libsaxpy.so.1"
KERNEL = NATIVE / "kernel.o"


def listed(variable: str) -> list[str]:
    """Return the items in an environment variable that holds a list."""
    return re.findall(r"[^;,\s]+", os.environ.get(variable, ""))


def choose_backend() -> str:
    """Return cpu, cuda or hip, from SAXPY_BACKEND or else from which list of GPUs is set."""
    implied = "cuda" if listed("TORCH_CUDA_ARCH_LIST") else "hip" if listed("PYTORCH_ROCM_ARCH") else "cpu"
    backend = os.environ.get("SAXPY_BACKEND") or implied
    if backend not in ("cpu", "cuda", "hip"):
        raise SystemExit(f"SAXPY_BACKEND is {backend!r}; use cpu, cuda or hip")
    return backend


def toolkit_on_path(compiler: str) -> Path | None:
    """Ask the compiler where it is installed, since the program on PATH may be a wrapper script."""
    if not (program := shutil.which(compiler)):
        return None
    arguments = ["--dryrun", "-E", "-x", "cu", os.devnull] if compiler == "nvcc" else ["--version"]
    variables = {**os.environ, "HIPCC_VERBOSE": "2", "HIP_PLATFORM": "amd"}
    done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False, env=variables)
    found = re.search(r"^(?:#\$ TOP|HIP_PATH)=(.+)$", done.stdout + done.stderr, re.MULTILINE)
    return Path(f"{found[1]}/bin/{compiler}" if found else program).resolve().parents[1]


def find_toolkit(compiler: str, variables: list[str], usual: str) -> Path:
    """Return the toolkit's root: from a variable, else from the compiler on PATH, else its usual place."""
    homes = [Path(os.environ[name]).resolve() for name in variables if os.environ.get(name)]
    home = homes[0] if homes else toolkit_on_path(compiler) or Path(usual)
    if not (home / "bin" / compiler).exists():
        raise SystemExit(f"there is no bin/{compiler} in {home}; set {variables[0]}")
    return home


def find_runtime(home: Path, name: str) -> Path:
    """Look for the versioned file, because NVIDIA's wheels have no unversioned link for -l to find."""
    for folder in ("lib64", "lib", "lib/*-linux-gnu"):
        if found := sorted(home.glob(f"{folder}/{name}.so.*")):
            return found[0]
    raise SystemExit(f"there is no {name}.so.* in {home}")


def compile_kernel(*compiler: str | Path, **variables: str) -> None:
    """Compile src/kernel.cu with this command and these extra environment variables."""
    command = [*map(str, compiler), "-O2", "-c", "src/kernel.cu", "-o", str(KERNEL)]
    print(shlex.join(command), flush=True)
    subprocess.run(command, check=True, env={**os.environ, **variables})


def compile_with_nvcc() -> Path:
    """Compile the kernel and return the runtime library that it needs."""
    home = find_toolkit("nvcc", ["CUDA_HOME"], "/usr/local/cuda")
    flags = ["-Xcompiler=-fPIC"]
    if host_compiler := shlex.split(os.environ.get("CC", "")):
        # nvcc takes one program: the compiler, without a launcher such as ccache or any flags.
        flags += ["-ccbin", [word for word in host_compiler if not word.startswith("-")][-1]]
    for arch in listed("TORCH_CUDA_ARCH_LIST"):
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", arch)
        if not match:
            raise SystemExit(f"TORCH_CUDA_ARCH_LIST has {arch!r}; write entries like 8.0, 9.0a or 12.0+PTX")
        number = match[1] + match[2]
        flags.append(f"-gencode=arch=compute_{number},code=sm_{number}")
        if match[3]:
            flags.append(f"-gencode=arch=compute_{number},code=compute_{number}")
    compile_kernel(home / "bin/nvcc", *flags)
    return find_runtime(home, "libcudart")


def compile_with_hipcc() -> Path:
    """Compile the kernel and return the runtime library that it needs."""
    home = find_toolkit("hipcc", ["ROCM_HOME", "ROCM_PATH"], "/opt/rocm")
    flags = [f"--offload-arch={arch}" for arch in listed("PYTORCH_ROCM_ARCH") or ["gfx90a"]]
    # Left to guess, hipcc hands the job to nvcc on a machine that has both.
    compile_kernel(home / "bin/hipcc", "-fPIC", *flags, HIP_PLATFORM="amd")
    return find_runtime(home, "libamdhip64")


class BuildWithLibrary(build_ext):
    """Builds libsaxpy outside the wheel, and links the extension to it."""

    def build_extension(self, extension: Extension) -> None:
        self.force = True  # timestamps do not show a change of backend or GPU list
        self.compiler.force = True
        objects = self.compiler.compile(["src/libsaxpy.c"], output_dir=self.build_temp)
        self.compiler.link_shared_object(
            objects, str(LIBRARY), extra_postargs=[f"-Wl,-soname,{LIBRARY.name}"]
        )

        backend = choose_backend()
        extension.define_macros.append(("SAXPY_BACKEND", f'"{backend}"'))
        needed = [LIBRARY]
        if backend != "cpu":
            needed.append(compile_with_nvcc() if backend == "cuda" else compile_with_hipcc())
            extension.define_macros.append(("SAXPY_GPU", "1"))
            extension.extra_objects.append(str(KERNEL))
            extension.libraries.append("stdc++")
        for library in needed:
            extension.extra_objects.append(str(library))
            # These paths exist only on this machine, which is why the wheel needs a repair.
            extension.extra_link_args.append(f"-Wl,-rpath,{library.parent}")
        super().build_extension(extension)


setup(
    version=os.environ.get("BUILD_VERSION") or Path("version.txt").read_text().strip(),
    ext_modules=[Extension("saxpy._saxpy", ["src/module.c"])],
    cmdclass={"build_ext": BuildWithLibrary},
)
