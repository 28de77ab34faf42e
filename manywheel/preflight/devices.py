"""Provide a real or stub GPU driver for the import tests, and look for a device for `--require-device`."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from threading import Lock

from manywheel import process
from manywheel.catalog import lanes
from manywheel.catalog.drivers import CUDA_ERROR_STUB_LIBRARY, driver_api
from manywheel.elf.model import ElfTarget
from manywheel.elf.synthesize import Function, can_stub, stub_library
from manywheel.environments.pythons import Interpreter
from manywheel.findings import Finding, error, note
from manywheel.preflight.child import run_probe
from manywheel.preflight.contents import Contents
from manywheel.preflight.system import has_rocm_device, has_tpu

DEVICE_FIX = "run preflight on a machine with the device, or leave out --require-device"
# The accelerators that this module can detect, and how the names of their libraries begin.
_LIBRARY_PREFIXES = {
    "cuda": ("libcuda.", "libcudart"),
    "rocm": ("libamdhip64", "libhsa-runtime64"),
    "xpu": ("libze_loader", "libsycl"),
    "tpu": ("libtpu",),
}


def expose_real_drivers(folder: Path, is_driver: Callable[[str], bool]) -> list[Path]:
    """Symlink the driver libraries that are on LD_LIBRARY_PATH into `folder`.

    Return the folders for the child's LD_LIBRARY_PATH: `folder`, or none if no driver was found. Some
    containers offer the driver only through that variable, and the child must get no other library from it.
    """
    for entry in own_library_path():
        for library in map(Path, glob.glob(f"{glob.escape(str(entry))}/lib*.so*")):
            if is_driver(library.name) and library.exists() and not (folder / library.name).exists():
                folder.mkdir(exist_ok=True)
                (folder / library.name).symlink_to(library)
    return [folder] if folder.exists() else []


def own_library_path() -> list[Path]:
    """List the absolute folders on manywheel's own LD_LIBRARY_PATH, except a toolkit's folder of stubs."""
    entries = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [
        entry for entry in entries if entry.is_absolute() and Path(os.path.realpath(entry)).name != "stubs"
    ]


class DriverStubs:
    """Stand-ins for the driver libraries that this machine lacks. Each of their functions returns an error.

    Each stub is written into a folder of its own, the first time that an import fails for lack of that
    driver.
    """

    def __init__(self, folder: Path, contents: Contents, target: ElfTarget) -> None:
        self._folder, self._contents, self._target = folder, contents, target
        self._made: dict[str, Path | None] = {}
        self._lock = Lock()

    def get(self, soname: str) -> Path | None:
        """Return the stub of a driver library, or None if no installed binary links that library.

        Code that opens the driver with dlopen means to use the device, so a stub would not help it.
        """
        with self._lock:
            if soname not in self._made:
                self._made[soname] = self._write(soname)
            return self._made[soname]

    def _write(self, soname: str) -> Path | None:
        binaries = filter(None, map(self._contents.elf, self._contents.libraries))
        users = [elf for elf in binaries if soname in elf.needed]
        if not users or not can_stub(self._target):
            return None
        # An unversioned symbol does not name its library. Defining every such symbol would hide the ones
        # that are really missing, so the stub defines only those that belong to the driver's API.
        api = driver_api(soname)
        functions = [
            Function(symbol.name, symbol.version)
            for elf in users
            for symbol in elf.imports
            if symbol.library == soname or (api and not symbol.library and api.has(symbol.name))
        ]
        path = self._folder / soname / soname
        path.parent.mkdir(parents=True)
        error_code = api.error_code if api else CUDA_ERROR_STUB_LIBRARY
        watched = api.initialiser if api else ""
        path.write_bytes(stub_library(soname, functions, error_code, self._target, watched))
        return path


def accelerators_for(named: str, libraries: Sequence[str]) -> list[str]:
    """List the kinds of device that satisfy `--require-device` for a wheel.

    `named` is the accelerator that the wheel's label names, or else the one that its torch was built for. If
    `named` is empty, the names of the loaded `libraries` decide. Any device will do for a CPU wheel, because
    TPU hosts run CPU wheels.
    """
    with_devices = [name for name, entry in lanes.load().accelerators.items() if entry.has_device]
    if named:
        return [named] if named in with_devices else with_devices
    prefixes = _LIBRARY_PREFIXES.items()
    loaded = [kind for kind, starts in prefixes if any(name.startswith(starts) for name in libraries)]
    return loaded or with_devices


def require_device(
    accelerators: Iterable[str], interpreter: Interpreter, variables: Mapping[str, str], timeout: float
) -> Iterator[Finding]:
    """Report an error unless this machine has a device for one of the accelerators."""
    reasons = []
    for accelerator in accelerators:
        reason = _why_absent(accelerator, interpreter, variables, timeout)
        if not reason:
            yield note("device-found", f"this machine has a device for {accelerator}")
            return
        reasons.append(f"no {accelerator} device: {reason}")
    yield error("device-required", "\n".join(reasons), fix=DEVICE_FIX)


def _why_absent(
    accelerator: str, interpreter: Interpreter, variables: Mapping[str, str], timeout: float
) -> str:
    """Return the reason that there is no such device, or an empty string if there is one."""
    if accelerator == "rocm":  # its user-space runtime comes in wheels, so only the kernel can be asked
        return "" if has_rocm_device() else "/dev/kfd is not accessible, or lists no GPU"
    if accelerator == "tpu":
        return "" if has_tpu() else "none is on the PCI bus"
    if accelerator not in _LIBRARY_PREFIXES:  # look for the device files in its Docker options
        options = lanes.load().accelerators[accelerator].docker_options
        files = [option.partition("=")[2] for option in options if option.startswith("--device=")]
        if not files:
            return "the catalog lists no device file to look for"
        return next((f"there is no {file}" for file in files if not Path(file).exists()), "")
    result = run_probe(interpreter, ["device", accelerator], variables, timeout)
    if result.status is None:
        return f"the driver did not answer within {timeout:g} s"
    if result.status == 0:
        return ""
    return (
        result.output.strip() or f"the process that asked the driver {process.describe_exit(result.status)}"
    )
