"""Who needs which library, and where each will come from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from manywheel.deps.layout import Binary, is_portable
from manywheel.deps.search import Lineage


class Origin(Enum):
    WHEEL = "wheel"
    SYSTEM = "system"
    DRIVER = "driver"
    EXCLUDED = "excluded"
    INTERPRETER = "interpreter"
    PROVIDER = "provider"
    BUNDLED = "bundled"


class Need(NamedTuple):
    name: str
    origin: Origin
    target: Binary | None = None
    reason: str = ""
    folders: tuple[str, ...] = ()  # of a provider's library and of all that it needs in turn


@dataclass
class Bundle:
    """A file from this machine that goes into the wheel."""

    reason: str
    names: list[str] = field(default_factory=list)  # all that it was asked for by
    opened_as: list[str] = field(default_factory=list)  # names that must work for dlopen
    destination: str = ""  # its name in the wheel, if the caller chose one
    also_at: list[str] = field(default_factory=list)  # further names that the caller chose


@dataclass
class Graph:
    needs: dict[Binary, list[Need]] = field(default_factory=dict)
    bundles: dict[Binary, Bundle] = field(default_factory=dict)
    lineage: Lineage = field(default_factory=Lineage)
    opened: list[Binary] = field(default_factory=list)  # what any caller of dlopen must be able to find

    def describe_chain(self, binary: Binary) -> str:
        """A line to add to a finding about the binary; empty if nothing led to it."""
        return f"\nreached by {self.lineage.describe(binary)}" if self.lineage.requesters[binary] else ""

    def build_paths(self, binary: Binary) -> list[str]:
        """The entries of a wheel's binary that lead to the build machine."""
        entries = () if binary in self.bundles else binary.elf.search_path
        return [entry for entry in entries if entry and not is_portable(entry, binary.folder)]

    def closure(self, roots: Iterable[Binary]) -> set[Binary]:
        reached, waiting = set(), list(roots)
        while waiting:
            binary = waiting.pop()
            if binary not in reached:
                reached.add(binary)
                waiting += [need.target for need in self.needs.get(binary, ()) if need.target]
        return reached
