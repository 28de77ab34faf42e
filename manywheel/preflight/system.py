"""Describe this machine: its OS, drivers and GPUs. What is unknown is left empty."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from manywheel.catalog.runtimes import Catalog
from manywheel.environments.pythons import Interpreter
from manywheel.preflight.contents import Contents
from manywheel.text import decode

_NVIDIA_SMI_SECONDS = 5
_RUNTIME_FAMILIES = re.compile(r"nvidia-|cuda-|rocm(-|$)|(pytorch-)?triton(-|$)")
# By PCI vendor id, except NVIDIA's: the vendor's name, and the PCI classes of its accelerators.
_OTHER_VENDORS = {
    "0x1002": ("AMD", ("0x03", "0x12")),
    "0x8086": ("Intel", ("0x03",)),
    "0x1ae0": ("Google", ("0x12", "0xff")),
}


@dataclass(frozen=True)
class SystemInfo:
    """The machine and the Python that a wheel was tested on."""

    os: str
    kernel: str
    machine: str
    emulator: str
    glibc: str
    python: str
    driver: str
    gpus: tuple[str, ...]
    runtime_wheels: Mapping[str, str]


def describe_system(interpreter: Interpreter, contents: Contents | None, catalog: Catalog) -> SystemInfo:
    """Describe the machine, the Python, and the GPU runtime wheels that are installed for it."""
    release = _read(Path(interpreter.sysroot or "/", "etc/os-release"))
    known = {name for runtime in catalog.runtimes.values() for name in runtime.distributions}
    return SystemInfo(
        _field(r'^PRETTY_NAME="?([^"\n]*)', release),
        os.uname().release,
        interpreter.machine,
        os.path.basename(interpreter.emulator.program) if interpreter.emulator else "",
        interpreter.glibc,
        interpreter.full_version + ("t" if interpreter.version.endswith("t") else ""),
        *find_devices(),
        {
            name: distribution.version_text
            for name, distribution in sorted(contents.distributions.items() if contents else ())
            if name in known or _RUNTIME_FAMILIES.match(name)
        },
    )


def find_devices(root: Path = Path("/")) -> tuple[str, tuple[str, ...]]:
    """Return the versions of the GPU drivers, and the name of each GPU."""
    nvidia = root / "proc/driver/nvidia"
    version = _field(r"NVRM version:.*?\s(\d+\.\d+[.\d]*)\s", _read(nvidia / "version"))
    models = (_field(r"^Model:\s*(.*)", _read(path)) for path in _glob(nvidia, "gpus/*/information"))
    gpus = [model for model in models if model not in ("", "Unknown")]
    if not (version and gpus):  # nvidia-smi can take seconds, so it is the last resort
        rows = _ask_nvidia_smi("name")
        version, gpus = (rows[0][1], [name for name, _ in rows]) if rows else (version, gpus)
    versions = {"NVIDIA": version, "amdgpu": _read(root / "sys/module/amdgpu/version")}
    driver = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    return driver, (*gpus, *(name for _, name in _pci_accelerators(root)))


def gpu_targets(root: Path = Path("/")) -> tuple[tuple[str, ...], str]:
    """Return this machine's GPUs as targets such as 9.0, gfx942 or xpu, and NVIDIA's driver version."""
    rows = _ask_nvidia_smi("compute_cap")
    targets = [target for target, _ in rows if re.fullmatch(r"\d+\.\d", target)]
    for node in _glob(root / "sys/class/kfd/kfd/topology/nodes", "*/properties"):
        if number := int(_field(r"^gfx_target_version (\d+)", _read(node)) or 0):  # 90010 is gfx90a
            targets.append(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    targets += ("xpu" for vendor, _ in _pci_accelerators(root) if vendor == "Intel")
    return tuple(dict.fromkeys(targets)), rows[0][1] if rows else ""


def has_rocm_device(root: Path = Path("/")) -> bool:
    """Tell whether the kernel has an AMD GPU that this process may use."""
    # The kernel lists CPUs as nodes too, but they have no SIMD units.
    nodes = _glob(root / "sys/class/kfd/kfd/topology/nodes", "*/properties")
    has_gpu = any(_field(r"^simd_count ([1-9])", _read(node)) for node in nodes)
    return has_gpu and os.access(root / "dev/kfd", os.R_OK | os.W_OK)


def has_tpu(root: Path = Path("/")) -> bool:
    """Tell whether a TPU is on the PCI bus."""
    return any(vendor == "Google" for vendor, _ in _pci_accelerators(root))


def _ask_nvidia_smi(field: str) -> list[tuple[str, str]]:
    """Return a field such as `name`, and the driver's version, for each NVIDIA GPU."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    try:
        output = subprocess.check_output(
            [program, f"--query-gpu={field},driver_version", "--format=csv,noheader"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_NVIDIA_SMI_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return re.findall(r"^(.+), *([\d.]+)$", decode(output), re.MULTILINE)


def _pci_accelerators(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the vendor and the name of each AMD, Intel or Google accelerator."""
    for device in _glob(root / "sys/bus/pci/devices", "*"):
        vendor, classes = _OTHER_VENDORS.get(_read(device / "vendor"), ("", ()))
        if vendor and _read(device / "class").startswith(classes):
            yield vendor, _read(device / "product_name") or f"{vendor} device {_read(device / 'device')}"


def _field(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else ""


def _glob(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def _read(path: Path) -> str:
    try:
        return decode(path.read_bytes()).strip()
    except OSError:
        return ""
