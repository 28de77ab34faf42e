"""Which runtimes a wheel uses, at which version, and whether each is linked or bundled."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from packaging.version import Version

from manywheel.catalog.runtimes import Catalog, Library, Runtime, version_key
from manywheel.catalog.variants import TORCH
from manywheel.deps.installed import Distribution, site_holding
from manywheel.deps.layout import Binary
from manywheel.deps.names import is_gpu_runtime
from manywheel.deps.torch import TorchBuild
from manywheel.findings import Finding, error, warning
from manywheel.repair.context import Context
from manywheel.repair.runtimes.toolkits import Toolkits, toolkit_version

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


# Labels and options that do not fit the runtimes that a wheel uses.


def doubts_about_options(
    context: Context, needs_runtime: bool, linked_before: Collection[str]
) -> Iterator[Finding]:
    mode, catalog = context.options.runtime, context.options.catalog
    linked = [
        r for r in catalog.runtimes.values() if r.name != TORCH and r.distributions.keys() & linked_before
    ]
    old_label = Version(context.identity.name.version).local or ""
    versions = [(runtime.version_in(old_label), runtime.version_in(context.label)) for runtime in linked]
    if (linked and mode.startswith("bundle")) or any(old and new and old != new for old, new in versions):
        cause = "is already linked to a runtime's wheels, and its requirements would be left untrue"
        yield error("already-linked", cause, fix="repair the wheel as its build left it")
    ships_runtime = (is_gpu_runtime(name, catalog) for name, file in context.files.items() if file.elf)
    if mode == "bundle-all" and not needs_runtime and not any(ships_runtime):
        cause = "links no GPU runtime, so --runtime bundle-all does nothing"
        yield warning("no-runtime", cause, fix="ship what it opens at run time with --include")
    of_torch = context.needed & {
        entry.name for entry in catalog.runtimes[TORCH].libraries if not entry.generic
    }
    if context.project.name != TORCH and any(map(context.excluded.matches, of_torch)):
        cause = "--exclude hides that it links torch, so it gets no pin, and maybe a second libgomp"
        yield warning("torch-excluded", cause, fix="drop those --exclude options: torch is never bundled")


def doubts_about_uses(catalog: Catalog, uses: Sequence[Use], facts: Circumstances) -> Iterator[Finding]:
    links_torch = any(use.runtime.name == TORCH for use in uses)
    for use in uses:
        yield from _doubts(use, links_torch, facts)
    named = [runtime for runtime in catalog.runtimes.values() if runtime.version_in(facts.label)]
    gpus = [use for use in uses if use.runtime.label]
    if named and gpus and not any(use.runtime in named for use in gpus):
        cause = f"is labelled {facts.label}, but needs {gpus[0].needed[0]} of {gpus[0].runtime.title}"
        fix = "build with the right toolkit, or correct the label with --local-version"
        yield error("wrong-variant", cause, fix=fix)


def _doubts(use: Use, links_torch: bool, facts: Circumstances) -> Iterator[Finding]:
    runtime = use.runtime
    oldest = next(iter(runtime.versions), None)
    is_too_old = use.version and oldest and version_key(use.version) < version_key(oldest)
    if use.mode == "link" and runtime.bound == "minor" and is_too_old:
        cause = f"is for version {use.version}, but {runtime.title} starts at {oldest}"
        yield error("wrong-variant", cause, fix="use --runtime bundle")
    if use.is_bundled:
        for variable in facts.toolkits.mistaken_homes(runtime):
            yield warning(
                "no-such-toolkit", f"{variable} is not a folder, so it is not used", fix="correct or unset it"
            )
        if links_torch:
            cause = f"bundles {runtime.title}, although torch will load a copy of its own"
            yield warning("second-runtime", cause, fix="use --runtime link")
    if runtime.name != TORCH and facts.label.partition(".")[0] == "cpu":
        yield warning("wrong-variant", f"is labelled cpu, but needs {runtime.title}", fix="correct the label")


# Which build of torch a wheel with GPU parts needs.


_TORCH_VERSION_FIELDS = {"cuda": "cuda", "rocm": "hip"}


class TorchVariant(NamedTuple):
    name: str  # such as cu130, if the label says
    field: str  # of torch.version
    major: str  # empty if unknown
    title: str


def torch_variant(
    catalog: Catalog, uses: Sequence[Use], facts: Circumstances, findings: list[Finding]
) -> TorchVariant | None:
    gpus = [use for use in uses if use.runtime.name != TORCH]
    labelled = [
        Use(r, "link", r.version_in(facts.label))
        for r in catalog.runtimes.values()
        if r.version_in(facts.label)
    ]
    use = next(iter([*gpus, *labelled]), None)
    if use is None or len(gpus) == len(uses):
        return None
    runtime = use.runtime
    field = _TORCH_VERSION_FIELDS.get(runtime.accelerator, "")
    majors = {version_key(version)[0] for version in ([use.version] if use.version else runtime.versions)}
    major = str(*majors) if field and len(majors) == 1 else ""
    name = re.match(rf"{runtime.label or runtime.accelerator}", facts.label)
    variant = TorchVariant(name[0] if name else "", field, major, f"{runtime.title.split()[0]} {major}")
    torch = facts.installed.get(TORCH)
    build = TorchBuild.read(str(torch.version), torch.site).variant if torch else None
    built_for = (
        build.version.partition(".")[0] if build and build.accelerator.name == runtime.accelerator else ""
    )
    if major and built_for.isdigit() and built_for != major:
        cause = f"is for {variant.title}, but the torch that it links here is for major {built_for}"
        findings.append(error("wrong-variant", cause, fix="name the build's environment with --python"))
    return variant
