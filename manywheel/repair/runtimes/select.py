"""Decide which runtimes a wheel uses, such as torch and CUDA 13, and whether each is linked or bundled.

Several runtimes share sonames, so the choice depends on all of the libraries that the wheel needs, on its
label, and on what is installed.
"""

from __future__ import annotations

import functools
import os
import posixpath
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from manywheel.catalog import variants
from manywheel.catalog.runtimes import Library, Runtime, version_key
from manywheel.catalog.variants import TORCH, accelerator_name, runtime_version
from manywheel.deps.installed import Distribution, installed_distributions, site_folders, site_holding
from manywheel.deps.layout import Binary
from manywheel.deps.loader_search import Lineage
from manywheel.deps.names import OTHER_TOOLKIT, is_gpu_runtime, is_listed_soname, soname_conflict
from manywheel.deps.origins import external_origin, is_excluded_by_path
from manywheel.deps.resolve import in_load_order
from manywheel.deps.torch import TorchBuild, distributions_in, relies_on_torch, torch_mismatch, wheel_variant
from manywheel.findings import Finding, error, warning
from manywheel.repair.includes import LibraryRequest
from manywheel.repair.plan import Context
from manywheel.repair.runtimes.preload_module import EarlierLinks, read_earlier_links
from manywheel.repair.runtimes.toolkits import Toolkits, toolkit_version
from manywheel.wheel.scan import requirements

Mode = Literal["link", "torch", "bundle", "bundle-all"]  # "torch" means the copy that torch bundles
_Needed = Mapping[str, Sequence[Binary]]  # by library name, the binaries that lead to loading it
# For each accelerator, the attribute of torch.version that the preload reads.
_TORCH_VERSION_FIELDS = {"cuda": "cuda", "rocm": "hip"}


@dataclass(frozen=True, eq=False)
class RuntimeUse:
    """One runtime that the wheel uses, and how users will get it."""

    runtime: Runtime
    mode: Mode
    version: str | None
    needed: tuple[str, ...] = ()  # the needed libraries that showed that the wheel uses it

    @property
    def is_bundled(self) -> bool:
        """Whether its libraries are copied into the wheel."""
        return self.mode in ("bundle", "bundle-all")

    def entry(self, name: str) -> Library | None:
        """Return the catalog's entry for one of its libraries, or for a system library that it ships with."""
        os_library = next((library for library in self.runtime.os_libraries if library.matches(name)), None)
        return self.runtime.find(name) or os_library


class TorchVariant(NamedTuple):
    """The build of torch that a wheel with GPU code needs, as values that the preload can check."""

    labelled: variants.Variant | None  # None if the label names no variant
    field: str  # the attribute of torch.version to compare
    major: str  # empty if unknown
    title: str


class Selection(NamedTuple):
    """The runtimes that a wheel uses, and where on this machine their files are."""

    uses: Sequence[RuntimeUse]  # torch comes first, if it is used
    installed: Mapping[str, Distribution]
    toolkits: Toolkits
    earlier: EarlierLinks
    torch_variant: TorchVariant | None
    findings: Sequence[Finding]


def select_runtimes(context: Context, includes: Sequence[LibraryRequest]) -> Selection:
    """Select the runtimes. For a wheel that uses none, this never looks at installed distributions."""
    options = context.options
    names = _outside_names(context, includes)
    needed = {name: chain for name, chain in names.items() if _names_a_runtime(context, name)}
    earlier = read_earlier_links(context.files, context.read)
    findings = list(_option_findings(context, bool(needed), earlier))
    if not (needed or options.provider or earlier):
        return Selection((), {}, Toolkits(context.host, options.variables, {}), earlier, None, findings)

    unknown = dict(_unknown_majors(context, names))
    findings += dict.fromkeys(unknown.values())
    needed = {
        n: c for n, c in needed.items() if any(r.name not in unknown for r, _ in options.catalog.matches(n))
    }
    selector = _Selector(context, needed, earlier, names if options.provider else needed)
    uses, ambiguities = selector.select()
    torch_variant = _torch_variant(context, uses)
    findings += [*ambiguities, *_use_findings(context, uses, selector.toolkits)]
    findings += _torch_findings(context, uses, torch_variant, selector.installed.get(TORCH))
    return Selection(uses, selector.installed, selector.toolkits, earlier, torch_variant, findings)


def _outside_names(context: Context, includes: Sequence[LibraryRequest]) -> _Needed:
    """Collect the names of the libraries that the wheel needs but does not contain.

    The dependencies of libraries found on this machine count too, except those of a runtime's libraries.
    """
    layout, host, lineage = context.layout, context.host, Lineage()
    included = [
        host.open(request.path, programs=True)
        if request.path
        else host.find_for_dlopen(request.name, layout.binaries)
        for request in includes
        if request.name not in layout.libraries
    ]
    names: dict[str, Sequence[Binary]] = {}
    is_runtime = functools.cache(functools.partial(_names_a_runtime, context))
    for root in (*in_load_order(layout.binaries), *filter(None, included)):
        waiting = deque([root] if lineage.add(root, None) else [])
        while waiting:
            binary = waiting.popleft()
            for name in binary.elf.needed:
                file_name, chain = posixpath.basename(name), lineage.searchers(binary)
                found = next(iter(layout.libraries.get(file_name, ())), None)
                is_outside = not (found or external_origin(name, None, context.rules))
                if is_outside and not context.rules.catalog.is_plugin(binary.file_name):
                    found = host.find(name, chain)
                    if found and is_excluded_by_path(found, context.rules):
                        continue
                    names.setdefault(file_name, chain)
                    found = None if is_runtime(file_name) else found
                if found and lineage.add(found, binary):
                    waiting.append(found)
    return names


def _names_a_runtime(context: Context, name: str) -> bool:
    matches = context.options.catalog.matches(name)
    return any(runtime.name != context.project.name and not entry.generic for runtime, entry in matches)


def _unknown_majors(context: Context, names: Collection[str]) -> Iterator[tuple[str, Finding]]:
    """Yield a name and a warning for each runtime that is used in a major version unknown to the catalog."""
    runtimes, label = context.options.catalog.runtimes.values(), context.label
    for runtime in (runtime for runtime in runtimes if runtime.core):
        family = [other for other in runtimes if other.core == runtime.core]
        cores = sorted(name for name in names if name.startswith(f"{runtime.core}.so"))
        is_labelled = runtime.label and accelerator_name(label) == runtime.accelerator
        is_known = any(runtime_version(other, label) or any(map(other.find, cores)) for other in family)
        if (cores or is_labelled) and not is_known:
            what = cores[0] if cores else label
            cause = (
                f"the catalog has no {runtime.accelerator} version for {what}, so its libraries are bundled"
            )
            fix = "add that version under `runtimes:` in the config"
            yield runtime.name, warning("unknown-runtime", cause, fix=fix)


class _Selector:
    def __init__(self, context: Context, needed: _Needed, earlier: EarlierLinks, provided: _Needed) -> None:
        """Find the installed distributions. The location of a `provided` library may reveal the build's."""
        self._context = context
        self._options = options = context.options
        self._needed = needed
        self._linked_before = {distribution for _, distribution in earlier.values()}
        # Without --python, the environment that the build linked against goes before manywheel's own.
        found = filter(None, (context.host.find(name, chain) for name, chain in provided.items()))
        one_per_folder = {library.folder: library for library in found}.values()
        built_against = [site for library in one_per_folder if (site := site_holding(library.path))]
        sites = site_folders(options.python, options.variables.get("VIRTUAL_ENV"))
        self.installed = installed_distributions(
            [*sites, *built_against] if options.python else [*built_against, *sites]
        )
        self.installed.pop(context.project.name, None)
        self.toolkits = Toolkits(context.host, options.variables, self.installed)

    def select(self) -> tuple[list[RuntimeUse], list[Finding]]:
        catalog = self._options.catalog
        candidates = {n: [r for r, entry in catalog.matches(n) if not entry.generic] for n in self._needed}
        needed_from: dict[str, list[str]] = {}
        findings = []
        # A name that only one runtime has settles the names that several share.
        for name in sorted(self._needed, key=lambda name: len(candidates[name])):
            settled = [runtime for runtime in candidates[name] if runtime.name in needed_from]
            possible = self._narrow(settled or candidates[name], name)
            if len(possible) > 1:
                cause = f"needs {name}, which could be from {' or '.join(r.title for r in possible)}"
                fix = "choose one with a version label, such as --local-version cu130"
                findings.append(error("ambiguous-runtime", cause, file=self._needed[name][-1].name, fix=fix))
            needed_from.setdefault(possible[-1].name, []).append(name)
        uses = []
        for runtime_name, names in sorted(needed_from.items(), key=lambda item: item[0] != TORCH):
            runtime = catalog.runtimes[runtime_name]
            found = filter(None, (self._on_disk(runtime, name) for name in names))
            version = runtime_version(runtime, self._context.label)
            if not version or "." not in version:  # only the toolkit can tell the minor version
                version = next(filter(None, (toolkit_version(runtime, f) for f in found)), None)
            uses.append(RuntimeUse(runtime, self._mode(runtime, TORCH in needed_from), version, tuple(names)))
        return uses, findings

    def _narrow(self, runtimes: list[Runtime], name: str) -> list[Runtime]:
        """Return the one runtime that a library is from, or several if there is no way to tell."""
        runtimes = [r for r in runtimes if runtime_version(r, self._context.label)] or runtimes
        runtimes = [r for r in runtimes if r.distributions.keys() & self._linked_before] or runtimes
        if self._options.runtime != "link":  # which asks for wheels, and is told if none has this soname
            runtimes = [r for r in runtimes if _has_soname(r, name)] or runtimes
        if len(runtimes) == 1:
            return runtimes
        as_wheels = [runtime for runtime in runtimes if runtime.distributions]
        as_toolkit = next((runtime for runtime in runtimes if not runtime.distributions), None)
        if as_toolkit and as_wheels:
            return [as_toolkit if self._is_toolkit_build(as_toolkit, as_wheels[0], name) else as_wheels[0]]
        # The soname is the same in several majors: go by what lies beside it, then by what is installed.
        beside = [
            runtime
            for runtime in runtimes
            if (found := self._on_disk(runtime, name))
            and os.path.exists(f"{found.folder}/{runtime.libraries[0].name}")
        ]
        installed = [runtime for runtime in as_wheels if self._is_installed(runtime)]
        # Where the majors have the same distributions, as oneAPI's do, the versions tell, or else the first.
        same = runtimes[:1] if all(r.distributions == runtimes[0].distributions for r in runtimes) else []
        of_version = [runtime for runtime in runtimes if same and self._has_version_of(runtime)]
        narrowed = (of_version, beside, installed, same)
        return next((choice for choice in narrowed if len(choice) == 1), runtimes)

    def _has_version_of(self, runtime: Runtime) -> bool:
        """Tell whether the installed distribution of a runtime's core library has that runtime's major."""
        core = next(
            (entry for entry in runtime.libraries if entry.name.startswith(f"{runtime.core}.so")), None
        )
        found = self.installed.get(core.distribution) if core else None
        return bool(
            found and found.version_text.partition(".")[0] == runtime.minimum(found.name).partition(".")[0]
        )

    def _is_toolkit_build(self, toolkit: Runtime, wheels: Runtime, name: str) -> bool:
        """Tell whether the wheel was built against a toolkit folder, as with classic ROCm."""
        if self._options.runtime == "link":
            return False
        # The wheel must share the runtime that torch loads, wherever its compiler came from.
        links_torch = relies_on_torch(self._context.project.name, self._needed, self._options.catalog)
        if links_torch and (torch := self.installed.get(TORCH)):
            if distributions_in(wheels, requirements(torch.metadata)):
                return False
            if any(toolkit.find(posixpath.basename(place)) for place in torch.libraries):
                return True
        version, oldest = runtime_version(wheels, self._context.label), next(iter(wheels.versions), None)
        exists_as_wheels = version and oldest and version_key(version) >= version_key(oldest)
        if links_torch and version and not self._is_installed(wheels):
            return not exists_as_wheels
        # Such wheels unpack more folders that no RECORD lists: _rocm_sdk_devel beside _rocm_sdk_core.
        start = wheels.libraries[0].folder.partition("/")[0].rpartition("_")[0]
        if found := self._on_disk(toolkit, name):
            is_in_wheels = f"/{start}_" in found.path or site_holding(found.path)
            return not (is_in_wheels or (self._is_installed(wheels) and self.toolkits.is_system_copy(found)))
        searched = [folder for binary in self._needed[name] for folder in binary.elf.search_path]
        looks_in_wheels = any(f"/{start}_" in folder for folder in searched)
        return not (self._is_installed(wheels) or exists_as_wheels or looks_in_wheels)

    def _mode(self, runtime: Runtime, links_torch: bool) -> Mode:
        if runtime.name == TORCH:
            return "link"
        if not runtime.distributions and links_torch:
            return "torch"
        requested = self._options.runtime
        mode = runtime.auto if requested == "auto" else requested
        if mode == "link":
            return "link" if runtime.distributions else "bundle"
        is_whole = mode == "bundle-all" or (requested == "auto" and self._context.project.whole_list)
        return "bundle-all" if is_whole else "bundle"

    def _on_disk(self, runtime: Runtime, name: str) -> Binary | None:
        return self.toolkits.find(runtime, name, self._needed[name])

    def _is_installed(self, runtime: Runtime) -> bool:
        return not self.installed.keys().isdisjoint(runtime.distributions)


def _has_soname(runtime: Runtime, name: str) -> bool:
    """Tell whether a runtime has had this soname in some version, as far as the catalog knows."""
    entry = runtime.find(name)
    return not (entry and entry.sonames) or any(name == soname for _, soname in entry.sonames)


def _torch_variant(context: Context, uses: Sequence[RuntimeUse]) -> TorchVariant | None:
    gpus = [use for use in uses if use.runtime.name != TORCH]
    labelled = [
        RuntimeUse(runtime, "link", version)
        for runtime in context.options.catalog.runtimes.values()
        if (version := runtime_version(runtime, context.label))
    ]
    use = next(iter([*gpus, *labelled]), None)
    if use is None or len(gpus) == len(uses):
        return None
    runtime, variant = use.runtime, variants.parse(context.label)
    field = _TORCH_VERSION_FIELDS.get(runtime.accelerator, "")
    majors = {version_key(version)[0] for version in ([use.version] if use.version else runtime.versions)}
    major = str(*majors) if field and len(majors) == 1 else ""
    named = variant if variant and variant.accelerator.name == runtime.accelerator else None
    return TorchVariant(named, field, major, f"{runtime.title.split()[0]} {major}")


def _torch_findings(
    context: Context, uses: Sequence[RuntimeUse], needs: TorchVariant | None, torch: Distribution | None
) -> Iterator[Finding]:
    """Report an installed torch that the wheel cannot have been built against."""
    if torch is None or not any(use.runtime.name == TORCH for use in uses):
        return
    variant = wheel_variant(
        context.label, [name for use in uses for name in use.needed], context.options.catalog
    )
    if needs and not variant.version:
        variant = replace(variant, version=needs.major)
    mismatch = torch_mismatch(variant, TorchBuild.read(str(torch.version), torch.site))
    fix = "correct the label, or pass --python with the Python that built the wheel"
    # A torch for another accelerator will do here if it has the libraries, since only their places are read.
    if mismatch and mismatch.kind == "torch version":
        yield error("wrong-provider", str(mismatch), fix=fix)
    elif mismatch and mismatch.kind == "accelerator version":
        yield error("wrong-variant", str(mismatch), fix=fix)


def _option_findings(context: Context, needs_runtime: bool, earlier: EarlierLinks) -> Iterator[Finding]:
    """Report options that make no sense for this wheel."""
    mode, catalog, binaries = context.options.runtime, context.options.catalog, context.layout.binaries
    linked_before = {distribution for _, distribution in earlier.values()}
    linked = [
        r for r in catalog.runtimes.values() if r.name != TORCH and r.distributions.keys() & linked_before
    ]
    old_label = context.identity.name.label
    versions = [(runtime_version(r, old_label), runtime_version(r, context.label)) for r in linked]
    is_moved = any(old and new and "." in old and "." in new and old != new for old, new in versions)
    if (linked and mode.startswith("bundle")) or is_moved:
        cause = "is already linked to a runtime's wheels, and this repair would leave its requirements wrong"
        yield error("already-linked", cause, fix="repair the wheel that the build produced")
    if (
        mode == "bundle-all"
        and not needs_runtime
        and not any(is_gpu_runtime(b.name, catalog) for b in binaries)
    ):
        cause = "links no GPU runtime, so --runtime bundle-all does nothing"
        yield warning(
            "no-runtime", cause, fix="pass --include NAME for each library that the wheel opens with dlopen"
        )
    torchs = {entry.name for entry in catalog.runtimes[TORCH].libraries if not entry.generic}
    needed = (name for binary in binaries for name in binary.elf.needed if name in torchs)
    if context.project.name != TORCH and any(external_origin(name, None, context.rules) for name in needed):
        cause = (
            "links torch, but --exclude matches torch's libraries, so the wheel gets no pin on torch"
            " and may bundle a second libgomp"
        )
        yield warning("torch-excluded", cause, fix="drop those --exclude options: torch is never bundled")


def _use_findings(context: Context, uses: Sequence[RuntimeUse], toolkits: Toolkits) -> Iterator[Finding]:
    """Report a label that contradicts the runtimes which the wheel uses, and bundling that will go wrong."""
    label, links_torch = context.label, any(use.runtime.name == TORCH for use in uses)
    for use in uses:
        runtime, oldest = use.runtime, next(iter(use.runtime.versions), None)
        is_too_old = use.version and oldest and version_key(use.version) < version_key(oldest)
        if use.mode == "link" and runtime.bound == "minor" and is_too_old:
            cause = f"is built for version {use.version}, but {runtime.title} starts at {oldest}"
            yield error("wrong-variant", cause, fix="use --runtime bundle")
        for name in use.needed:
            if cause := soname_conflict(context.options.catalog, label, name):
                yield error("wrong-variant", cause, fix=OTHER_TOOLKIT)
            elif (
                use.mode == "link"
                and not is_too_old
                and not _has_soname(runtime, name)
                and is_listed_soname(context.options.catalog, name)
            ):
                yield error(
                    "wrong-variant",
                    f"needs {name}, which {runtime.title} never had",
                    fix="use --runtime bundle",
                )
        for variable in toolkits.mistaken_homes(runtime) if use.is_bundled else ():
            cause = f"{variable} is not a folder, so it is not used"
            yield warning("no-such-toolkit", cause, fix="correct or unset it")
        if use.is_bundled and links_torch:
            cause = f"bundles {runtime.title}, although torch will load a copy of its own"
            yield warning("second-runtime", cause, fix="use --runtime link")
    named = [
        runtime for runtime in context.options.catalog.runtimes.values() if runtime_version(runtime, label)
    ]
    gpus = [use for use in uses if use.runtime.label]
    if named and gpus and not any(use.runtime in named for use in gpus):
        cause = f"is labelled {label}, but needs {gpus[0].needed[0]} of {gpus[0].runtime.title}"
        yield error("wrong-variant", cause, fix=OTHER_TOOLKIT)
