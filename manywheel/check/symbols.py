"""Whether the symbols and versions that a binary uses exist in what would be loaded with it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from manywheel.check.closure import Closure, Load
from manywheel.check.subject import Subject, is_module
from manywheel.elf.demangle import demangle
from manywheel.elf.facts import Import
from manywheel.findings import Finding, warning
from manywheel.loader.host import Host, SearchSettings
from manywheel.loader.layout import Binary
from manywheel.loader.platform import Platform
from manywheel.loader.policy import is_libpython, is_loader

_PYTHON_API = re.compile(r"_?(Py|PY|HPy|pypy_)")
_CXX_RUNTIME = re.compile(
    r"_Z(T[A-Z]|GV|Z|Th\w+?_|Tv\w+?_\w+?_)*P?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1|n[wa]|d[la]|D?[a-z]$)"
)
_IN_EVERY_PYTHON = ("libc.so.6", "libm.so.6")
# In scope under most interpreters and any C++ library, though a careless build may not link them.
_COMMONLY_LOADED = ("libpthread.so.0", "libdl.so.2", "libutil.so.1", "librt.so.1")
_NAMED = 5


class SymbolCheck:
    def __init__(self, subject: Subject, platform: Platform, closure: Closure) -> None:
        self._subject = subject
        self._closure = closure
        self._host = Host(platform, SearchSettings(sysroot=subject.options.sysroot), symbols="all")
        self._done: set[Binary] = set(closure.offers)

    def findings(self) -> Iterator[Finding]:
        """The entry points' loads come first, so each binary is judged at its highest severity."""
        for load in self._closure.loads:
            fresh = [binary for binary in load.mapped if binary not in self._done]
            self._done.update(fresh)
            yield from self._versions(load, fresh)
            # A program binds lazily, and a plugin gets symbols from its host: only imports bind all at once.
            uses_provider = any(binary in self._closure.offers for binary in load.mapped)
            if is_module(load.root) or (uses_provider and not load.root.elf.is_program):
                yield from self._symbols(load, fresh)

    def _versions(self, load: Load, binaries: Sequence[Binary]) -> Iterator[Finding]:
        for requester, name, library, _ in load.links:
            defined = library.elf.version_definitions if library and requester in binaries else ()
            lacking = [
                version for version in requester.elf.version_needs.get(name, ()) if version not in defined
            ]
            if library and defined and lacking:
                cause = f"needs version {', '.join(lacking)}, which {library.name} lacks"
                fix = "build against the library that users will have, or require a newer one"
                yield Finding("missing-version", load.severity, cause, requester.name, fix)

    def _symbols(self, load: Load, binaries: Sequence[Binary]) -> Iterator[Finding]:
        outside = {link.name for link in load.links if not link.found}
        if any(b.elf.exports is None for b in load.mapped) or not all(map(self._is_standard, outside)):
            return  # something in scope cannot be read, and might define anything
        known = {link.name: link.found for link in load.links if link.found}
        for binary in binaries:
            wanted = [s for s in binary.elf.imports if not s.weak and not _PYTHON_API.match(s.name)]
            # Versions from the system are the tag's business, and a missing version is reported already.
            wanted = [s for s in wanted if not s.library or s.version in _definitions(known.get(s.library))]
            missing = self._not_from_host(_undefined(wanted, load.mapped), outside)
            nowhere = _undefined(missing, [*self._subject.binaries, *self._closure.offers])
            if nowhere:
                yield from _report(binary, nowhere, load)
            elif missing:
                cause = f"uses {_listed(missing)}, which only a library that it does not link defines"
                yield warning("load-order", cause, file=binary.name, fix="link that library")

    def _is_standard(self, name: str) -> bool:
        return self._closure.is_hosts(name) and not any(map(name.startswith, self._subject.options.exclude))

    def _not_from_host(self, symbols: list[Import], outside: set[str]) -> list[Import]:
        if not symbols:
            return []
        names = sorted(n for n in {*outside, *_IN_EVERY_PYTHON} if not (is_loader(n) or is_libpython(n)))
        required = [self._host.find(name, []) for name in names]
        libraries = [b for b in (*required, *(self._host.find(name, []) for name in _COMMONLY_LOADED)) if b]
        libraries += [
            b for name in {n for b in libraries for n in b.elf.needed} if (b := self._host.find(name, []))
        ]
        left = _undefined(symbols, libraries)
        if all(required):
            return left
        # Without the system's libraries to read, only names that cannot be theirs are sure to be missing.
        return [s for s in left if s.library or (s.name.startswith("_Z") and not _CXX_RUNTIME.match(s.name))]


def _definitions(library: Binary | None) -> tuple[str, ...]:
    return library.elf.version_definitions if library else ()


def _undefined(symbols: list[Import], libraries: Sequence[Binary]) -> list[Import]:
    for library in libraries:
        if symbols and (exports := library.elf.exports) is not None and not library.elf.is_program:
            versions = library.elf.version_definitions
            symbols = [
                s
                for s in symbols
                if (f"{s.name}@{s.version}" if s.version and versions else s.name) not in exports
            ]
    return symbols


def _report(binary: Binary, symbols: list[Import], load: Load) -> Iterator[Finding]:
    linked = [link.found for link in load.links if link.requester is binary and link.found]
    searched = (
        f"it is not in {', '.join(library.name for library in linked)}"
        if linked
        else "it links no library but the system's"
    )
    others = [library for library in load.mapped if library is not binary]
    other_abi = [symbol for symbol in symbols[:100] if _exists_in_other_abi(symbol.name, others)]
    if other_abi:
        is_new = "cxx11" in other_abi[0].name
        cause = (
            f"was built for another C++ ABI than its libraries: it uses {_listed(other_abi)}, and {searched}"
        )
        yield Finding(
            "cxx-abi",
            load.severity,
            cause,
            binary.name,
            f"build it with -D_GLIBCXX_USE_CXX11_ABI={int(not is_new)}",
        )
    if rest := [symbol for symbol in symbols if symbol not in other_abi]:
        fix = "build against the version that the wheel requires, or link the library that defines it"
        yield Finding(
            "missing-symbol", load.severity, f"uses {_listed(rest)}, and {searched}", binary.name, fix
        )


def _exists_in_other_abi(symbol: str, libraries: Sequence[Binary]) -> bool:
    """The same qualified name, with std::string spelled the other way."""
    start = re.match(r"_Z(N[KR]?)?", symbol)
    end = start.end() if start else 0
    while start and (length := re.match(r"\d+", symbol[end:])):
        end += length.end() + int(length[0])
        if not start[1]:
            break
    if not start or end == start.end():
        return False
    exports = (name for library in libraries for name in library.elf.exports or ())
    namesakes = [name for name in exports if name.startswith(symbol[:end])]
    if any(
        ("cxx11" in name) == ("cxx11" in symbol) and ("Ss" in name) == ("Ss" in symbol) for name in namesakes
    ):
        return False
    pairs = ((symbol, name) if "cxx11" in symbol else (name, symbol) for name in namesakes)
    # The old string is spelled Ss, and a function that returns the new one gets a tag.
    return any(
        "cxx11" in new and "cxx11" not in old and ("Ss" in old or "B5cxx11" in new) for new, old in pairs
    )


def _listed(symbols: Sequence[Import]) -> str:
    names = [
        demangle(symbol.name) + (f"@{symbol.version}" if symbol.version else "")
        for symbol in symbols[:_NAMED]
    ]
    return "; ".join(names) + (f" and {len(symbols) - _NAMED} more" if len(symbols) > _NAMED else "")
