"""Guess which libraries Python code loads itself, and which ones an uninstalled requirement supplies.

The dependency model cannot know either. A guess never causes a finding. It only turns an error into a
warning, when there is a plausible way in which the wheel works after all.
"""

from __future__ import annotations

import functools
import posixpath
import re
import string
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from manywheel import limits
from manywheel.deps.layout import (
    PREFIX,
    PRELOAD_MODULE,
    Binary,
    Environment,
    expand_origin,
    is_portable,
    is_test,
    is_within,
)
from manywheel.deps.load_simulation import Failure, Load
from manywheel.deps.loader_search import path_lenders
from manywheel.deps.names import is_gpu_runtime, unhashed
from manywheel.text import decode

if TYPE_CHECKING:
    from manywheel.check.checked_wheel import CheckedWheel

_LOADING_CALL = re.compile(
    r"CDLL|PyDLL|LoadLibrary|load_library|dlopen|load_nvidia_dynamic_lib"
    r"|spec_from_file_location|ExtensionFileLoader|load_dynamic"
)
_LISTS_A_FOLDER = re.compile(r"\b([ir]?glob|listdir|iterdir|scandir|walk)\(")
# Comments and docstrings are matched only so that the quotes inside them are skipped.
_LITERAL = re.compile(r'#.*|"""[\s\S]*?"""|' r"'''[\s\S]*?'''|" r"""(["'])((?:\\.|(?!\1)[^\\\n])*)\1""")
_PLACEHOLDER = re.compile(r"\{[^}]*\}|%[sd]|[*?]")
_ANY_LIBRARY = re.compile(r"\.so\b|^lib\*")
# Folder names that build systems use. No distribution owns a folder of such a name in site-packages.
_GENERIC_FOLDER = re.compile(
    r"[._]?(libs?(32|64)?|bin|build.*|dist|install|out|src|usr|local|deps|external|third_?party|solib.*)"
    r"|.*\.runfiles"
)
_GENERIC_WORDS = frozenset({"base", "common", "core", "py", "python", "runtime", "tools", "util", "utils"})
_SHORTEST_PREFIX = 3


class PythonSources:
    """Searches a wheel's Python files, as text, for mentions of its binaries."""

    def __init__(
        self, sizes: Mapping[str, int], stream: Callable[[str], Iterable[bytes]], environment: Environment
    ) -> None:
        self._sizes = sizes
        self._stream = stream
        self._environment = environment
        self._literals: dict[str, set[str]] = {}

    def preloads(self, name: str) -> bool:
        """Tell whether a preload module that repair generated lists this library."""
        return any(f"'{text}" in self._preload_text for text in (name, name.partition(".so")[0] + ".so'"))

    def imports(self, module: str) -> bool:
        """Tell whether any file outside the tests has an import statement that names this module."""
        statement = re.compile(rf"^[ \t]*(from|import) [^#\n]*\b{re.escape(module)}\b", re.MULTILINE)
        return any(statement.search(text) for name, text in self._texts.items() if not is_test(name))

    def mentions_any(self, words: Iterable[str]) -> bool:
        """Tell whether any file outside the tests has one of these words."""
        texts = [text for name, text in self._texts.items() if not is_test(name)]
        return any(word in text for word in words for text in texts)

    def loader_of(self, library: Binary, *, with_tests: bool = False) -> str:
        """Return the Python file that may load a library itself, as with ctypes, or an empty string.

        Such a file names the library, or loads everything in the library's folder.
        """
        loaders = [name for name in self._loaders if with_tests or not is_test(name)]
        if not loaders:
            return ""
        file_name = unhashed(library.file_name)
        stem = file_name.partition(".")[0]
        names = {library.file_name, library.elf.soname, file_name, file_name.partition(".so")[0]}
        names |= {stem, f"{stem}.", f"{stem}.so", f"{stem}.so.", stem.rstrip(string.digits)}
        # A word such as "zed" is likely to mean libzed only in a file that loads libraries.
        bare_names = {name.removeprefix("lib") for name in names}
        for name in loaders:
            if self._mentions(name, names | bare_names) or self._loads_folder_of(name, library):
                return name
        # Another file may pass the name to the one that loads it.
        start = stem[: len("lib") + _SHORTEST_PREFIX].rstrip(string.digits)
        callers = (n for n, text in self._texts.items() if start in text and (with_tests or not is_test(n)))
        return next((name for name in callers if self._mentions(name, names)), "")

    def _mentions(self, file: str, names: set[str]) -> bool:
        for literal in self._literals_of(file):
            start, *rest = _PLACEHOLDER.split(posixpath.basename(literal))
            start = start or next(iter(rest), "")
            is_prefix = rest and len(start.removeprefix("lib")) >= _SHORTEST_PREFIX
            if start and (start in names or (is_prefix and any(n.startswith(start) for n in names))):
                return True
        return False

    def _loads_folder_of(self, file: str, library: Binary) -> bool:
        parts = {part for literal in self._literals_of(file) for part in literal.split("/")}
        if not (_LISTS_A_FOLDER.search(self._texts[file]) and any(map(_ANY_LIBRARY.search, parts))):
            return False
        here = posixpath.dirname(self._environment.path_of(file))
        is_recursive = "**" in parts or re.search(r"\b(rglob|walk)\(", self._texts[file])
        is_below = is_recursive and library.folder.startswith(f"{here}/")
        return bool(library.folder == here or is_below or posixpath.basename(library.folder) in parts)

    def _literals_of(self, file: str) -> set[str]:
        if file not in self._literals:
            self._literals[file] = {text for _, text in _LITERAL.findall(self._texts[file]) if text}
        return self._literals[file]

    def _read(self, names: list[str]) -> dict[str, str]:
        limits.enforce("source-size", sum(self._sizes[name] for name in names))
        return {name: decode(b"".join(self._stream(name))) for name in names}

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        return self._read([name for name in self._sizes if PRELOAD_MODULE not in name])

    @functools.cached_property
    def _loaders(self) -> list[str]:
        return [name for name, text in self._texts.items() if _LOADING_CALL.search(text)]

    @functools.cached_property
    def _preload_text(self) -> str:
        """The text of the generated preload modules, counting only those that an __init__.py imports."""
        preloads = {
            f"{posixpath.dirname(name)}/__init__.py": name
            for name in self._sizes
            if name.endswith(f"/{PRELOAD_MODULE}.py")
        }
        inits = self._read([name for name in preloads if name in self._sizes])
        imported = [preloads[name] for name, text in inits.items() if PRELOAD_MODULE in text]
        return "".join(self._read(imported).values())


def earlier_loader(wheel: CheckedWheel, load: Load, library: Binary, needed_as: str = "") -> str:
    """Name a file of the wheel that may have loaded `library` before `load`, or return an empty string.

    If `load` starts at an entry point, the wheel's tests do not count, since users do not run them first.
    """
    if load.root.elf.is_program:
        return ""
    with_tests = not load.root.is_entry_point
    others = [
        root
        for root in wheel.loads.roots_loading(library)
        if root is not load.root and not root.elf.is_program
    ]
    for root in others:
        if root.is_entry_point or (with_tests and root.is_module):
            return root.name
    if not load.root.is_module:
        return ""
    # A library that is opened by its path satisfies a later DT_NEEDED only under its soname.
    itself = [library] if needed_as in ("", library.elf.soname) else []
    openers = (
        wheel.sources.loader_of(binary, with_tests=with_tests)
        for binary in (*itself, *(root for root in others if root is not library))
    )
    return next(filter(None, openers), "")


def likely_providers(wheel: CheckedWheel, failure: Failure) -> list[str]:
    """Guess which of the requirements that are not installed here provide a missing library.

    Being required is not enough. The names must be alike, or the RPATH must lead into that distribution.
    """
    unread = wheel.providers.unread
    folders = _searched_folders(failure, wheel.layout.libc)
    if not unread or (failure.load.root.elf.is_program and not folders):  # no import runs before a program
        return []
    library = posixpath.basename(failure.link.name)
    is_vendors = is_gpu_runtime(library, wheel.options.catalog)
    stem = next(iter(_words(library.partition(".so")[0])), "")
    alike = [name for name in unread if stem in set(_words(name)) - _GENERIC_WORDS]
    if not alike and (is_vendors or f"{PREFIX}/lib" in folders):
        # With this extra evidence a shared prefix is enough: libnppc is in nvidia-npp, and libmpi in mpich.
        alike = [name for name in unread if any(_share_prefix(stem, word) for word in _words(name))]
    if alike := alike or _from_same_runtime(wheel, library, folders, unread):
        return alike
    if not is_vendors:  # the catalog knows everything else that is in the runtimes' folders
        folders -= _catalog_folders(wheel)
    return sorted({name for folder in folders for name in _installers_into(wheel, folder)})


def _searched_folders(failure: Failure, libc: str) -> set[str]:
    binaries = path_lenders(failure.lineage.searchers(failure.link.requester), libc)
    return {
        posixpath.normpath(expand_origin(entry, binary.folder))
        for binary in binaries
        for entry in binary.elf.search_path
        if is_portable(entry, binary.folder)
    }


def _from_same_runtime(wheel: CheckedWheel, library: str, folders: set[str], unread: list[str]) -> list[str]:
    """List the uninstalled requirements that belong to the same GPU runtime as a missing library.

    A vendor's wheels require each other, so any of them may install the library. This applies only if the
    RPATH leads to the folder that the library would be in.
    """
    return [
        name
        for runtime, entry in wheel.options.catalog.matches(library)
        if posixpath.normpath(f"{wheel.environment.site}/{entry.folder}") in folders
        for name in unread
        if name in runtime.distributions
    ]


def _installers_into(wheel: CheckedWheel, folder: str) -> list[str]:
    """List the requirements that are not installed here and may put files into this folder."""
    site, unread, layout = wheel.environment.site, wheel.providers.unread, wheel.loads.layout
    parts = folder.removeprefix(site).split("/")[1:] if is_within(folder, site) else []
    if not parts or _GENERIC_FOLDER.fullmatch(parts[0]):
        return []
    top = parts[0]
    is_own = canonicalize_name(top.removesuffix(".libs")) == wheel.project
    if top.endswith(".libs") and (is_own or layout.has_folder(folder)):
        return []
    # PyQt5-Qt5 installs into PyQt5, and cmeel-boost into cmeel.prefix.
    if family := [name for name in unread if _words(name)[:1] == _words(top)[:1]]:
        return family
    packages = ("/".join([site, *parts[: depth + 1], "__init__.py"]) for depth in range(len(parts)))
    if is_own or any(package in layout.files for package in packages):
        return []
    # It is a namespace, or another project's package, which may have any name and be required indirectly.
    return [] if wheel.providers.has_libraries_below(top) else unread


def _catalog_folders(wheel: CheckedWheel) -> set[str]:
    runtimes = wheel.options.catalog.runtimes.values()
    folders = {library.folder for runtime in runtimes for library in runtime.libraries}
    folders |= {f for runtime in runtimes for d in runtime.distributions.values() for f in d.extra_folders}
    return {f"{wheel.environment.site}/{folder}" for folder in folders}


def _words(name: str) -> list[str]:
    """Split a name into words: libQt5Core gives qt and core, and pyarrow gives arrow."""
    return [re.sub(r"^(lib|py(?!thon))(?=.)", "", word) for word in re.findall(r"[a-z]+", name.lower())]


def _share_prefix(stem: str, word: str) -> bool:
    shorter, longer = sorted((stem, word.removeprefix("open")), key=len)
    return len(shorter) >= _SHORTEST_PREFIX and longer.startswith(shorter) and word not in _GENERIC_WORDS
