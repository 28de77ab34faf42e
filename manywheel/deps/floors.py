"""Work out, from the symbols that a wheel uses, the oldest version of each provider that it loads with.

NVIDIA keeps one soname for a whole major version, so the loader notices an old provider only by a symbol.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from manywheel.catalog.runtimes import version_key
from manywheel.catalog.system import LIBRARIES_WITH_DATED_SYMBOLS, first_version_with
from manywheel.catalog.variants import TORCH
from manywheel.deps.layout import Binary
from manywheel.deps.providers import ProvidedLibrary
from manywheel.deps.resolve import Graph
from manywheel.versions import overlap


class VersionFloor(NamedTuple):
    """The oldest version of a provider that a wheel loads with, and a symbol that shows it."""

    version: tuple[int, int]
    library: ProvidedLibrary
    symbol: str
    user: Binary

    def __str__(self) -> str:
        return ".".join(map(str, self.version))

    def is_ensured_by(self, required: Iterable[Requirement], label: str) -> bool:
        """Tell whether a wheel with these requirements and this label never gets an older provider."""
        allowed: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for requirement in required:
            allowed[canonicalize_name(requirement.name)] &= requirement.specifier
        runtime, name = self.library.runtime, self.library.distribution
        # The torch for a label pins that toolkit's libraries, and a metapackage those of its own version.
        labelled = runtime.version_in(label) if runtime else None
        if TORCH in allowed and labelled and version_key(labelled) >= self.version:
            return True
        via = runtime.distributions[name].via if runtime and name in runtime.distributions else ""
        pinning = [name, *([Requirement(via).name] if via else [])]
        older = SpecifierSet(f">={self.version[0]},<{self}")
        return not all(overlap(allowed[each], older) for each in pinning)


def version_floors(graph: Graph) -> dict[str, VersionFloor]:
    """Return the floor of each provider, by name, whose oldest version lacks a symbol that the wheel uses."""
    floors: dict[str, VersionFloor] = {}
    for need in graph.dependencies:
        if not (need.provider and need.file_name.startswith(LIBRARIES_WITH_DATED_SYMBOLS)):
            continue
        for symbol in need.requester.elf.imports:
            version = None if symbol.weak else first_version_with(need.file_name, symbol.name)
            known = floors.get(need.provider.distribution)
            if version and (not known or version > known.version):
                floor = VersionFloor(version, need.provider, symbol.name, need.requester)
                floors[need.provider.distribution] = floor
    return floors
