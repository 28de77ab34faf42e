"""The libraries that a wheel's required distributions bring: read where installed, else from the catalog."""

from __future__ import annotations

import posixpath
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.catalog.runtimes import Library, Runtime
from manywheel.catalog.variants import TORCH
from manywheel.check.subject import Subject
from manywheel.deps.installed import Distribution, installed_distributions, site_folders
from manywheel.deps.layout import Binary
from manywheel.deps.policy import Platform
from manywheel.deps.torch import TorchBuild, relies_on_torch, torch_mismatch, wheel_variant
from manywheel.elf.image import DamagedElfError
from manywheel.elf.model import ElfFile
from manywheel.elf.read import read_elf_file
from manywheel.versions import applies
from manywheel.wheel.scan import requirements


@dataclass(frozen=True)
class Offer:
    binary: Binary
    distribution: str
    installed: Distribution | None
    comes_with_torch: bool  # `import torch` loads it
    is_in_catalog: bool


class Providers:
    def __init__(self, subject: Subject, platform: Platform) -> None:
        self._subject = subject
        self._platform = platform
        self._catalog = subject.options.catalog
        self._declared = [
            r for r in requirements(subject.inventory.identity.metadata) if self._applies(r, {""})
        ]
        self._installed: dict[str, Distribution] = {}
        self._required: dict[str, set[str]] = {}  # with the extras asked of each
        self._passed_over: dict[str, str] = {}  # installed here, and why it was not read
        self._offers: dict[str, list[Offer]] = {}

    def gather(self, outside: Iterable[str]) -> list[Offer]:
        """All that bears on these names, and on what those libraries need in turn."""
        waiting = deque(outside)
        if waiting:  # a self-contained wheel never looks at this machine's distributions
            self._walk_requirements(list(waiting))
        while waiting:
            name = waiting.popleft()
            if name not in self._offers:
                self._offers[name] = list(self._from_installed(name)) or list(self._from_catalog(name))
                waiting += (need for offer in self._offers[name] for need in offer.binary.elf.needed)
        return [offer for offers in self._offers.values() for offer in offers]

    def offers(self, name: str) -> list[Offer]:
        return self._offers.get(name, [])

    def requires(self, distribution: str) -> bool:
        return any(canonicalize_name(requirement.name) == distribution for requirement in self._declared)

    @property
    def unread(self) -> list[str]:
        """The required distributions that are not installed here in a build that fits."""
        return sorted(self._required.keys() - self._installed.keys())

    def how_to_read(self, distributions: Sequence[str]) -> str:
        reasons = [self._passed_over[name] for name in distributions if name in self._passed_over]
        return "; ".join(["name an environment that has the requirements with --python", *reasons])

    def has_read_folder(self, top: str) -> bool:
        """Whether a distribution that was read has libraries below that folder of site-packages."""
        return any(place.startswith(f"{top}/") for d in self._installed.values() for place in d.libraries)

    def is_optional(self, distribution: str, runtime: Runtime) -> bool:
        """Whether an extra of the wheel brings it."""
        declared = requirements(self._subject.inventory.identity.metadata)
        names = {canonicalize_name(r.name) for r in declared if "extra" in str(r.marker)}
        via = runtime.distributions[distribution].via
        return distribution in names or bool(via and canonicalize_name(Requirement(via).name) in names)

    def _walk_requirements(self, needed: Sequence[str]) -> None:
        links_torch = relies_on_torch(self._subject.project, needed, self._catalog)
        options = self._subject.options
        present = installed_distributions(site_folders(options.python, options.variables.get("VIRTUAL_ENV")))
        waiting = deque([*self._declared, *([Requirement(TORCH)] if links_torch else [])])
        while waiting:
            requirement = waiting.popleft()
            name = canonicalize_name(requirement.name)
            is_new = name not in self._required
            if name == self._subject.project or not (is_new or requirement.extras - self._required[name]):
                continue
            self._required.setdefault(name, set()).update(requirement.extras)
            if is_new and (found := present.get(name)):
                self._installed[name] = found
                if not requirement.specifier.contains(found.version, prereleases=True):
                    self._pass_over(found, f"{name}{requirement.specifier} is required")
                elif name == TORCH and (
                    why := torch_mismatch(
                        wheel_variant(self._subject.label, needed, self._catalog),
                        TorchBuild.read(str(found.version), found.site),
                    )
                ):
                    self._pass_over(found, str(why))
            if name in self._installed:
                extras = {"", *self._required[name]}
                waiting += (
                    r for r in requirements(self._installed[name].metadata) if self._applies(r, extras)
                )

    def _pass_over(self, found: Distribution, reason: str) -> None:
        self._installed.pop(found.name, None)
        self._passed_over[found.name] = f"{found.name} {found.version} is installed here, but {reason}"

    def _applies(self, requirement: Requirement, extras: set[str]) -> bool:
        python = self._subject.inventory.identity.name.cpython
        return applies(requirement, self._platform.architecture, python, extras)

    def _from_installed(self, name: str) -> Iterator[Offer]:
        stem = name.partition(".so")[0]
        for distribution in list(self._installed.values()):
            for place, path in distribution.libraries.items():
                if not posixpath.basename(place).startswith(stem):
                    continue
                try:
                    elf = read_elf_file(path, symbols="all")
                except DamagedElfError:
                    continue
                if elf and not self._platform.runs(elf):
                    self._pass_over(distribution, "it is for another platform than the wheel")
                elif elf and name in (path.name, elf.soname):
                    yield self._offer(place, elf, distribution.name, name)

    def _from_catalog(self, name: str) -> Iterator[Offer]:
        for runtime, library in self._catalog.matches(name):
            # A runtime that has no wheels reaches users inside torch.
            distribution = library.distribution or TORCH
            folder = library.folder or self._catalog.runtimes[TORCH].libraries[0].folder
            if distribution not in self._installed and self._is_required(distribution, runtime, library):
                elf = ElfFile(self._platform.target, 0, (), (), soname=name)
                yield self._offer(f"{folder}/{name}", elf, distribution, name)

    def _is_required(self, distribution: str, runtime: Runtime, library: Library) -> bool:
        facts = runtime.distributions.get(distribution)
        if facts is None:
            return distribution in self._required and (runtime.name == TORCH or not library.generic)
        if distribution in self._required:
            return True
        if facts.via and (via := Requirement(facts.via)).name in self._required:
            extras = self._required[via.name]
            if via.extras <= extras or "all" in extras:
                return True
        # Which runtime torch brings depends on its variant, which the wheel's own needs imply.
        has_torch = TORCH in self._required and facts.with_torch and not library.generic
        # Vendors' wheels require each other, but that can be seen only once they are installed.
        siblings = (other for other in runtime.libraries if other.distribution in self.unread)
        return has_torch or any(library.name in other.needs for other in siblings)

    def _offer(self, place: str, elf: ElfFile, distribution: str, name: str) -> Offer:
        path = posixpath.normpath(f"{self._subject.environment.site}/{place}")
        installed = self._installed.get(distribution)
        shown = f"{distribution} {installed.version}" if installed else distribution
        facts = [
            r.distributions[distribution]
            for r, _ in self._catalog.matches(name)
            if distribution in r.distributions
        ]
        with_torch = distribution == TORCH or any(entry.with_torch for entry in facts)
        binary = Binary(path, f"{posixpath.basename(place)} of {shown}", elf)
        return Offer(binary, distribution, installed, with_torch, bool(facts))
