"""What a bundled runtime needs beyond what is linked: the libraries that it opens, and its data."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from manywheel.catalog.runtimes import Data, Library
from manywheel.deps.layout import Binary
from manywheel.deps.names import unhashed
from manywheel.findings import Finding, error, warning
from manywheel.gpucode.architectures import mentions_arch, names_an_arch
from manywheel.gpucode.read import KPACK_SECTION
from manywheel.repair.disk import files_below
from manywheel.repair.patterns import Patterns
from manywheel.repair.resolve import Resolver
from manywheel.repair.runtimes.select import Use
from manywheel.repair.runtimes.toolkits import Toolkits, beside


class RuntimeBundler:
    def __init__(self, use: Use, resolver: Resolver, toolkits: Toolkits, excluded: Patterns) -> None:
        self.findings: list[Finding] = []
        self._use = use
        self._runtime = use.runtime
        self._resolver = resolver
        self._toolkits = toolkits
        self._excluded = excluded
        self._members: dict[Binary, Library] = {}
        self._tried: set[tuple[str, bool]] = set()

    def complete(self) -> None:
        """Add to the resolver's graph until nothing more is opened."""
        self._follow_opens()
        if self._use.mode == "bundle-all":
            listed = [entry for entry in self._runtime.at(self._use.version) if entry.role != "driver"]
            for entry in (*listed, *self._runtime.os_libraries):
                self._add(
                    entry,
                    f"it is on the list of {self._runtime.title}",
                    not entry.optional,
                    list(self._members),
                )
                self._follow_opens()

    def data(self, gpus: Sequence[str], *, declared: bool) -> Iterator[tuple[Path, str]]:
        """Each file, and its place relative to the folder of bundled libraries. No GPUs means all data."""
        for library, entry in self._members.items():
            for data in entry.data:
                source = Path(data.source) if data.source.startswith("/") else beside(library, data.source)
                if source and source.is_dir():
                    names = {str(path.relative_to(source)): path for path in files_below(source)}
                    self._check_served(entry, data, list(names), gpus, declared)
                    for name, path in names.items():
                        if _is_wanted(name, data, gpus):
                            yield path, posixpath.join(data.destination, name)
                elif source and source.is_file():
                    yield source, data.destination
                elif not data.optional:
                    cause = f"reads {data.source}, which its toolkit lacks"
                    self.findings.append(error("missing-data", cause, file=library.name, fix=self._where()))

    def _follow_opens(self) -> None:
        while new := self._unseen_members():
            for library, entry in new:
                self._members[library] = entry
                bundle = self._resolver.graph.bundles[library]
                if entry.keep_name or entry.bare_name or entry in self._runtime.os_libraries:
                    bundle.opened_as.append(library.elf.soname or bundle.names[0])
                if entry.bare_name:
                    bundle.opened_as.append(entry.opened_as)
                if any(section.name == KPACK_SECTION for section in library.elf.sections):
                    cause = "has its GPU code in .kpack files, which a bundled copy would lack"
                    self.findings.append(
                        error("cannot-bundle", cause, file=library.name, fix="use --runtime link")
                    )
                for other in self._runtime.libraries:
                    if other.name in entry.opens and other.role != "driver":
                        # One of its own parts is essential; a neighbour serves only some features.
                        is_part = other.distribution == entry.distribution
                        self._add(other, f"{bundle.names[0]} opens it", is_part, [library])

    def _unseen_members(self) -> list[tuple[Binary, Library]]:
        bundles = self._resolver.graph.bundles
        entries = {
            b: next(filter(None, map(self._use.entry, bundle.names)), None) for b, bundle in bundles.items()
        }
        return [
            (library, entry) for library, entry in entries.items() if entry and library not in self._members
        ]

    def _add(self, entry: Library, reason: str, is_essential: bool, near: Sequence[Binary]) -> None:
        if {(entry.name, is_essential), (entry.name, True)} & self._tried:
            return
        self._tried.add((entry.name, is_essential))
        in_wheel = map(unhashed, self._resolver.own_library_names)
        if any(map(entry.matches, in_wheel)) or self._excluded.matches(entry.name):
            return
        found = [
            library for library, other in self._members.items() if other is entry and "*" not in entry.name
        ]
        for library in found or (found := self._toolkits.matching(self._runtime, entry, near)):
            name = library.elf.soname or library.file_name
            if not self._excluded.matches(name):
                self._resolver.include(name, reason, path=library.path)
        if not found:
            cause = f"{entry.name} was not found, although {reason}"
            fix = f"{self._where()}, or pass --exclude {entry.name}"
            self.findings.append(
                (error if is_essential else warning)("missing-runtime-library", cause, fix=fix)
            )

    def _check_served(
        self, entry: Library, data: Data, names: list[str], gpus: Sequence[str], declared: bool
    ) -> None:
        lacking = [gpu for gpu in gpus if not any(mentions_arch(name, gpu) for name in names)]
        if lacking and data.filter != "all":
            cause = f"{entry.name} has no data for {', '.join(lacking)} in {data.source}"
            fix = "use a toolkit that serves it, or stop declaring it"
            self.findings.append(
                (error if data.every_gpu and declared else warning)("gpu-data-missing", cause, fix=fix)
            )

    def _where(self) -> str:
        homes = self._runtime.homes
        return f"point {homes[0]} at a complete toolkit" if homes else f"install {self._runtime.title}"


def _is_wanted(name: str, data: Data, gpus: Sequence[str]) -> bool:
    if data.filter == "all" or not gpus or any(mentions_arch(name, gpu) for gpu in gpus):
        return True
    return data.filter == "arch-or-generic" and not names_an_arch(name)
