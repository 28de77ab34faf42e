"""What the name of a library says about where it came from."""

from __future__ import annotations

import posixpath
import re
from fnmatch import fnmatchcase

from manywheel.catalog.runtimes import Catalog

_HASH = re.compile(r"[-.][0-9a-f]{8}(?=[.-])")  # torch's own tools put a dot before it
_WILDCARD = re.compile(r"[*?[]")


def hashed(file_name: str, sha256: str) -> str:
    """libfoo.so.1.2 becomes libfoo-0123abcd.so.1.2, so that two wheels' builds of it never meet."""
    stem, dot, rest = file_name.partition(".")
    return f"{stem}-{sha256[:8]}{dot}{rest}"


def unhashed(path: str) -> str:
    """The file name that it had before any repair tool renamed it."""
    return _HASH.sub("", posixpath.basename(path))


def looks_bundled(member: str) -> bool:
    return member.partition("/")[0].endswith(".libs") or unhashed(member) != posixpath.basename(member)


def is_gpu_runtime(path: str, catalog: Catalog) -> bool:
    """A vendor's library, which serves every GPU whatever the project itself was built for."""
    name = unhashed(path)
    stem = name.partition(".so")[0]
    runtimes = [runtime for runtime in catalog.runtimes.values() if runtime.accelerator != "cpu"]
    # In any major, also one that the catalog does not list.
    stems = (library.name.partition(".so")[0] for runtime in runtimes for library in runtime.libraries)
    globs = (*stems, *(glob for runtime in runtimes for glob in runtime.vendor_names))
    # Most are plain names, and compiling each as a pattern would be a twentieth of a small repair.
    matches = (fnmatchcase(stem, glob) if _WILDCARD.search(glob) else stem == glob for glob in globs)
    return any(matches) or catalog.is_plugin(name)
