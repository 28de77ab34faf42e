"""Find the libraries that other distributions provide, such as torch's or nvidia-cublas's.

Such a distribution is called a provider. If it is installed here, its files are read. If it is not, the
catalog says where its libraries will be once it is.
"""

from __future__ import annotations

import copy
import functools
import posixpath
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.catalog.runtimes import Catalog, Library, Runtime
from manywheel.catalog.variants import TORCH, Variant
from manywheel.deps.installed import Distribution
from manywheel.deps.layout import Binary, Environment, WheelLayout
from manywheel.deps.loader_search import own_search_path, path_lenders
from manywheel.deps.names import unhashed
from manywheel.deps.origins import Rules
from manywheel.deps.policy import Platform
from manywheel.deps.torch import (
    TorchBuild,
    brought_by_torch,
    distributions_in,
    relies_on_torch,
    torch_mismatch,
    variant_label,
    wheel_variant,
)
from manywheel.elf.image import DamagedElfError
from manywheel.elf.model import ElfFile
from manywheel.elf.read import read_elf_file
from manywheel.versions import allowed_versions, applies, is_for_an_extra
from manywheel.wheel.scan import Identity, requirements


@dataclass(frozen=True, eq=False)
class ProvidedLibrary:
    """A library of another distribution, at the path where it will be installed beside the wheel."""

    binary: Binary  # if it is not installed here, only its name is known
    distribution: str
    folder: str  # relative to site-packages
    installed: Distribution | None
    runtime: Runtime | None = None  # None for a distribution that the catalog does not know
    entry: Library | None = None

    @property
    def host_path(self) -> str | None:
        """The path of the installed file on this machine, or None if it is not installed."""
        place = posixpath.normpath(f"{self.folder}/{self.binary.file_name}")
        return str(self.installed.libraries[place]) if self.installed else None


class Providers:
    """The interface through which `resolve` finds a library that is not in the wheel.

    This base class finds nothing. In both methods, `chain` ends with the binary that needs the library. The
    earlier ones loaded that binary, so their RPATHs may apply.
    """

    def find(self, name: str, chain: Sequence[Binary]) -> ProvidedLibrary | None:
        """Return the library of this name that another distribution supplies, or None if none does."""
        return None

    def find_in_toolkit(self, name: str, chain: Sequence[Binary]) -> Binary | None:
        """Return this machine's copy of a GPU library, from a toolkit that the loader would not search."""
        return None


class LibraryIndex:
    """Looks up libraries in a given distribution. Each file is read once and always gives the same object."""

    def __init__(self, environment: Environment, platform: Platform) -> None:
        self._environment = environment
        self._platform = platform
        self._by_path: dict[str, ProvidedLibrary] = {}
        self._read = functools.cache(_read_library)
        self.for_other_platforms: set[str] = set()  # distributions with a library for another platform

    def has(self, library: ProvidedLibrary) -> bool:
        """Tell whether a library came from this index."""
        return self._by_path.get(library.binary.path) is library

    def installed(
        self, distribution: Distribution, name: str, runtime: Runtime | None, entry: Library | None = None
    ) -> Iterator[ProvidedLibrary]:
        """Yield an installed distribution's libraries of this name, with an exact file name first.

        A library also matches by its soname, or by its file name without a repair tool's hash. If a catalog
        `entry` is given, these names are compared with the entry and not with `name`.
        """
        stem = name.partition(".so")[0]
        places = [place for place in distribution.libraries if posixpath.basename(place).startswith(stem)]
        for place in sorted(places, key=lambda place: posixpath.basename(place) != name):
            elf = self._read(str(distribution.libraries[place]))
            if elf and not self._platform.runs(elf):
                self.for_other_platforms.add(distribution.name)
            elif elf and posixpath.basename(posixpath.dirname(place)) != "stubs":
                names = (posixpath.basename(place), unhashed(place), elf.soname)
                if any(map(entry.matches, names)) if entry else name in names:
                    listed = entry or (runtime.find(name) if runtime else None)
                    yield self._remember(place, elf, distribution.name, distribution, runtime, listed)

    def assumed(
        self, distribution: str, folder: str, name: str, runtime: Runtime | None, entry: Library | None
    ) -> ProvidedLibrary:
        """Return a library that is not installed here, at the place that the catalog gives for it."""
        elf = ElfFile(self._platform.target, 0, (), (), soname=name)
        return self._remember(f"{folder}/{name}", elf, distribution, None, runtime, entry)

    def _remember(
        self,
        place: str,
        elf: ElfFile,
        distribution: str,
        installed: Distribution | None,
        runtime: Runtime | None,
        entry: Library | None,
    ) -> ProvidedLibrary:
        path = posixpath.normpath(f"{self._environment.site}/{place}")
        if path not in self._by_path:
            owner = f"{distribution} {installed.version}" if installed else distribution
            binary = Binary(path, f"{posixpath.basename(place)} of {owner}", elf)
            folder = posixpath.dirname(place) or "."
            self._by_path[path] = ProvidedLibrary(binary, distribution, folder, installed, runtime, entry)
        return self._by_path[path]


class RequiredProviders(Providers):
    """The providers that a wheel's users will have: the distributions that it requires, directly or not."""

    def __init__(
        self,
        identity: Identity,
        layout: WheelLayout,
        rules: Rules,
        installed_here: Callable[[], Mapping[str, Distribution]],
        built_as: Variant | None = None,
    ) -> None:
        """Set up the lookup. `installed_here` is called only when the requirements have to be searched.

        `built_as` is the variant of the build that made the wheel, if that is known.
        """
        self._built_as = built_as
        self._identity = identity
        self._layout = layout
        self._rules = rules
        self._catalog = rules.catalog
        self._installed_here = installed_here
        self._index = LibraryIndex(layout.environment, rules.platform)
        self._candidates: dict[str, list[ProvidedLibrary]] = {}

    def find(self, name: str, chain: Sequence[Binary]) -> ProvidedLibrary | None:
        """Return the library that a search path leads to, or else the first one of that name."""
        return self.find_reachable(name, chain) or next(iter(self.candidates(name)), None)

    def find_reachable(self, name: str, chain: Sequence[Binary]) -> ProvidedLibrary | None:
        """Return a required distribution's library of this name if a search path leads to it, or None.

        `chain` ends with the binary that needs the library. The earlier ones loaded that binary, so their
        RPATHs may apply.
        """
        layout = self._layout
        entries = (e for b in path_lenders(chain, layout.libc) for e in own_search_path(b, layout.libc))
        for folder in filter(None, (layout.follow(entry, origin) for entry, origin in entries)):
            for library in self.candidates(name):
                if library.binary.path == f"{folder}/{name}":
                    return library
        return None

    def candidates(self, name: str) -> list[ProvidedLibrary]:
        """List the libraries of this name in all of the required distributions."""
        if name not in self._candidates:
            self._candidates[name] = list(self._from_installed(name)) or list(self._from_catalog(name))
        return self._candidates[name]

    def all_libraries(self) -> Iterator[Binary]:
        """Read every library of every required distribution that is installed here. This is slow."""
        for distribution in list(self._required.installed.values()):
            for name in {posixpath.basename(place) for place in distribution.libraries}:
                yield from (library.binary for library in self._index.installed(distribution, name, None))

    def requires(self, distribution: str) -> bool:
        """Tell whether the wheel itself requires this distribution."""
        return any(canonicalize_name(requirement.name) == distribution for requirement in self.declared)

    def is_loaded_by_torch(self, library: ProvidedLibrary) -> bool:
        """Tell whether `import torch` loads a library: its own, or one of a wheel that it requires."""
        runtime = library.runtime
        return library.distribution == TORCH or bool(
            runtime and library.distribution in self._with_torch(runtime)
        )

    def is_in_an_extra(self, distribution: str, runtime: Runtime) -> bool:
        """Tell whether one of the wheel's extras requires this distribution of a runtime."""
        declared = requirements(self._identity.metadata)
        names = {canonicalize_name(r.name) for r in declared if is_for_an_extra(r)}
        via = runtime.distributions[distribution].via
        return distribution in names or bool(via and canonicalize_name(Requirement(via).name) in names)

    @property
    def unread(self) -> list[str]:
        """The required distributions that are not installed here in a build that fits the wheel."""
        return sorted(self._required.extras.keys() - self._required.installed.keys())

    def why_unread(self, distribution: str) -> str:
        """Say why an installed distribution was not used. The text is empty if it is not installed."""
        return self._required.passed_over.get(distribution, "")

    def has_libraries_below(self, top: str) -> bool:
        """Tell whether a distribution that was read has libraries below this folder of site-packages."""
        installed = self._required.installed.values()
        return any(place.startswith(f"{top}/") for found in installed for place in found.libraries)

    @functools.cached_property
    def declared(self) -> list[Requirement]:
        """The wheel's own requirements that apply on its platform, without those of its extras."""
        return [r for r in requirements(self._identity.metadata) if self._applies(r, {""})]

    @functools.cached_property
    def _needed(self) -> list[str]:
        names = {name for binary in self._layout.binaries for name in binary.elf.needed}
        return sorted(n for n in names if n not in self._layout.libraries or self._catalog.matches(n))

    @functools.cached_property
    def _variant(self) -> Variant:
        return wheel_variant(
            variant_label(self._identity.name.label, self._built_as), self._needed, self._catalog
        )

    @functools.cached_property
    def _required(self) -> _RequiredDistributions:
        project = canonicalize_name(self._identity.name.distribution)
        links_torch = relies_on_torch(project, self._needed, self._catalog)
        waiting = deque([*self.declared, *([Requirement(TORCH)] if links_torch else [])])
        present = self._installed_here() if waiting else {}
        required = _RequiredDistributions()
        while waiting:
            requirement = waiting.popleft()
            name = canonicalize_name(requirement.name)
            is_new = name not in required.extras
            if name == project or not (is_new or requirement.extras - required.extras[name]):
                continue
            required.extras.setdefault(name, set()).update(requirement.extras)
            if is_new and (found := present.get(name)):
                required.installed[name] = found
                if objection := self._objection(found, requirement):
                    required.pass_over(found, objection)
            if name in required.installed:
                waiting += self._requirements_of(required.installed[name], {"", *required.extras[name]})
        return required

    def _with_torch(self, runtime: Runtime, torch: Distribution | None = None) -> set[str]:
        """Return the distributions of a runtime that every torch which the wheel allows brings with it."""
        torch = torch or self._required.installed.get(TORCH)
        own = [r for r in requirements(torch.metadata) if self._applies(r, {""})] if torch else []
        return brought_by_torch(self._catalog, runtime, allowed_versions(TORCH, self.declared), own)

    def _requirements_of(self, found: Distribution, extras: set[str]) -> Iterator[Requirement]:
        """Yield what a distribution requires. For torch, leave out what a later torch has dropped."""
        listed = [r for r in requirements(found.metadata) if self._applies(r, extras)]
        dropped = [
            runtime.distributions[name]
            for runtime in (self._catalog.runtimes.values() if found.name == TORCH else ())
            for name in distributions_in(runtime, listed) - self._with_torch(runtime, found)
        ]
        for requirement in (
            r for r in listed if not any(canonicalize_name(r.name) == d.name for d in dropped)
        ):
            kept = copy.copy(requirement)
            vias = (Requirement(d.via) for d in dropped if d.via)
            kept.extras = kept.extras - {
                extra for via in vias if via.name == kept.name for extra in via.extras
            }
            yield kept

    def _objection(self, found: Distribution, requirement: Requirement) -> str:
        if not found.is_readable:
            return "its METADATA or RECORD is missing or damaged"
        if not requirement.specifier.contains(found.version, prereleases=True):
            return f"{found.name}{requirement.specifier} is required"
        if found.name != TORCH:
            return ""
        return str(torch_mismatch(self._variant, TorchBuild.read(str(found.version), found.site)) or "")

    def _applies(self, requirement: Requirement, extras: set[str]) -> bool:
        return applies(requirement, self._rules.platform.architecture, self._identity.name.cpython, extras)

    def _from_installed(self, name: str) -> Iterator[ProvidedLibrary]:
        for distribution in list(self._required.installed.values()):
            runtimes = (r for r, _ in self._catalog.matches(name) if distribution.name in r.distributions)
            for library in self._index.installed(distribution, name, next(runtimes, None)):
                # Unless repair rewrites DT_NEEDED, the loader does not find a library that has been renamed.
                if name in (library.binary.file_name, library.binary.elf.soname):
                    yield library
            if distribution.name in self._index.for_other_platforms:
                self._required.pass_over(distribution, "it is for another platform than the wheel")

    def _from_catalog(self, name: str) -> Iterator[ProvidedLibrary]:
        for runtime, entry in self._catalog.matches(name):
            # A runtime that has no wheels of its own, such as classic ROCm, reaches users inside torch.
            distribution = entry.distribution or TORCH
            if distribution not in self._required.installed and self._brings(distribution, runtime, entry):
                folder = entry.folder or torch_library_folder(self._catalog)
                yield self._index.assumed(distribution, folder, name, runtime, entry)

    def _brings(self, distribution: str, runtime: Runtime, entry: Library) -> bool:
        """Tell whether installing the wheel also installs this distribution of a runtime."""
        required = self._required.extras
        listed = runtime.distributions.get(distribution)
        if listed is None:
            return distribution in required and (runtime.name == TORCH or not entry.generic)
        named = (Requirement(f"{name}[{','.join(extras)}]") for name, extras in required.items())
        if distribution in distributions_in(runtime, named):
            return True
        # The runtime that torch brings depends on its variant, which the wheel's own dependencies imply.
        linked = filter(None, map(runtime.find, self._needed))
        is_implied = not entry.generic or self._variant.accelerator.name == runtime.accelerator
        is_implied = is_implied or (runtime.name != TORCH and any(not each.generic for each in linked))
        if TORCH in required and is_implied and distribution in self._with_torch(runtime):
            return True
        # Vendors' wheels require each other, which their metadata would show if they were installed.
        unread = set(self.unread)
        return any(entry.name in other.needs for other in runtime.libraries if other.distribution in unread)


class _RequiredDistributions:
    def __init__(self) -> None:
        self.extras: dict[str, set[str]] = {}  # each required distribution, and the extras asked of it
        self.installed: dict[str, Distribution] = {}  # those that are installed here and fit
        self.passed_over: dict[str, str] = {}  # those that are installed here and do not fit, and why

    def pass_over(self, found: Distribution, reason: str) -> None:
        self.installed.pop(found.name, None)
        self.passed_over[found.name] = f"{found.name} {found.version_text} is installed here, but {reason}"


def torch_library_folder(catalog: Catalog) -> str:
    """Return the folder of site-packages in which torch keeps its libraries."""
    return catalog.runtimes[TORCH].libraries[0].folder


def _read_library(path: str) -> ElfFile | None:
    try:
        elf = read_elf_file(path, symbols="all")
    except DamagedElfError:
        return None
    return elf if elf and elf.is_dynamic and not elf.is_program else None
