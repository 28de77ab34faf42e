"""Whether the torch that is installed here is the build that a wheel is meant for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from manywheel.catalog.runtimes import Catalog
from manywheel.check.device import cuda_version
from manywheel.loader.installed import Distribution

_TORCH_AXIS = re.compile(r"(?:^|\.)torch(\d+)\.(\d+)")
_FIELD = re.compile(r"""^(cuda|hip|xpu)\b[^=\n]*= *['"](\d*)""", re.MULTILINE)
_ACCELERATORS = {"cuda": "cuda", "hip": "rocm", "xpu": "xpu"}  # by their field in torch.version


class _Build(NamedTuple):
    accelerator: str
    series: str = ""  # within which builds are interchangeable; empty if unknown

    def __str__(self) -> str:
        return f"{self.accelerator} {self.series}".strip()


def torch_objection(torch: Distribution, label: str, needed: Sequence[str], catalog: Catalog) -> str:
    """Why this torch says nothing about the wheel; empty if it may be the right one."""
    axis = _TORCH_AXIS.search(label)
    if axis and (torch.version.major, torch.version.minor) != (int(axis[1]), int(axis[2])):
        return f"the wheel is labelled for torch {axis[1]}.{axis[2]}"
    wanted = _labelled(label, catalog) or _linked(needed, catalog)
    if wanted is None:
        return ""
    found = _labelled(torch.version.local or "", catalog) or _recorded(torch)
    if found is None:
        return ""
    is_other_series = wanted.series and found.series and wanted.series != found.series
    if wanted.accelerator != found.accelerator or is_other_series:
        return f"it is built for {found} and the wheel for {wanted}"
    return ""


def _labelled(label: str, catalog: Catalog) -> _Build | None:
    for runtime in catalog.runtimes.values():
        if version := runtime.version_in(label):
            series = version if runtime.bound == "minor" else version.partition(".")[0]
            return _Build(runtime.accelerator, series)
    variant = label.partition(".")[0]
    return _Build(variant) if variant in _ACCELERATORS.values() else None


def _linked(needed: Sequence[str], catalog: Catalog) -> _Build | None:
    for name in needed:
        for runtime, library in catalog.matches(name):
            accelerator = library.accelerator or runtime.accelerator
            if not library.generic and accelerator in _ACCELERATORS.values():
                major = cuda_version(catalog, "", needed) if accelerator == "cuda" else None
                return _Build(accelerator, major or "")
    return None


def _recorded(torch: Distribution) -> _Build | None:
    """Some indexes allow no label, but torch keeps its own record."""
    try:
        field = _FIELD.search((torch.site / "torch/version.py").read_text(errors="replace"))
    except OSError:
        return None
    if field is None:
        return _Build("cpu")
    return _Build(_ACCELERATORS[field[1]], field[2] if field[1] == "cuda" else "")
