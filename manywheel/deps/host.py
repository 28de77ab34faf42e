"""Find libraries on the machine that built the wheel, or in a sysroot for another architecture."""

from __future__ import annotations

import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from manywheel.deps.layout import ORIGIN, Binary, expand_origin
from manywheel.deps.loader_search import path_lenders
from manywheel.deps.policy import Platform
from manywheel.elf.image import DamagedElfError
from manywheel.elf.model import ElfFile, triplet_of
from manywheel.elf.read import read_elf_file
from manywheel.errors import FaultError

_MOST_LINKS = 40
_LIB_TOKEN = re.compile(r"\$(?:LIB(?!\w)|\{LIB\})")
_PLATFORM_TOKEN = re.compile(r"\$(?:PLATFORM(?!\w)|\{PLATFORM\})")


class SearchSettings(NamedTuple):
    """Where to look for libraries, in addition to the binaries' own RPATHs and RUNPATHs."""

    library_path: tuple[str, ...] = ()  # takes the place of LD_LIBRARY_PATH
    system_folders: tuple[str, ...] | None = None  # replaces ld.so.conf and the default folders
    sysroot: str = ""

    @property
    def root(self) -> str:
        """The sysroot as a prefix for absolute paths, or an empty string if there is no sysroot."""
        return os.path.realpath(self.sysroot).rstrip("/") if self.sysroot else ""


class Host:
    """Finds and reads this machine's libraries for one platform.

    In each `Binary` that it returns, `path` is where the file was first found, and `name` is its real path.
    """

    def __init__(self, platform: Platform, settings: SearchSettings) -> None:
        self._platform = platform
        self._settings = settings
        self.sysroot = settings.root
        self.library_path = settings.library_path
        # Many binaries name the same few folders.
        self._resolved: Callable[[str], str] = functools.cache(os.path.realpath)
        self._opened: dict[str, Binary | None] = {}
        self.passed_over: dict[str, str] = {}  # by file name, why a file that was found could not be used

    def find(self, name: str, chain: Sequence[Binary], more_folders: Iterable[str] = ()) -> Binary | None:
        """Search for a library as ld.so would, and return None if it is not found.

        `chain` ends with the binary that needs the library. The earlier ones loaded that binary, so their
        RPATHs may apply. `more_folders` are searched just before the system's folders.
        """
        if "/" in name:
            by_path = next(filter(None, map(self.open, self._places(name, chain[-1]))), None)
            return by_path or self.find(os.path.basename(name), chain, more_folders)
        return self.find_in(
            name, itertools.chain(self._build_folders(chain), more_folders, self.system_folders)
        )

    def find_for_dlopen(self, name: str, binaries: Iterable[Binary]) -> Binary | None:
        """Search for a library as `dlopen(name)` would, if any of these binaries called it."""
        chains = [[binary] for binary in binaries if binary.elf.opens_libraries]
        return next(filter(None, (self.find(name, chain) for chain in [*chains, []])), None)

    def find_in(self, name: str, folders: Iterable[str]) -> Binary | None:
        """Return the first usable library of this name in these folders."""
        return next(filter(None, (self.open(os.path.join(folder, name)) for folder in folders)), None)

    def open(self, path: str, *, programs: bool = False) -> Binary | None:
        """Read a library, or also a program if `programs` is set. Return None for any other file."""
        real = self.real_path(path)
        if not os.path.isfile(real):
            return None
        if real not in self._opened:
            try:
                elf = read_elf_file(real, symbols="all")
            except DamagedElfError as damage:
                raise FaultError.of("damaged-elf", f"is damaged: {damage}", file=real) from None
            if objection := self._objection(real, elf):
                self.passed_over.setdefault(os.path.basename(path), f"{path} {objection}")
            self._opened[real] = Binary(os.path.abspath(path), real, elf) if elf and not objection else None
        binary = self._opened[real]
        return binary if binary and (programs or not binary.elf.is_program) else None

    def real_path(self, path: str) -> str:
        """Resolve symbolic links. Inside a sysroot, an absolute link starts at the sysroot."""
        if not self.sysroot or not os.path.abspath(path).startswith(f"{self.sysroot}/"):
            return self._resolved(path)
        for _ in range(_MOST_LINKS):
            if not os.path.islink(path):
                break
            link = os.readlink(path)
            path = self.sysroot + link if os.path.isabs(link) else os.path.join(os.path.dirname(path), link)
        return os.path.realpath(path)

    @functools.cached_property
    def system_folders(self) -> list[str]:
        """The folders that the loader searches last: those of ld.so.conf, and the default ones."""
        if self._settings.system_folders is not None:
            return list(self._settings.system_folders)
        if self._platform.libc == "musl":
            lists = sorted(glob.glob(f"{glob.escape(self.sysroot)}/etc/ld-musl-*.path"))
            folders = [f for path in lists for line in _lines(path) for f in line.split(":")]
            folders = folders or ["/lib", "/usr/local/lib", "/usr/lib"]
        else:
            folders = list(self._configured_folders("/etc/ld.so.conf", set()))
            folders += [f"{top}/{lib}" for lib in self._lib_names for top in ("", "/usr")]
        return [self.sysroot + folder for folder in dict.fromkeys(folders)]

    def is_system_folder(self, folder: str) -> bool:
        """Tell whether the loader searches this folder by default."""
        return self._resolved(folder) in self._real_system_folders

    @functools.cached_property
    def _real_system_folders(self) -> set[str]:
        return set(map(os.path.realpath, self.system_folders))

    def _objection(self, path: str, elf: ElfFile | None) -> str:
        if elf is None or not elf.is_dynamic:
            return "is not a shared library"
        if not self._platform.runs(elf):
            return f"is for {elf.architecture}" + (f" with {elf.libc}" if elf.libc else "")
        if os.path.basename(os.path.dirname(path)) == "stubs":
            return "is a stub for linking, with no code"
        return ""

    @property
    def _lib_names(self) -> tuple[str, ...]:
        """The names that Linux distributions give to the folder of this architecture's libraries."""
        architecture = self._platform.architecture
        multiarch = triplet_of(architecture)
        return f"lib/{multiarch}", "lib64", "lib"

    def _build_folders(self, chain: Sequence[Binary]) -> Iterator[str]:
        """Yield the folders of the RPATHs, RUNPATHs and LD_LIBRARY_PATH, in the loader's order.

        glibc searches an RPATH before LD_LIBRARY_PATH, and a RUNPATH after it. musl searches both after it.
        """
        libc = self._platform.libc
        is_rpath = libc == "glibc" and bool(chain) and chain[-1].elf.runpath is None
        if not is_rpath:
            yield from self.library_path
        for binary in path_lenders(chain, libc):
            for entry in binary.elf.search_path:
                yield from self._places(entry, binary)
        if is_rpath:
            yield from self.library_path

    def _places(self, entry: str, binary: Binary) -> list[str]:
        if not entry:  # it means the current folder, which is never what the build intended
            return []
        entry = _PLATFORM_TOKEN.sub(self._platform.architecture, entry)
        # What $LIB stands for is compiled into each distribution's loader, so all the usual ones are tried.
        spellings = list(dict.fromkeys(_LIB_TOKEN.sub(name, entry) for name in self._lib_names))
        if ORIGIN.match(entry):
            return [expand_origin(spelling, binary.folder) for spelling in spellings]
        if self.sysroot and os.path.isabs(entry):  # a cross build's paths may name either root
            return [root + spelling for root in (self.sysroot, "") for spelling in spellings]
        return spellings

    def _configured_folders(self, path: str, seen: set[str]) -> Iterator[str]:
        if (real := os.path.realpath(self.sysroot + path)) in seen:
            return
        seen.add(real)
        for line in _lines(self.sysroot + path):
            keyword, *patterns = line.split()
            if keyword != "include":
                yield from [line] if line.startswith("/") else []
                continue
            for pattern in patterns:
                found = glob.glob(glob.escape(self.sysroot) + os.path.join(os.path.dirname(path), pattern))
                for included in sorted(name.removeprefix(self.sysroot) for name in found):
                    yield from self._configured_folders(included, seen)


def _lines(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return [text for line in file if (text := re.split("[#\0]", os.fsdecode(line))[0].strip())]
    except OSError:
        return []
