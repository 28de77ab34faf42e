"""A wheel whose extension links a stand-in libcudart, and the wheel that provides that library."""

from __future__ import annotations

import base64
import hashlib
import platform
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZipFile

from benchmarks.steps import run_step

_SONAME = "libcudart.so.13"
_RUNTIME = "int cudaDeviceSynchronize(void) { return 0; }"
_EXTENSION = """
#include <Python.h>
int cudaDeviceSynchronize(void);
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native"};
PyMODINIT_FUNC PyInit__native(void) { return cudaDeviceSynchronize() ? NULL : PyModule_Create(&module); }
"""


def build(folder: Path, wheelhouse: Path) -> Path:
    """Put the provider in `wheelhouse`, and return the user, not yet repaired."""
    runtime = _compile(folder / _SONAME, _RUNTIME, f"-Wl,-soname,{_SONAME}")
    name = f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    headers = f"-I{sysconfig.get_path('include')}"
    extension = _compile(folder / name, _EXTENSION, headers, str(runtime), f"-Wl,-rpath,{folder}")

    provided = {f"nvidia/cu13/lib/{_SONAME}": runtime.read_bytes()}
    _write_wheel(wheelhouse, "nvidia_cuda_runtime", "13.0.96", "py3-none", provided)
    files = {"cuda_user/__init__.py": b"from . import _native\n", f"cuda_user/{name}": extension.read_bytes()}
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    return _write_wheel(folder, "cuda_user", "1.0", f"{python}-{python}{sys.abiflags}", files)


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
