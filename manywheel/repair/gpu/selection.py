"""Which runtimes a wheel uses, at which version, and whether each is linked or bundled."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from manywheel.catalog.runtimes import Catalog, Library, Runtime, version_key
from manywheel.catalog.torch import TORCH
from manywheel.findings import Finding, error, warning
from manywheel.loader.installed import Distribution, site_holding
from manywheel.loader.layout import Binary
from manywheel.repair.gpu.toolkits import Toolkits, toolkit_version

Mode = Literal["link", "torch", "bundle", "bundle-all"]  # torch: the copy that torch bundles
# Each runtime library that is needed, and a chain that leads to it.
Sightings = Mapping[str, Sequence[Binary]]


@dataclass(frozen=True, eq=False)
class Use:
    runtime: Runtime
    mode: Mode
    version: str | None
    needed: tuple[str, ...] = ()  # the libraries that chose it

    @property
    def is_bundled(self) -> bool:
        return self.mode in ("bundle", "bundle-all")

    def entry(self, name: str) -> Library | None:
        os_library = next((library for library in self.runtime.os_libraries if library.matches(name)), None)
        return self.runtime.find(name) or os_library


@dataclass(frozen=True)
class Circumstances:
    label: str
    requested_mode: str
    takes_whole_list: bool
    installed: Mapping[str, Distribution]
    toolkits: Toolkits
    linked_before: Collection[str]  # the distributions that an earlier repair chose


def known_majors(
    catalog: Catalog, sightings: Sightings, needed: Collection[str], label: str, findings: list[Finding]
) -> Sightings:
    """Majors share some sonames. Those of a major that the catalog lacks must not pass for another's."""
    foreign = set()
    for runtime in (runtime for runtime in catalog.runtimes.values() if runtime.core):
        family = [other for other in catalog.runtimes.values() if other.core == runtime.core]
        cores = sorted(name for name in needed if name.startswith(f"{runtime.core}.so"))
        is_labelled = runtime.label and re.match(rf"{runtime.label.partition('(')[0]}\d", label)
        is_known = any(other.version_in(label) or any(map(other.find, cores)) for other in family)
        if (cores or is_labelled) and not is_known:
            foreign.add(runtime.name)
            what = cores[0] if cores else label
            cause = f"the catalog has no {runtime.accelerator} for {what}, so it is bundled"
            finding = warning(
                "unknown-runtime", cause, fix="add that version under `runtimes:` in the config"
            )
            findings += [] if finding in findings else [finding]
    return {
        n: chain
        for n, chain in sightings.items()
        if any(r.name not in foreign for r, _ in catalog.matches(n))
    }


def select(
    catalog: Catalog, sightings: Sightings, facts: Circumstances, findings: list[Finding]
) -> list[Use]:
    """torch comes first, if it is used."""
    candidates = {
        name: [r for r, library in catalog.matches(name) if not library.generic] for name in sightings
    }
    needed_from: dict[str, list[str]] = {}
    # A name that only one runtime has settles the names that several share.
    for name in sorted(sightings, key=lambda name: len(candidates[name])):
        settled = [runtime for runtime in candidates[name] if runtime.name in needed_from]
        if runtime := _choose(settled or candidates[name], name, sightings[name], facts, findings):
            needed_from.setdefault(runtime.name, []).append(name)
    uses = []
    for runtime_name, names in sorted(needed_from.items(), key=lambda item: item[0] != TORCH):
        runtime = catalog.runtimes[runtime_name]
        found = (facts.toolkits.find(runtime, name, sightings[name]) for name in names)
        version = runtime.version_in(facts.label)
        version = version or next(filter(None, (toolkit_version(runtime, f) for f in found if f)), None)
        uses.append(Use(runtime, _mode(runtime, TORCH in needed_from, facts), version, tuple(names)))
    return uses


def _choose(
    runtimes: list[Runtime], name: str, chain: Sequence[Binary], facts: Circumstances, findings: list[Finding]
) -> Runtime | None:
    runtimes = [runtime for runtime in runtimes if runtime.version_in(facts.label)] or runtimes
    runtimes = [r for r in runtimes if r.distributions.keys() & facts.linked_before] or runtimes
    if len(runtimes) == 1:
        return runtimes[0]
    as_wheels = [runtime for runtime in runtimes if runtime.distributions]
    as_toolkit = next((runtime for runtime in runtimes if not runtime.distributions), None)
    installed = [runtime for runtime in as_wheels if facts.installed.keys() & runtime.distributions.keys()]
    if as_toolkit and as_wheels:
        return as_toolkit if _is_toolkit_build(as_toolkit, as_wheels[0], name, chain, facts) else as_wheels[0]
    # The soname is the same in several majors: go by what lies beside it, then by what is installed.
    on_disk = [runtime for runtime in runtimes if _is_on_disk(runtime, name, chain, facts)]
    for narrowed in (on_disk, installed):
        if len(narrowed) == 1:
            return narrowed[0]
    cause = f"needs {name}, which could be from {' or '.join(runtime.title for runtime in runtimes)}"
    fix = "say which with a label, as in --local-version cu130"
    findings.append(error("ambiguous-runtime", cause, file=chain[-1].name, fix=fix))
    return runtimes[-1]


def _is_toolkit_build(
    toolkit: Runtime, wheels: Runtime, name: str, chain: Sequence[Binary], facts: Circumstances
) -> bool:
    if facts.requested_mode == "link":
        return False
    is_installed = bool(facts.installed.keys() & wheels.distributions.keys())
    found = facts.toolkits.find(toolkit, name, chain)
    if found:
        # Such wheels unpack more folders that no RECORD lists: _rocm_sdk_devel beside _rocm_sdk_core.
        start = wheels.libraries[0].folder.partition("/")[0].rpartition("_")[0]
        is_in_wheels = f"/{start}_" in found.path or site_holding(found.path)
        return not (is_in_wheels or (is_installed and facts.toolkits.is_system_copy(found)))
    version, oldest = wheels.version_in(facts.label), next(iter(wheels.versions), None)
    return not (is_installed or (version and oldest and version_key(version) >= version_key(oldest)))


def _is_on_disk(runtime: Runtime, name: str, chain: Sequence[Binary], facts: Circumstances) -> bool:
    found = facts.toolkits.find(runtime, name, chain)
    return bool(found and os.path.exists(f"{found.folder}/{runtime.libraries[0].name}"))


def _mode(runtime: Runtime, links_torch: bool, facts: Circumstances) -> Mode:
    if runtime.name == TORCH:
        return "link"
    if not runtime.distributions and links_torch:
        return "torch"
    mode = runtime.auto if facts.requested_mode == "auto" else facts.requested_mode
    if mode == "link":
        return "link" if runtime.distributions else "bundle"
    is_whole = mode == "bundle-all" or (facts.requested_mode == "auto" and facts.takes_whole_list)
    return "bundle-all" if is_whole else "bundle"
