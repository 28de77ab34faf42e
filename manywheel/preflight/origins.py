"""Where each loaded library came from, and whether a user's machine will have it too."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from manywheel.deps.layout import is_within
from manywheel.deps.policy import Policy, is_libpython
from manywheel.elf.model import PF_X
from manywheel.findings import Finding, error, note, warning
from manywheel.preflight.contents import Contents
from manywheel.preflight.interpreter import Interpreter
from manywheel.preflight.observation import Observation
from manywheel.text import first_few

ORIGINS = ("wheel", "dependency", "system", "driver", "stub", "interpreter", "allowed", "borrowed")
# Through these, the package's own Python code calls dlopen.
_ON_BEHALF_OF_THE_PACKAGE = ("_ctypes", "libffi", "python", "libpython")


@dataclass(frozen=True)
class LoadedLibrary:
    name: str
    path: str
    shown_path: str  # below site-packages where it can be, since the environment is gone afterwards
    origin: str
    distribution: str = ""
    wanted_by: str = ""


@dataclass(frozen=True)
class Rules:
    policy: Policy
    is_driver: Callable[[str], bool]
    allowed: tuple[str, ...]
    is_system_folder: Callable[[str], bool]

    def is_allowed(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self.allowed)

    def users_supply(self, name: str) -> bool:
        return self.is_driver(name) or self.is_allowed(name)


def worst_of_each(seen: Iterable[LoadedLibrary]) -> list[LoadedLibrary]:
    """One library may be the interpreter's in one process and borrowed in another: the worse counts."""
    ranked = sorted(seen, key=lambda library: (ORIGINS.index(library.origin), library.shown_path))
    worst = {library.path: library for library in ranked}
    return [library for library in ranked if worst[library.path] is library]


class Classifier:
    def __init__(
        self, observation: Observation, interpreter: Interpreter, contents: Contents, rules: Rules
    ) -> None:
        self._interpreter = interpreter
        self._contents = contents
        self._rules = rules
        self._stubs = observation.stubs
        spelled = {
            path: os.path.realpath(path) for path in sorted(observation.loaded) if path.startswith("/")
        }
        self._elves = {real: elf for real in spelled.values() if (elf := contents.elf(real))}
        self._owners = {real: owner for real in self._elves if (owner := contents.owner_of(real))}
        self._names = {real: [elf.soname or os.path.basename(real)] for real, elf in self._elves.items()}
        for path, real in spelled.items():
            self._names.get(real, []).append(os.path.basename(path))
        self._by_name = {name: real for real, names in self._names.items() for name in names}
        # A need that a copy inside the environment can have met is no proof of borrowing.
        self._by_name.update({name: real for real in self._owners for name in self._names[real]})
        self._opened = {
            real: os.path.realpath(observation.opener[name]) if name in observation.opener else ""
            for path in observation.opened
            if (real := os.path.realpath(path)) in self._elves and (name := os.path.basename(path))
        }

    def libraries(self) -> list[LoadedLibrary]:
        origins = {path: origin for path in self._elves if (origin := self._on_its_own(path))}
        wanted_by = {}
        # What the packages ask for by name is judged by that name alone, whoever else has loaded it.
        for path in self._owners:
            wanted_by.update(dict.fromkeys(self._children(path), self._shown(path)))
        for path, opener in self._opened.items():
            if not opener or os.path.basename(opener).startswith(_ON_BEHALF_OF_THE_PACKAGE):
                wanted_by.setdefault(path, "a call of dlopen")
        origins.update({path: "borrowed" for path in wanted_by if path not in origins})
        for origin in ("system", "driver", "allowed", "borrowed", "interpreter"):
            waiting = [path for path in origins if origins[path] == origin]
            if origin == "interpreter":
                waiting += [
                    path for path in self._elves if self._is_interpreter(path) and path not in origins
                ]
                origins.update(dict.fromkeys(waiting, origin))
            while waiting:
                parent = waiting.pop()
                for child in (child for child in self._children(parent) if child not in origins):
                    origins[child], wanted_by[child] = origin, self._shown(parent)
                    waiting.append(child)
        return [
            LoadedLibrary(
                self._names[path][0],
                path,
                self._shown(path),
                origins.get(path, "borrowed"),
                self._owners.get(path, ""),
                wanted_by.get(path, ""),
            )
            for path, elf in self._elves.items()
            if not elf.is_program and not self._is_standard_module(path)
        ]

    def _on_its_own(self, path: str) -> str | None:
        names = self._names[path]
        if path in self._owners:
            return "wheel" if self._owners[path] == self._contents.project else "dependency"
        if path in self._stubs:
            return "stub"
        if any(map(self._rules.policy.allows_library, names)) and not self._is_from_build_folder(path):
            return "system"
        if any(map(self._rules.is_driver, names)):
            return "driver"
        if any(map(self._rules.is_allowed, names)):
            return "allowed"
        return "interpreter" if self._is_standard_module(path) else None

    def _is_from_build_folder(self, path: str) -> bool:
        """Whether an absolute RPATH gave a private copy of a library that the policy promises."""
        folder = os.path.dirname(path)
        entries = (entry for owned in self._owners for entry in self._elves[owned].search_path)
        named = (self._interpreter.on_host(entry) for entry in entries if entry.startswith("/"))
        is_named = folder in map(os.path.realpath, named)
        return is_named and not self._rules.is_system_folder(folder)

    def _is_standard_module(self, path: str) -> bool:
        folder = os.path.dirname(path)
        in_site = any(is_within(folder, site) for site in self._interpreter.site_folders)
        return not in_site and folder in self._interpreter.standard_library

    def _is_interpreter(self, path: str) -> bool:
        return self._elves[path].is_program or is_libpython(path)

    def _children(self, parent: str) -> Iterable[str]:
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


# Findings about the libraries that the imports loaded, and those that they did not.


# Each keeps state that must exist once in a process. A repair may have put a hash after the name.
_SINGLE_RUNTIMES = {
    title: re.compile(rf"lib({names})([-.][0-9a-f]{{6,}})*\.so(\..*)?")
    for title, names in (("OpenMP", "gomp|omp5?|iomp5?"), ("CUDA", "cudart"), ("HIP", "amdhip64"))
}


def borrowed(libraries: Iterable[LoadedLibrary]) -> Iterator[Finding]:
    for library in libraries:
        if library.origin == "borrowed":
            wanted = f", for {library.wanted_by}" if library.wanted_by else ""
            yield error(
                "borrowed-library",
                f"{library.name} was borrowed from this machine ({library.path}){wanted}; "
                "users may not have it",
                fix="run `manywheel repair`, with --include NAME for a library that is opened at run time; "
                "or pass --allow NAME if users are meant to supply it",
            )


def second_runtimes(processes: Iterable[Sequence[LoadedLibrary]], contents: Contents) -> Iterator[Finding]:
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
    fix = "each has its own threads or device state; share one with `manywheel repair --provider DIST`"
    return (warning("duplicate-runtime", cause, fix=fix) for cause in causes)


def _has_code(library: LoadedLibrary, contents: Contents) -> bool:
    """An alias, which only leads to the real library, has none."""
    elf = contents.elf(library.path)
    return bool(elf and any(load.flags & PF_X for load in elf.loads))


def stubs_used(observations: Iterable[Observation]) -> Iterator[Finding]:
    modules: dict[str, list[str]] = {}
    for run in observations:
        for stub in sorted(run.stubs) if run.passed else ():
            modules.setdefault(os.path.basename(stub), []).append(run.module)
    for name, users in modules.items():
        cause = f"this machine has no {name}, so a stub stood in for it to import {first_few(users)}"
        yield note("driver-stub", f"{cause}; that proves loading, and nothing about the device")


def never_loaded(
    observations: Iterable[Observation], libraries: Iterable[LoadedLibrary], contents: Contents
) -> Iterator[Finding]:
    binaries, loaded = contents.own_binaries(), {library.path for library in libraries}
    unseen = sorted(name for name, path in binaries.items() if path not in loaded)
    imported = {module for run in observations for module in run.modules}
    fix = "name a module that uses the wheel's code with --import"
    if unseen and len(unseen) == len(binaries):
        cause = f"no import loaded any of its binaries, so they are untested: {first_few(unseen)}"
        yield warning("nothing-loaded", cause, fix=f"{fix}; `manywheel check` examines every binary")
    elif unseen:
        cause = f"no import loaded {len(unseen)} of its {len(binaries)} binaries: {first_few(unseen)}"
        yield note("not-loaded", cause, fix="`manywheel check` examines every binary")
    elif not binaries and imported.isdisjoint(contents.own_modules()):
        yield warning("nothing-loaded", "no import loaded any of its modules", fix=fix)


def symlinked(contents: Contents) -> Iterator[Finding]:
    for real in contents.links:
        if contents.owner_of(real) == contents.project:
            cause = (
                f"its files are installed as symbolic links, such as to {real}; each counts as its own file"
            )
            yield note("symlinked-install", cause)
            return
