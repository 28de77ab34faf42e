"""Whether the symbols and versions that a binary uses exist in what would be loaded with it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from manywheel.catalog.drivers import driver_api
from manywheel.check.closure import Closure, Load
from manywheel.check.heuristics import earlier_loader
from manywheel.check.subject import Subject
from manywheel.deps.host import Host, SearchSettings
from manywheel.deps.layout import Binary
from manywheel.deps.policy import Platform, is_libpython, is_loader
from manywheel.deps.roles import is_entry_point, is_module
from manywheel.deps.search import missing_versions
from manywheel.elf.demangle import demangle
from manywheel.elf.model import Import
from manywheel.findings import Finding, note, warning
from manywheel.options.check import CheckOptions
from manywheel.text import first_few

_NAMED = 5


def undefined_findings(binary: Binary, symbols: list[Import], load: Load) -> Iterator[Finding]:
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
            f"was built for another C++ ABI than its libraries: it uses {listed(other_abi)}, and {searched}"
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
            "missing-symbol", load.severity, f"uses {listed(rest)}, and {searched}", binary.name, fix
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


def listed(symbols: Sequence[Import]) -> str:
    names = [
        demangle(symbol.name) + (f"@{symbol.version}" if symbol.version else "")
        for symbol in symbols[:_NAMED]
    ]
    return "; ".join(names) + (f" and {len(symbols) - _NAMED} more" if len(symbols) > _NAMED else "")


# The symbols that a user's system supplies, as far as this machine or a sysroot can tell.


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


_PYTHON_API = re.compile(r"_?(Py|PY|HPy|pypy_)")


class _Gap(NamedTuple):
    """A reason why symbols go unchecked."""

    cause: str
    fix: str = ""


_NO_ENTRY_POINT = _Gap("the symbols of {files} were not checked: no extension module or script links that")
_NOT_FOUND = _Gap("the symbols of {files} were not checked, since any may be in {libraries}")
_DRIVER = _Gap("some symbols of {files} were taken to be in the driver's {libraries}")
_NO_SYSTEM = _Gap(
    "some symbols of {files} were not checked, since there is no {libraries} for its platform here",
    "name a root folder that has the system's libraries with --sysroot",
)


class SymbolCheck:
    def __init__(self, subject: Subject, platform: Platform, closure: Closure) -> None:
        self._subject = subject
        self._closure = closure
        self._system = System(platform, subject.options)
        self._gaps: dict[_Gap, tuple[set[str], set[str]]] = {}  # with the files and the libraries

    def findings(self) -> Iterator[Finding]:
        """Each binary is judged once: at its highest severity, and in an import rather than a script."""
        done: set[Binary] = set(self._closure.offers)
        loads = sorted(self._closure.loads, key=lambda x: (x.severity != "error", not is_module(x.root)))
        for load in loads:
            fresh = [binary for binary in load.mapped if binary not in done]
            done.update(fresh)
            yield from self._versions(load, fresh)
            yield from self._symbols(load, fresh)
        yield from self._system.findings()
        for gap, (files, libraries) in self._gaps.items():
            cause = gap.cause.format(
                files=first_few(sorted(files), 1), libraries=first_few(sorted(libraries))
            )
            yield note("symbols-not-checked", cause, fix=gap.fix)

    def _versions(self, load: Load, binaries: Sequence[Binary]) -> Iterator[Finding]:
        for requester, name, library, _ in load.links:
            if library and requester in binaries and (lacking := missing_versions(requester, name, library)):
                cause = f"needs version {', '.join(lacking)}, which {library.name} lacks"
                fix = "build against the library that users will have, or require a newer one"
                yield Finding("missing-version", load.severity, cause, requester.name, fix)

    def _symbols(self, load: Load, binaries: Sequence[Binary]) -> Iterator[Finding]:
        offers = [self._closure.offers[binary] for binary in load.mapped if binary in self._closure.offers]
        if not all(offer.installed for offer in offers):
            return  # provider-not-read says so
        known = {link.name: link.found for link in load.links if link.found}
        outside = {link.name for link in load.links if not link.found}
        not_found = [name for name in outside if not self._closure.is_systems(name)]
        # A plugin gets symbols from whatever opens it, unless that is the provider that it links.
        is_judged = (
            is_module(load.root) or is_entry_point(load.root) or (offers and not load.root.elf.is_program)
        )
        for binary in binaries:
            wanted = (s for s in binary.elf.imports if _is_judged(s, known))
            if not_found or not is_judged:
                if any(wanted):
                    self._leave(_NOT_FOUND if is_judged else _NO_ENTRY_POINT, binary, not_found)
                continue
            # A program defines the variables that it copies in, but the originals must exist too.
            scope = [other for other in load.mapped if other is not binary]
            missing, unread = self._system.look_up(undefined(list(wanted), scope), outside)
            for name in unread:
                self._leave(
                    _DRIVER if self._subject.options.catalog.is_driver(name) else _NO_SYSTEM, binary, [name]
                )
            if missing:
                yield from self._explain(binary, missing, load)

    def _leave(self, gap: _Gap, binary: Binary, libraries: Iterable[str]) -> None:
        files, names = self._gaps.setdefault(gap, (set(), set()))
        files.add(binary.name)
        names.update(libraries)

    def _explain(self, binary: Binary, missing: list[Import], load: Load) -> Iterator[Finding]:
        unlinked = [b for b in (*self._subject.binaries, *self._closure.offers) if b not in load.mapped]
        definers = [b for b in unlinked if not b.elf.is_program and undefined(missing, [b]) != missing]
        if nowhere := undefined(missing, definers):
            yield from undefined_findings(binary, nowhere, load)
            return
        loaded = [library for library in definers if self._may_be_loaded(library, binary, load)]
        if stranded := undefined(missing, loaded):
            names = first_few(b.name for b in definers if undefined(stranded, [b]) != stranded)
            cause = f"uses {listed(stranded)}, defined only in {names}, which nothing links or loads for it"
            yield Finding("missing-symbol", load.severity, cause, binary.name, "link that library")
        else:
            names = first_few(library.name for library in loaded)
            cause = f"uses {listed(missing)}, defined only in {names}, which it does not link"
            yield warning("load-order", cause, file=binary.name, fix="link that library")

    def _may_be_loaded(self, library: Binary, user: Binary, load: Load) -> bool:
        if load.root.elf.is_program:  # it binds lazily, so it may never call that part of a library
            return user is not load.root
        if library in self._closure.offers or self._closure.sources.preloads(library.file_name):
            return True
        openers = (b for b in self._closure.essential if b.elf.opens_libraries and b not in load.mapped)
        return bool(earlier_loader(self._closure, load, library)) or any(
            self._subject.holds(opener.name, library.file_name.partition(".")[0]) for opener in openers
        )


def _is_judged(symbol: Import, known: dict[str, Binary]) -> bool:
    """Versions from the system are the tag's business, and a missing version is reported already."""
    if symbol.library:
        library = known.get(symbol.library)
        return bool(not symbol.weak and library and symbol.version in library.elf.version_definitions)
    return not symbol.weak and not _PYTHON_API.match(symbol.name)
