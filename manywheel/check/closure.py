"""Loading every binary cold, from the wheel, its required distributions, the policy and the driver."""

from __future__ import annotations

import functools
from collections import deque
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from manywheel.check.providers import Offer, Providers
from manywheel.check.sources import Sources
from manywheel.check.subject import Subject
from manywheel.deps.layout import Binary, Layout
from manywheel.deps.policy import Platform, is_libpython
from manywheel.deps.roles import is_entry_point, is_module
from manywheel.deps.search import Lineage, Link, Process
from manywheel.deps.torch import relies_on_torch
from manywheel.findings import Severity

_TORCH_FIRST = "`import torch` comes first"
_PRELOAD_FIRST = "the package's preload comes first"


@dataclass(frozen=True)
class Load:
    """What one import, run or dlopen would map."""

    root: Binary
    links: list[Link]
    mapped: list[Binary]
    severity: Severity  # of a fault in it


class Unmet(NamedTuple):
    load: Load
    link: Link
    lineage: Lineage  # of that load


class Closure:
    def __init__(self, subject: Subject, platform: Platform) -> None:
        self._subject = subject
        self._catalog = subject.options.catalog
        self._policy = platform.policies[-1]
        self._own = set(subject.binaries)
        libraries = [binary for binary in reversed(subject.binaries) if not binary.elf.is_program]
        self.by_name = {b.elf.soname: b for b in libraries} | {b.file_name: b for b in libraries}
        self.needed = {name for binary in self._own for name in binary.elf.needed}
        self.sources = Sources(subject)
        self.providers = Providers(subject, platform)
        # torch loads its own copy of a runtime first, whatever the wheel holds under that soname.
        outside = (name for name in self.needed if name not in self.by_name or self._catalog.matches(name))
        offers = self.providers.gather(sorted(name for name in outside if not self._is_hosts(name)))
        self.offers = {offer.binary: offer for offer in offers}
        offered = {binary.path: binary for binary in self.offers}
        self.layout = Layout({**offered, **_installed_files(subject, platform)}, platform.libc)
        self.assumed: dict[str, dict[str, None]] = {}  # each assumption, and the files that rest on it
        self.unmet: dict[tuple[Binary, str], Unmet] = {}
        self.met_by_order_alone: dict[tuple[Binary, str], Link] = {}
        self.loads = self._load_all()

    def is_systems(self, name: str) -> bool:
        """Whether it comes with the operating system, the driver or the interpreter."""
        return self._policy.allows_library(name) or self._catalog.is_driver(name) or is_libpython(name)

    @functools.cached_property
    def essential(self) -> set[Binary]:
        """The entry points, and all that they link."""
        return {binary for load in self.loads if load.severity == "error" for binary in load.mapped}

    def _is_hosts(self, name: str) -> bool:
        return self.is_systems(name) or any(fnmatchcase(name, g) for g in self._subject.options.exclude)

    def _load_all(self) -> list[Load]:
        """Entry points first. What another file links is judged as part of that load."""
        loads = []
        mapped: set[Binary] = set()
        order = sorted(self._own, key=lambda b: (not is_entry_point(b), b.file_name in self.needed, b.path))
        for root in order:
            if root not in mapped or is_module(root):
                loads.append(self._load(root))
                mapped.update(loads[-1].mapped)
        return loads

    def _load(self, root: Binary) -> Load:
        process = Process(self.layout)
        load = Load(root, [], [], "error" if is_entry_point(root) else "warning")
        waiting = deque(process.open(root))
        while waiting:
            link = waiting.popleft()
            need = link.requester, link.name
            if link.found and link.requester in self._own and not process.search(*need).found:
                self.met_by_order_alone.setdefault(need, link)
            elif not link.found and not self._is_hosts(link.name):
                if offer := self._loaded_before(root, link, process):
                    link = link._replace(found=offer.binary)
                    waiting += process.open(offer.binary)
                elif link.requester in self._own or self.providers.offers(link.name):
                    self.unmet.setdefault(need, Unmet(load, link, process.lineage))
            load.links.append(link)
        load.mapped.extend(process.loaded_by)
        return load

    def _loaded_before(self, root: Binary, link: Link, process: Process) -> Offer | None:
        if root.elf.is_program:  # no Python code runs before it
            return None
        for offer in self.providers.offers(link.name):
            is_preloaded = self.sources.preloads(link.name)
            if is_preloaded or (offer.comes_with_torch and self._follows_torch(process)):
                assumption = _PRELOAD_FIRST if is_preloaded else _TORCH_FIRST
                self.assumed.setdefault(assumption, {})[root.name] = None
                return offer
        return None

    def _follows_torch(self, process: Process) -> bool:
        needed = (name for binary in process.loaded_by for name in binary.elf.needed)
        return relies_on_torch(self._subject.project, needed, self._catalog)


def _installed_files(subject: Subject, platform: Platform) -> dict[str, Binary | None]:
    """None stops a search. glibc passes over a library for another processor, so that stays a binary."""
    files: dict[str, Binary | None] = {}
    for name, file in subject.inventory.files.items():
        path = subject.environment.path_of(name)
        files[path] = None
        if file.elf and file.elf.target != platform.target and platform.libc == "glibc":
            files[path] = Binary(path, name, file.elf)
    return files | {binary.path: binary for binary in subject.binaries}
