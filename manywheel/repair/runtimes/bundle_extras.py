"""Complete a bundled GPU runtime: add the libraries that it opens with dlopen, and the data that it reads."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from manywheel.catalog.runtimes import Data, Library
from manywheel.deps.layout import Binary
from manywheel.deps.names import unhashed
from manywheel.deps.resolve import Resolver
from manywheel.findings import Finding, error, warning
from manywheel.gpucode.architectures import mentions_arch, names_an_arch
from manywheel.gpucode.read import KPACK_SECTION
from manywheel.repair.includes import IncludedLibrary, files_below
from manywheel.repair.plan import Context
from manywheel.repair.runtimes.select import RuntimeUse
from manywheel.repair.runtimes.toolkits import Toolkits, beside


class BundledRuntime(NamedTuple):
    """What a bundled runtime needs beyond the libraries that are linked."""

    libraries: Sequence[IncludedLibrary]
    data: Sequence[tuple[Path, str]]  # each file, and its path relative to the folder of bundled libraries
    excluded: Sequence[str]  # the names that `--exclude` kept out
    findings: Sequence[Finding]


def complete_runtime(
    context: Context, use: RuntimeUse, resolver: Resolver, toolkits: Toolkits, gpus: Sequence[str]
) -> BundledRuntime:
    """Add the libraries that a runtime opens with dlopen to the resolver, and list its data files.

    The data is limited to that for `gpus`, unless `gpus` is empty.
    """
    return _RuntimeBundler(context, use, resolver, toolkits).complete(gpus)


class _RuntimeBundler:
    def __init__(self, context: Context, use: RuntimeUse, resolver: Resolver, toolkits: Toolkits) -> None:
        self._context = context
        self._use = use
        self._runtime = use.runtime
        self._resolver = resolver
        self._toolkits = toolkits
        self._members: dict[Binary, Library] = {}  # the runtime's libraries that are bundled so far
        self._tried: set[tuple[str, bool]] = set()
        self._included: list[IncludedLibrary] = []
        self._excluded: list[str] = []
        self._findings: list[Finding] = []

    def complete(self, gpus: Sequence[str]) -> BundledRuntime:
        self._follow_opens()
        if self._use.mode == "bundle-all":
            listed = [entry for entry in self._runtime.at(self._use.version) if entry.role != "driver"]
            for entry in (*listed, *self._runtime.os_libraries):
                reason = f"it is on the list of {self._runtime.title}"
                self._add(entry, reason, not entry.optional, list(self._members))
                self._follow_opens()
        self._warn_of_mixed_versions()
        data = list(self._data(gpus))
        return BundledRuntime(self._included, data, self._excluded, self._findings)

    def _follow_opens(self) -> None:
        while new := self._new_members():
            for library, entry in new:
                self._members[library] = entry
                name = self._resolver.host_libraries[library][0]
                if entry.keep_name or entry.bare_name or entry in self._runtime.os_libraries:
                    self._included.append(IncludedLibrary(library, library.elf.soname or name, ""))
                if entry.bare_name or (self._runtime.bare_names and entry not in self._runtime.os_libraries):
                    self._included.append(IncludedLibrary(library, entry.opened_as, ""))
                if any(section.name == KPACK_SECTION for section in library.elf.sections):
                    cause = "has its GPU code in .kpack files, which a bundled copy would lack"
                    self._findings.append(
                        error("cannot-bundle", cause, file=library.name, fix="use --runtime link")
                    )
                for other in self._runtime.libraries:
                    if other.name in entry.opens and other.role != "driver":
                        # A part of the same product is essential. Another product serves only some features.
                        listed = self._runtime.distributions.get(other.distribution)
                        is_essential = entry.distribution in (other.distribution, listed and listed.via)
                        self._add(other, f"{name} opens it", is_essential, [library])

    def _warn_of_mixed_versions(self) -> None:
        """Warn where one product is bundled partly from a toolkit, and partly from the system's own copy."""
        own = {library: entry for library, entry in self._members.items() if entry in self._runtime.libraries}
        of_system = set(filter(self._toolkits.is_system_copy, own))
        in_toolkit = {
            entry.distribution: library for library, entry in own.items() if library not in of_system
        }
        for library, entry in own.items():
            if library in of_system and not entry.generic and (other := in_toolkit.get(entry.distribution)):
                cause = f"comes from the system, and may be of another version than {other.path}"
                self._findings.append(
                    warning("mixed-runtime", cause, file=library.path, fix=self._how_to_supply())
                )

    def _new_members(self) -> list[tuple[Binary, Library]]:
        return [
            (library, entry)
            for library, names in self._resolver.host_libraries.items()
            if library not in self._members
            and (entry := next(filter(None, map(self._use.entry, names)), None))
        ]

    def _add(self, entry: Library, reason: str, is_essential: bool, near: Sequence[Binary]) -> None:
        if {(entry.name, is_essential), (entry.name, True)} & self._tried:
            return
        self._tried.add((entry.name, is_essential))
        in_wheel = map(unhashed, self._context.layout.libraries)
        if any(map(entry.matches, in_wheel)) or self._is_excluded(entry.name, None):
            return
        found = [
            library for library, other in self._members.items() if other is entry and "*" not in entry.name
        ]
        found = found or self._toolkits.matching(self._runtime, entry, near)
        for library in found:
            name = library.elf.soname or library.file_name
            if not self._is_excluded(name, library.path) and name not in self._context.layout.libraries:
                self._resolver.add(library, name)
                self._included.append(IncludedLibrary(library, name, reason))
        if not found:
            cause = f"{entry.name} was not found, although {reason}"
            fix = f"{self._how_to_supply()}, or pass --exclude {entry.name}"
            self._findings.append(
                (error if is_essential else warning)("missing-runtime-library", cause, fix=fix)
            )

    def _is_excluded(self, name: str, path: str | None) -> bool:
        if is_excluded := self._context.rules.excluded.matches_library(name, path):
            self._excluded += (name, path or f"/{name}")
        return is_excluded

    def _data(self, gpus: Sequence[str]) -> Iterator[tuple[Path, str]]:
        for library, entry in self._members.items():
            for data in entry.data:
                source = Path(data.source) if data.source.startswith("/") else beside(library, data.source)
                if source and source.is_dir():
                    names = {str(path.relative_to(source)): path for path in files_below(source)}
                    self._check_each_gpu_has_data(entry, data, list(names), gpus)
                    for name, path in names.items():
                        if _is_wanted(name, data, gpus):
                            yield path, posixpath.join(data.destination, name)
                elif source and source.is_file():
                    yield source, data.destination
                elif not data.optional:
                    cause = f"reads {data.source}, which its toolkit lacks"
                    self._findings.append(
                        error("missing-data", cause, file=library.name, fix=self._how_to_supply())
                    )

    def _check_each_gpu_has_data(
        self, entry: Library, data: Data, names: list[str], gpus: Sequence[str]
    ) -> None:
        lacking = [gpu for gpu in gpus if not any(mentions_arch(name, gpu) for name in names)]
        if lacking and data.filter != "all":
            report = error if data.every_gpu and self._context.options.rocm_arch else warning
            cause = f"{entry.name} has no data for {', '.join(lacking)} in {data.source}"
            fix = "use a toolkit that supports that GPU, or drop the GPU from the build and --rocm-arch"
            self._findings.append(report("gpu-data-missing", cause, fix=fix))

    def _how_to_supply(self) -> str:
        homes = self._runtime.homes
        return f"point {homes[0]} at a complete toolkit" if homes else f"install {self._runtime.title}"


def _is_wanted(name: str, data: Data, gpus: Sequence[str]) -> bool:
    if data.filter == "all" or not gpus or any(mentions_arch(name, gpu) for gpu in gpus):
        return True
    return data.filter == "arch-or-generic" and not names_an_arch(name)
