"""The `Requires-Dist` lines that linking calls for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog.runtimes import version_key
from manywheel.catalog.variants import TORCH
from manywheel.deps.names import unhashed
from manywheel.elf.model import ElfFile
from manywheel.findings import Finding, error, warning
from manywheel.repair.runtimes.link import Provided
from manywheel.repair.runtimes.select import Use
from manywheel.versions import overlap

_LINUX = 'platform_system == "Linux"'
_TORCH_LABEL = re.compile(r"(?:^|\.)torch(\d+\.\d+)")
_TORCH_CXX_SYMBOL = re.compile(r"_Z.*(3c10|2at|5torch|6caffe2|8pybind11)|THP")
_OTHER_ENVIRONMENT = "correct the requirement, or name the build's environment with --python"


@dataclass(frozen=True)
class Declared:
    """What the wheel requires on the word of its author and of the caller."""

    always: Sequence[Requirement]  # on this wheel's platform and Python
    in_extras: Sequence[Requirement]


@dataclass(frozen=True)
class Wanted:
    by_distribution: dict[str, str]  # as one would type it after `pip install`
    added: tuple[str, ...]


class Requirements:
    def __init__(self, declared: Declared, label: str, gpus: Sequence[str]) -> None:
        self.findings: list[Finding] = []
        self._declared = declared
        self._label = label
        self._gpus = gpus

    def of(self, linked: Sequence[Provided], torch_users: Sequence[ElfFile]) -> Wanted:
        groups: dict[str, list[Provided]] = {}
        for provided in linked:
            groups.setdefault(provided.distribution, []).append(provided)
        wanted: dict[str, Requirement] = {}
        added = []
        for name, group in sorted(groups.items()):
            if name == TORCH:
                wanted[name], is_new = self._torch(group[0], torch_users)
            elif use := group[0].use:
                wanted[name], is_new = self._runtime(use, group, groups)
            else:
                wanted[name], is_new = self._provider(group)
            added += [wanted[name]] if is_new else []
        # rocm says nothing that rocm[libraries] does not.
        added = [r for r in added if not any(r.name == o.name and r.extras < o.extras for o in added)]
        self._note_promoted(added, groups)
        return Wanted({name: f"{r}".partition(";")[0] for name, r in wanted.items()}, tuple(map(str, added)))

    def _existing(self, specifier: str) -> list[Requirement]:
        return _named(specifier, self._declared.always)

    def _must_allow(self, specifier: str, needed: SpecifierSet) -> None:
        for requirement in self._existing(specifier):
            if not overlap(requirement.specifier, needed):
                cause = f"requires {requirement}, but its binaries need {requirement.name}{needed}"
                if (finding := error("wrong-provider", cause, fix=_OTHER_ENVIRONMENT)) not in self.findings:
                    self.findings.append(finding)

    def _note_promoted(self, added: Sequence[Requirement], groups: dict[str, list[Provided]]) -> None:
        def is_optional(name: str) -> bool:
            use = groups[name][0].use if name in groups else None
            via = use.runtime.distributions[name].via if use else ""
            return any(_named(specifier, self._declared.in_extras) for specifier in (name, via) if specifier)

        if promoted := [requirement.name for requirement in added if is_optional(requirement.name)]:
            cause = f"now always requires {', '.join(promoted)}, which it had only in an extra"
            fix = "to keep one optional, pass --drop-require NAME, then --require with its extra marker"
            self.findings.append(warning("extra-promoted", cause, fix=fix))

    def _provider(self, group: Sequence[Provided]) -> tuple[Requirement, bool]:
        name, installed = group[0].distribution, group[0].installed
        existing = self._existing(name)
        if installed is None:  # an earlier repair has linked it
            return next(iter(existing), Requirement(name)), False
        version = installed.version
        self._must_allow(name, SpecifierSet(f"=={version.public}"))
        # A hashed or fully versioned file name changes with every release.
        if any(p.binary.file_name != unhashed(p.binary.elf.soname or p.binary.file_name) for p in group):
            exact = Requirement(f"{name}=={version.public}; {_LINUX}")
            return exact, not any(requirement.specifier == exact.specifier for requirement in existing)
        upper = f"{version.major + 1}" if version.major else f"0.{version.minor + 1}"
        return Requirement(f"{name}>={version.public},<{upper}; {_LINUX}"), not existing

    def _torch(self, torch: Provided, users: Sequence[ElfFile]) -> tuple[Requirement, bool]:
        existing = self._existing(TORCH)
        bounded = next((requirement for requirement in existing[::-1] if requirement.specifier), None)
        labelled = _TORCH_LABEL.search(self._label)
        version = torch.installed.version if torch.installed else Version(labelled[1]) if labelled else None
        if version is None:
            if not bounded:
                cause = "links torch, but none is installed here, so the version that it can load is unknown"
                fix = "name the build's environment with --python, or pass --require 'torch==X.Y.*'"
                self.findings.append(warning("torch-unpinned", cause, fix=fix))
            return bounded or Requirement(TORCH), not existing
        series = f"{version.major}.{version.minor}"
        if labelled and labelled[1] != series:
            cause = f"is labelled {self._label}, but the torch that it links here is {version}"
            self.findings.append(error("wrong-provider", cause, fix=_OTHER_ENVIRONMENT))
        self._must_allow(TORCH, SpecifierSet(f"=={version.public}" if torch.installed else f"=={series}.*"))
        if version.is_prerelease:
            pin = Requirement(f"torch=={version.public}")
        elif _keeps_to_stable_abi(users):  # later versions still serve it, and its author knows the oldest
            return bounded or Requirement(f"torch>={series}"), bounded is None
        else:
            # With a label, every wheel of the variant must say the same, whichever patch release built it.
            lowest = series if labelled else version.base_version
            pin = Requirement(f"torch>={lowest},<{version.major}.{version.minor + 1}")
        exact = (s.version for r in existing for s in r.specifier if s.operator in ("==", "==="))
        return pin, pin not in existing and not any(text.startswith(f"{series}.") for text in exact)

    def _runtime(
        self, use: Use, group: Sequence[Provided], groups: dict[str, list[Provided]]
    ) -> tuple[Requirement, bool]:
        runtime, name = use.runtime, group[0].distribution
        facts = runtime.distributions[name]
        via = self._existing(facts.via) if facts.via else []
        self._must_allow(facts.via if facts.require_via else name, self._bounds(use, group, is_loose=True))
        if via and not facts.require_via and runtime.versions and not runtime.distributions.get(via[0].name):
            self._must_allow(facts.via, SpecifierSet(f"=={version_key(next(iter(runtime.versions)))[0]}.*"))
        # Beside another's exact pin, a lower bound of our own could only conflict.
        is_loose = bool(via) or (facts.with_torch and (TORCH in groups or bool(self._existing(TORCH))))
        bounds = self._bounds(use, group, is_loose=is_loose)
        requirement = Requirement(
            f"{facts.via if facts.require_via else name}{bounds}; {runtime.marker or _LINUX}"
        )
        if facts.device_extra:
            requirement.extras |= {facts.device_extra.format(gpu=gpu) for gpu in self._gpus or ["all"]}
        # A torch that has an accelerator's libraries has pinned that accelerator's runtime.
        of_torch = {provided.entry.accelerator for provided in groups.get(TORCH, ()) if provided.entry}
        is_implied = (facts.with_torch and runtime.accelerator in of_torch) or facts.via in groups
        is_implied |= any(Requirement(facts.via).extras <= r.extras or "all" in r.extras for r in via)
        return requirement, not is_implied and not self._existing(name)

    def _bounds(self, use: Use, group: Sequence[Provided], *, is_loose: bool) -> SpecifierSet:
        runtime, name, installed = use.runtime, group[0].distribution, group[0].installed
        lowest = runtime.minimum(name, use.version or next(iter(runtime.versions), None))
        # A label fixes the toolkit's own parts, so that wheels repaired apart agree.
        if installed and not (use.version and runtime.distributions[name].via):
            lowest = f"{installed.version.major}.{installed.version.minor}"
        if not lowest:
            return SpecifierSet()
        major, minor = version_key(lowest)
        if runtime.bound == "minor":
            return SpecifierSet(f"=={major}.{minor}.*" if use.version or installed else f">={lowest}")
        # Where a library came or went, its distribution is versioned like the runtime.
        entries = [provided.entry for provided in group if provided.entry]
        starts = [version_key(entry.since) for entry in entries if entry.since]
        start = max([*starts, (major,) if is_loose else (major, minor)])
        end = min(
            ((last[0], last[1] + 1) for last in (version_key(e.until) for e in entries if e.until)),
            default=(major + 1,),
        )
        if start >= end:
            start = (major,)
        return SpecifierSet(f">={'.'.join(map(str, start))},<{'.'.join(map(str, end))}")


def _named(specifier: str, requirements: Iterable[Requirement]) -> list[Requirement]:
    name = canonicalize_name(Requirement(specifier).name)
    return [requirement for requirement in requirements if canonicalize_name(requirement.name) == name]


def _keeps_to_stable_abi(users: Sequence[ElfFile]) -> bool:
    names = [symbol.name for elf in users for symbol in elf.imports]
    return any(name.startswith("aoti_torch_") for name in names) and not any(
        map(_TORCH_CXX_SYMBOL.match, names)
    )
