"""Which binary first asked for which. No question walks a whole chain, as one can be thousands deep."""

from __future__ import annotations

from typing import NamedTuple

from manywheel.loader.layout import Binary

_LINKS_SHOWN = 8


class _Place(NamedTuple):
    root: Binary
    depth: int
    searchers: tuple[Binary, ...]


class Lineage:
    def __init__(self) -> None:
        self.requesters: dict[Binary, Binary | None] = {}  # in the order of loading
        self._places: dict[Binary, _Place] = {}

    def add(self, binary: Binary, requester: Binary | None) -> bool:
        """False if it was there already."""
        if binary in self.requesters:
            return False
        self.requesters[binary] = requester
        root, depth, above = self._places[requester] if requester else _Place(binary, -1, ())
        kept = (other for other in above if other.elf.search_path and not _search_alike(other, binary))
        self._places[binary] = _Place(root, depth + 1, (*kept, binary))
        return True

    def root(self, binary: Binary) -> Binary:
        return self._places[binary].root

    def searchers(self, binary: Binary) -> tuple[Binary, ...]:
        """From the root down to the binary, without those whose search path adds nothing to a nearer one."""
        return self._places[binary].searchers

    def describe(self, binary: Binary) -> str:
        """As in `e.so -> liba.so`. A long chain is shown by its two ends."""
        root, depth, _ = self._places[binary]
        shown = [binary]
        while len(shown) < _LINKS_SHOWN and (requester := self.requesters[shown[-1]]):
            shown.append(requester)
        names = [link.name for link in reversed(shown)]
        if left_out := depth + 1 - len(shown):
            names[0:1] = [root.name, f"({left_out} more)"]
        return " -> ".join(names)


def _search_alike(one: Binary, other: Binary) -> bool:
    same_paths = one.elf.rpath == other.elf.rpath and one.elf.runpath == other.elf.runpath
    return same_paths and one.folder == other.folder
