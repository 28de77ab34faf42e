"""`--require-device`: whether this machine has a device that the wheel is for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from threading import Event

from manywheel import process
from manywheel.catalog import lanes, variants
from manywheel.findings import Finding, error, note
from manywheel.preflight.child import run_child
from manywheel.preflight.interpreter import Interpreter
from manywheel.preflight.origins import LoadedLibrary
from manywheel.preflight.system import has_rocm_device, has_tpu

DEVICE_FIX = "run it where the device is, or drop --require-device"
_PROBE = Path(__file__).with_name("device_probe.py")
# The accelerators that have a probe of their own, and how the names of their libraries begin.
_LIBRARIES = {
    "cuda": ("libcuda.", "libcudart"),
    "rocm": ("libamdhip64", "libhsa-runtime64"),
    "xpu": ("libze_loader", "libsycl"),
    "tpu": ("libtpu",),
}


def accelerators_for(variant: str, libraries: Iterable[LoadedLibrary]) -> list[str]:
    """Any will do for a CPU wheel, which is also what a TPU host runs."""
    if (labelled := variants.parse(variant)) and labelled.accelerator.has_device:
        return [labelled.accelerator.name]
    names = [] if variant else [library.name for library in libraries]
    loaded = [key for key, stems in _LIBRARIES.items() if any(name.startswith(stems) for name in names)]
    return loaded or [name for name, entry in lanes.load().accelerators.items() if entry.has_device]


def require_device(
    accelerators: Iterable[str], interpreter: Interpreter, variables: Mapping[str, str], timeout: float
) -> Iterator[Finding]:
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
    if accelerator == "rocm":  # its runtime comes with the wheels, so the driver is the kernel's
        return "" if has_rocm_device() else "/dev/kfd cannot be used, or has no GPU"
    if accelerator == "tpu":
        return "" if has_tpu() else "none is on the PCI bus"
    if accelerator not in _LIBRARIES:  # only the catalog knows it
        options = lanes.load().accelerators[accelerator].docker_options
        files = [option.partition("=")[2] for option in options if option.startswith("--device=")]
        if not files:
            return "the catalog names no device file"
        return next((f"there is no {file}" for file in files if not Path(file).exists()), "")
    outcome = run_child(interpreter, [_PROBE, accelerator], variables, timeout, Event())
    if outcome.status is None:
        return f"the driver did not answer within {timeout:g} s"
    if outcome.status == 0:
        return ""
    return outcome.output.strip() or f"asking the driver {process.describe_exit(outcome.status)}"
