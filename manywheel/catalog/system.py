"""Load what is known about libraries that are not GPU runtimes, and about when symbols first appeared.

system_libraries.json lists the libraries that go wrong when they are bundled. symbols.json was read from the
exports of glibc, and of the libcudart in NVIDIA's wheel for each minor version.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from manywheel.catalog.runtimes import version_key

LIBRARIES_WITH_DATED_SYMBOLS = ("libcudart.", "libnvJitLink.")  # those that `first_version_with` knows
SELF_CHECK_FIX = "bundle a build from the upstream source, which has no such check, in place of the system's"
# nvJitLink's header adds its own version to the name of every function.
_NVJITLINK_FUNCTION = re.compile(r"__nvJitLink\w+_(\d{2})_(\d{1,2})")
_CUDART = re.compile(r"libcudart\.so\.(\d+)")


class CompiledInPath(NamedTuple):
    """A path that a library keeps from the machine on which it was built."""

    names: list[str]
    pattern: str  # a regular expression for the path
    holds: str  # what the library expects there
    otherwise: str  # what users see if the path does not exist
    fix: str
    signs_of_the_fix: list[str]  # words in the wheel's code that show that it supplies a path of its own


class GlibcFunction(NamedTuple):
    """A function that libc itself has only since some version of glibc."""

    since: str
    formerly_in: str = ""  # the library that had it before, if any did


def why_left_to_the_host(file_name: str) -> str:
    """Return why a bundled copy of this library does not work, or an empty string for any other library."""
    return next((row["because"] for row in _rows("left_to_the_host", file_name)), "")


def left_to_the_host() -> list[str]:
    """Return a glob for each of the libraries that `why_left_to_the_host` knows."""
    return [glob for row in _load("system_libraries.json")["left_to_the_host"] for glob in row["names"]]


def why_bundling_is_doubtful(file_name: str) -> str:
    """Return why a bundled copy of this library may not work, or an empty string for any other library."""
    return next((row["because"] for row in _rows("doubtful", file_name)), "")


def compiled_in_path(file_name: str) -> CompiledInPath | None:
    """Describe the path that a library is known to take from its builder, if there is one."""
    return next((CompiledInPath(**row) for row in _rows("compiled_in_paths", file_name)), None)


@functools.cache
def recent_glibc_functions() -> Mapping[str, GlibcFunction]:
    """Return, by name, the functions that the libc of some manylinux tag lacks."""
    symbols = _load("symbols.json")
    tables = {"": symbols["added_to_glibc"], **symbols["moved_into_libc"]}
    return {
        name: GlibcFunction(version, library)
        for library, table in tables.items()
        for version, names in table.items()
        for name in names
    }


def first_version_with(soname: str, symbol: str) -> tuple[int, int] | None:
    """Return the version that added a symbol to a GPU library, if an older one of its soname lacks it."""
    if soname.startswith("libnvJitLink.") and (found := _NVJITLINK_FUNCTION.fullmatch(symbol)):
        return (int(found[1]), int(found[2])) if int(found[2]) else None
    if found := _CUDART.fullmatch(soname):
        return _cudart_functions().get((int(found[1]), symbol.removesuffix("_ptsz")))
    return None


@functools.cache
def _cudart_functions() -> dict[tuple[int, str], tuple[int, int]]:
    added = _load("symbols.json")["added_to_cudart"]
    versions = {version_key(version): names for version, names in added.items()}
    return {(version[0], name): version for version, names in versions.items() for name in names}


@functools.cache
def _rows(table: str, file_name: str) -> list[dict[str, Any]]:
    def matches(glob: str) -> bool:  # compiling every glob would slow a small repair down
        return file_name.startswith(glob.partition("*")[0]) and fnmatchcase(file_name, glob)

    return [row for row in _load("system_libraries.json")[table] if any(map(matches, row["names"]))]


@functools.cache
def _load(name: str) -> Any:
    return json.loads(Path(__file__).with_name(name).read_bytes())
