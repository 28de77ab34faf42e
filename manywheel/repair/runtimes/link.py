"""Taking libraries from other wheels: where they will be once those are installed."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from manywheel.catalog.runtimes import Library
from manywheel.catalog.variants import TORCH
from manywheel.deps.host import Host
from manywheel.deps.installed import Distribution
from manywheel.deps.layout import Binary, Environment
from manywheel.deps.names import unhashed
from manywheel.elf.model import ElfFile, Target
from manywheel.findings import Finding, error, warning
from manywheel.repair.runtimes.select import Use


@dataclass(frozen=True, eq=False)
class Provided:
    binary: Binary  # with no facts but its name, unless `installed`
    distribution: str
    folder: str  # relative to site-packages
    installed: Distribution | None
    use: Use | None = None  # None for a --provider
    entry: Library | None = None

    @property
    def reason(self) -> str:
        source = f"read from the installed {self.installed.version}" if self.installed else "by the catalog"
        return f"{self.distribution} has it in {self.folder} ({source})"


class Linker:
    def __init__(
        self,
        uses: Sequence[Use],
        providers: Iterable[str],
        installed: Mapping[str, Distribution],
        earlier: Mapping[str, tuple[str, str]],
        host: Host,
        environment: Environment,
        target: Target,
    ) -> None:
        self.findings: list[Finding] = []
        self.provided: dict[Binary, Provided] = {}
        self._uses = uses
        self._installed = installed
        self._earlier = earlier
        self._host = host
        self._environment = environment
        self._target = target
        self._by_path: dict[str, Provided] = {}
        self._torch = next((use for use in uses if use.runtime.name == TORCH), None)
        self._providers = list(dict.fromkeys(map(canonicalize_name, providers)))

    def offer(self, name: str) -> Provided | None:
        """From torch, then a --provider, then a runtime's wheels."""
        if name in self._earlier:
            folder, distribution = self._earlier[name]
            use = next((use for use in self._uses if distribution in use.runtime.distributions), None)
            found = self._from_installed(distribution, name, use)
            return found or self._assumed(
                distribution, folder, name, use, use.runtime.find(name) if use else None
            )
        if self._torch and (found := self._from_torch(self._torch, name)):
            return found
        for provider in self._providers:
            use = next((use for use in self._uses if provider in use.runtime.distributions), None)
            if found := self._from_installed(provider, name, use):
                return found
        return next(
            filter(None, (self._from_runtime(use, name) for use in self._uses if use.mode == "link")), None
        )

    def closure(self, provided: Provided) -> list[Provided]:
        """All that it loads or opens from other wheels, leaf first, and then itself."""
        ordered: dict[Provided, None] = {}
        entered = set()

        def visit(current: Provided) -> None:
            if current not in entered and current.distribution != TORCH:  # torch looks after its own
                entered.add(current)
                for other in self._below(current):
                    visit(other)
                ordered[current] = None

        visit(provided)
        return list(ordered) or [provided]

    def folders(self, provided: Provided) -> list[str]:
        """Where to point an RPATH. Vendor libraries without a path of their own inherit it."""
        return list(dict.fromkeys(other.binary.folder for other in reversed(self.closure(provided))))

    def entries(self, use: Use, wanted: Iterable[Library]) -> Iterator[Provided]:
        """Catalog entries that nothing links, where they exist."""
        for entry in wanted:
            if entry.distribution in self._installed:
                if found := self._from_installed(entry.distribution, entry.name, use, entry):
                    yield found
            elif entry.role == "preload" and entry in use.runtime.at(use.version):
                yield self._assumed(entry.distribution, entry.folder, entry.soname or entry.name, use, entry)

    def unused_providers(self) -> list[Finding]:
        used = {provided.distribution for provided in self.provided.values()}
        return [
            warning("pattern-unmatched", f"--provider {name} has no library that this wheel needs")
            if name in self._installed
            else error(
                "usage",
                f"--provider {name} is not installed",
                fix="install it, or name its environment with --python",
            )
            for name in self._providers
            if name not in used
        ]

    def _below(self, provided: Provided) -> Iterator[Provided]:
        use, entry = provided.use, provided.entry
        for name in provided.binary.elf.needed:
            siblings = [provided.distribution, *(use.runtime.distributions if use else self._providers)]
            if found := self._first_installed(siblings, name, use):
                yield found
        if use and entry:
            named = {*entry.opens, *entry.needs}
            # The catalog does not say who needs the support libraries in a distribution's side folders.
            side = () if provided.installed else use.runtime.distributions[entry.distribution].extra_folders
            wanted = [
                other
                for other in use.runtime.libraries
                if other.role != "driver"
                and (
                    other.name in named
                    or (other.folder in side and not other.generic and entry.folder not in side)
                )
            ]
            yield from self.entries(use, wanted)

    def _from_torch(self, torch: Use, name: str) -> Provided | None:
        if found := self._from_installed(TORCH, name, torch):
            return found
        entry = next((library for library in torch.runtime.libraries if library.name == name), None)
        is_bundled_by_torch = any(use.mode == "torch" and use.runtime.find(name) for use in self._uses)
        if not (entry or is_bundled_by_torch) or (TORCH in self._installed and entry and entry.generic):
            return None
        self._note_if_installed(TORCH, name)
        return self._assumed(TORCH, torch.runtime.libraries[0].folder, name, torch, entry)

    def _from_runtime(self, use: Use, name: str) -> Provided | None:
        entry = use.runtime.find(name)
        if use is self._torch:
            return None
        if found := self._first_installed(use.runtime.distributions, name, use):
            return found
        if (
            entry is None
            or not entry.distribution
            or (entry.generic and entry.distribution in self._installed)
        ):
            return None
        self._note_if_installed(entry.distribution, name)
        return self._assumed(entry.distribution, entry.folder, name, use, entry)

    def _note_if_installed(self, distribution: str, name: str) -> None:
        if installed := self._installed.get(distribution):
            cause = f"needs {name}, which the {distribution} {installed.version} in {installed.site} lacks"
            fix = "name the environment that it was built against with --python"
            if (finding := error("wrong-provider", cause, fix=fix)) not in self.findings:
                self.findings.append(finding)

    def _first_installed(self, distributions: Iterable[str], name: str, use: Use | None) -> Provided | None:
        for distribution in distributions:
            if found := self._from_installed(distribution, name, use):
                return found
        return None

    def _from_installed(
        self, distribution: str, name: str, use: Use | None, entry: Library | None = None
    ) -> Provided | None:
        """By file name, else by soname or unhashed name. With `entry`, by any name that it matches."""
        installed = self._installed.get(distribution)
        stem = name.partition(".so")[0]
        places = [place for place in (installed.libraries if installed else ()) if f"/{stem}" in f"/{place}"]
        for place in sorted(places, key=lambda place: posixpath.basename(place) != name):
            file_name = posixpath.basename(place)
            library = self._host.open(str(installed.libraries[place])) if installed else None
            names = (file_name, unhashed(file_name), library.elf.soname) if library else ()
            if library and (any(map(entry.matches, names)) if entry else name in names):
                entry = entry or (use.runtime.find(name) if use else None)
                return self._remember(place, library.elf, distribution, installed, use, entry)
        return None

    def _assumed(
        self, distribution: str, folder: str, name: str, use: Use | None, entry: Library | None
    ) -> Provided:
        elf = ElfFile(self._target, 0, (), (), soname=name)
        return self._remember(f"{folder}/{name}", elf, distribution, None, use, entry)

    def _remember(
        self,
        place: str,
        elf: ElfFile,
        distribution: str,
        installed: Distribution | None,
        use: Use | None,
        entry: Library | None,
    ) -> Provided:
        path = posixpath.normpath(f"{self._environment.site}/{place}")
        if path not in self._by_path:
            binary = Binary(path, f"{distribution}'s {posixpath.basename(place)}", elf)
            folder = posixpath.dirname(place) or "."
            self.provided[binary] = self._by_path[path] = Provided(
                binary, distribution, folder, installed, use, entry
            )
        return self._by_path[path]
