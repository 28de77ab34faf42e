"""A project's own files: their text, their tables, and the line on which something is written."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from manywheel.text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PYPROJECT = "pyproject.toml"
VENDORED_FOLDERS = frozenset(("third_party", "third-party", "thirdparty", "3rdparty", "vendor", "external"))
# Sources in these folders say nothing about how the project's own wheel is built.
_SKIPPED_FOLDERS = VENDORED_FOLDERS | {
    *("build", "dist", "wheelhouse", "node_modules"),
    *("examples", "doc", "docs", "test", "tests", "benchmarks", "samples"),
}
SOURCE_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".pyx", ".pxd")
INCLUDES_END_BY = 64 << 10  # in bytes; reading no further keeps a large tree quick
_LARGEST_TEXT = 4 << 20  # build scripts and handwritten sources are far smaller


class Place(NamedTuple):
    """A line of one of the project's files."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class ProjectFiles:
    """The files in a project's folder. One that is missing or unreadable counts as empty."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.errors: dict[str, str] = {}  # why a file could not be read or parsed, by its name

    def has(self, name: str) -> bool:
        """Tell whether a regular file of this name exists."""
        return os.path.isfile(self.root / name)

    def text(self, name: str, limit: int = _LARGEST_TEXT) -> str:
        """Return the first `limit` bytes of a file as text, with Unix line ends."""
        if not self.has(name):
            return ""
        try:
            with (self.root / name).open("rb") as file:
                return decode(file.read(limit)).replace("\r\n", "\n")
        except OSError as problem:
            self.errors[name] = f"cannot be read: {problem.strerror}"
            return ""

    def toml(self, name: str) -> dict[str, Any]:
        """Parse a TOML file. One that is not valid is empty, and is noted in `errors`."""
        try:
            return tomllib.loads(self.text(name))
        except (tomllib.TOMLDecodeError, RecursionError) as problem:
            self.errors[name] = str(problem)
            return {}

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        """The contents of pyproject.toml."""
        return self.toml(PYPROJECT)

    def find(self, pattern: str, *names: str) -> Place | None:
        """Return the first line of these files that matches a pattern outside a `#` comment."""
        for name in names:
            if re.search(pattern, self.text(name), re.MULTILINE):
                for place, line in self.lines(name):
                    if re.search(pattern, line):
                        return place
        return None

    def lines(self, name: str) -> Iterator[tuple[Place, str]]:
        """Yield each line of a file without its `#` comment."""
        for number, line in enumerate(self.text(name).split("\n"), start=1):
            yield Place(name, number), re.split(r"(?:^|\s)#", line, maxsplit=1)[0]

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The paths of the project's own files, without its tests, examples and others' code."""
        return tuple(self.walk(skipped=_SKIPPED_FOLDERS))

    def walk(self, start: str = "", skipped: frozenset[str] = frozenset()) -> Iterator[str]:
        """Yield the paths of the files under a folder, without hidden folders and virtual environments."""
        for folder, subfolders, names in os.walk(self.root / start):
            subfolders[:] = sorted(
                name
                for name in subfolders
                if not (name[0] == "." or name in skipped or os.path.exists(f"{folder}/{name}/pyvenv.cfg"))
            )
            relative = os.path.relpath(folder, self.root)
            yield from (name if relative == "." else f"{relative}/{name}" for name in sorted(names))


def table(document: object, *keys: str) -> dict[str, Any]:
    """Return the table under these keys, or an empty one if there is anything else."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def strings(value: object) -> list[str]:
    """Return the strings of a list, or a string as a list of one."""
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, str)]
