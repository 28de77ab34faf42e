"""The `Requires-Dist` lines that linking calls for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog.runtimes import version_key
from manywheel.check.assumptions import TORCH
from manywheel.elf.facts import ElfFile
from manywheel.findings import Finding, error, warning
from manywheel.repair.gpu.linking import Provided
from manywheel.repair.gpu.selection import Use

_LINUX = 'platform_system == "Linux"'
_TORCH_LABEL = re.compile(r"(?:^|\.)torch(\d+\.\d+)")
_TORCH_CXX_SYMBOL = re.compile(r"_Z.*(3c10|2at|5torch|6caffe2|8pybind11)|THP")


@dataclass(frozen=True)
class Wanted:
    """What the wheel asks for, whether it said so itself or we add it."""

    by_distribution: dict[str, str]  # as one would type it after `pip install`
    added: tuple[str, ...]


class Requirements:
    def __init__(self, declared: Iterable[Requirement], label: str, gpus: Sequence[str]) -> None:
        self.findings: list[Finding] = []
        self._declared = [r for r in declared if not re.search(r"\bextra\b", str(r.marker))]
        self._label = label
        self._gpus = gpus

    def of(self, linked: Sequence[Provided], torch_users: Sequence[ElfFile]) -> Wanted:
        wanted: dict[str, Requirement] = {}
        added = []
        # A torch that has an accelerator's libraries has pinned that accelerator's runtime.
        pinned_by_torch = {p.entry.accelerator for p in linked if p.distribution == TORCH and p.entry}
        has_torch = bool(self._existing(TORCH)) or any(p.distribution == TORCH for p in linked)
        groups: dict[str, list[Provided]] = {}
        for provided in linked:
            groups.setdefault(provided.distribution, []).append(provided)
        for name, group in sorted(groups.items()):
            use = group[0].use
            if name == TORCH:
                wanted[name], is_new = self._torch(group[0], torch_users)
            elif use is None:
                wanted[name], is_new = _from_version(name, group[0]), not self._existing(name)
            else:
                facts = use.runtime.distributions[name]
                has_other_pins = (has_torch and facts.with_torch) or bool(
                    facts.via and self._existing(facts.via)
                )
                wanted[name] = self._from_catalog(use, group, is_loose=has_other_pins)
                is_implied = facts.with_torch and use.runtime.accelerator in pinned_by_torch
                is_implied |= bool(facts.via) and (self._covers(facts.via) or facts.via in groups)
                is_new = not is_implied and not self._existing(name)
            if is_new:
                added.append(wanted[name])
        # rocm says nothing that rocm[libraries] does not.
        needed = [
            r for r in added if not any(r.name == other.name and r.extras < other.extras for other in added)
        ]
        return Wanted({name: f"{r}".partition(";")[0] for name, r in wanted.items()}, tuple(map(str, needed)))

    def _existing(self, specifier: str) -> list[Requirement]:
        name = canonicalize_name(Requirement(specifier).name)
        return [requirement for requirement in self._declared if canonicalize_name(requirement.name) == name]

    def _covers(self, specifier: str) -> bool:
        extras = Requirement(specifier).extras
        return any(extras <= r.extras or "all" in r.extras for r in self._existing(specifier))

    def _torch(self, torch: Provided, users: Sequence[ElfFile]) -> tuple[Requirement, bool]:
        existing = self._existing(TORCH)
        labelled = _TORCH_LABEL.search(self._label)
        version = torch.installed.version if torch.installed else Version(labelled[1]) if labelled else None
        if version is None:
            if not any(requirement.specifier for requirement in existing):
                cause = (
                    "links torch, but no torch is installed here, so the version that it can load is unknown"
                )
                fix = "name the build's environment with --python, or pass --require 'torch==X.Y.*'"
                self.findings.append(warning("torch-unpinned", cause, fix=fix))
            return next(iter(existing), Requirement(TORCH)), not existing
        series = f"{version.major}.{version.minor}"
        promises = [r.specifier for r in existing if torch.installed and r.marker is None]
        if (labelled and labelled[1] != series) or not all(
            s.contains(version, prereleases=True) for s in promises
        ):
            promise = next(
                (f"torch{s}" for s in promises if not s.contains(version, prereleases=True)), self._label
            )
            cause = f"says {promise}, but the torch that it links here is {version}"
            self.findings.append(
                error("wrong-provider", cause, fix="name the build's environment with --python")
            )
        names = [symbol.name for elf in users for symbol in elf.imports]
        if version.is_prerelease:
            pin = Requirement(f"torch=={version.public}")
        elif any(name.startswith("aoti_torch_") for name in names) and not any(
            map(_TORCH_CXX_SYMBOL.match, names)
        ):
            # It keeps to the stable ABI, which later versions still serve. Its author knows the oldest.
            declared = next((requirement for requirement in existing if requirement.specifier), None)
            return declared or Requirement(f"torch>={series}"), declared is None
        else:
            pin = Requirement(f"torch>={version.base_version},<{version.major}.{version.minor + 1}")
        is_tight = any(
            s.operator in ("==", "===") and s.version.startswith(f"{series}.")
            for r in existing
            for s in r.specifier
        )
        return pin, not is_tight and pin not in existing

    def _from_catalog(self, use: Use, group: Sequence[Provided], *, is_loose: bool) -> Requirement:
        """`is_loose` leaves the minor open, so that it cannot conflict with another's exact pin."""
        runtime, name, installed = use.runtime, group[0].distribution, group[0].installed
        facts = runtime.distributions[name]
        lowest = runtime.minimum(name, use.version or next(iter(runtime.versions), None))
        # A label fixes the toolkit's own parts, so that wheels repaired apart agree.
        if installed and not (use.version and facts.via):
            lowest = f"{installed.version.major}.{installed.version.minor}"
        major, minor = version_key(lowest or "0")
        ends = [version_key(p.entry.until) for p in group if p.entry and p.entry.until]
        upper = f"{min(ends)[0]}.{min(ends)[1] + 1}" if ends else major + 1
        if not lowest:
            bounds = ""
        elif runtime.bound == "minor":
            bounds = f"=={major}.{minor}.*" if use.version or installed else f">={lowest}"
        else:
            bounds = f">={major if is_loose else lowest},<{upper}"
        requirement = Requirement(
            f"{facts.via if facts.require_via else name}{bounds}; {runtime.marker or _LINUX}"
        )
        if facts.device_extra:
            requirement.extras |= {facts.device_extra.format(gpu=gpu) for gpu in self._gpus or ["all"]}
        return requirement


def _from_version(name: str, provided: Provided) -> Requirement:
    assert provided.installed
    version = provided.installed.version
    upper = f"{version.major + 1}" if version.major else f"0.{version.minor + 1}"
    return Requirement(f"{name}>={version.public},<{upper}; {_LINUX}")
