"""Work out where each library that the real loader mapped came from, and report those that users may lack.

`deps.origins` decides which libraries a wheel may leave to its users. This module adds what only a real
process shows: which file was mapped, and which binary asked for it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from manywheel.deps.host import Host, SearchSettings
from manywheel.deps.layout import is_within
from manywheel.deps.origins import Origin, Rules, external_origin
from manywheel.deps.policy import is_libpython
from manywheel.elf.model import PF_X
from manywheel.environments.pythons import Interpreter
from manywheel.findings import Finding, error, note, warning
from manywheel.preflight.contents import Contents
from manywheel.preflight.imports import ImportResult
from manywheel.text import first_few

# What the report and its JSON call each origin. The order is from best to worst.
_REPORTED_AS: dict[Origin, str] = {
    Origin.WHEEL: "wheel",
    Origin.PROVIDER: "dependency",
    Origin.SYSTEM: "system",
    Origin.DRIVER: "driver",
    Origin.MISSING: "stub",  # a missing library is mapped only if a driver stub stood in for it
    Origin.INTERPRETER: "interpreter",
    Origin.EXCLUDED: "allowed",
    Origin.HOST: "borrowed",
}
_RANK = {origin: rank for rank, origin in enumerate(_REPORTED_AS)}
# A library's dependencies inherit these origins from it. If several apply, the first in this order wins.
_INHERITED = (Origin.SYSTEM, Origin.DRIVER, Origin.EXCLUDED, Origin.HOST, Origin.INTERPRETER)
# When a package's Python code calls dlopen, the loader names one of these binaries as the caller.
_PYTHONS_DLOPEN_CALLERS = ("_ctypes", "libffi", "python", "libpython")
# Each of these runtimes keeps state that must exist once in a process. A repair may add a hash to the name.
_SINGLE_RUNTIMES = {
    title: re.compile(rf"lib({names})([-.][0-9a-f]{{6,}})*\.so(\..*)?")
    for title, names in (("OpenMP", "gomp|omp5?|iomp5?"), ("CUDA", "cudart"), ("HIP", "amdhip64"))
}


@dataclass(frozen=True)
class LoadedLibrary:
    """A shared library that an import loaded."""

    name: str
    path: str
    shown_path: str  # relative to site-packages if it is there, since the environment is deleted afterwards
    source: Origin
    distribution: str = ""
    wanted_by: str = ""

    @property
    def origin(self) -> str:
        """The name of its origin in the report, such as `dependency`."""
        return _REPORTED_AS[self.source]


def loaded_libraries(
    run: ImportResult, interpreter: Interpreter, contents: Contents, rules: Rules
) -> list[LoadedLibrary]:
    """List the libraries that one import loaded, each with its origin."""
    return _ProcessMap(run, interpreter, contents, rules).libraries()


def worst_of_each(processes: Iterable[Iterable[LoadedLibrary]]) -> list[LoadedLibrary]:
    """Merge the library lists of several imports. If a library's origin differs, keep the worst."""
    seen = (library for libraries in processes for library in libraries)
    ranked = sorted(seen, key=lambda library: (_RANK[library.source], library.shown_path))
    worst = {library.path: library for library in ranked}
    return [library for library in ranked if worst[library.path] is library]


def users_supply(name: str, rules: Rules) -> bool:
    """Tell whether users install this library themselves: it is a driver, or `--allow` matches it."""
    return external_origin(name, None, _without_allow_list(rules)) in (Origin.DRIVER, Origin.EXCLUDED)


def host_libraries(libraries: Iterable[LoadedLibrary]) -> Iterator[Finding]:
    """Report an error for each library that loaded only because this machine happens to have it."""
    for library in libraries:
        if library.source is Origin.HOST:
            wanted = f", for {library.wanted_by}" if library.wanted_by else ""
            yield error(
                "borrowed-library",
                f"{library.name} was loaded from this machine ({library.path}){wanted}; "
                "users may not have it",
                fix="run `manywheel repair`, with --include NAME for a library that is opened by dlopen; "
                "or pass --allow NAME if users are meant to supply it",
            )


def duplicate_runtimes(processes: Iterable[Sequence[LoadedLibrary]], contents: Contents) -> Iterator[Finding]:
    """Warn if one process loaded two copies of an OpenMP, CUDA or HIP runtime."""
    causes: dict[str, None] = {}
    for libraries in processes:
        for title, name in _SINGLE_RUNTIMES.items():
            copies = sorted(
                f"{library.shown_path} ({library.distribution or 'this machine'})"
                for library in libraries
                if name.fullmatch(library.name) and _has_code(library, contents)
            )
            if len(copies) > 1:
                causes[f"one process loads {len(copies)} {title} runtimes: {' and '.join(copies)}"] = None
    fix = "run `manywheel repair --provider DIST` to use the other distribution's copy; "
    fix += "separate copies do not share their threads or device state"
    return (warning("duplicate-runtime", cause, fix=fix) for cause in causes)


def stubs_used(runs: Iterable[ImportResult]) -> Iterator[Finding]:
    """Note each driver library that a stub stood in for."""
    modules: dict[str, list[str]] = {}
    for run in runs:
        for stub in sorted(run.stubs) if run.passed else ():
            modules.setdefault(os.path.basename(stub), []).append(run.module)
    for name, users in modules.items():
        cause = f"this machine has no {name}, so a stub stood in for it to import {first_few(users)}"
        yield note(
            "driver-stub", f"{cause}; this shows that the code loads, but not that it runs on a device"
        )


def never_loaded(
    runs: Iterable[ImportResult], libraries: Iterable[LoadedLibrary], contents: Contents
) -> Iterator[Finding]:
    """Report the wheel's binaries that no import loaded, with a warning if none of its code was loaded."""
    binaries, loaded = contents.own_binaries(), {library.path for library in libraries}
    unseen = sorted(name for name, path in binaries.items() if path not in loaded)
    imported = {module for run in runs for module in run.modules}
    fix = "use --import to name a module that uses the wheel's code"
    check = "run `manywheel check`, which examines every binary"
    if unseen and len(unseen) == len(binaries):
        cause = f"no import loaded any of its binaries, so they are untested: {first_few(unseen)}"
        yield warning("nothing-loaded", cause, fix=f"{fix}, or {check}")
    elif unseen:
        cause = f"no import loaded {len(unseen)} of its {len(binaries)} binaries: {first_few(unseen)}"
        yield note("not-loaded", cause, fix=check)
    elif not binaries and imported.isdisjoint(contents.own_modules()):
        yield warning("nothing-loaded", "no import loaded any of its modules", fix=fix)


def symlinked_install(contents: Contents) -> Iterator[Finding]:
    """Yield a note if the wheel's libraries are installed as symbolic links, as uv can do."""
    for real in contents.links:
        if contents.owner_of(real) == contents.project:
            cause = f"its files are installed as symbolic links, such as one to {real}"
            yield note("symlinked-install", f"{cause}; their targets count as the wheel's own files")
            return


class _ProcessMap:
    """The ELF files that one process mapped, by real path, and which file linked or opened which."""

    def __init__(self, run: ImportResult, interpreter: Interpreter, contents: Contents, rules: Rules) -> None:
        self._interpreter, self._contents, self._rules = interpreter, contents, rules
        self._host = Host(rules.platform, SearchSettings(sysroot=interpreter.sysroot))
        self._stubs = run.stubs
        real_paths = {path: os.path.realpath(path) for path in sorted(run.loaded) if path.startswith("/")}
        self._elves = {real: elf for real in real_paths.values() if (elf := contents.elf(real))}
        self._owners = {real: owner for real in self._elves if (owner := contents.owner_of(real))}
        # Each file's SONAME, followed by the paths under which it was loaded.
        self._names = {real: [elf.soname or os.path.basename(real)] for real, elf in self._elves.items()}
        for path, real in real_paths.items():
            self._names.get(real, []).append(path)
        # If two files have one name, assume that a DT_NEEDED entry got the installed one, and not the host's.
        self._by_name = {
            os.path.basename(name): real
            for real in (*self._elves, *self._owners)
            for name in self._names[real]
        }
        # For each library opened with dlopen, the binary that opened it, if the loader's log names it.
        self._opened = {
            real: os.path.realpath(run.opener[name]) if name in run.opener else ""
            for path in run.opened
            if (real := os.path.realpath(path)) in self._elves and (name := os.path.basename(path))
        }

    def libraries(self) -> list[LoadedLibrary]:
        """List the libraries with their origins, leaving out programs and the standard library's modules."""
        origins = {path: origin for path in self._elves if (origin := self._own_origin(path))}
        wanted_by = self._wanted_by_packages()
        # A library that a package needs counts as borrowed from this machine even if Python loads it too,
        # as with liblzma or libpython: another build of Python may not have it.
        origins.update({path: Origin.HOST for path in wanted_by if path not in origins})
        for origin in _INHERITED:
            waiting = [path for path in origins if origins[path] is origin]
            if origin is Origin.INTERPRETER:
                waiting += [path for path in self._elves if self._is_python(path) and path not in origins]
                origins.update(dict.fromkeys(waiting, origin))
            while waiting:
                parent = waiting.pop()
                for child in (child for child in self._dependencies(parent) if child not in origins):
                    origins[child], wanted_by[child] = origin, self._shown(parent)
                    waiting.append(child)
        return [
            LoadedLibrary(
                self._names[path][0],
                path,
                self._shown(path),
                origins.get(path, Origin.HOST),
                self._owners.get(path, ""),
                wanted_by.get(path, ""),
            )
            for path, elf in self._elves.items()
            if not elf.is_program and not self._is_standard_module(path)
        ]

    def _own_origin(self, path: str) -> Origin | None:
        """Return a file's origin, or None if the origin depends on which binary loaded the file."""
        if path in self._owners:
            return Origin.WHEEL if self._owners[path] == self._contents.project else Origin.PROVIDER
        if path in self._stubs:
            return Origin.MISSING
        rules = _without_allow_list(self._rules) if self._is_in_build_folder(path) else self._rules
        found = {
            external_origin(os.path.basename(name), where, rules)
            for name in self._names[path]
            for where in (name, path)
        }
        for origin in (Origin.SYSTEM, Origin.DRIVER, Origin.EXCLUDED):
            if origin in found:
                return origin
        return Origin.INTERPRETER if self._is_standard_module(path) else None

    def _wanted_by_packages(self) -> dict[str, str]:
        """Map each library that an installed package links or opens to the binary or call that wanted it."""
        wanted_by = {}
        for path in self._owners:
            wanted_by.update(dict.fromkeys(self._dependencies(path), self._shown(path)))
        for path, opener in self._opened.items():
            if not opener or os.path.basename(opener).startswith(_PYTHONS_DLOPEN_CALLERS):
                wanted_by.setdefault(path, "a call of dlopen")
        return wanted_by

    def _is_in_build_folder(self, path: str) -> bool:
        """Tell whether a file is in a non-system folder that an installed binary's absolute RPATH names.

        Such a file is a private copy, even if it has the name of a system library.
        """
        folder = os.path.dirname(path)
        entries = (entry for owned in self._owners for entry in self._elves[owned].search_path)
        named = (self._interpreter.on_host(entry) for entry in entries if entry.startswith("/"))
        return folder in map(os.path.realpath, named) and not self._host.is_system_folder(folder)

    def _is_standard_module(self, path: str) -> bool:
        folder = os.path.dirname(path)
        in_site = any(is_within(folder, site) for site in self._interpreter.site_folders)
        return not in_site and folder in self._interpreter.standard_library

    def _is_python(self, path: str) -> bool:
        return self._elves[path].is_program or is_libpython(path)

    def _dependencies(self, parent: str) -> list[str]:
        names = map(os.path.basename, self._elves[parent].needed)
        needed = [self._by_name[name] for name in names if name in self._by_name]
        return [*needed, *(path for path, opener in self._opened.items() if opener == parent)]

    def _shown(self, path: str) -> str:
        if path in self._stubs:
            return os.path.basename(path)
        installed_as = self._contents.links.get(path, path)
        for folder in (*self._interpreter.site_folders, self._interpreter.prefix):
            if path in self._owners and is_within(installed_as, folder):
                return os.path.relpath(installed_as, folder)
        return path


def _without_allow_list(rules: Rules) -> Rules:
    """Return the rules with an empty allow-list, so that no name counts as a system library."""
    return replace(rules, policy=replace(rules.policy, libraries=frozenset()))


def _has_code(library: LoadedLibrary, contents: Contents) -> bool:
    """Tell whether a library has executable code. An alias has none: it only loads the real library."""
    elf = contents.elf(library.path)
    return bool(elf and any(load.flags & PF_X for load in elf.loads))
