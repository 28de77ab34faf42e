"""`--include`: libraries and data that nothing links, but the package needs."""

from __future__ import annotations

import filecmp
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from manywheel.deps.host import Host
from manywheel.findings import Finding, error
from manywheel.options.repair import split_include
from manywheel.repair.disk import file_sha256, files_below
from manywheel.repair.plan import EXECUTABLE, PLAIN, PlannedFile
from manywheel.repair.resolve import Resolver
from manywheel.wheel.scan import WheelFile


class Includes:
    """Adds data to `files`, and hands libraries to the resolver so that their own needs are met."""

    def __init__(self, files: dict[str, PlannedFile], resolver: Resolver, host: Host, lib_dir: str) -> None:
        self.findings: list[Finding] = []
        self._files = files
        self._resolver = resolver
        self._host = host
        self._lib_dir = lib_dir

    def add_all(self, items: Iterable[str]) -> None:
        for item in items:
            self._add(item)

    def _add(self, item: str) -> None:
        source, destination = split_include(item)
        name = os.path.basename(os.path.abspath(source))
        if os.path.isdir(source):
            root = destination or f"{self._lib_dir}/{name}"
            found = list(files_below(Path(source)))
            for path in found:
                self._add_file(path, posixpath.normpath(f"{root}/{path.relative_to(source)}"))
            if not found:
                self._refuse(source, "is an empty folder")
            return
        # DEST is a folder unless it is spelled like the file: p/lib, against p/lib/libx.so or p/x.json.
        is_folder = destination.endswith("/") or not _same_kind(name, posixpath.basename(destination))
        if destination:
            destination = posixpath.normpath(f"{destination}/{name}" if is_folder else destination)
        if os.path.isfile(source):
            self._add_file(Path(source), destination)
        elif not self._add_library(name, destination, source if "/" in source else ""):
            self._refuse(
                source, self._host.passed_over.get(name) or "is no file, folder or library on this machine"
            )

    def add_data(self, path: Path, destination: str) -> None:
        present = self._files.get(destination)
        if present is None:
            self._files[destination] = PlannedFile(path, EXECUTABLE if path.stat().st_mode & 0o100 else PLAIN)
        elif not _same_content(present, path):
            self.findings.append(error("name-clash", f"would be replaced by {path}", file=destination))

    def _add_file(self, path: Path, destination: str) -> None:
        if self._host.open(str(path), programs=True):
            self._add_library(path.name, destination, str(path))
        elif ".so" in path.suffixes and not destination:
            self._refuse(str(path), self._host.passed_over.get(path.name, "is not a shared library"))
        else:
            self.add_data(path, destination or f"{self._lib_dir}/{path.name}")

    def _add_library(self, name: str, destination: str, path: str) -> bool:
        if self._resolver.catalog.is_driver(name):
            self._refuse(name, "is part of the driver, and a bundled copy would not match the user's")
            return True
        library = self._resolver.include(name, "--include", destination, path)
        if library and not library.elf.is_program:
            self._resolver.graph.opened.append(library)
        return bool(library)

    def _refuse(self, source: str, cause: str) -> None:
        self.findings.append(error("include-failed", f"--include {source}: {cause}"))


def _same_kind(source_name: str, destination_name: str) -> bool:
    return source_name == destination_name or bool(
        set(Path(source_name).suffixes) & set(Path(destination_name).suffixes)
    )


def _same_content(present: PlannedFile, path: Path) -> bool:
    if isinstance(present.source, WheelFile):
        return present.source.sha256 == file_sha256(path)
    return isinstance(present.source, Path) and filecmp.cmp(present.source, path, shallow=False)
