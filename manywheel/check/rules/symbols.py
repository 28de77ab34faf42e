"""Check that every symbol and symbol version that a binary uses is defined by something loaded with it."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from manywheel.catalog.drivers import driver_api
from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.heuristics import earlier_loader
from manywheel.deps.host import Host, SearchSettings
from manywheel.deps.layout import Binary
from manywheel.deps.load_simulation import Load
from manywheel.deps.loader_search import Link, missing_versions
from manywheel.deps.origins import Origin, Rules, external_origin
from manywheel.deps.policy import is_libpython, is_loader
from manywheel.elf.demangle import demangle
from manywheel.elf.model import Import
from manywheel.findings import Finding, Severity, note, warning
from manywheel.text import first_few

_PYTHON_API = re.compile(r"_?(Py|PY|HPy|pypy_)")
_CXX_RUNTIME = re.compile(
    r"_Z(T[A-Z]|GV|Z|Th\w+?_|Tv\w+?_\w+?_)*P?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1|n[wa]|d[la]|D?[a-z]$)"
)
# Most interpreters and every C++ library load these, so a build that forgets to link them still works.
_COMMONLY_LOADED = ("libpthread.so.0", "libdl.so.2", "libutil.so.1", "librt.so.1")
_SYMBOLS_NAMED = 5


class _Gap(NamedTuple):
    """A reason why some symbols were not checked."""

    cause: str
    fix: str = ""


_NO_ENTRY_POINT = _Gap(
    "the symbols of {files} were not checked, since no extension module or script links it"
)
_NOT_FOUND = _Gap("the symbols of {files} were not checked, since any of them may be in {libraries}")
_DRIVER = _Gap("some symbols of {files} were assumed to be in the driver's {libraries}")
_NO_SYSTEM = _Gap(
    "some symbols of {files} were not checked, since this machine has no {libraries} for that platform",
    "pass --sysroot with a root folder that has that platform's system libraries",
)


def symbols_are_defined(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report undefined symbols and missing symbol versions, and note the symbols that were not checked."""
    return _SymbolCheck(wheel).findings()


class _SymbolCheck:
    def __init__(self, wheel: CheckedWheel) -> None:
        self._wheel = wheel
        self._loads = loads = wheel.loads
        self._system = _SystemSymbols(wheel.rules, wheel.options.sysroot)
        self._gaps: dict[_Gap, tuple[set[str], set[str]]] = {}  # the files and libraries of each gap
        self._left_after_search: dict[object, list[Import]] = {}
        self._loads_a_provider = loads.loaders_of(loads.provided)
        self._loads_an_unread_provider = loads.loaders_of(
            b for b, p in loads.provided.items() if not p.installed
        )
        self._loads_something_unknown = loads.loaders_of(b for b in loads.links if self._unknown_libraries(b))

    def findings(self) -> Iterator[Finding]:
        """Check each binary once, as part of the first load that brings it in."""
        for load in self._loads.loads:
            binaries = [binary for binary in load.first_loaded if binary not in self._loads.provided]
            yield from self._missing_versions(load, binaries)
            yield from self._missing_symbols(load, binaries)
        yield from self._system.findings()
        for gap, (files, libraries) in self._gaps.items():
            cause = gap.cause.format(
                files=first_few(sorted(files), 1), libraries=first_few(sorted(libraries))
            )
            yield note("symbols-not-checked", cause, fix=gap.fix)

    def _missing_versions(self, load: Load, binaries: Sequence[Binary]) -> Iterator[Finding]:
        for requester, name, library, _ in self._links(binaries):
            if library and (lacking := missing_versions(requester, name, library)):
                cause = f"needs symbol version {', '.join(lacking)}, which {library.name} lacks"
                fix = "build against the library that users will have, or require a newer one"
                yield Finding("missing-version", _severity(load), cause, requester.name, fix)

    def _missing_symbols(self, load: Load, binaries: Sequence[Binary]) -> Iterator[Finding]:
        root = load.root
        if root.is_module or root.is_entry_point:
            is_self_contained = True
        else:  # a plugin may use the symbols of whatever opens it, which is known only if it links a provider
            is_self_contained = root in self._loads_a_provider and not root.elf.is_program
        if root in self._loads_an_unread_provider:
            return  # the note provider-not-read says so
        for binary in binaries:
            wanted = self._symbols_to_check(binary)
            if is_self_contained and root not in self._loads_something_unknown:
                if missing := self._look_up(binary, list(wanted), load):
                    yield from self._explain(binary, missing, load)
            elif any(wanted):
                self._note_gap(_NOT_FOUND if is_self_contained else _NO_ENTRY_POINT, binary, ())
        if _NOT_FOUND in self._gaps and is_self_contained:
            unknown = (name for binary in load.first_loaded for name in self._unknown_libraries(binary))
            self._gaps[_NOT_FOUND][1].update(unknown)

    def _symbols_to_check(self, binary: Binary) -> Iterator[Import]:
        """Yield the symbols that a binary imports and that must be looked up.

        Weak symbols and Python's C API are left out. So are the system's versioned symbols, which
        `tags.policy_is_followed` checks.
        """
        found = {link.name: link.found for link in self._loads.links[binary] if link.found}
        for symbol in binary.elf.imports:
            if symbol.weak:
                continue
            if not symbol.library:
                if not _PYTHON_API.match(symbol.name):
                    yield symbol
            # A version that the library lacks altogether has been reported already.
            elif symbol.library in found and symbol.version in found[symbol.library].elf.version_definitions:
                yield symbol

    def _look_up(self, binary: Binary, symbols: list[Import], load: Load) -> list[Import]:
        """Return the symbols that nothing in the load defines. Most are in a direct dependency."""
        missing, unread = self._look_up_in(symbols, [binary], binary)
        if missing := self._not_in_indirect_dependencies(binary, missing):
            missing, unread = self._look_up_in(symbols, self._loads.mapped_by(load), binary)
        for name in unread:
            self._note_gap(_DRIVER if self._wheel.rules.is_driver(name) else _NO_SYSTEM, binary, [name])
        return missing

    def _not_in_indirect_dependencies(self, binary: Binary, symbols: list[Import]) -> list[Import]:
        """Return the symbols that none of the binary's indirect dependencies defines.

        The search is breadth first and stops early, so it stays cheap when many modules share a long series
        of dependencies.
        """
        level = [link.found for link in self._loads.links[binary] if link.found]
        key = (tuple(level), tuple(symbols))
        if symbols and key not in self._left_after_search:
            seen = {binary, *level}
            while level and symbols:
                level = list({link.found for link in self._links(level) if link.found} - seen)
                seen.update(level)
                symbols = _undefined(symbols, level)
            self._left_after_search[key] = symbols
        return self._left_after_search.get(key, [])

    def _look_up_in(
        self, symbols: list[Import], binaries: Collection[Binary], user: Binary
    ) -> tuple[list[Import], list[str]]:
        links = self._links(binaries)
        scope = dict.fromkeys([*binaries, *(link.found for link in links if link.found)])
        # A program defines the variables of its copy relocations, but a library must define them too.
        del scope[user]
        return self._system.look_up(
            _undefined(symbols, scope), {link.name for link in links if not link.found}
        )

    def _links(self, binaries: Iterable[Binary]) -> list[Link]:
        return [link for binary in binaries for link in self._loads.links.get(binary, ())]

    def _unknown_libraries(self, binary: Binary) -> list[str]:
        """List the libraries that a binary needs but whose symbols cannot be known, such as missing ones."""
        known = (Origin.SYSTEM, Origin.DRIVER, Origin.INTERPRETER)
        rules = self._wheel.rules
        return [
            link.name
            for link in self._loads.links[binary]
            if not (link.found or link.name in binary.elf.auxiliary)
            and external_origin(link.name, None, rules) not in known
            and not rules.platform.policies[-1].allows_library(link.name)
        ]

    def _note_gap(self, gap: _Gap, binary: Binary, libraries: Iterable[str]) -> None:
        files, names = self._gaps.setdefault(gap, (set(), set()))
        files.add(binary.name)
        names.update(libraries)

    def _explain(self, binary: Binary, missing: list[Import], load: Load) -> Iterator[Finding]:
        mapped = self._loads.mapped_by(load)
        unlinked = [b for b in (*self._wheel.layout.binaries, *self._loads.provided) if b not in mapped]
        definers = [b for b in unlinked if not b.elf.is_program and _undefined(missing, [b]) != missing]
        if (nowhere := _undefined(missing, definers)) and not load.root.elf.is_program:
            # A requirement may load its libraries with RTLD_GLOBAL when it is imported.
            definers += (b for b in self._libraries_of_requirements if _undefined(nowhere, [b]) != nowhere)
        if nowhere := _undefined(missing, definers):
            yield from self._explain_undefined(binary, nowhere, load)
            return
        loaded = [library for library in definers if self._may_be_loaded(library, binary, load)]
        if stranded := _undefined(missing, loaded):
            names = first_few(b.name for b in definers if _undefined(stranded, [b]) != stranded)
            cause = f"uses {_listed(stranded)} from {names}, which it does not link and nothing loads first"
            yield Finding("missing-symbol", _severity(load), cause, binary.name, "link that library")
        else:
            names = first_few(library.name for library in loaded)
            cause = f"uses {_listed(missing)}, defined only in {names}, which it does not link"
            yield warning("load-order", cause, file=binary.name, fix="link that library")

    def _explain_undefined(self, binary: Binary, symbols: list[Import], load: Load) -> Iterator[Finding]:
        linked = ", ".join(link.found.name for link in self._loads.links[binary] if link.found)
        searched = (
            f"not defined in {linked}, nor by the system"
            if linked
            else "not defined by any library that it links"
        )
        others = [library for library in self._loads.mapped_by(load) if library is not binary]
        # A program binds lazily, so it may never call the part of a library that has the fault.
        severity = "warning" if load.root.elf.is_program and binary is not load.root else _severity(load)
        if other_abi := _defined_in_other_abi(symbols[:100], others):
            cause = "was built for another C++ ABI than its libraries:"
            cause += f" it uses {_listed(other_abi)}, {searched}"
            fix = f"build it with -D_GLIBCXX_USE_CXX11_ABI={int('cxx11' not in other_abi[0].name)}"
            yield Finding("cxx-abi", severity, cause, binary.name, fix)
        if rest := [symbol for symbol in symbols if symbol not in other_abi]:
            cause = f"uses {_listed(rest)}, {searched}"
            fix = "link the library that defines it"
            if all(_CXX_RUNTIME.match(s.name) or s.name.startswith(("__cxa_", "__gxx_")) for s in rest):
                fix = "link it with g++, or with -lstdc++"
            elif linked:
                fix += ", or build against the same version of each library that users will get"
            yield Finding("missing-symbol", severity, cause, binary.name, fix)

    @functools.cached_property
    def _libraries_of_requirements(self) -> list[Binary]:
        return list(self._wheel.providers.all_libraries())

    def _may_be_loaded(self, library: Binary, user: Binary, load: Load) -> bool:
        """Guess whether a library that `user` does not link is loaded by the time that it is needed."""
        wheel = self._wheel
        if load.root.elf.is_program:  # it binds lazily, so it may never call that part of a library
            return user is not load.root
        if library.name not in wheel.files or wheel.sources.preloads(library.file_name):
            return True
        mapped, own = self._loads.mapped_by(load), self._loads.essential - self._loads.provided.keys()
        openers = (binary for binary in own if binary.elf.opens_libraries and binary not in mapped)
        stem = library.file_name.partition(".")[0]
        return bool(earlier_loader(wheel, load, library)) or any(
            wheel.contains(b.name, stem) for b in openers
        )


class _SystemSymbols:
    """The symbols that a user's system defines, as far as this machine or a sysroot can tell."""

    def __init__(self, rules: Rules, sysroot: str) -> None:
        self._platform = platform = rules.platform
        self._catalog = rules.catalog
        self._sysroot = sysroot
        is_musl = platform.libc == "musl"
        self._in_every_python = (
            (f"libc.musl-{platform.architecture}.so.1",) if is_musl else ("libc.so.6", "libm.so.6")
        )
        self._found: dict[str, Binary | None] = {}
        self._host = Host(platform, SearchSettings(sysroot=sysroot))
        self._ignores_sysroot = bool(sysroot) and not self._host.find(self._in_every_python[0], [])
        if self._ignores_sysroot:
            self._host = Host(platform, SearchSettings())

    def findings(self) -> Iterator[Finding]:
        if self._ignores_sysroot:
            wanted = f"{self._platform.libc} for {self._platform.architecture}"
            cause = f"--sysroot {self._sysroot} has no {wanted}, so it was not used for this wheel"
            yield note("sysroot-ignored", cause, fix=f"pass --sysroot a root folder that has {wanted}")

    def look_up(self, symbols: list[Import], linked: Collection[str]) -> tuple[list[Import], list[str]]:
        """Return the symbols that the system lacks, and the unreadable libraries that may define others."""
        if not symbols:
            return [], []
        names = {n for n in (*linked, *self._in_every_python) if not (is_loader(n) or is_libpython(n))}
        drivers = set(filter(self._catalog.is_driver, names))
        found = {name: self._find(name) for name in sorted(names - drivers)}
        libraries = [b for b in (*found.values(), *map(self._find, _COMMONLY_LOADED)) if b]
        libraries += filter(None, map(self._find, {n for b in libraries for n in b.elf.needed}))
        left = _undefined(symbols, libraries)
        unread = []
        for name in sorted(drivers) + [name for name, library in found.items() if not library]:
            if excused := {symbol for symbol in left if _may_define(name, symbol)}:
                left = [symbol for symbol in left if symbol not in excused]
                unread.append(name)
        return left, unread

    def _find(self, name: str) -> Binary | None:
        if name not in self._found:
            self._found[name] = self._host.find(name.rpartition("/")[2], [])
        return self._found[name]


def _severity(load: Load) -> Severity:
    return "error" if load.root.is_entry_point else "warning"


def _undefined(symbols: list[Import], libraries: Iterable[Binary]) -> list[Import]:
    """Return the symbols that none of the libraries exports."""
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
    """Guess from the names alone whether a library that cannot be read here defines a symbol.

    The only C++ symbols that a system library has are those of the C++ runtime.
    """
    if symbol.library:
        return False
    if api := driver_api(library):
        return api.has(symbol.name)
    return not symbol.name.startswith("_Z") or bool(_CXX_RUNTIME.match(symbol.name))


def _defined_in_other_abi(symbols: Sequence[Import], libraries: Sequence[Binary]) -> list[Import]:
    mangled = [symbol for symbol in symbols if symbol.name.startswith("_Z")]
    tables = (library.elf.exports for library in libraries if mangled)
    exports = [name for table in tables if table is not None for name in table]
    return [symbol for symbol in mangled if _exists_in_other_abi(symbol.name, exports)]


def _exists_in_other_abi(symbol: str, exports: Sequence[str]) -> bool:
    """Tell whether an export has the same qualified name, with std::string mangled for the other ABI."""
    start = re.match(r"_Z(N[KR]?)?", symbol)
    end = start.end() if start else 0
    while start and (length := re.match(r"\d+", symbol[end:])):
        end += length.end() + int(length[0])
        if not start[1]:
            break
    if not start or end == start.end():
        return False
    namesakes = [name for name in exports if name.startswith(symbol[:end])]
    if any(
        ("cxx11" in name) == ("cxx11" in symbol) and ("Ss" in name) == ("Ss" in symbol) for name in namesakes
    ):
        return False
    pairs = ((symbol, name) if "cxx11" in symbol else (name, symbol) for name in namesakes)
    # The old string is mangled as Ss, and a function that returns the new one gets the tag B5cxx11.
    return any(
        "cxx11" in new and "cxx11" not in old and ("Ss" in old or "B5cxx11" in new) for new, old in pairs
    )


def _listed(symbols: Sequence[Import]) -> str:
    shown = symbols[:_SYMBOLS_NAMED]
    names = "; ".join(demangle(s.name) + (f"@{s.version}" if s.version else "") for s in shown)
    return names + (f" and {len(symbols) - len(shown)} more" if len(symbols) > len(shown) else "")
