"""glibc's or musl's search for libraries, run over a layout instead of a disk."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from manywheel.deps.layout import Binary, Layout, voids_search_path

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


class Link(NamedTuple):
    """One DT_NEEDED entry and its outcome. With neither outcome, the search goes on in the host."""

    requester: Binary
    name: str
    found: Binary | None = None
    obstacle: str = ""  # a file of that name that is no library: the loader stops at it


class Process:
    """One process, with no LD_LIBRARY_PATH. What it has loaded stays loaded."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._by_name: dict[str, Binary | None] = {}
        self.lineage = Lineage()
        self.loaded_by = self.lineage.requesters

    def open(self, root: Binary) -> list[Link]:
        """dlopen or execute `root`. Needs are met breadth first."""
        links = []
        waiting = deque([root] if self._map(root, None) else [])
        while waiting:
            requester = waiting.popleft()
            for name in requester.elf.needed:
                if name in self._by_name:
                    link = Link(requester, name, self._by_name[name])
                else:
                    link = self.search(requester, name)
                    if "/" not in name:
                        self._by_name[name] = link.found
                    if link.found and self._map(link.found, requester):
                        waiting.append(link.found)
                links.append(link)
        return links

    def search(self, requester: Binary, name: str) -> Link:
        """What the paths alone give, whatever is loaded already."""
        libc = self._layout.libc
        lenders = path_lenders(self.lineage.searchers(requester), libc)
        path = (entry for lender in lenders for entry in own_search_path(lender, libc))
        return find(self._layout, requester, name, path)

    def _map(self, binary: Binary, requester: Binary | None) -> bool:
        if not self.lineage.add(binary, requester):
            return False
        if binary.elf.soname and self._layout.libc == "glibc":  # musl knows a file by the name searched for
            self._by_name.setdefault(binary.elf.soname, binary)
        return True


def path_lenders(chain: Sequence[Binary], libc: str) -> list[Binary]:
    """Those whose search paths serve the last of a chain of loads, nearest first.

    With glibc, a RUNPATH serves its own file alone, and an RPATH also all below it that have no RUNPATH.
    musl treats both like an RPATH.
    """
    if libc == "musl":
        return list(reversed(chain))
    if chain and chain[-1].elf.runpath is not None:
        return [chain[-1]]
    return [binary for binary in reversed(chain) if binary.elf.runpath is None]


def own_search_path(binary: Binary, libc: str) -> list[tuple[str, str]]:
    entries = binary.elf.search_path
    if any(voids_search_path(entry, libc) for entry in entries):
        return []
    return [(entry, binary.folder) for entry in entries]


def find(layout: Layout, requester: Binary, name: str, search_path: Iterable[tuple[str, str]]) -> Link:
    """`search_path` pairs each entry with the folder that its $ORIGIN stands for."""
    if "/" in name and layout.libc == "musl":  # it leaves $ORIGIN in a needed name as it is
        return Link(requester, name)
    if "/" in name:
        paths: Iterable[str | None] = [layout.follow(name, requester.folder)]
    else:
        paths = (
            f"{folder}/{name}" for entry, origin in search_path if (folder := layout.follow(entry, origin))
        )
    for path in paths:
        if path is not None and path in layout.files:
            binary = layout.files[path]
            if binary is None:
                return Link(requester, name, obstacle=path)
            if binary.elf.target == requester.elf.target:
                return Link(requester, name, binary)
    return Link(requester, name)


def find_cold(layout: Layout, requester: Binary, name: str) -> Link:
    """What the file finds by its own search path, whatever loads it."""
    return find(layout, requester, name, own_search_path(requester, layout.libc))


def missing_versions(requester: Binary, name: str, library: Binary) -> list[str]:
    """Those needed from `name` that the library lacks. One with no versions at all is accepted."""
    defined = library.elf.version_definitions
    needed = requester.elf.version_needs.get(name, ()) if defined else ()
    return [version for version in needed if version not in defined]
