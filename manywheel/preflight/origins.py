"""Work out where each library that the real loader mapped came from, and report those that users may lack.

`deps.origins` decides which libraries a wheel may leave to its users. This module adds what only a real
process shows: which file was mapped, and which binary asked for it.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from manywheel.catalog.variants import TORCH
from manywheel.deps.host import Host, SearchSettings
from manywheel.deps.layout import is_test, is_within
from manywheel.deps.names import single_runtime_of
from manywheel.deps.origins import Origin, Rules, external_origin
from manywheel.deps.policy import is_libpython
from manywheel.elf.model import PF_X
from manywheel.environments.pythons import Interpreter
from manywheel.findings import Finding, error, note, warning
from manywheel.preflight.contents import Contents
from manywheel.preflight.imports import ImportResult
from manywheel.preflight.trace import Trace, library_stem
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
_BY_PYTHON_CODE = "a call of dlopen"


@dataclass(frozen=True)
class LoadedLibrary:
    """A shared library that an import or a test loaded."""

    name: str
    path: str
    shown_path: str  # relative to site-packages if it is there, since the environment is deleted afterwards
    source: Origin
    distribution: str = ""
    wanted_by: str = ""
    borrower: str = ""  # the distribution that took it from this machine, if that is known
    is_plugin: bool = False  # a binary opened it by an absolute path, outside the system's library folders

    @property
    def origin(self) -> str:
        """The name of its origin in the report, such as `dependency`."""
        return _REPORTED_AS[self.source]

    def counts_against(self, project: str) -> bool:
        """Tell whether it was borrowed from this machine, and no other distribution is to blame for that."""
        return self.source is Origin.HOST and self.borrower in ("", project)


def loaded_libraries(
    trace: Trace, interpreter: Interpreter, contents: Contents, rules: Rules, stubs: Collection[str] = ()
) -> list[LoadedLibrary]:
    """List the libraries that one process loaded, each with its origin. `stubs` are its driver stubs."""
    return _ProcessMap(trace, stubs, interpreter, contents, rules).libraries()


def worst_of_each(processes: Iterable[Iterable[LoadedLibrary]], project: str) -> list[LoadedLibrary]:
    """Merge the library lists of several processes. If a library's origin differs, keep the worst."""
    seen = (library for libraries in processes for library in libraries)
    ranked = sorted(seen, key=lambda lib: (_RANK[lib.source], lib.counts_against(project), lib.shown_path))
    worst = {library.path: library for library in ranked}
    return [library for library in ranked if worst[library.path] is library]


def users_supply(name: str, rules: Rules) -> bool:
    """Tell whether users install this library themselves: it is a driver, or `--allow` matches it."""
    return external_origin(name, None, _without_allow_list(rules)) in (Origin.DRIVER, Origin.EXCLUDED)


def host_libraries(
    libraries: Iterable[LoadedLibrary], contents: Contents, when: str = ""
) -> Iterator[Finding]:
    """Report the libraries that loaded only because this machine happens to have them.

    Each is an error, unless only another distribution needs it. `when` is added to an error's cause.
    """
    by_others: dict[str, list[str]] = {}
    own: dict[str, LoadedLibrary] = {}
    for library in libraries:
        if library.counts_against(contents.project):
            own[library.shown_path] = library
        elif library.source is Origin.HOST:
            by_others.setdefault(library.borrower, []).append(library.name)
    by_wanter: dict[str, list[LoadedLibrary]] = {}
    for library in own.values():
        wanter, seen = library.wanted_by, set()
        while wanter in own and wanter not in seen:  # what a borrowed library needs has the same cause
            seen.add(wanter)
            wanter = own[wanter].wanted_by
        by_wanter.setdefault(wanter, []).append(library)
    for wanter, group in by_wanter.items():
        yield _borrowed(sorted(group, key=lambda library: library.wanted_by != wanter), wanter, when)
    for name, borrowed in by_others.items():
        cause = f"{name} loaded {first_few(borrowed)} from this machine"
        if contents.is_inherited(name):
            yield note("dependency-borrows", f"{cause}, where it was already installed")
        else:
            fix = f"tell users to install what {name} needs, and then pass --allow NAME for each library"
            yield warning("dependency-borrows", f"{cause}, so it needs the same on users' machines", fix=fix)


def _borrowed(libraries: Sequence[LoadedLibrary], wanter: str, when: str) -> Finding:
    """Return the error for the libraries that one file wanted. Those that it asked for itself come first."""
    first, names = libraries[0], first_few(library.name for library in libraries)
    folders = {os.path.dirname(library.path) for library in libraries if library.wanted_by == wanter}
    verb, place, them = (
        ("were", first_few(sorted(folders)), "them") if libraries[1:] else ("was", first.path, "it")
    )
    cause = f"{names} {verb} loaded from this machine ({place or first.path}){when}"
    cause += f", for {wanter}" * bool(wanter) + f"; users may not have {them}"
    fix = (
        "run `manywheel repair`, with --include NAME for a library that is opened by dlopen; "
        "or pass --allow NAME if users are meant to supply it"
    )
    if first.is_plugin and len(folders) == 1:  # it is opened by its path, so a bundled copy would not be used
        fix = (
            f"if these plugins are optional, pass --allow '{min(folders)}/*'; "
            "otherwise ship them in the wheel, and tell the library that opens them where they are"
        )
    return error("borrowed-library", cause, fix=fix)


def duplicate_runtimes(processes: Iterable[Sequence[LoadedLibrary]], contents: Contents) -> Iterator[Finding]:
    """Warn if one process loaded two copies of an OpenMP, CUDA or HIP runtime."""
    causes: dict[str, None] = {}
    for libraries in processes:
        runtimes: dict[str, list[str]] = {}
        for library in libraries:
            if (title := single_runtime_of(library.name)) and _has_code(library, contents):
                owner = library.distribution or "this machine"
                runtimes.setdefault(title, []).append(f"{library.shown_path} ({owner})")
        for title, copies in runtimes.items():
            if len(copies) > 1:
                causes[
                    f"one process loads {len(copies)} {title} runtimes: {' and '.join(sorted(copies))}"
                ] = None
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

    def __init__(
        self, trace: Trace, stubs: Collection[str], interpreter: Interpreter, contents: Contents, rules: Rules
    ) -> None:
        self._interpreter, self._contents, self._rules = interpreter, contents, rules
        self._host = Host(rules.platform, SearchSettings(sysroot=interpreter.sysroot))
        self._stubs = stubs
        real_paths = {path: os.path.realpath(path) for path in sorted(trace.loaded) if path.startswith("/")}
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
        self._opened = set(map(os.path.realpath, trace.opened)) & self._elves.keys()
        self._anonymous = set(map(os.path.realpath, trace.anonymous)) & self._opened
        # For each binary or Python file that called dlopen, the libraries that it got.
        self._opened_by: dict[str, list[str]] = {}
        self._opened_by_path = {
            os.path.realpath(name)
            for name, caller in trace.requests
            if name.startswith("/") and os.path.realpath(caller) in self._elves
        }
        by_stem = {library_stem(name): real for real in sorted(self._opened) for name in self._names[real]}
        for name, caller in sorted(trace.requests):
            by_name = self._by_name.get(name) or by_stem.get(library_stem(name), "")
            if (real := os.path.realpath(name) if "/" in name else by_name) in self._elves:
                self._opened_by.setdefault(self._installed_or_real(caller), []).append(real)
        self._owners.update({path: owner for path in self._opened_by if (owner := contents.owner_of(path))})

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
        borrowers = self._borrowers(
            {path for path in self._elves if origins.get(path, Origin.HOST) is Origin.HOST}
        )
        wanted_by.update({path: self._shown(parent) for path, (_, parent) in borrowers.items()})
        return [
            LoadedLibrary(
                self._names[path][0],
                path,
                self._shown(path),
                origins.get(path, Origin.HOST),
                self._owners.get(path, ""),
                wanted_by.get(path, ""),
                borrowers[path][0] if path in borrowers else "",
                path in self._opened_by_path and not self._host.is_system_folder(os.path.dirname(path)),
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
        wanted_by: dict[str, str] = {}
        for path in self._owners:
            if path in self._elves:
                wanted_by.update(dict.fromkeys(self._dependencies(path), self._shown(path)))
            else:
                wanted_by = dict.fromkeys(self._dependencies(path), _BY_PYTHON_CODE) | wanted_by
        native = (
            caller for caller in self._opened_by if caller in self._elves and not self._is_python(caller)
        )
        for path in self._opened.difference(*(self._opened_by[caller] for caller in native)):
            wanted_by.setdefault(path, _BY_PYTHON_CODE)
        return wanted_by

    def _borrowers(self, borrowed: Collection[str]) -> dict[str, tuple[str, str]]:
        """For each borrowed library, find the distribution that is to blame, and the file that wanted it.

        The wheel is to blame for all that it needs outside its tests, even if another distribution needs it
        too. The exception is a torch that came with this machine: what that loads is there for all its users.
        """
        contents, project = self._contents, self._contents.project
        first = [TORCH, project] if contents.is_inherited(TORCH) else [project]
        found: dict[str, tuple[str, str]] = {}
        for name in dict.fromkeys([*first, *sorted(self._owners.values())]):
            owned = (path for path, owner in self._owners.items() if owner == name)
            files = [path for path in owned if name != project or not is_test(self._shown(path))]
            # The last pair is taken first, so a binary is named before a Python file, and a guess comes last.
            waiting = list(self._anonymous_opens(files, borrowed)) if name == project else []
            waiting += [(path, child) for path in reversed(files) for child in self._dependencies(path)]
            while waiting:
                parent, path = waiting.pop()
                if path in borrowed and path not in found:
                    found[path] = name, parent
                    waiting += ((path, child) for child in self._dependencies(path))
        return found

    def _anonymous_opens(self, files: Iterable[str], borrowed: Collection[str]) -> Iterator[tuple[str, str]]:
        """Pair each library that an unknown caller opened with one of the wheel's files that has its name.

        The caller is unknown if native code opens a library that is loaded already, and if cffi opens one.
        """
        suspects = [path for path in files if path in self._elves and self._elves[path].opens_libraries]
        if any(name.startswith("_cffi_backend") for name in self._by_name):
            suspects += (path for path in self._contents.own_sources() if not is_test(self._shown(path)))
        for path in sorted(self._anonymous.intersection(borrowed)):
            name = f"{library_stem(self._names[path][0])}.so"
            if caller := next((file for file in suspects if self._contents.mentions(file, name)), None):
                yield caller, path

    def _installed_or_real(self, path: str) -> str:
        """Resolve links, except for an installed Python file, which may be a link into uv's cache."""
        real = os.path.realpath(path)
        in_real_folder = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        return in_real_folder if real not in self._elves and self._contents.owner_of(in_real_folder) else real

    def _is_in_build_folder(self, path: str) -> bool:
        """Tell whether a file is in a non-system folder that an installed binary's absolute RPATH names.

        Such a file is a private copy, even if it has the name of a system library.
        """
        folder = os.path.dirname(path)
        binaries = (self._elves[path] for path in self._owners if path in self._elves)
        entries = (entry for binary in binaries for entry in binary.search_path)
        named = (self._interpreter.on_host(entry) for entry in entries if entry.startswith("/"))
        return folder in map(os.path.realpath, named) and not self._host.is_system_folder(folder)

    def _is_standard_module(self, path: str) -> bool:
        folder = os.path.dirname(path)
        in_site = any(is_within(folder, site) for site in self._interpreter.site_folders)
        return not in_site and folder in self._interpreter.standard_library

    def _is_python(self, path: str) -> bool:
        return self._elves[path].is_program or is_libpython(path)

    def _dependencies(self, parent: str) -> list[str]:
        names = map(os.path.basename, self._elves[parent].needed if parent in self._elves else ())
        needed = [self._by_name[name] for name in names if name in self._by_name]
        return [*needed, *self._opened_by.get(parent, ())]

    def _shown(self, path: str) -> str:
        if path in self._stubs:
            return os.path.basename(path)
        installed_as = self._contents.links.get(path, path)
        for folder in (*self._interpreter.site_folders, self._interpreter.prefix):
            if self._contents.owner_of(path) and is_within(installed_as, folder):
                return os.path.relpath(installed_as, folder)
        return path


def _without_allow_list(rules: Rules) -> Rules:
    """Return the rules with an empty allow-list, so that no name counts as a system library."""
    return replace(rules, policy=replace(rules.policy, libraries=frozenset()))


def _has_code(library: LoadedLibrary, contents: Contents) -> bool:
    """Tell whether a library has executable code. An alias has none: it only loads the real library."""
    elf = contents.elf(library.path)
    return bool(elf and any(load.flags & PF_X for load in elf.loads))
