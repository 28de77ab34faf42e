"""Work out the Requires-Dist lines that a wheel needs because it links other wheels' libraries."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog.runtimes import Runtime, version_key
from manywheel.catalog.variants import NIGHTLY, TORCH, torch_series
from manywheel.deps.floors import VersionFloor, version_floors
from manywheel.deps.names import unhashed
from manywheel.deps.origins import Origin
from manywheel.deps.providers import ProvidedLibrary
from manywheel.deps.resolve import Graph
from manywheel.deps.torch import brought_by_torch, keeps_to_stable_abi
from manywheel.elf.model import ElfFile
from manywheel.findings import Finding, error, note, warning
from manywheel.repair.metadata import with_requested_requirements
from manywheel.repair.plan import Context
from manywheel.repair.runtimes.link import OPENMP, Linker
from manywheel.repair.runtimes.select import RuntimeUse
from manywheel.versions import allowed_versions, applies, is_for_an_extra, overlap
from manywheel.wheel.scan import requirements

_LINUX = 'platform_system == "Linux"'

# Older releases of torch have a hash in the name of their OpenMP.
_OPENMP_SINCE = {"x86_64": "2.7", "aarch64": "2.10"}

_Groups = Mapping[str, Sequence[ProvidedLibrary]]  # by distribution


class LinkRequirements(NamedTuple):
    """The requirements that the linked libraries call for."""

    by_distribution: Mapping[str, str]  # each as one would type it after `pip install`
    added: tuple[str, ...]  # those that the wheel does not have or imply yet
    findings: Sequence[Finding]


def plan_requirements(
    context: Context, graph: Graph, linker: Linker, gpus: Sequence[str]
) -> LinkRequirements:
    """Choose a requirement for each linked distribution. `gpus` selects ROCm's device wheels."""
    groups: dict[str, list[ProvidedLibrary]] = {}
    for library in linker.with_dependencies(
        [*linker.bare_name_aliases.values(), *linker.linked(graph).values()]
    ):
        groups.setdefault(library.distribution, []).append(library)
    if not groups:
        return LinkRequirements({}, (), ())
    provided = graph.having(Origin.PROVIDER)
    torch_users = {d.requester.elf for d in provided if d.provider and d.provider.distribution == TORCH}
    return _RequirementChooser(context, linker, groups, gpus).choose(torch_users, version_floors(graph))


class _RequirementChooser:
    """Chooses the requirements. Each `_for_*` method returns one, and whether it has to be added."""

    def __init__(self, context: Context, linker: Linker, groups: _Groups, gpus: Sequence[str]) -> None:
        self._label = context.label
        self._catalog = context.options.catalog
        self._linker = linker
        self._groups = groups
        self._gpus = gpus
        self._architecture = context.rules.platform.architecture
        self._findings: dict[Finding, None] = {}
        declared = requirements(with_requested_requirements(context.identity.metadata, context.options))
        target = (context.rules.platform.architecture, context.identity.name.cpython)
        self._declared = [requirement for requirement in declared if applies(requirement, *target)]
        self._in_extras = list(filter(is_for_an_extra, declared))
        self._torch_allowed = allowed_versions(TORCH, self._declared)
        torch = next((library.installed for library in groups.get(TORCH, ()) if library.installed), None)
        self._of_torch = [r for r in requirements(torch.metadata) if applies(r, *target)] if torch else []

    def choose(
        self, torch_users: Collection[ElfFile], floors: Mapping[str, VersionFloor]
    ) -> LinkRequirements:
        wanted: dict[str, Requirement] = {}
        added = []
        for name, group in sorted(self._groups.items(), key=lambda item: (item[0] != TORCH, item[0])):
            if name == TORCH:
                wanted[name], is_new = self._for_torch(group, torch_users)
                self._torch_allowed &= wanted[name].specifier
            elif use := self._linker.use_of(group[0]):
                wanted[name], is_new = self._for_runtime(use, group)
            else:
                wanted[name], is_new = self._for_provider(group)
            if floor := floors.get(name):
                wanted[name], is_new = self._with_floor(floor, wanted[name], is_new)
            added += [wanted[name]] if is_new else []
        added.sort(key=lambda requirement: requirement.name)
        # `rocm` adds nothing to `rocm[libraries]`.
        added = [r for r in added if not any(r.name == o.name and r.extras < o.extras for o in added)]
        if promoted := [requirement.name for requirement in added if self._was_optional(requirement.name)]:
            cause = f"now always requires {', '.join(promoted)}, which only an extra required before"
            fix = "to keep one optional, pass --drop-require NAME, then --require with its extra marker"
            self._findings[warning("extra-promoted", cause, fix=fix)] = None
        typed = {name: f"{requirement}".partition(";")[0] for name, requirement in wanted.items()}
        return LinkRequirements(typed, tuple(map(str, added)), list(self._findings))

    def _with_floor(self, floor: VersionFloor, wanted: Requirement, is_new: bool) -> tuple[Requirement, bool]:
        """Raise a requirement's lower bound to the version that has every symbol which the wheel uses."""
        name, at_least = floor.library.distribution, SpecifierSet(f">={floor}")
        self._must_allow(name, at_least)
        if floor.is_ensured_by([*self._declared, *[wanted] * is_new], self._label):
            return wanted, is_new
        upper = (bound for bound in wanted.specifier if bound.operator != ">=")
        raised = Requirement(f"{name}{at_least & ','.join(map(str, upper))}")
        raised.marker = wanted.marker
        return raised, True

    def _for_provider(self, group: Sequence[ProvidedLibrary]) -> tuple[Requirement, bool]:
        name, installed = group[0].distribution, group[0].installed
        existing = _named(name, self._declared)
        if installed is None:  # an earlier repair linked it
            return next(iter(existing), Requirement(name)), False
        version = installed.version
        self._must_allow(name, SpecifierSet(f"=={version.public}"))
        # A hashed or fully versioned file name changes with every release.
        if any(p.binary.file_name != unhashed(p.binary.elf.soname or p.binary.file_name) for p in group):
            exact = Requirement(f"{name}=={version.public}; {_LINUX}")
            return exact, not any(requirement.specifier == exact.specifier for requirement in existing)
        upper = f"{version.major + 1}" if version.major else f"0.{version.minor + 1}"
        return Requirement(f"{name}>={version.public},<{upper}; {_LINUX}"), not existing

    def _for_torch(
        self, group: Sequence[ProvidedLibrary], users: Collection[ElfFile]
    ) -> tuple[Requirement, bool]:
        torch, existing = group[0], _named(TORCH, self._declared)
        bounded = next((requirement for requirement in existing[::-1] if requirement.specifier), None)
        if all(library.binary.file_name == OPENMP for library in group):  # every recent torch has the same
            self._findings |= dict.fromkeys(self._without_openmp())
            return bounded or Requirement(TORCH), not existing
        labelled = torch_series(self._label).removeprefix(NIGHTLY)
        version = torch.installed.version if torch.installed else Version(labelled) if labelled else None
        if version is None:
            if not bounded:
                cause = "links torch, but torch is not installed here, so repair cannot pin its version"
                fix = "pass --python with the build's Python, or pass --require 'torch==X.Y.*'"
                self._findings[warning("torch-unpinned", cause, fix=fix)] = None
            return bounded or Requirement(TORCH), not existing
        series = f"{version.major}.{version.minor}"
        self._must_allow(TORCH, SpecifierSet(f"=={version.public}" if torch.installed else f"=={series}.*"))
        if version.is_prerelease:
            pin = Requirement(f"torch=={version.public}")
        elif keeps_to_stable_abi(users):
            # Later versions work too, and the author knows the oldest that does.
            return bounded or Requirement(f"torch>={series}"), bounded is None
        else:
            # Wheels with the same label must have the same pin, whichever patch release built them.
            lowest = series if labelled else version.base_version
            pin = Requirement(f"torch>={lowest},<{version.major}.{version.minor + 1}")
        exact = (s.version for r in existing for s in r.specifier if s.operator in ("==", "==="))
        return pin, pin not in existing and not any(text.startswith(f"{series}.") for text in exact)

    def _without_openmp(self) -> Iterator[Finding]:
        first = _OPENMP_SINCE.get(self._architecture, _OPENMP_SINCE["x86_64"])
        if overlap(self._torch_allowed, SpecifierSet(f"<{first}")):
            cause = f"takes {OPENMP} from torch; beside a torch before {first}, users need the system's"
            fix = f"require torch>={first}; or pass --runtime bundle, which gives users a second OpenMP"
            yield note("system-openmp", cause, fix=fix)

    def _for_runtime(self, use: RuntimeUse, group: Sequence[ProvidedLibrary]) -> tuple[Requirement, bool]:
        runtime, name, groups = use.runtime, group[0].distribution, self._groups
        listed = runtime.distributions[name]
        required_as = listed.via if listed.require_via else name
        via = _named(listed.via, self._declared) if listed.via else []
        self._must_allow(required_as, loose := _bounds(use, group, is_loose=True))
        for theirs in (r for r in _named(required_as, self._of_torch) if not overlap(r.specifier, loose)):
            cause = f"needs {theirs.name}{loose}, but its torch requires {theirs.name}{theirs.specifier}"
            fix = "build with the version of the toolkit that this torch was built with"
            self._findings[error("wrong-variant", cause, fix=fix)] = None
        if via and not listed.require_via and runtime.versions and not runtime.distributions.get(via[0].name):
            self._must_allow(listed.via, SpecifierSet(f"=={version_key(next(iter(runtime.versions)))[0]}.*"))
        # Beside an exact pin from torch or a meta-package, a lower bound of our own could only conflict.
        has_torch = TORCH in groups or bool(_named(TORCH, self._declared))
        bounds = loose if via or (listed.with_torch and has_torch) else _bounds(use, group, is_loose=False)
        requirement = Requirement(f"{required_as}{bounds}; {runtime.marker or _LINUX}")
        if listed.device_extra:
            requirement.extras |= {listed.device_extra.format(gpu=gpu) for gpu in self._gpus or ["all"]}
        is_implied = listed.via in groups or self._comes_with_torch(runtime, name)
        is_implied |= any(Requirement(listed.via).extras <= r.extras or "all" in r.extras for r in via)
        return requirement, not is_implied and not _named(name, self._declared)

    def _comes_with_torch(self, runtime: Runtime, name: str) -> bool:
        """Tell whether the torch that the wheel links pins a distribution. A future torch may drop any."""
        of_torch = (library.entry for library in self._groups.get(TORCH, ()) if library.entry)
        is_for_runtime = any(entry.accelerator == runtime.accelerator for entry in of_torch)
        is_pinned = not overlap(self._torch_allowed, SpecifierSet(">=2.999,<3"))
        return (
            is_for_runtime
            and is_pinned
            and name in brought_by_torch(self._catalog, runtime, self._torch_allowed, self._of_torch)
        )

    def _must_allow(self, specifier: str, needed: SpecifierSet) -> None:
        for requirement in _named(specifier, self._declared):
            if not overlap(requirement.specifier, needed):
                cause = f"requires {requirement}, but its binaries need {requirement.name}{needed}"
                fix = "correct the requirement, or pass --python with the Python that built the wheel"
                self._findings[error("wrong-provider", cause, fix=fix)] = None

    def _was_optional(self, name: str) -> bool:
        runtime = self._groups[name][0].runtime if name in self._groups else None
        via = runtime.distributions[name].via if runtime else ""
        return any(_named(specifier, self._in_extras) for specifier in (name, via) if specifier)


def _bounds(use: RuntimeUse, group: Sequence[ProvidedLibrary], *, is_loose: bool) -> SpecifierSet:
    """Return the versions of a runtime's distribution that have the linked libraries."""
    runtime, name, installed = use.runtime, group[0].distribution, group[0].installed
    lowest = runtime.minimum(name, use.version or next(iter(runtime.versions), None))
    # For parts of the toolkit the label sets the bound, so that separately repaired wheels agree.
    if installed and not (use.version and runtime.distributions[name].via):
        lowest = f"{installed.version.major}.{installed.version.minor}"
    if not lowest:
        return SpecifierSet()
    major, minor = version_key(lowest)
    if runtime.bound == "minor":
        return SpecifierSet(f"=={major}.{minor}.*" if use.version or installed else f">={lowest}")
    # A library with `since` or `until` is in a distribution that is versioned like the runtime.
    entries = [library.entry for library in group if library.entry]
    starts = [version_key(entry.since) for entry in entries if entry.since]
    start = max([*starts, (major,) if is_loose else (major, minor)])
    end = min(
        ((last[0], last[1] + 1) for last in (version_key(e.until) for e in entries if e.until)),
        default=(major + 1,),
    )
    if start >= end:
        start = (major,)
    return SpecifierSet(f">={'.'.join(map(str, start))},<{'.'.join(map(str, end))}")


def _named(specifier: str, among: Iterable[Requirement]) -> list[Requirement]:
    name = canonicalize_name(Requirement(specifier).name)
    return [requirement for requirement in among if canonicalize_name(requirement.name) == name]
