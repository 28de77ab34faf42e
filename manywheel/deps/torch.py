"""Decide whether an installed torch is the build that a wheel needs, and what that torch brings with it.

repair, check, preflight and build all use this module. The generated preload module has its own copy of the
rule, because it runs on users' machines without manywheel.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from manywheel.catalog import lanes, torch_releases, variants
from manywheel.catalog.runtimes import Catalog, Runtime
from manywheel.catalog.variants import NIGHTLY, TORCH, Variant, series
from manywheel.deps.names import cuda_version
from manywheel.elf.model import ElfFile
from manywheel.versions import overlap

_CXX_SYMBOL = re.compile(r"_Z.*(3c10|2at|5torch|6caffe2|8pybind11)|THP")
_ASSIGNMENT = re.compile(r"""^(\w+)(?::[^=\n]*)? *= *['"]([^'"]+)['"]""", re.MULTILINE)


class TorchBuild(NamedTuple):
    """An installed torch: its version, and the variant that it was built for, if that can be told."""

    version: str
    variant: Variant | None

    @classmethod
    def read(cls, version: str, site: str | Path) -> TorchBuild:
        """Describe the torch in a site-packages folder without importing it, which would take seconds."""
        module = Path(site, "torch/version.py")
        facts = dict(_ASSIGNMENT.findall(module.read_text("latin-1"))) if module.is_file() else {}
        # A torch from PyPI has no local version label, so only torch/version.py names its accelerator.
        labels = [text.partition("+")[2] for text in (version, facts.get("__version__", ""))]
        for accelerator in variants.accelerators().values():
            fields = filter(facts.__contains__, accelerator.torch_fields)
            labels += [accelerator.label(series(facts[field])) for field in fields]
        labels += ["cpu"] if module.is_file() else []
        return cls(version, next(filter(None, map(variants.parse, labels)), None))


class Mismatch(NamedTuple):
    """How an installed torch differs from the one that a wheel needs."""

    kind: Literal["torch version", "accelerator", "accelerator version"]
    wanted: str
    found: str

    def __str__(self) -> str:
        if self.kind == "torch version":
            return f"the wheel is built for torch {self.wanted}, and the installed torch is {self.found}"
        return f"the wheel is built for {self.wanted}, and the installed torch is built for {self.found}"


def torch_mismatch(variant: Variant | None, torch: TorchBuild) -> Mismatch | None:
    """Say why this torch cannot serve a wheel of this variant, or return None if it can.

    A CPU wheel works beside a torch for any accelerator. CUDA's minor versions are compatible with each
    other, so a cu130 wheel works beside a cu132 torch. ROCm's are not.
    """
    if variant is None:
        return None
    if variant.torch not in ("", NIGHTLY) and series(variant.torch) != series(torch.version):
        return Mismatch("torch version", series(variant.torch), torch.version)
    if not variant.accelerator.has_device or torch.variant is None:
        return None
    wanted = variant.base if variant.version else variant.accelerator.name
    if variant.accelerator.name != torch.variant.accelerator.name:
        return Mismatch("accelerator", wanted, torch.variant.base)
    significant = 1 if variant.accelerator.compatible_minors else 2
    ours, theirs = (version.split(".")[:significant] for version in (variant.version, torch.variant.version))
    if variant.version and ours != theirs[: len(ours)]:
        return Mismatch("accelerator version", wanted, torch.variant.base)
    return None


def variant_label(label: str, built_as: Variant | None) -> str:
    """Return the label that tells a wheel's accelerator and torch: its build's variant, or else its own.

    A build may give its wheel any label, or none. But a wheel whose own label names another accelerator, or
    another version of it, is not that build's, and is judged by what it claims to be.
    """
    if built_as is None:
        return label
    accelerator, version = variants.accelerator_name(label), variants.accelerator_version(label)
    is_same_version = not version or f"{built_as.version}.".startswith(f"{version}.")
    return built_as.label if accelerator in ("", built_as.accelerator.name) and is_same_version else label


def wheel_variant(label: str, needed: Collection[str], catalog: Catalog) -> Variant:
    """Work out a wheel's variant from its label, or else from the GPU libraries that it needs."""
    accelerators, torch = variants.accelerators(), variants.torch_series(label)
    labelled = accelerators.get(variants.accelerator_name(label))
    if labelled and labelled.has_device:
        return Variant(labelled, variants.accelerator_version(label), torch)
    for runtime, library in (match for name in needed for match in catalog.matches(name)):
        accelerator = accelerators.get(library.accelerator or runtime.accelerator)
        if accelerator and accelerator.torch_fields and not library.generic:
            major = cuda_version(catalog, "", needed) if accelerator.name == "cuda" else None
            return Variant(accelerator, major or "", torch)
    return Variant(accelerators["cpu"], "", torch)


def relies_on_torch(project: str, needed: Iterable[str], catalog: Catalog) -> bool:
    """Tell whether a binary links torch's own libraries, and so by convention loads after `import torch`."""
    libraries = (catalog.runtimes[TORCH].find(name) for name in needed)
    return project != TORCH and any(library and not library.generic for library in libraries)


def cxx_symbols_of_torch(binaries: Iterable[ElfFile]) -> list[str]:
    """List the symbols that binaries take from torch's C++ interface, which changes with every release."""
    return [s.name for elf in binaries for s in elf.imports if _CXX_SYMBOL.match(s.name)]


def keeps_to_stable_abi(binaries: Collection[ElfFile]) -> bool:
    """Tell whether binaries use torch, and only through its stable C interface."""
    uses_shim = any(symbol.name.startswith("aoti_torch_") for elf in binaries for symbol in elf.imports)
    return uses_shim and not cxx_symbols_of_torch(binaries)


def distributions_in(runtime: Runtime, required: Iterable[Requirement]) -> set[str]:
    """Return the distributions of a runtime that these requirements name, directly or by a metapackage."""
    extras: dict[str, set[str]] = {}
    for requirement in required:
        extras.setdefault(canonicalize_name(requirement.name), set()).update(requirement.extras)
    named = runtime.distributions.keys() & extras.keys()
    for name, listed in runtime.distributions.items():
        via = Requirement(listed.via) if listed.via else None
        if via and via.name in extras and (via.extras <= extras[via.name] or "all" in extras[via.name]):
            named.add(name)
    return named


def brought_by_torch(
    catalog: Catalog, runtime: Runtime, allowed: SpecifierSet, required: Sequence[Requirement] = ()
) -> set[str]:
    """Return the distributions of a runtime that come with every torch that a wheel allows.

    `required` is what the installed torch requires. An installer may take a later torch, which may have
    dropped one, so the catalog's record of the newest that is allowed counts too. It decides alone if no
    torch is installed, or if that one takes the runtime from the system.
    """
    releases = {**lanes.load().torch_releases, **catalog.learned_torch}
    usual = {name for name, listed in runtime.distributions.items() if listed.with_torch}
    brought = distributions_in(runtime, required)
    known = [key for key in torch_releases.released(releases) if overlap(allowed, SpecifierSet(f"=={key}.*"))]
    if brought and len(known) < 2:
        return brought
    # A release that is newer than the catalog is taken to be like the newest one there.
    records = [{*releases[key].brings} for key in known or torch_releases.released(releases)[-1:]]
    newest = next((record for record in reversed(records) if record & usual), usual)
    return (brought or usual) & newest
