"""The catalog's answers to the resolver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH
from manywheel.deps.installed import installed_distributions, site_folders, site_holding
from manywheel.deps.layout import Binary
from manywheel.repair.context import Context
from manywheel.repair.graph import Need, Origin
from manywheel.repair.runtimes.link import Linker, Provided
from manywheel.repair.runtimes.select import (
    Circumstances,
    doubts_about_uses,
    known_majors,
    select,
    torch_variant,
)
from manywheel.repair.runtimes.toolkits import Toolkits
from manywheel.repair.supplier import Supplier


class Survey(Supplier):
    """A first walk, which stops at each runtime library: which runtime it is depends on all the others."""

    def __init__(self, catalog: Catalog, project: str) -> None:
        super().__init__(catalog)
        self.sightings: dict[str, Sequence[Binary]] = {}
        self.names: set[str] = set()  # all that is needed from outside
        self._project = project

    def link(self, name: str, chain: Sequence[Binary]) -> Need | None:
        self.names.add(name)
        matches = [(r, library) for r, library in self.catalog.matches(name) if r.name != self._project]
        if all(library.generic for _, library in matches):
            return None
        self.sightings.setdefault(name, chain)
        return Need(name, Origin.EXCLUDED)


class Supply(Supplier):
    def __init__(self, context: Context, survey: Survey, earlier: Mapping[str, tuple[str, str]]) -> None:
        """`earlier` is where an earlier repair found the libraries that it linked."""
        options, host, label, project = context.options, context.host, context.label, context.project
        catalog = options.catalog
        super().__init__(catalog)
        self.was_linked = bool(earlier)
        self._host = host
        sightings = known_majors(catalog, survey.sightings, survey.names, label, context.findings)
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
        before = {distribution for _, distribution in earlier.values()}
        facts = Circumstances(label, options.runtime, project.whole_list, installed, self.toolkits, before)
        self.uses = select(catalog, sightings, facts, context.findings)
        context.findings.extend(doubts_about_uses(catalog, self.uses, facts))
        self.torch_variant = torch_variant(catalog, self.uses, facts, context.findings)
        self.linker = Linker(
            self.uses,
            options.provider,
            installed,
            earlier,
            host,
            context.environment,
            context.platform.target,
        )

    def link(self, name: str, chain: Sequence[Binary]) -> Need | None:
        provided = self.linker.offer(name)
        if provided is None or self._is_anothers_build(provided, name, chain):
            return None
        folders = [provided.binary.folder] if self.was_linked else self.linker.folders(provided)
        return Need(name, Origin.PROVIDER, provided.binary, provided.reason, tuple(folders))

    def _is_anothers_build(self, provided: Provided, name: str, chain: Sequence[Binary]) -> bool:
        """MPI or OpenMP from somewhere else is not the runtime's, although it has the same name."""
        use = provided.use
        if not (use and provided.entry and provided.entry.generic) or provided.distribution == TORCH:
            return False
        found = self._host.find(name, chain)
        return bool(found and not site_holding(found.path) and not self.toolkits.holds(use.runtime, found))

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
        aliases = {}
        for use in (use for use in self.uses if use.mode == "link"):
            bare = [entry for entry in use.runtime.libraries if entry.bare_name]
            for provided in self.linker.entries(use, bare):
                binary, folders = provided.binary, tuple(self.linker.folders(provided))
                if provided.entry and provided.entry.opened_as != binary.file_name:
                    aliases[provided.entry.opened_as] = Need(
                        binary.file_name, Origin.PROVIDER, binary, "", folders
                    )
        return aliases
