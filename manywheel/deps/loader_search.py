"""Simulate how glibc's or musl's dynamic loader searches for libraries, in a `Layout` and not on disk.

A `chain` is a sequence of binaries in which each one loaded the next. It ends with the binary that needs a
library. The earlier ones matter because their RPATHs may apply to that search.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from manywheel.deps.layout import Binary, Layout, voids_search_path

_LINKS_SHOWN = 8


class Link(NamedTuple):
    """The outcome of the search for one DT_NEEDED entry.

    If neither `found` nor `obstacle` is set, the real loader goes on to the system's folders.
    """

    requester: Binary
    name: str
    found: Binary | None = None
    obstacle: str = ""  # the path of a file of that name which is not a library: the loader fails there


class _Place(NamedTuple):
    root: Binary
    depth: int
    searchers: tuple[Binary, ...]


class Lineage:
    """A record of which binary first loaded which.

    Dependencies can nest very deeply, so no method walks all the way back to the root.
    """

    def __init__(self) -> None:
        self.requesters: dict[Binary, Binary | None] = {}  # in the order of loading
        self._places: dict[Binary, _Place] = {}

    def add(self, binary: Binary, requester: Binary | None) -> bool:
        """Record that `requester` loaded `binary`. Return False, and change nothing, if it is known."""
        if binary in self.requesters:
            return False
        self.requesters[binary] = requester
        root, depth, above = self._places[requester] if requester else _Place(binary, -1, ())
        kept = (other for other in above if other.elf.search_path and not _search_alike(other, binary))
        self._places[binary] = _Place(root, depth + 1, (*kept, binary))
        return True

    def root(self, binary: Binary) -> Binary:
        """Return the module, program or plugin whose load brought this binary in."""
        return self._places[binary].root

    def searchers(self, binary: Binary) -> tuple[Binary, ...]:
        """Return the binaries that led to loading this one, from the root down to the binary itself.

        Those whose RPATH adds nothing to the search are left out.
        """
        return self._places[binary].searchers

    def reached_by(self, binary: Binary) -> str:
        """Return a line for a finding, such as `reached by e.so -> liba.so`. It is empty for a root."""
        root, depth, _ = self._places[binary]
        shown = [binary]
        while len(shown) < _LINKS_SHOWN and (requester := self.requesters[shown[-1]]):
            shown.append(requester)
        names = [link.name for link in reversed(shown)]
        if left_out := depth + 1 - len(shown):
            names[0:1] = [root.name, f"({left_out} more)"]
        return f"\nreached by {' -> '.join(names)}" if depth else ""


class Process:
    """One simulated process, with no LD_LIBRARY_PATH. A library that it has loaded stays loaded."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._by_name: dict[str, Binary | None] = {}
        self.lineage = Lineage()
        self.loaded_by = self.lineage.requesters

    def open(self, root: Binary, skip: Callable[[Binary], bool] | None = None) -> list[Link]:
        """Simulate dlopen or execve of `root`, and return each search in the loader's breadth-first order.

        A library for which `skip` is true is loaded, but its own dependencies are not.
        """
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
                    if link.found and self._map(link.found, requester) and not (skip and skip(link.found)):
                        waiting.append(link.found)
                links.append(link)
        return links

    def search(self, requester: Binary, name: str) -> Link:
        """Search the requester's own and inherited paths, ignoring what is already loaded."""
        return find_inherited(self._layout, self.lineage.searchers(requester), name)

    def _map(self, binary: Binary, requester: Binary | None) -> bool:
        if not self.lineage.add(binary, requester):
            return False
        if binary.elf.soname and self._layout.libc == "glibc":  # musl knows a file by the name searched for
            self._by_name.setdefault(binary.elf.soname, binary)
        return True


def find_by_own_path(layout: Layout, requester: Binary, name: str) -> Link:
    """Search only the requester's own RPATH or RUNPATH, so the result does not depend on what loaded it."""
    return find(layout, requester, name, own_search_path(requester, layout.libc))


def find_inherited(layout: Layout, chain: Sequence[Binary], name: str) -> Link:
    """Search for a library in a binary's own search path and in those that it inherits.

    `chain` ends with the binary that needs the library. The earlier ones loaded that binary, so their RPATHs
    may apply.
    """
    lenders = path_lenders(chain, layout.libc)
    return find(layout, chain[-1], name, (e for b in lenders for e in own_search_path(b, layout.libc)))


def find(layout: Layout, requester: Binary, name: str, search_path: Iterable[tuple[str, str]]) -> Link:
    """Search for one library. `search_path` pairs each entry with the folder that its $ORIGIN stands for."""
    if "/" in name and layout.libc == "musl":  # musl does not expand $ORIGIN in DT_NEEDED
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


def path_lenders(chain: Sequence[Binary], libc: str) -> list[Binary]:
    """Return the binaries whose search paths the loader uses for the last one in `chain`, nearest first.

    With glibc, a RUNPATH applies to its own file alone, and an RPATH also to everything below it that has
    no RUNPATH. musl treats both like an RPATH.
    """
    if libc == "musl":
        return list(reversed(chain))
    if chain and chain[-1].elf.runpath is not None:
        return [chain[-1]]
    return [binary for binary in reversed(chain) if binary.elf.runpath is None]


def own_search_path(binary: Binary, libc: str) -> list[tuple[str, str]]:
    """Return a binary's RPATH or RUNPATH in the form that `find` takes."""
    entries = binary.elf.search_path
    if libc == "musl" and any(voids_search_path(entry, libc) for entry in entries):
        return []
    return [(entry, binary.folder) for entry in entries]


def missing_versions(requester: Binary, name: str, library: Binary) -> list[str]:
    """List the symbol versions that `requester` needs from `name` and that `library` lacks.

    As in the loader, a library with no versions at all is accepted.
    """
    defined = library.elf.version_definitions
    needed = requester.elf.version_needs.get(name, ()) if defined else ()
    return [version for version in needed if version not in defined]


def _search_alike(one: Binary, other: Binary) -> bool:
    same_paths = one.elf.rpath == other.elf.rpath and one.elf.runpath == other.elf.runpath
    return same_paths and one.folder == other.folder
