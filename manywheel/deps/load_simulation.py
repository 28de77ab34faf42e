"""Simulate each import, program start and dlopen of an installed wheel, to find the ones that would fail.

The dependency graph says where each library is. This module says whether the loader finds it there with the
files as they are. That can depend on an inherited RPATH, on what is loaded already, and on `import torch` or
a preload module.
"""

from __future__ import annotations

import functools
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from manywheel.deps.layout import Binary, Layout, WheelLayout
from manywheel.deps.loader_search import Lineage, Link, Process
from manywheel.deps.origins import Origin, Rules, external_origin
from manywheel.deps.providers import ProvidedLibrary, RequiredProviders
from manywheel.deps.resolve import Graph, in_load_order, reachable
from manywheel.deps.torch import relies_on_torch

_LEFT_TO_USERS = (Origin.SYSTEM, Origin.DRIVER, Origin.INTERPRETER, Origin.EXCLUDED)


class Assumption(Enum):
    """What is assumed to load another distribution's library before the binary that needs it."""

    TORCH = "`import torch` comes first"
    PRELOAD = "the package's preload comes first"


@dataclass(frozen=True, eq=False)
class Load:
    """One import, program start or dlopen, in a process of its own."""

    root: Binary
    first_loaded: tuple[Binary, ...]  # the binaries that no earlier load had brought in


class Failure(NamedTuple):
    """A DT_NEEDED entry that the loader does not find, with the first load in which that happens."""

    load: Load
    link: Link
    lineage: Lineage


class Loads:
    """The outcome of loading every binary of a wheel on a user's machine. Entry points go first."""

    def __init__(
        self,
        project: str,
        layout: WheelLayout,
        graph: Graph,
        rules: Rules,
        providers: RequiredProviders,
        is_preloaded: Callable[[str], bool],
    ) -> None:
        self._project = project
        self._graph = graph
        self._rules = rules
        self._providers = providers
        self._is_preloaded = is_preloaded
        self._origins = {(d.requester, d.name): d.origin for d in graph.dependencies}
        self.provided = {library.binary: library for library in self._provided_libraries()}
        self.layout: Layout = layout
        if self.provided:
            self.layout = Layout({**{b.path: b for b in self.provided}, **layout.files}, layout.libc)

        self.loads: list[Load] = []
        self.links: dict[Binary, list[Link]] = {}  # each binary's searches, the first time that it is loaded
        self.failures: dict[tuple[Binary, str], Failure] = {}
        self.found_by_luck: dict[tuple[Binary, str], Link] = {}  # found only because they were already loaded
        self.assumed: dict[Assumption, dict[str, None]] = {}  # with the roots that rely on each
        self._requesters: dict[Binary, set[Binary]] = {}
        self._mapped: dict[Load, Collection[Binary]] = {}
        self._roots_loading: dict[Binary, list[Binary]] = {}
        self._load_all(layout)
        self._root_order = {load.root: position for position, load in enumerate(self.loads)}

    @functools.cached_property
    def essential(self) -> set[Binary]:
        """The entry points, and every library that they load."""
        return {binary for load in self.loads if load.root.is_entry_point for binary in load.first_loaded}

    def is_left_to_users(self, link: Link) -> bool:
        """Tell whether the user's machine is meant to supply this library."""
        origin = self._origins.get((link.requester, link.name))
        return (origin or external_origin(link.name, None, self._rules)) in _LEFT_TO_USERS

    def loaders_of(self, libraries: Iterable[Binary]) -> set[Binary]:
        """Return the libraries and every binary that loads one of them, directly or not."""
        return reachable(libraries, self._requesters)

    def roots_loading(self, library: Binary) -> list[Binary]:
        """List the modules, programs and plugins whose loading brings in a library, entry points first."""
        if library not in self._roots_loading:
            roots = self.loaders_of([library]) & self._root_order.keys()
            self._roots_loading[library] = sorted(roots, key=self._root_order.__getitem__)
        return self._roots_loading[library]

    def mapped_by(self, load: Load) -> Collection[Binary]:
        """Return everything that one load maps. This simulates it again in full, so use it sparingly."""
        if load not in self._mapped:
            process = Process(self.layout)
            self._simulate(load.root, process, None)
            self._mapped[load] = process.loaded_by.keys()
        return self._mapped[load]

    def _provided_libraries(self) -> Iterable[ProvidedLibrary]:
        """Yield the providers' libraries that the wheel needs, and those that they need in turn."""
        # torch loads its own copy of a GPU runtime first, even if the wheel has a file of that name.
        off_path = dict.fromkeys(
            d.file_name for d in self._graph.having(Origin.WHEEL) if not d.is_on_own_path
        )
        waiting = deque(dependency.file_name for dependency in self._graph.having(Origin.PROVIDER))
        waiting += filter(self._rules.catalog.matches, off_path)
        seen = set()
        while waiting:
            if (name := waiting.popleft()) not in seen and not external_origin(name, None, self._rules):
                seen.add(name)
                for library in self._providers.candidates(name):
                    yield library
                    waiting += library.binary.elf.needed

    def _load_all(self, layout: WheelLayout) -> None:
        """Simulate each load, skipping the libraries whose outcome cannot differ from an earlier load's.

        That keeps the work linear when many modules share a long chain of libraries.
        """
        sensitive = self._sensitive_to_order(layout)
        needed = {dependency.file_name for dependency in self._graph.dependencies}
        seen_starts: dict[object, list[Assumption]] = {}  # with what that load had to assume

        def is_settled(binary: Binary) -> bool:
            return binary in self.links and binary not in sensitive

        for root in in_load_order(layout.binaries):
            if root in self.links and not root.is_module:
                continue
            # Two roots that look in the same places for the same libraries load them in the same way.
            elf, dependencies = root.elf, self._graph.by_requester[root]
            names = tuple(d.name for d in dependencies if not d.is_on_own_path or d.target in sensitive)
            start = (root.folder, elf.rpath, elf.runpath, elf.is_program, names)
            key = start if needed.isdisjoint((root.file_name, elf.soname)) else root
            assumptions = self._record(root, self.links.__contains__ if key in seen_starts else is_settled)
            for assumption in seen_starts.setdefault(key, assumptions):
                self.assumed.setdefault(assumption, {})[root.name] = None

    def _sensitive_to_order(self, layout: WheelLayout) -> set[Binary]:
        """Return the binaries whose load can depend on what loads them, or on what was loaded before."""
        known_as = Counter(name for b in layout.binaries for name in {b.file_name, b.elf.soname} if name)
        file_names = {path.rpartition("/")[2] for path in self.layout.files} | known_as.keys()
        contested = {name for name, count in known_as.items() if count > 1}
        contested |= {
            dependency.file_name
            for dependency in self._graph.dependencies
            if not dependency.is_on_own_path and (dependency.provider or dependency.file_name in file_names)
        }
        seeds = [d.requester for d in self._graph.dependencies if d.file_name in contested]
        seeds += [b for b in layout.binaries if not contested.isdisjoint((b.file_name, b.elf.soname))]
        return self._graph.dependents(seeds) | self.provided.keys()

    def _record(self, root: Binary, skip: Callable[[Binary], bool]) -> list[Assumption]:
        process = Process(self.layout)
        links, assumptions = self._simulate(root, process, skip)
        first_links: dict[Binary, list[Link]] = {b: [] for b in process.loaded_by if b not in self.links}
        load = Load(root, tuple(first_links))
        for link in links:
            key = link.requester, link.name
            is_own = link.requester not in self.provided
            if link.requester in first_links:
                first_links[link.requester].append(link)
            if link.found:
                self._requesters.setdefault(link.found, set()).add(link.requester)
                if is_own and key not in assumptions and not process.search(*key).found:
                    self.found_by_luck.setdefault(key, link)
            elif (link.obstacle and is_own) or (
                not self.is_left_to_users(link) and (is_own or self._providers.candidates(link.name))
            ):
                self.failures.setdefault(key, Failure(load, link, process.lineage))
        self.links.update(first_links)
        self.loads.append(load)
        return list(dict.fromkeys(assumptions.values()))

    def _simulate(
        self, root: Binary, process: Process, skip: Callable[[Binary], bool] | None
    ) -> tuple[list[Link], dict[tuple[Binary, str], Assumption]]:
        links, assumptions = [], {}
        waiting = deque(process.open(root, skip))
        while waiting:
            link = waiting.popleft()
            if not link.found and (earlier := self._loaded_before(root, link)):
                library, assumptions[link.requester, link.name] = earlier
                link = link._replace(found=library)
                waiting += process.open(library, skip)
            links.append(link)
        return links, assumptions

    def _loaded_before(self, root: Binary, link: Link) -> tuple[Binary, Assumption] | None:
        # No Python code runs before a program starts.
        if root.elf.is_program or not self.provided or self.is_left_to_users(link):
            return None
        for library in self._providers.candidates(link.name):
            if library.binary not in self.provided:
                continue
            if self._is_preloaded(link.name):
                return library.binary, Assumption.PRELOAD
            if root in self._linking_torch and self._providers.is_loaded_by_torch(library):
                return library.binary, Assumption.TORCH
        return None

    @functools.cached_property
    def _linking_torch(self) -> set[Binary]:
        binaries, catalog = (*self._graph.by_requester, *self.provided), self._rules.catalog
        return self._graph.dependents(
            b for b in binaries if relies_on_torch(self._project, b.elf.needed, catalog)
        )
