"""Which requirements that could not be read may have a library. Merely being required is no sign of it."""

from __future__ import annotations

import posixpath
import re

from packaging.utils import canonicalize_name

from manywheel.check.closure import Closure, Load, Unmet
from manywheel.check.subject import Subject
from manywheel.deps.layout import PREFIX, Binary, expand_origin, is_portable, is_within
from manywheel.deps.names import is_gpu_runtime
from manywheel.deps.roles import is_entry_point, is_module
from manywheel.deps.search import path_lenders

# What build systems call their folders. No distribution owns one of these in site-packages.
_GENERIC_FOLDER = re.compile(
    r"[._]?(libs?(32|64)?|bin|build.*|dist|install|out|src|usr|local|deps|external|third_?party|solib.*)"
    r"|.*\.runfiles"
)
_GENERIC_WORDS = frozenset({"base", "common", "core", "py", "python", "runtime", "tools", "util", "utils"})
_SHORTEST_START = 3


def likely_suppliers(subject: Subject, closure: Closure, unmet: Unmet) -> list[str]:
    unread = closure.providers.unread
    folders = _searched(unmet, closure.layout.libc)
    if not unread or (unmet.load.root.elf.is_program and not folders):  # no import runs before a program
        return []
    library = posixpath.basename(unmet.link.name)
    is_vendors = is_gpu_runtime(library, subject.options.catalog)
    stem = next(iter(_words(library.partition(".so")[0])), "")
    kindred = [name for name in unread if stem in set(_words(name)) - _GENERIC_WORDS]
    if not kindred and (is_vendors or f"{PREFIX}/lib" in folders):
        # With a second sign, the start of a name will do: libnppc of nvidia-npp, libmpi of mpich.
        kindred = [name for name in unread if any(_start_alike(stem, word) for word in _words(name))]
    if kindred := kindred or _of_its_runtime(subject, library, folders, unread):
        return kindred
    if not is_vendors:  # the catalog knows what else is in the runtimes' folders
        folders -= _catalog_folders(subject)
    return sorted({name for folder in folders for name in _installers_into(subject, closure, folder)})


def _searched(unmet: Unmet, libc: str) -> set[str]:
    binaries = path_lenders(unmet.lineage.searchers(unmet.link.requester), libc)
    return {
        posixpath.normpath(expand_origin(entry, binary.folder))
        for binary in binaries
        for entry in binary.elf.search_path
        if is_portable(entry, binary.folder)
    }


def _of_its_runtime(subject: Subject, library: str, folders: set[str], unread: list[str]) -> list[str]:
    """A vendor's wheels require each other. The binary must look where the catalog puts the library."""
    return [
        name
        for runtime, entry in subject.options.catalog.matches(library)
        if posixpath.normpath(f"{subject.environment.site}/{entry.folder}") in folders
        for name in unread
        if name in runtime.distributions
    ]


def _installers_into(subject: Subject, closure: Closure, folder: str) -> list[str]:
    site, unread = subject.environment.site, closure.providers.unread
    parts = folder.removeprefix(site).split("/")[1:] if is_within(folder, site) else []
    if not parts or _GENERIC_FOLDER.fullmatch(parts[0]):
        return []
    top = parts[0]
    is_own = canonicalize_name(top.removesuffix(".libs")) == subject.project
    if top.endswith(".libs") and (is_own or closure.layout.has_folder(folder)):
        return []
    # PyQt5-Qt5 installs into PyQt5, and cmeel-boost into cmeel.prefix.
    if family := [name for name in unread if _words(name)[:1] == _words(top)[:1]]:
        return family
    packages = ("/".join([site, *parts[: depth + 1], "__init__.py"]) for depth in range(len(parts)))
    if is_own or any(package in closure.layout.files for package in packages):
        return []
    # A namespace or another's package, which may be called anything and be required at second hand.
    return [] if closure.providers.has_read_folder(top) else unread


def _catalog_folders(subject: Subject) -> set[str]:
    runtimes = subject.options.catalog.runtimes.values()
    folders = {library.folder for runtime in runtimes for library in runtime.libraries}
    folders |= {f for runtime in runtimes for d in runtime.distributions.values() for f in d.extra_folders}
    return {f"{subject.environment.site}/{folder}" for folder in folders}


def _words(name: str) -> list[str]:
    """libQt5Core gives qt and core, and pyarrow gives arrow."""
    return [re.sub(r"^(lib|py(?!thon))(?=.)", "", word) for word in re.findall(r"[a-z]+", name.lower())]


def _start_alike(stem: str, word: str) -> bool:
    shorter, longer = sorted((stem, word.removeprefix("open")), key=len)
    return len(shorter) >= _SHORTEST_START and longer.startswith(shorter) and word not in _GENERIC_WORDS


# What else in a wheel may have loaded a library by the time that it is needed.


def earlier_loader(closure: Closure, load: Load, library: Binary, needed_as: str = "") -> str:
    """The file's name, or nothing. Users do not run the tests first, so those excuse no entry point."""
    if load.root.elf.is_program:
        return ""
    with_tests = not is_entry_point(load.root)
    others = [
        other.root
        for other in closure.loads
        if other is not load and not other.root.elf.is_program and library in other.mapped
    ]
    for root in others:
        if is_entry_point(root) or (with_tests and is_module(root)):
            return root.name
    if not is_module(load.root):
        return ""
    # What is opened by its path answers to its soname alone.
    itself = [library] if needed_as in ("", library.elf.soname) else []
    openers = (
        closure.sources.loader_of(binary, with_tests=with_tests)
        for binary in (*itself, *(root for root in others if root is not library))
    )
    return next(filter(None, openers), "")
