"""Answer questions about a library from its file name alone, and match names against users' globs."""

from __future__ import annotations

import difflib
import fnmatch
import functools
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import runtime_version
from manywheel.findings import Finding, warning

OTHER_TOOLKIT = "build with the right toolkit, or correct the label with --local-version"
_HASH = re.compile(r"[-.][0-9a-f]{8}(?=[.-])")  # auditwheel puts a hyphen before it, and torch's tools a dot
_WILDCARD = re.compile(r"[*?[]")
_LIBRARY_FILE = re.compile(r"\.so(\.\d[^/]*)?$")
# Each of these runtimes keeps state that must exist once in a process. A repair may add a hash to the name.
_SINGLE_RUNTIMES = {"OpenMP": "gomp|omp5?|iomp5?", "CUDA": "cudart", "HIP": "amdhip64"}


def single_runtime_of(file_name: str) -> str:
    """Return "OpenMP", "CUDA" or "HIP" if a library is that runtime, and otherwise an empty string."""
    patterns = (
        (title, rf"lib({names})([-.][0-9a-f]{{6,}})*\.so(\..*)?") for title, names in _SINGLE_RUNTIMES.items()
    )
    return next((title for title, pattern in patterns if re.fullmatch(pattern, file_name)), "")


def is_library_file(path: str) -> bool:
    """Tell whether a file is named like a shared library: libx.so, libx.so.1 or libx.so.1.1.1k."""
    return bool(_LIBRARY_FILE.search(path))


def hashed(file_name: str, sha256: str) -> str:
    """Turn libfoo.so.1.2 into libfoo-0123abcd.so.1.2, so that two wheels' builds of it never collide."""
    stem, dot, rest = file_name.partition(".")
    return f"{stem}-{sha256[:8]}{dot}{rest}"


def unhashed(path: str) -> str:
    """Return the file name that a library had before any repair tool added a hash to it."""
    return _HASH.sub("", posixpath.basename(path))


def looks_bundled(member: str) -> bool:
    """Tell whether a repair tool seems to have added this member: it is in NAME.libs/, or has a hash."""
    return member.partition("/")[0].endswith(".libs") or unhashed(member) != posixpath.basename(member)


def is_gpu_runtime(path: str, catalog: Catalog) -> bool:
    """Tell whether a library is a GPU vendor's, in any major version, and not the project's own."""
    name = unhashed(path)
    stem = name.partition(".so")[0]
    runtimes = [runtime for runtime in catalog.runtimes.values() if runtime.accelerator != "cpu"]
    plain, globs = _stems_and_globs(
        tuple([library.name for runtime in runtimes for library in runtime.libraries]),
        tuple([glob for runtime in runtimes for glob in runtime.vendor_names]),
    )
    return stem in plain or any(fnmatch.fnmatchcase(stem, glob) for glob in globs) or catalog.is_plugin(name)


@functools.cache
def _stems_and_globs(libraries: tuple[str, ...], others: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """Separate the plain names, which are most. Compiling each of them would add 5% to a small repair."""
    stems = {*(name.partition(".so")[0] for name in libraries), *others}
    globs = set(filter(_WILDCARD.search, stems))
    return stems - globs, globs


def cuda_version(catalog: Catalog, label: str, needed: Iterable[str]) -> str | None:
    """Return a wheel's CUDA version: the one in its label, or else the major of its libraries."""
    runtimes = [runtime for runtime in catalog.runtimes.values() if runtime.accelerator == "cuda"]
    if labelled := next(filter(None, (runtime_version(runtime, label) for runtime in runtimes)), None):
        return labelled
    matches = ([runtime for runtime in runtimes if runtime.find(name)] for name in map(unhashed, needed))
    majors = {next(iter(found[0].versions), "").partition(".")[0] for found in matches if len(found) == 1}
    return (majors.pop() or None) if len(majors) == 1 else None


def is_listed_soname(catalog: Catalog, name: str) -> bool:
    """Tell whether the catalog lists this very soname for any version of any runtime."""
    return any(name == soname for _, entry in catalog.matches(name) for _, soname in entry.sonames)


def soname_conflict(catalog: Catalog, label: str, needed: str) -> str:
    """Say why a needed soname is from another version of a runtime than the label names, if it is.

    A soname that the catalog has never seen passes, since a new version may have brought it.
    """
    listed = [(runtime_version(runtime, label), entry) for runtime, entry in catalog.matches(needed)]
    expected = {entry.soname_at(version) for version, entry in listed if version and entry.sonames} - {""}
    if is_listed_soname(catalog, needed) and expected and needed not in expected:
        return f"needs {needed}, but the wheel is labelled {label}, which has {min(expected)}"
    return ""


class Globs(NamedTuple):
    """The shell-style patterns that a user gave to one flag, such as `--exclude`."""

    flag: str = ""
    patterns: tuple[str, ...] = ()

    def matches(self, *names: str) -> bool:
        """Tell whether any pattern matches any of the names."""
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self.patterns for name in names)

    def matches_library(self, name: str, path: str | None = None) -> bool:
        """Tell whether a pattern matches a library, given its DT_NEEDED entry and its path on this machine.

        Only a pattern with a slash is compared with the path, so that `*cuda*` cannot match a folder.
        """
        file_name = posixpath.basename(name)
        path_patterns = (pattern for pattern in self.patterns if "/" in pattern)
        matches_path = (fnmatch.fnmatchcase(path or f"/{file_name}", pattern) for pattern in path_patterns)
        return (bool(name) and self.matches(name, file_name)) or any(matches_path)

    @property
    def has_paths(self) -> bool:
        """Whether any pattern is about a library's folder, and not only its name."""
        return any("/" in pattern for pattern in self.patterns)

    def may_match_path_of(self, file_name: str) -> bool:
        """Tell whether a path pattern names this file, as /usr/lib/libyaml* does and /usr/lib/* does not."""
        last_parts = (posixpath.basename(pattern) for pattern in self.patterns if "/" in pattern)
        named = (part for part in last_parts if re.sub(r"^lib|\.so.*|[*?]", "", part))
        return any(fnmatch.fnmatchcase(file_name, part) for part in named)

    def unmatched(self, candidates: Iterable[str], what: str) -> list[Finding]:
        """Warn about each pattern that matches no candidate. `what` names the candidates in the message."""
        names = sorted(set(candidates)) if self.patterns else []
        findings = []
        for pattern in dict.fromkeys(self.patterns):
            if not fnmatch.filter(names, pattern):
                plain = [name for name in names if "/" not in name]
                near = fnmatch.filter(plain, f"*{pattern}*")
                near = near or difflib.get_close_matches(pattern, plain, cutoff=0.75)
                fix = f"did you mean {near[0]}?" if near else "correct the pattern, or remove it"
                cause = f"{self.flag} {pattern} matches no {what}"
                findings.append(warning("pattern-unmatched", cause, fix=fix))
        return findings
