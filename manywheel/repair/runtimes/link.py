"""Link libraries to the wheels that provide them: torch, a GPU runtime's wheels, or a `--provider`."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from manywheel.catalog.runtimes import Library, Runtime, version_key
from manywheel.catalog.variants import TORCH
from manywheel.deps.installed import Distribution, distributions_of, site_holding
from manywheel.deps.layout import Binary
from manywheel.deps.loader_search import missing_versions
from manywheel.deps.origins import Origin
from manywheel.deps.providers import (
    LibraryIndex,
    ProvidedLibrary,
    Providers,
    RequiredProviders,
    torch_library_folder,
)
from manywheel.deps.resolve import Graph
from manywheel.findings import Finding, error, warning
from manywheel.repair.metadata import with_requested_requirements
from manywheel.repair.plan import Context
from manywheel.repair.runtimes.select import RuntimeUse, Selection
from manywheel.text import first_few
from manywheel.wheel.scan import requirements

OPENMP = "libgomp.so.1"
_NEWEST_IN_EVERY_OPENMP = (4, 5)  # of the symbol versions; torch's comes from a manylinux image


class Linker(Providers):
    """Finds libraries in the wheels that a repair may link to: torch, GPU runtimes and each `--provider`."""

    def __init__(self, context: Context, selection: Selection) -> None:
        self.selection = selection
        self._context = context
        self._uses = {use.runtime.name: use for use in selection.uses}
        self._installed = selection.installed
        self._index = LibraryIndex(context.environment, context.rules.platform)
        self._named = [str(name) for name in dict.fromkeys(map(canonicalize_name, context.options.provider))]
        metadata = with_requested_requirements(context.identity.metadata, context.options)
        self._required = RequiredProviders(
            replace(context.identity, metadata=metadata),
            context.layout,
            context.rules,
            self._installed_here,
            context.options.variant,
        )
        self._closures: dict[ProvidedLibrary, list[ProvidedLibrary]] = {}

    def find(self, name: str, chain: Sequence[Binary]) -> ProvidedLibrary | None:
        """Take a library from torch, or else from a `--provider`, or else from a linked runtime's wheels.

        If none has it, return the copy that the RPATH already finds in a required distribution, unless the
        wheel was built against a different copy.
        """
        library = self._offer(name) or (self._openmp_of_torch(chain[-1]) if name == OPENMP else None)
        if library and not self._is_another_build(library, name, chain):
            return library
        if self._context.rules.catalog.matches(name):
            return None
        library = self._required.find_reachable(name, chain)
        linked = self._context.host.find(name, chain) if library else None
        if library and linked and linked.name != os.path.realpath(library.host_path or ""):
            is_same_build = linked.elf.build_id and linked.elf.build_id == library.binary.elf.build_id
            return library if is_same_build or self._context.host.is_system_folder(linked.folder) else None
        return library

    def find_in_toolkit(self, name: str, chain: Sequence[Binary]) -> Binary | None:
        """Return this machine's copy of a library of one of the selected runtimes."""
        found = (
            self.selection.toolkits.find(u.runtime, name, chain) for u in self._uses.values() if u.entry(name)
        )
        return next(filter(None, found), None)

    def linked(self, graph: Graph) -> dict[Binary, ProvidedLibrary]:
        """Return the libraries that this repair links, without those that the input's RPATH already found."""
        providers = (dependency.provider for dependency in graph.having(Origin.PROVIDER))
        return {library.binary: library for library in providers if library and self._index.has(library)}

    def use_of(self, library: ProvidedLibrary) -> RuntimeUse | None:
        """Return the runtime that a linked library is part of. It is None for a plain `--provider`."""
        return self._uses[library.runtime.name] if library.runtime else None

    def closure(self, library: ProvidedLibrary) -> list[ProvidedLibrary]:
        """List what a library loads or opens from other wheels, dependencies first, and then the library."""
        ordered: list[ProvidedLibrary] = []
        entered = set()

        def visit(current: ProvidedLibrary) -> None:
            if current not in entered and current.distribution != TORCH:  # torch loads its own dependencies
                entered.add(current)
                for other in self._below(current):
                    visit(other)
                ordered.append(current)

        if library not in self._closures:
            visit(library)
            self._closures[library] = ordered or [library]
        return self._closures[library]

    def with_dependencies(self, libraries: Iterable[ProvidedLibrary]) -> list[ProvidedLibrary]:
        """List these libraries and all that they load or open, each once and always in the same order."""
        in_order = sorted(libraries, key=lambda library: library.binary.path)
        return list(dict.fromkeys(other for library in in_order for other in self.closure(library)))

    def folders(self, library: ProvidedLibrary) -> list[str]:
        """List the installed folders of a library and of everything that it needs in turn."""
        return list(dict.fromkeys(other.binary.folder for other in reversed(self.closure(library))))

    def rpath_folders(self, library: ProvidedLibrary) -> list[str]:
        """List the folders that a binary needs in its RPATH when it links this library."""
        if not self._index.has(library):
            return []
        return [library.binary.folder] if self.selection.earlier else self.folders(library)

    @functools.cached_property
    def bare_name_aliases(self) -> dict[str, ProvidedLibrary]:
        """The libraries that need an alias, by the unversioned name that dlopen uses for them.

        For example, libamdhip64.so is opened, but no wheel has a file of that name.
        """
        return {
            library.entry.opened_as: library
            for use in self._uses.values()
            if use.mode == "link"
            for library in self._listed(
                use, [entry for entry in use.runtime.libraries if self._is_opened(entry)]
            )
            if library.entry and library.entry.opened_as != library.binary.file_name
        }

    def _is_opened(self, entry: Library) -> bool:
        """Tell whether the wheel may load a library by its bare name, as it does if it uses that binding."""
        if not (entry.bare_name and entry.opened_by):
            return entry.bare_name
        context, words = self._context, (entry.opened_by.encode(), entry.opened_as.encode())
        required = {requirement.name for requirement in requirements(context.identity.metadata)}
        is_linked = any(
            entry.matches(name) for binary in context.layout.binaries for name in binary.elf.needed
        )
        sources = (context.read(file) for name, file in context.files.items() if name.endswith(".py"))
        return (
            entry.opened_by in required
            or is_linked
            or any(word in text for text in sources for word in words)
        )

    def advice(self, name: str) -> str:
        """Say how to let repair find a library that is missing."""
        runtimes = (use.runtime for use in self._uses.values())
        homes = [runtime.homes[0] for runtime in runtimes if runtime.find(name) and runtime.homes]
        if homes:
            return f"point {homes[0]} at the toolkit"
        advice = "add its folder to LD_LIBRARY_PATH"
        if unread := self._required.unread:
            how = "install that requirement, or pass --python with a Python that has it"
            return f"if it is part of a requirement ({first_few(unread)}), {how}; otherwise {advice}"
        return advice

    def findings(self, graph: Graph) -> Iterator[Finding]:
        """Report each linked library that is missing from the installed distribution that should have it.

        Also report each `--provider` that is not installed or not needed.
        """
        linked = self.linked(graph).values()
        for library in linked:
            name, installed = library.binary.file_name, self._installed.get(library.distribution)
            if installed and not library.installed and name not in self.selection.earlier:
                cause = (
                    f"needs {name}, which the {installed.name} {installed.version} in {installed.site} lacks"
                )
                fix = "pass --python with the Python that built the wheel"
                yield error("wrong-provider", cause, fix=fix)
        used = {other.distribution for library in linked for other in self.closure(library)}
        for name in (name for name in self._named if name not in used):
            if name in self._installed:
                cause = f"--provider {name} has no library that this wheel needs"
                yield warning("pattern-unmatched", cause, fix="correct it, or remove it")
            else:
                fix = "install it, or pass --python with a Python that has it"
                yield error("usage", f"--provider {name} is not installed", fix=fix)

    def _offer(self, name: str) -> ProvidedLibrary | None:
        if name in self.selection.earlier:
            folder, distribution = self.selection.earlier[name]
            runtime = self._runtime_with(distribution)
            return self._first_installed([distribution], name, runtime) or self._index.assumed(
                distribution, folder, name, runtime, runtime.find(name) if runtime else None
            )
        if TORCH in self._uses and (found := self._from_torch(self._uses[TORCH].runtime, name)):
            return found
        for provider in self._named:
            if found := self._first_installed([provider], name, self._runtime_with(provider)):
                return found
        runtimes = (u.runtime for u in self._uses.values() if u.mode == "link" and u.runtime.name != TORCH)
        return next(filter(None, (self._from_runtime(runtime, name) for runtime in runtimes)), None)

    def _openmp_of_torch(self, user: Binary) -> ProvidedLibrary | None:
        """Offer torch's OpenMP to a wheel that only requires torch, since two copies fight over the cores."""
        if TORCH in self._uses or self._context.options.runtime.startswith("bundle"):
            return None
        if not self._required.requires(TORCH):
            return None
        if torch := self._installed_here().get(TORCH):
            found = next(self._index.installed(torch, OPENMP, None), None) if torch.is_readable else None
            is_usable = found and found.binary.file_name == OPENMP
            return found if found and is_usable and not missing_versions(user, OPENMP, found.binary) else None
        versions = (name.rpartition("_")[2] for name in user.elf.version_needs.get(OPENMP, ()))
        if any(
            not version[0].isdigit() or version_key(version) > _NEWEST_IN_EVERY_OPENMP for version in versions
        ):
            return None
        return self._index.assumed(
            TORCH, torch_library_folder(self._context.rules.catalog), OPENMP, None, None
        )

    def _from_torch(self, torch: Runtime, name: str) -> ProvidedLibrary | None:
        if found := self._first_installed([TORCH], name, torch):
            return found
        entry = next((library for library in torch.libraries if library.name == name), None)
        is_bundled_by_torch = any(
            use.mode == "torch" and use.runtime.find(name) for use in self._uses.values()
        )
        if not (entry or is_bundled_by_torch) or (TORCH in self._installed and entry and entry.generic):
            return None
        return self._index.assumed(
            TORCH, torch_library_folder(self._context.rules.catalog), name, torch, entry
        )

    def _from_runtime(self, runtime: Runtime, name: str) -> ProvidedLibrary | None:
        if found := self._first_installed(runtime.distributions, name, runtime):
            return found
        entry = runtime.find(name)
        if not (entry and entry.distribution) or (entry.generic and entry.distribution in self._installed):
            return None
        return self._index.assumed(entry.distribution, entry.folder, name, runtime, entry)

    def _is_another_build(self, library: ProvidedLibrary, name: str, chain: Sequence[Binary]) -> bool:
        """Tell whether the wheel was built against a same-named library that is not the runtime's.

        This happens with general-purpose libraries, such as MPI or OpenMP.
        """
        if not (library.runtime and library.entry and library.entry.generic) or library.distribution == TORCH:
            return False
        found = self._context.host.find(name, chain)
        return bool(
            found
            and not site_holding(found.path)
            and not self.selection.toolkits.holds(library.runtime, found)
        )

    def _below(self, library: ProvidedLibrary) -> Iterator[ProvidedLibrary]:
        runtime, entry, use = library.runtime, library.entry, self.use_of(library)
        siblings = [library.distribution, *(runtime.distributions if runtime else self._named)]
        for name in library.binary.elf.needed:
            if found := self._first_installed(siblings, name, runtime):
                yield found
        if use and entry:
            named = {*entry.opens, *entry.needs}
            # The catalog does not say which library needs the support libraries in the extra folders.
            extra = () if library.installed else use.runtime.distributions[entry.distribution].extra_folders
            yield from self._listed(
                use,
                [
                    other
                    for other in use.runtime.libraries
                    if other.role != "driver"
                    and (
                        other.name in named
                        or (other.folder in extra and not other.generic and entry.folder not in extra)
                    )
                ],
            )

    def _listed(self, use: RuntimeUse, entries: Iterable[Library]) -> Iterator[ProvidedLibrary]:
        """Yield the libraries for catalog entries that nothing links, where they exist."""
        for entry in entries:
            if installed := self._installed.get(entry.distribution):
                if found := next(self._index.installed(installed, entry.name, use.runtime, entry), None):
                    yield found
            elif entry.role == "preload" and entry in use.runtime.at(use.version):
                name = (entry.soname_at(use.version) if entry.soname else "") or entry.name
                yield self._index.assumed(entry.distribution, entry.folder, name, use.runtime, entry)

    def _first_installed(
        self, names: Iterable[str], name: str, runtime: Runtime | None
    ) -> ProvidedLibrary | None:
        distributions = (self._installed[each] for each in names if each in self._installed)
        return next((found for d in distributions for found in self._index.installed(d, name, runtime)), None)

    def _runtime_with(self, distribution: str) -> Runtime | None:
        return next((u.runtime for u in self._uses.values() if distribution in u.runtime.distributions), None)

    def _installed_here(self) -> Mapping[str, Distribution]:
        return self._installed or distributions_of(
            self._context.options.python, self._context.options.variables
        )
