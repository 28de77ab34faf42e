"""Whether the torch that is installed here is the build that a wheel is meant for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from manywheel.catalog import variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.torch import torch_version_module
from manywheel.check.rules.gpu import cuda_version
from manywheel.deps.installed import Distribution

_WITH_A_TORCH_OF_THEIR_OWN = ("cuda", "rocm", "xpu")


class _Build(NamedTuple):
    accelerator: str
    series: str  # within which builds are interchangeable; empty if unknown

    def __str__(self) -> str:
        return f"{self.accelerator} {self.series}".strip()


def torch_objection(torch: Distribution, label: str, needed: Sequence[str], catalog: Catalog) -> str:
    """Why this torch says nothing about the wheel; empty if it may be the right one."""
    variant = variants.parse(label)
    if variant and variant.torch and variant.torch != f"{torch.version.major}.{torch.version.minor}":
        return f"the wheel is labelled for torch {variant.torch}"
    is_labelled = variant and variant.accelerator.name in _WITH_A_TORCH_OF_THEIR_OWN
    wanted = _build(variant) if is_labelled else _linked(needed, catalog)
    found = wanted and _installed(torch)
    if wanted and found:
        is_other_series = wanted.series and found.series and wanted.series != found.series
        if wanted.accelerator != found.accelerator or is_other_series:
            return f"it is built for {found} and the wheel for {wanted}"
    return ""


def _build(variant: variants.Variant | None) -> _Build | None:
    if variant is None:
        return None
    name = variant.accelerator.name
    return _Build(name, variant.version.partition(".")[0] if name == "cuda" else variant.version)


def _linked(needed: Sequence[str], catalog: Catalog) -> _Build | None:
    for name in needed:
        for runtime, library in catalog.matches(name):
            accelerator = library.accelerator or runtime.accelerator
            if not library.generic and accelerator in _WITH_A_TORCH_OF_THEIR_OWN:
                major = cuda_version(catalog, "", needed) if accelerator == "cuda" else None
                return _Build(accelerator, major or "")
    return None


def _installed(torch: Distribution) -> _Build | None:
    label = variants.torch_built_for(str(torch.version), torch_version_module(torch.site))
    return _build(variants.parse(label))
