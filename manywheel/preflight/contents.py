"""What is installed: which distribution owns a file, and what there is to import."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from manywheel.archive.record import parse_record
from manywheel.elf.facts import ElfFile
from manywheel.elf.image import DamagedElfError
from manywheel.elf.reader import read_elf_file
from manywheel.preflight.environment import Interpreter

_NOT_THE_PRODUCT = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "setup", "conftest")


class Contents:
    def __init__(self, interpreter: Interpreter, project: str) -> None:
        self.project = canonicalize_name(project)
        self.owners: dict[str, str] = {}  # by absolute path
        self.elf = functools.cache(_read_leniently)
        self._suffixes = interpreter.extension_suffixes
        self._own_files: dict[str, str] = {}  # by path below site-packages
        for site in reversed(interpreter.site_folders):
            for record in Path(site).glob("*.dist-info/RECORD"):
                owner = canonicalize_name(record.parent.name.partition("-")[0])
                with contextlib.suppress(ValueError):
                    paths = {
                        name: os.path.normpath(f"{site}/{name}") for name in parse_record(record.read_bytes())
                    }
                    self.owners.update(dict.fromkeys(paths.values(), owner))
                    if owner == self.project:
                        self._own_files = paths

    def top_level(self) -> list[str]:
        """In a namespace package, the regular packages and modules nearest the top."""
        modules = {module for module, _ in self._modules([".py", *self._suffixes])}
        tops = {module for module in modules if not any(parent in modules for parent in _parents(module))}
        return sorted({top for top in tops if top.partition(".")[0] not in _NOT_THE_PRODUCT} or tops)

    def extension_modules(self) -> dict[str, str]:
        """Each one's name and path. A library that only looks like one has no entry point."""
        modules = self._modules(self._suffixes)
        return {
            name: path for name, path in modules if not set(name.split(".")[1:-1]) & set(_NOT_THE_PRODUCT)
        }

    def _modules(self, suffixes: Iterable[str]) -> Iterator[tuple[str, str]]:
        for name, path in self._own_files.items():
            stem, dot, suffix = name.partition(".")
            parts = stem.removesuffix("/__init__").split("/")
            if dot + suffix in suffixes and all(map(str.isidentifier, parts)) and parts[-1] != "__main__":
                elf = None if suffix == "py" else self.elf(path)
                if suffix == "py" or (parts[-1] in elf.python_modules if elf else suffix != "so"):
                    yield ".".join(parts), path


def _parents(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module


def _read_leniently(path: str) -> ElfFile | None:
    try:
        return read_elf_file(path) if os.path.isfile(path) else None
    except (OSError, DamagedElfError):
        return None
