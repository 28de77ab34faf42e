"""Download or build the wheels that the benchmark runs on. A raw wheel is one that has not been repaired."""

from __future__ import annotations

import base64
import hashlib
import platform
import shutil
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from benchmarks import index
from benchmarks.measure import InputError, run_step
from ci.fetch_inputs import ALONE, OPENBLAS, WHEELS, find
from ci.raw_torch import PUBLISHED, cached_raw_wheel

_SAXPY = Path(__file__).resolve().parents[1] / "examples/saxpy"
_CUDART = "libcudart.so.13"
_CUDART_SOURCE = "int cudaDeviceSynchronize(void) { return 0; }"
_EXTENSION_SOURCE = """
#include <Python.h>
int CALLED(void);
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native"};
PyMODINIT_FUNC PyInit__native(void) { return CALLED() < 0 ? NULL : PyModule_Create(&module); }
"""


@dataclass(frozen=True)
class Input:
    """A wheel to run contenders on, and how to make it."""

    title: str
    make: Callable[[Path], Path]  # given an empty folder to work in, it returns the wheel

    def describe(self, wheel: Path) -> str:
        """Return the input's heading in the report, with its file name and size."""
        size = wheel.stat().st_size
        amount = f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
        return f"{self.title} (`{wheel.name}`, {amount})"


def _published_torch(variant: str) -> Path:
    wheel = find(PUBLISHED[variant]) or find(PUBLISHED[variant], WHEELS / ALONE)
    if wheel is None:
        raise InputError("torch has not been downloaded; run: python ci/fetch_inputs.py bench")
    return wheel


def _raw_torch(variant: str) -> Path:
    return cached_raw_wheel(_published_torch(variant), variant)


def _raw_saxpy(folder: Path) -> Path:
    # A copy, because the build writes into the source tree.
    source = shutil.copytree(_SAXPY, folder / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", source]
    run_step(build, folder, SAXPY_BACKEND="cpu")
    (raw,) = folder.glob("dist/*.whl")
    return raw


def _saxpy(folder: Path) -> Path:
    wheel = _repaired(_raw_saxpy(folder), folder)
    shutil.rmtree(folder / "source")  # the repaired wheel now holds the only copy of libsaxpy
    return wheel


def _cuda_user(folder: Path) -> Path:
    (folder / "wheelhouse").mkdir()
    return _repaired(_build_cuda_user(folder, folder / "wheelhouse"), folder)


def _repaired(raw: Path, folder: Path) -> Path:
    run_step([sys.executable, "-m", "manywheel", "repair", raw, "-w", "wheelhouse"], folder)
    (wheel,) = folder.glob(f"wheelhouse/{raw.name.partition('-')[0]}-*.whl")
    return wheel


def _build_cuda_user(folder: Path, wheelhouse: Path) -> Path:
    """Return a raw wheel that links a stand-in libcudart. Write that library's wheel to `wheelhouse`."""
    runtime = _compile(folder / _CUDART, _CUDART_SOURCE, f"-Wl,-soname,{_CUDART}")
    provided = {f"nvidia/cu13/lib/{_CUDART}": runtime.read_bytes()}
    _write_wheel(wheelhouse, "nvidia_cuda_runtime", "13.0.96", "py3-none", provided)
    return _raw_extension(folder, "cuda_user", runtime, "cudaDeviceSynchronize")


def _raw_blas_user(folder: Path) -> Path:
    if not (published := find(OPENBLAS.expect)):
        raise InputError("OpenBLAS has not been downloaded; run: python ci/fetch_inputs.py bench")
    with ZipFile(published) as archive:
        library = Path(archive.extract("scipy_openblas32/lib/libscipy_openblas.so", folder))
    return _raw_extension(folder, "blas_user", library, "scipy_openblas_get_num_threads")


def _raw_extension(folder: Path, package: str, library: Path, function: str) -> Path:
    """Return a raw wheel with one extension module, which calls a function of this library."""
    name = f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    flags = (f"-I{sysconfig.get_path('include')}", f"-DCALLED={function}", f"-Wl,-rpath,{library.parent}")
    extension = _compile(folder / name, _EXTENSION_SOURCE, *flags, str(library))
    files = {
        f"{package}/__init__.py": b"from . import _native\n",
        f"{package}/{name}": extension.read_bytes(),
    }
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    return _write_wheel(folder, package, "1.0", f"{python}-{python}{sys.abiflags}", files)


def _compile(output: Path, source: str, *flags: str) -> Path:
    file = output.with_suffix(".c")
    file.write_text(source)
    run_step(["gcc", "-shared", "-fPIC", "-O2", file, "-o", output, *flags], output.parent)
    return output


def _write_wheel(folder: Path, name: str, version: str, python: str, files: Mapping[str, bytes]) -> Path:
    info, tag = f"{name}-{version}.dist-info", f"{python}-linux_{platform.machine()}"
    members = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    wheel, record = folder / f"{name}-{version}-{tag}.whl", ""
    with ZipFile(wheel, "w") as archive:
        for path, data in members.items():
            archive.writestr(path, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        archive.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return wheel


INPUTS = {
    "raw-torch": Input("Raw torch", lambda _: _raw_torch("cpu")),
    "raw-cuda-torch": Input("Raw torch for CUDA 13.0, without RPATHs", lambda _: _raw_torch("cu130")),
    "raw-saxpy": Input("examples/saxpy as built", _raw_saxpy),
    "raw-blas-user": Input("An extension that links OpenBLAS, of 25 MB", _raw_blas_user),
    "torch": Input("Published torch", lambda _: _published_torch("cpu")),
    "saxpy": Input("Repaired examples/saxpy", _saxpy),
    "pure": Input("An empty pure wheel", lambda folder: index.small_wheel(folder, "2.dev0+cu130")),
    "cuda-user": Input("A repaired extension that links a stand-in libcudart", _cuda_user),
}
