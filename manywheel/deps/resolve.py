"""Decide where each library that a wheel's binaries need comes from. `resolve` is the entry point."""

from __future__ import annotations

import functools
import posixpath
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from manywheel.deps.host import Host
from manywheel.deps.layout import Binary, WheelLayout
from manywheel.deps.loader_search import Lineage, find_by_own_path, find_inherited
from manywheel.deps.origins import Origin, Rules, external_origin, is_excluded_by_path
from manywheel.deps.providers import ProvidedLibrary, Providers


class Dependency(NamedTuple):
    """One DT_NEEDED entry of one binary, and where that library comes from."""

    requester: Binary
    name: str
    origin: Origin
    target: Binary | None = None  # set for the origins WHEEL, PROVIDER and HOST
    provider: ProvidedLibrary | None = None
    is_on_own_path: bool = False  # the requester's own RPATH or RUNPATH leads to the wheel's copy
    other_copies: tuple[Binary, ...] = ()  # other files of that name, which will not be loaded

    @property
    def file_name(self) -> str:
        """The name without its folder, since DT_NEEDED can hold a path."""
        return posixpath.basename(self.name)


@dataclass(frozen=True)
class Graph:
    """The dependencies of a wheel's binaries, and of every library that they need from this machine."""

    by_requester: Mapping[Binary, tuple[Dependency, ...]]
    host_libraries: Mapping[Binary, tuple[str, ...]]  # with the names by which each was asked for
    lineage: Lineage

    @functools.cached_property
    def dependencies(self) -> list[Dependency]:
        """Every dependency, in the order in which they were resolved."""
        return [dependency for group in self.by_requester.values() for dependency in group]

    def having(self, *origins: Origin) -> list[Dependency]:
        """List the dependencies that have one of these origins."""
        return [dependency for dependency in self.dependencies if dependency.origin in origins]

    @functools.cached_property
    def library_names(self) -> set[str]:
        """The file name of every library that is needed."""
        return {dependency.file_name for dependency in self.dependencies}

    def defines(self, symbol: str) -> bool:
        """Tell whether a binary in the graph, or a provider's library that one links, has a symbol."""
        if symbol not in self._defined:
            binaries = {*self.by_requester, *(d.target for d in self.dependencies if d.target)}
            self._defined[symbol] = any(binary.elf.defines(symbol) for binary in binaries)
        return self._defined[symbol]

    def loaded_beside(self, library: str | Origin) -> set[Binary]:
        """Return the binaries that one load brings in together with a library of this name or origin."""
        if library not in self._beside:
            requesters = (d.requester for d in self.dependencies if library in (d.file_name, d.origin))
            self._beside[library] = self.closure(self.dependents(requesters))
        return self._beside[library]

    @functools.cached_property
    def _defined(self) -> dict[str, bool]:
        return {}

    @functools.cached_property
    def _beside(self) -> dict[str | Origin, set[Binary]]:
        return {}

    def closure(self, roots: Iterable[Binary]) -> set[Binary]:
        """Return the roots and everything that they need, directly or not."""
        return reachable(roots, self._edges)

    def dependents(self, libraries: Iterable[Binary]) -> set[Binary]:
        """Return the libraries and everything that needs one of them, directly or not."""
        return reachable(libraries, self._reversed_edges)

    @functools.cached_property
    def _edges(self) -> dict[Binary, list[Binary]]:
        return {b: [d.target for d in group if d.target] for b, group in self.by_requester.items()}

    @functools.cached_property
    def _reversed_edges(self) -> dict[Binary, list[Binary]]:
        edges: dict[Binary, list[Binary]] = {}
        for dependency in self.dependencies:
            if dependency.target:
                edges.setdefault(dependency.target, []).append(dependency.requester)
        return edges


def resolve(layout: WheelLayout, rules: Rules, providers: Providers) -> Graph:
    """Find where a user's machine gets each library that the wheel's binaries need."""
    return Resolver(layout, rules, providers, None).graph()


class Resolver:
    """Builds a `Graph`. Repair uses it directly, to add libraries that are opened with dlopen.

    With a `host`, a library that users would lack is also looked for on this machine, to be bundled.
    """

    def __init__(self, layout: WheelLayout, rules: Rules, providers: Providers, host: Host | None) -> None:
        self._layout = layout
        self._rules = rules
        self._providers = providers
        self._host = host
        self._lineage = Lineage()
        self._by_requester: dict[Binary, tuple[Dependency, ...]] = {}
        self.host_libraries: dict[Binary, list[str]] = {}  # with the names by which each was asked for
        self._host_libraries_named: dict[str, dict[Binary, None]] = {}  # by those names, and by soname
        # What the current root loads. The targets in `_unvisited` are added only when the answer is needed.
        self._loaded: set[Binary] = set()
        self._unvisited: list[Dependency] = []
        for binary in in_load_order(layout.binaries):
            self._walk_from(binary)

    def graph(self) -> Graph:
        """Return what has been resolved."""
        names = {library: tuple(names) for library, names in self.host_libraries.items()}
        return Graph(dict(self._by_requester), names, self._lineage)

    def add(self, library: Binary, name: str) -> None:
        """Add a library of this machine that no binary links, and resolve its own dependencies."""
        self._remember(library, name)
        self._walk_from(library)

    def find_for_dlopen(self, name: str) -> Binary | None:
        """Return the library of this machine that `dlopen(name)` would give the binaries resolved so far."""
        known = (b for b in self._host_libraries_named.get(name, ()) if name in self.host_libraries[b])
        return next(known, None) or (
            self._host.find_for_dlopen(name, self._by_requester) if self._host else None
        )

    def _walk_from(self, root: Binary) -> None:
        if not self._lineage.add(root, None):
            return
        self._loaded, self._unvisited = {root}, []
        waiting = deque([root])
        while waiting:
            binary = waiting.popleft()
            dependencies = tuple(self._resolve(binary, name) for name in binary.elf.needed)
            self._by_requester[binary] = dependencies
            self._unvisited += dependencies
            for dependency in dependencies:
                target = dependency.target
                if target and not dependency.provider and self._lineage.add(target, binary):
                    waiting.append(target)

    def _resolve(self, requester: Binary, name: str) -> Dependency:
        """Decide where one library comes from. The first origin that applies wins, so the order matters."""
        file_name, chain = posixpath.basename(name), self._lineage.searchers(requester)
        if found := find_by_own_path(self._layout, requester, name).found:
            return Dependency(requester, name, Origin.WHEEL, found, is_on_own_path=True)
        if external := self._left_to_users(requester, name):
            return external
        if copies := self._layout.libraries.get(file_name):
            return self._from_wheel(requester, name, copies)
        if self._rules.catalog.is_plugin(requester.file_name):  # optional, like nvshmem's MPI bootstrap
            return Dependency(requester, name, Origin.EXCLUDED)
        if provided := self._providers.find(file_name, chain):
            return Dependency(requester, name, Origin.PROVIDER, provided.binary, provided)
        if self._rules.leaves_to_the_host(file_name):
            return Dependency(requester, name, Origin.EXCLUDED)
        if library := self._on_host(name, chain):
            self._remember(library, file_name)
            return Dependency(requester, name, Origin.HOST, library)
        if name in requester.elf.auxiliary and self._host:
            return Dependency(requester, name, Origin.EXCLUDED)
        return Dependency(requester, name, Origin.MISSING if self._host else self._last_resort(file_name))

    def _left_to_users(self, requester: Binary, name: str) -> Dependency | None:
        chain = self._lineage.searchers(requester)
        origin = external_origin(name, None, self._rules)
        if origin is Origin.SYSTEM:
            return self._from_system(requester, name)
        if origin is Origin.INTERPRETER and self._ships_own_python(requester, name):
            return None
        if origin:
            return Dependency(requester, name, origin)
        library = self._on_host(name, chain) if self._rules.excluded.has_paths else None
        if library and is_excluded_by_path(library, self._rules):
            return Dependency(requester, name, Origin.EXCLUDED, other_copies=(library,))
        return None

    def _from_system(self, requester: Binary, name: str) -> Dependency:
        """Take an allow-listed library from the system, unless the build chose the wheel's own copy."""
        file_name = posixpath.basename(name)
        copies = [b for b in self._layout.libraries.get(file_name, ()) if not b.elf.is_part_of_libc]
        build_paths = self._build_paths(requester)
        if copies and (build_paths or self._inherited(requester, name)):
            return self._from_wheel(requester, name, copies)
        if self._host and not copies:
            private_folders = [folder for folder in build_paths if not self._host.is_system_folder(folder)]
            copies = list(filter(None, [self._host.find_in(file_name, private_folders)]))
        return Dependency(requester, name, Origin.SYSTEM, other_copies=tuple(copies))

    def _from_wheel(self, requester: Binary, name: str, copies: Sequence[Binary]) -> Dependency:
        """Choose among the wheel's copies of a library that the requester's own path does not lead to."""
        file_name = posixpath.basename(name)
        linked = self._host.find_in(file_name, self._build_paths(requester)) if self._host else None
        others: list[Binary] = []
        if linked and linked.elf.build_id:
            same_build = [copy for copy in copies if copy.elf.build_id == linked.elf.build_id]
            copies, others = same_build or copies, [] if same_build else [linked]
        chosen = copies[0] if len(copies) == 1 else self._inherited(requester, file_name)
        if chosen is None:
            chosen = max(copies, key=lambda copy: len(posixpath.commonpath([copy.path, requester.path])))
            others += [copy for copy in copies if copy is not chosen]
        return Dependency(requester, name, Origin.WHEEL, chosen, other_copies=tuple(others))

    def _on_host(self, name: str, chain: Sequence[Binary]) -> Binary | None:
        if self._host is None:
            return None
        known = self._host_libraries_named.get(name, {})
        return (
            self._providers.find_in_toolkit(name, chain)
            or next(filter(self._is_loaded, known), None)  # the loader does not search for what it has
            or self._host.find(name, chain)
            or next(iter(known), None)  # the binary relied on another module being imported before it
        )

    def _last_resort(self, file_name: str) -> Origin:
        """Classify a library that the wheel lacks, when this machine's libraries are not looked at."""
        if self._rules.platform.policies[-1].allows_library(file_name):
            return Origin.SYSTEM  # only a newer tag allows it, which `deps.tags` reports
        return Origin.EXCLUDED if self._rules.excluded.may_match_path_of(file_name) else Origin.MISSING

    def _inherited(self, requester: Binary, name: str) -> Binary | None:
        return find_inherited(self._layout, self._lineage.searchers(requester), name).found

    def _build_paths(self, requester: Binary) -> list[str]:
        return requester.build_paths if self._host and requester not in self.host_libraries else []

    def _ships_own_python(self, requester: Binary, libpython: str) -> bool:
        is_shipped = posixpath.basename(libpython) in self._layout.libraries
        return is_shipped and self._lineage.root(requester).elf.is_program

    def _is_loaded(self, library: Binary) -> bool:
        while self._unvisited:
            if (target := self._unvisited.pop().target) and target not in self._loaded:
                self._loaded.add(target)
                self._unvisited += self._by_requester.get(target, ())
        return library in self._loaded

    def _remember(self, library: Binary, name: str) -> None:
        names = self.host_libraries.setdefault(library, [])
        if name not in names:
            names.append(name)
        for known_as in (name, library.elf.soname):
            self._host_libraries_named.setdefault(known_as, {})[library] = None


def in_load_order(binaries: Iterable[Binary]) -> list[Binary]:
    """Sort binaries so that those which start a load come first: entry points, modules, then programs."""
    binaries = list(binaries)
    needed = {name for binary in binaries for name in binary.elf.needed}
    return sorted(
        binaries,
        key=lambda b: (
            not b.is_entry_point,
            not b.is_module,
            not b.elf.is_program,
            b.file_name in needed,
            b.path,
        ),
    )


def reachable(start: Iterable[Binary], edges: Mapping[Binary, Iterable[Binary]]) -> set[Binary]:
    """Return `start` and every binary that the edges lead to from there."""
    reached, waiting = set(), list(start)
    while waiting:
        binary = waiting.pop()
        if binary not in reached:
            reached.add(binary)
            waiting += edges.get(binary, ())
    return reached
