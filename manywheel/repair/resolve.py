"""Deciding where each needed library comes from."""

from __future__ import annotations

import posixpath
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from manywheel.deps.host import Host
from manywheel.deps.layout import Binary, Layout
from manywheel.deps.policy import Policy, is_libpython
from manywheel.deps.search import find, find_cold, missing_versions, own_search_path
from manywheel.findings import Finding, error, warning
from manywheel.repair.graph import Bundle, Graph, Need, Origin
from manywheel.repair.patterns import Patterns
from manywheel.repair.supplier import Supplier


class Resolver:
    def __init__(
        self, layout: Layout, host: Host, policy: Policy, supplier: Supplier, excluded: Patterns
    ) -> None:
        self.graph = Graph()
        self.findings: list[Finding] = []
        self._layout = layout
        self._host = host
        self._policy = policy
        self._supplier = supplier
        self.catalog = supplier.catalog
        self._excluded = excluded
        self._bundled_as: dict[str, dict[Binary, None]] = defaultdict(dict)  # by name and by soname
        # By the current root. The needs in `_unwalked` are still to be added.
        self._loaded: set[Binary] = set()
        self._unwalked: list[Need] = []
        self._own = list(dict.fromkeys(filter(None, layout.files.values())))
        self._libraries: dict[str, list[Binary]] = defaultdict(list)
        libraries = {p: b for p, b in layout.files.items() if b and b.elf.is_dynamic and not b.elf.is_program}
        for path, library in libraries.items():
            self._libraries[posixpath.basename(path)].append(library)
        for library in libraries.values():
            self._libraries.setdefault(library.elf.soname, [library])

    @property
    def own_library_names(self) -> list[str]:
        return list(self._libraries)

    def resolve_wheel(self) -> None:
        """Modules and programs go first, so that each chain starts where a user's load would."""
        for binary in sorted(
            self._own, key=lambda b: (not b.elf.python_modules, not b.elf.is_program, b.path)
        ):
            self._resolve_from(binary)

    def include(self, name: str, reason: str, destination: str = "", path: str = "") -> Binary | None:
        """Make a library that nothing links findable under this name. None if there is no such library."""
        own = [b for b in self._own if b.name == destination] if destination else self._libraries.get(name)
        if own:
            return own[0]
        library = self._host.open(path, programs=True) if path else self._find_for_dlopen(name)
        if library is None:
            return None
        first_place = self.graph.bundles[library].destination if library in self.graph.bundles else ""
        if destination and first_place not in ("", destination):
            if (
                posixpath.basename(first_place) != posixpath.basename(destination)
                and not library.elf.is_program
            ):
                self.graph.bundles[library].also_at.append(destination)
                return library
            library = replace(library)  # an alias cannot have the name of what it loads, so this is a copy
        bundle = self._bundle(library, name, reason)
        bundle.opened_as.append(posixpath.basename(destination) or name)
        bundle.destination = destination or bundle.destination
        self._resolve_from(library)
        return library

    def _find_for_dlopen(self, name: str) -> Binary | None:
        already = next((b for b in self._bundled_as[name] if name in self.graph.bundles[b].names), None)
        callers = [[binary] for binary in self.graph.needs if binary.elf.opens_libraries]
        return already or next(filter(None, (self._host.find(name, chain) for chain in [*callers, []])), None)

    def _resolve_from(self, root: Binary) -> None:
        if not self.graph.lineage.add(root, None):
            return
        self._loaded, self._unwalked = {root}, []
        waiting = deque([root])
        while waiting:
            binary = waiting.popleft()
            needs = self.graph.needs[binary] = [
                n for name in binary.elf.needed if (n := self._meet(binary, name))
            ]
            self._unwalked += needs
            for need in needs:
                if need.target:
                    self._check_versions(binary, need.name, need.target)
                    if need.origin is not Origin.PROVIDER and self.graph.lineage.add(need.target, binary):
                        waiting.append(need.target)

    def _meet(self, requester: Binary, name: str) -> Need | None:
        file_name = posixpath.basename(name)
        is_excluded = self._excluded.matches(name, file_name)
        if reached := find_cold(self._layout, requester, name).found:
            return Need(name, Origin.WHEEL, reached)
        if self._policy.allows_library(file_name):
            return self._promised(requester, name)
        if self.catalog.is_driver(file_name):
            return Need(
                name, Origin.DRIVER, reason="it is part of the driver, which must match the user's machine"
            )
        if is_excluded:
            return Need(name, Origin.EXCLUDED, reason="--exclude")
        if is_libpython(name) and not self._ships_own_python(requester, file_name):
            return self._libpython(requester, name)
        if candidates := self._libraries.get(file_name):
            return self._out_of_reach(requester, name, candidates)
        if self.catalog.is_plugin(requester.file_name):
            return Need(name, Origin.EXCLUDED, reason="only an optional plugin needs it")
        chain = self.graph.lineage.searchers(requester)
        if linked := self._supplier.link(file_name, chain):
            return linked._replace(name=name)
        supplied = self._supplier.find(name, chain)
        library, why = supplied or (self._on_host(name, chain), "the policy does not promise it")
        if library:
            self._bundle(library, file_name, f"{requester.file_name} needs it, and {why}")
            return Need(name, Origin.BUNDLED, library)
        self._report_missing(requester, name)
        return None

    def _ships_own_python(self, requester: Binary, libpython: str) -> bool:
        return self.graph.lineage.root(requester).elf.is_program and libpython in self._libraries

    def _promised(self, requester: Binary, name: str) -> Need:
        """The system's copy serves, unless the build pointed this file at another."""
        file_name = posixpath.basename(name)
        own = [library for library in self._libraries.get(file_name, ()) if not library.elf.is_part_of_libc]
        build_paths = self.graph.build_paths(requester)
        if own and build_paths:
            return self._out_of_reach(requester, name, own)
        private = self._host.find_in(
            file_name, [f for f in build_paths if not self._host.is_system_folder(f)]
        )
        if other := own[0] if own else private:
            cause = f"will get the system's {file_name}, not {other.name}"
            fix = "if it must have that one, ship it in the wheel and link with an RPATH to it"
            self.findings.append(warning("system-copy-used", cause, file=requester.name, fix=fix))
        return Need(name, Origin.SYSTEM, reason="the platform tag promises it")

    def _out_of_reach(self, requester: Binary, name: str, candidates: list[Binary]) -> Need:
        file_name = posixpath.basename(name)
        built_against = self._host.find_in(file_name, self.graph.build_paths(requester))
        build_id = built_against.elf.build_id if built_against else b""
        same = [library for library in candidates if build_id and library.elf.build_id == build_id]
        library = self._choose(requester, file_name, same or candidates)
        if built_against and build_id and not same:
            cause = f"gets the wheel's {library.name}, which is not the build of it at {built_against.name}"
            fix = "if it needs that one, take the other out of the wheel"
            self.findings.append(warning("different-library", cause, file=requester.name, fix=fix))
        return Need(
            name,
            Origin.WHEEL,
            library,
            f"the wheel has it in {posixpath.dirname(library.name) or 'its root'}",
        )

    def _on_host(self, name: str, chain: Sequence[Binary]) -> Binary | None:
        """As in the loader, a library of that name that this load has met already is not searched for."""
        known = self._bundled_as[name]
        met = next(filter(self._is_loaded, known), None)
        # Failing all else, this file has relied on another being loaded before it.
        return met or self._host.find(name, chain) or next(iter(known), None)

    def _is_loaded(self, library: Binary) -> bool:
        while self._unwalked:
            if (target := self._unwalked.pop().target) and target not in self._loaded:
                self._loaded.add(target)
                self._unwalked += self.graph.needs.get(target, ())
        return library in self._loaded

    def _bundle(self, library: Binary, name: str, reason: str) -> Bundle:
        bundle = self.graph.bundles.setdefault(library, Bundle(reason))
        if name not in bundle.names:
            bundle.names.append(name)
        for known_as in (name, library.elf.soname):
            self._bundled_as[known_as][library] = None
        return bundle

    def _libpython(self, requester: Binary, name: str) -> Need:
        if self.graph.lineage.root(requester).elf.is_program:
            cause = f"embeds Python, so it will run only where the system has {name}"
            self.findings.append(warning("libpython", cause, file=requester.name))
            return Need(name, Origin.EXCLUDED, reason="a program embeds Python")
        cause = f"links {name}, which many interpreters lack; the link is removed"
        self.findings.append(warning("libpython", cause, file=requester.name, fix="link without -lpython"))
        return Need(name, Origin.INTERPRETER)

    def _choose(self, requester: Binary, name: str, candidates: list[Binary]) -> Binary:
        """Among the wheel's libraries of one name: what an inherited RPATH gives, else the nearest."""
        if len(candidates) == 1:
            return candidates[0]
        searchers = reversed(self.graph.lineage.searchers(requester))
        inherited = (entry for binary in searchers for entry in own_search_path(binary, self._layout.libc))
        if found := find(self._layout, requester, name, inherited).found:
            return found
        nearest = max(candidates, key=lambda other: len(posixpath.commonpath([other.path, requester.path])))
        cause = f"needs {name}, of which the wheel has {len(candidates)}; it gets {nearest.name}"
        self.findings.append(
            warning("ambiguous-library", cause, file=requester.name, fix="link it with an RPATH")
        )
        return nearest

    def _check_versions(self, requester: Binary, name: str, library: Binary) -> None:
        if lacking := missing_versions(requester, name, library):
            cause = f"needs version {', '.join(lacking)} of {name}, which {library.name} lacks"
            fix = "put the folder of the library that it was built against first in LD_LIBRARY_PATH"
            self.findings.append(error("library-too-old", cause, file=requester.name, fix=fix))

    def _report_missing(self, requester: Binary, name: str) -> None:
        cause = f"needs {name}, which is neither in the wheel nor on this machine"
        if passed_over := self._host.passed_over.get(posixpath.basename(name)):
            cause += f" ({passed_over})"
        fix = f"{self._supplier.advice(name)}, or pass --exclude {name} if users get it some other way"
        cause += self.graph.describe_chain(requester)
        self.findings.append(error("missing-library", cause, file=requester.name, fix=fix))
