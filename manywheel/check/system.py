"""The symbols that a user's system supplies, as far as this machine or a sysroot can tell."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from manywheel.check.options import CheckOptions
from manywheel.device.drivers import driver_api
from manywheel.elf.facts import Import
from manywheel.findings import Finding, note
from manywheel.loader.host import Host, SearchSettings
from manywheel.loader.layout import Binary
from manywheel.loader.platform import Platform
from manywheel.loader.policy import is_libpython, is_loader

_CXX_RUNTIME = re.compile(
    r"_Z(T[A-Z]|GV|Z|Th\w+?_|Tv\w+?_\w+?_)*P?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1|n[wa]|d[la]|D?[a-z]$)"
)
# In scope under most interpreters and any C++ library, though a careless build may not link them.
_COMMONLY_LOADED = ("libpthread.so.0", "libdl.so.2", "libutil.so.1", "librt.so.1")


class Lookup(NamedTuple):
    missing: list[Import]
    unread: list[str]  # the libraries that were given the benefit of the doubt for some symbol


class System:
    def __init__(self, platform: Platform, options: CheckOptions) -> None:
        self._platform = platform
        self._options = options
        is_musl = platform.libc == "musl"
        self._in_every_python = (
            (f"libc.musl-{platform.architecture}.so.1",) if is_musl else ("libc.so.6", "libm.so.6")
        )
        self._host = Host(platform, SearchSettings(sysroot=options.sysroot), symbols="all")
        self._ignores_sysroot = bool(options.sysroot) and not self._host.find(self._in_every_python[0], [])
        if self._ignores_sysroot:
            self._host = Host(platform, SearchSettings(), symbols="all")

    def findings(self) -> Iterator[Finding]:
        if self._ignores_sysroot:
            wanted = f"{self._platform.libc} for {self._platform.architecture}"
            cause = f"--sysroot {self._options.sysroot} has no {wanted}, so it was not used for this wheel"
            yield note("sysroot-ignored", cause, fix=f"name a root folder that has {wanted}")

    def look_up(self, symbols: list[Import], linked: Collection[str]) -> Lookup:
        if not symbols:
            return Lookup([], [])
        names = {n for n in (*linked, *self._in_every_python) if not (is_loader(n) or is_libpython(n))}
        drivers = set(filter(self._options.catalog.is_driver, names))
        found = {name: self._find(name) for name in sorted(names - drivers)}
        libraries = [b for b in (*found.values(), *map(self._find, _COMMONLY_LOADED)) if b]
        libraries += filter(None, map(self._find, {n for b in libraries for n in b.elf.needed}))
        left = undefined(symbols, libraries)
        unread = []
        for name in sorted(drivers) + [name for name, library in found.items() if not library]:
            if excused := {symbol for symbol in left if _may_define(name, symbol)}:
                left = [symbol for symbol in left if symbol not in excused]
                unread.append(name)
        return Lookup(left, unread)

    def _find(self, name: str) -> Binary | None:
        return self._host.find(name.rpartition("/")[2], [])


def undefined(symbols: list[Import], libraries: Sequence[Binary]) -> list[Import]:
    for library in libraries:
        if symbols and (exports := library.elf.exports) is not None:
            versions = library.elf.version_definitions
            symbols = [
                s
                for s in symbols
                if (f"{s.name}@{s.version}" if s.version and versions else s.name) not in exports
            ]
    return symbols


def _may_define(library: str, symbol: Import) -> bool:
    """By the names alone. Of C++ names, a system has only those of the language's runtime."""
    if symbol.library:
        return False
    if api := driver_api(library):
        return api.has(symbol.name)
    return not symbol.name.startswith("_Z") or bool(_CXX_RUNTIME.match(symbol.name))
