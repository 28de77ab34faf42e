"""Findings about the libraries that the imports loaded, and those that they did not."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from manywheel.check.wording import first_few
from manywheel.elf.facts import PF_X
from manywheel.findings import Finding, error, note, warning
from manywheel.preflight.contents import Contents
from manywheel.preflight.observation import Observation
from manywheel.preflight.origins import LoadedLibrary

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
