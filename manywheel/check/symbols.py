"""Whether the symbols and versions that a binary uses exist in what would be loaded with it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from manywheel.check.closure import Closure, Load
from manywheel.check.load_order import earlier_loader
from manywheel.check.roles import is_entry_point, is_module
from manywheel.check.subject import Subject
from manywheel.check.symbol_faults import listed, undefined_findings
from manywheel.check.system import System, undefined
from manywheel.check.wording import first_few
from manywheel.elf.facts import Import
from manywheel.findings import Finding, note, warning
from manywheel.loader.layout import Binary
from manywheel.loader.platform import Platform
from manywheel.loader.search import missing_versions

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
