"""The catalog's answers to the resolver, and all that follows from them."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from manywheel.catalog.runtimes import Catalog, Project
from manywheel.check.assumptions import TORCH
from manywheel.findings import Finding, warning
from manywheel.loader.host import Host
from manywheel.loader.installed import installed_distributions, site_folders, site_holding
from manywheel.loader.layout import Binary, Environment
from manywheel.loader.platform import Platform
from manywheel.repair.gpu.linking import Linker, Provided
from manywheel.repair.gpu.preload import Preload, add_preload
from manywheel.repair.gpu.requirements import Requirements
from manywheel.repair.gpu.selection import Circumstances, Sightings, select
from manywheel.repair.gpu.toolkits import Toolkits
from manywheel.repair.graph import Graph, Need, Origin
from manywheel.repair.options import RepairOptions
from manywheel.repair.plan import PlannedFile
from manywheel.repair.resolve import Supplier


class Survey(Supplier):
    """A first walk, which stops at each runtime library: which runtime it is depends on all the others."""

    def __init__(self, catalog: Catalog, project: str) -> None:
        super().__init__(catalog)
        self.sightings: dict[str, Sequence[Binary]] = {}
        self._project = project

    def link(self, name: str, chain: Sequence[Binary]) -> Need | None:
        matches = [(r, library) for r, library in self.catalog.matches(name) if r.name != self._project]
        if all(library.generic for _, library in matches):
            return None
        self.sightings.setdefault(name, chain)
        return Need(name, Origin.EXCLUDED)


@dataclass(frozen=True)
class Linked:
    requirements: tuple[str, ...] = ()
    preloads: tuple[str, ...] = ()


class Supply(Supplier):
    def __init__(
        self,
        catalog: Catalog,
        sightings: Sightings,
        project: Project,
        label: str,
        platform: Platform,
        host: Host,
        environment: Environment,
        options: RepairOptions,
    ) -> None:
        super().__init__(catalog)
        self.findings: list[Finding] = []
        self.was_linked = False  # by an earlier repair, which may have known more about the providers
        self._label = label
        self._environment = environment
        # What the build was really linked against goes before what happens to be beside manywheel.
        found = (host.find(name, chain) for name, chain in sightings.items())
        folders = {library.folder: library for library in found if library}
        built_against = [site for library in folders.values() if (site := site_holding(library.path))]
        sites = site_folders(options.python, options.variables.get("VIRTUAL_ENV"))
        installed = installed_distributions(
            [*sites, *built_against] if options.python else [*built_against, *sites]
        )
        installed.pop(project.name, None)
        self.toolkits = Toolkits(host, options.variables, installed)
        facts = Circumstances(label, options.runtime, project.whole_list, installed, self.toolkits)
        self.uses = select(catalog, sightings, facts, self.findings)
        self._linker = Linker(self.uses, options.provider, installed, host, environment, platform.target)
        self._bare_names: dict[str, Provided] = {}

    def link(self, name: str, chain: Sequence[Binary]) -> Need | None:
        provided = self._linker.offer(name)
        if provided is None:
            return None
        folders = [provided.binary.folder] if self.was_linked else self._linker.folders(provided)
        return Need(name, Origin.PROVIDER, provided.binary, provided.reason, tuple(folders))

    def find(self, name: str, chain: Sequence[Binary]) -> tuple[Binary, str] | None:
        for use in self.uses:
            if use.entry(name) and (library := self.toolkits.find(use.runtime, name, chain)):
                return library, f"{use.runtime.title} is bundled"
        return None

    def advice(self, name: str) -> str:
        homes = [use.runtime.homes[0] for use in self.uses if use.runtime.find(name) and use.runtime.homes]
        return f"point {homes[0]} at the toolkit" if homes else super().advice(name)

    def aliases(self) -> dict[str, Need]:
        """The bare names that linked runtimes lack, and the library that each must lead to."""
        for use in (use for use in self.uses if use.mode == "link"):
            for provided in self._linker.entries(
                use, [entry for entry in use.runtime.libraries if entry.bare_name]
            ):
                if provided.entry and provided.entry.opened_as != provided.binary.file_name:
                    self._bare_names[provided.entry.opened_as] = provided
        return {
            name: Need(
                p.binary.file_name, Origin.PROVIDER, p.binary, p.reason, tuple(self._linker.folders(p))
            )
            for name, p in self._bare_names.items()
        }

    def finish(
        self,
        files: dict[str, PlannedFile],
        graph: Graph,
        declared: Iterable[Requirement],
        gpus: Sequence[str],
        read: Callable[[PlannedFile], bytes],
    ) -> Linked:
        """Work out the requirements, and add the preload to `files`."""
        provided = self._linker.provided
        own = [binary for binary in graph.needs if binary not in graph.bundles]
        libraries = [binary for binary in own if not binary.elf.is_program and not _is_alias(binary)]
        for_modules = graph.closure(binary for binary in libraries if binary.elf.python_modules)
        # A wheel with a plugin for each of several runtimes picks one itself; loading all would harm it.
        is_mixed = sum(use.runtime.name != TORCH for use in self.uses) > 1
        reached = for_modules if is_mixed else graph.closure(libraries)
        preloaded = self._with_all_below(
            [*(p for b, p in provided.items() if b in reached), *self._bare_names.values()]
        )
        everything = graph.closure(graph.needs)
        linked = self._with_all_below([p for binary, p in provided.items() if binary in everything])

        requirements = Requirements(declared, self._label, gpus)
        from_torch = {binary for binary, p in provided.items() if p.distribution == TORCH}
        torch_users = [
            b.elf for b, needs in graph.needs.items() if any(n.target in from_torch for n in needs)
        ]
        wanted = requirements.of(list(dict.fromkeys([*linked, *preloaded])), torch_users)
        self.findings += [*self._linker.findings, *self._linker.unused_providers(), *requirements.findings]
        if is_mixed:
            titles = " and ".join(use.runtime.title for use in self.uses if use.runtime.name != TORCH)
            fix = "build a wheel for each, or --exclude the libraries that users are meant to supply"
            self.findings.append(warning("mixed-runtimes", f"uses {titles}, and now needs them all", fix=fix))

        bare = [
            entry.opened_as
            for r in self.catalog.runtimes.values()
            for entry in (*r.libraries, *r.os_libraries)
            if entry.bare_name
        ]
        aliases = sorted(
            self._environment.path_of(name)
            for name, file in files.items()
            if file.elf and posixpath.basename(name) in bare
        )
        is_unchanged = not graph.bundles and not any(file.edit for file in files.values())
        if not (preloaded or aliases) or (self.was_linked and is_unchanged):
            return Linked(wanted.added)
        essential = frozenset(p for binary, p in provided.items() if binary in for_modules)
        preload = Preload(preloaded, essential, aliases, self.uses, wanted.by_distribution, self._label)
        outside = {*provided, *graph.bundles}
        users = [binary for binary in libraries if binary in reached and graph.closure([binary]) & outside]
        written, warnings = add_preload(files, preload, users, self._environment, read)
        self.findings += warnings
        return Linked(wanted.added, tuple(written))

    def _with_all_below(self, roots: Iterable[Provided]) -> list[Provided]:
        ordered = sorted(roots, key=lambda provided: provided.binary.path)
        return list(dict.fromkeys(other for root in ordered for other in self._linker.closure(root)))


def _is_alias(binary: Binary) -> bool:
    return not binary.elf.imports and len(binary.elf.needed) == 1 and len(binary.elf.loads) == 1
