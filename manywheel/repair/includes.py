"""Carry out `--include`: add libraries and data that nothing links, but that the package needs."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from manywheel.deps.layout import Binary
from manywheel.deps.resolve import Resolver
from manywheel.findings import Finding, error
from manywheel.options.repair import split_include
from manywheel.repair.plan import EXECUTABLE, PLAIN, Context, Files, PlannedFile


class LibraryRequest(NamedTuple):
    """A library or program that `--include` asks for."""

    name: str
    destination: str  # its name in the wheel, if the user chose one
    path: str  # empty if it is to be searched for by name


class IncludedLibrary(NamedTuple):
    """A library of this machine that must be found in the wheel under a given name, as by dlopen."""

    binary: Binary
    opened_as: str
    reason: str
    destination: str = ""


class IncludeRequests(NamedTuple):
    """The values of `--include`, sorted into libraries and data."""

    libraries: list[LibraryRequest]
    data: list[tuple[Path, str]]  # each file, and its name in the wheel
    findings: list[Finding]


class Included(NamedTuple):
    """The libraries that `--include` added."""

    libraries: list[IncludedLibrary]
    opened: list[Binary]  # also those that were in the wheel already
    findings: list[Finding]


def read_includes(context: Context) -> IncludeRequests:
    """Work out what each `--include NAME_OR_PATH[=DEST]` stands for."""
    requests = IncludeRequests([], [], [])

    def add_file(path: Path, destination: str) -> None:
        if context.host.open(str(path), programs=True):
            requests.libraries.append(LibraryRequest(path.name, destination, str(path)))
        elif ".so" in path.suffixes and not destination:
            why = context.host.passed_over.get(path.name, "is not a shared library")
            requests.findings.append(_refusal(str(path), why))
        else:
            requests.data.append((path, destination or f"{context.lib_dir}/{path.name}"))

    for source, destination in map(split_include, context.options.include):
        name = os.path.basename(os.path.abspath(source))
        if os.path.isdir(source):
            root = destination or f"{context.lib_dir}/{name}"
            found = list(files_below(Path(source)))
            for path in found:
                add_file(path, posixpath.normpath(f"{root}/{path.relative_to(source)}"))
            if not found:
                requests.findings.append(_refusal(source, "is an empty folder"))
        elif os.path.isfile(source):
            add_file(Path(source), _file_destination(name, destination))
        else:
            path_given = source if "/" in source else ""
            requests.libraries.append(LibraryRequest(name, _file_destination(name, destination), path_given))
    return requests


def add_included_libraries(
    context: Context, resolver: Resolver, requests: Iterable[LibraryRequest]
) -> Included:
    """Find each requested library, and resolve its dependencies too."""
    included = Included([], [], [])
    first_destination: dict[Binary, str] = {}
    for name, destination, path in requests:
        if context.rules.catalog.is_driver(name):
            why = "is part of the driver, and a bundled copy would not match the user's"
            included.findings.append(_refusal(name, why))
            continue
        if destination:
            library = next((binary for binary in context.layout.binaries if binary.name == destination), None)
        else:
            library = next(iter(context.layout.libraries.get(name, ())), None)
        if library is None:
            library = context.host.open(path, programs=True) if path else resolver.find_for_dlopen(name)
            if library is None:
                why = (
                    context.host.passed_over.get(name)
                    or "is not a file, a folder or a library on this machine"
                )
                included.findings.append(_refusal(path or name, why))
                continue
            # A second destination becomes an alias, except for a program or an equal file name: those
            # get a full copy.
            first = first_destination.setdefault(library, destination) if destination else ""
            is_same_name = posixpath.basename(first) == posixpath.basename(destination)
            if first != destination and (is_same_name or library.elf.is_program):
                library = replace(library)
            resolver.add(library, name)
            opened_as = posixpath.basename(destination) or name
            included.libraries.append(IncludedLibrary(library, opened_as, "--include", destination))
        if not library.elf.is_program:
            included.opened.append(library)
    return included


def add_data(files: Files, data: Iterable[tuple[Path, str]]) -> tuple[Files, list[Finding]]:
    """Return the data files that the wheel does not have yet, and an error for each clash of names."""
    added: dict[str, PlannedFile] = {}
    findings = []
    for path, destination in data:
        file = PlannedFile(path, EXECUTABLE if path.stat().st_mode & 0o100 else PLAIN)
        present = files.get(destination) or added.setdefault(destination, file)
        if present is not file and present.sha256() != file.sha256():
            fix = "give one of them another destination"
            findings.append(error("name-clash", f"would be replaced by {path}", file=destination, fix=fix))
    return added, findings


def files_below(folder: Path) -> Iterator[Path]:
    """Yield every file below a folder, in a fixed order. Symbolic links are followed, unless they loop."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif path.is_dir() and not any(path.samefile(parent) for parent in path.absolute().parents):
            yield from files_below(path)


def _file_destination(name: str, destination: str) -> str:
    """Return the name in the wheel for `--include FILE=DEST`, or an empty string if there is no DEST.

    DEST is a folder, like p/lib, unless it has the file's name or suffix, like p/lib/libx.so.
    """
    if not destination:
        return ""
    last = posixpath.basename(destination)
    is_file = name == last or bool(set(Path(name).suffixes) & set(Path(last).suffixes))
    return posixpath.normpath(destination if is_file else f"{destination}/{name}")


def _refusal(source: str, cause: str) -> Finding:
    return error("include-failed", f"--include {source}: {cause}")
