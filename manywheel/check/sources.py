"""What a wheel's Python code says about its binaries. It is read as text, and only in case of doubt."""

from __future__ import annotations

import functools
import posixpath
import re
import string

from manywheel import limits
from manywheel.check.subject import Subject
from manywheel.deps.layout import Binary
from manywheel.deps.names import unhashed
from manywheel.deps.roles import PRELOAD_MODULE, is_test

_LOADS = re.compile(
    r"CDLL|PyDLL|LoadLibrary|load_library|dlopen|load_nvidia_dynamic_lib"
    r"|spec_from_file_location|ExtensionFileLoader|load_dynamic"
)
_LISTS_A_FOLDER = re.compile(r"\b([ir]?glob|listdir|iterdir|scandir|walk)\(")
# Comments and docstrings are matched only so that what is quoted in them is passed over.
_LITERAL = re.compile(r'#.*|"""[\s\S]*?"""|' r"'''[\s\S]*?'''|" r"""(["'])((?:\\.|(?!\1)[^\\\n])*)\1""")
_BLANK = re.compile(r"\{[^}]*\}|%[sd]|[*?]")
_ANY_LIBRARY = re.compile(r"\.so\b|^lib\*")
_SHORTEST_START = 3


class Sources:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._literals: dict[str, set[str]] = {}

    def preloads(self, name: str) -> bool:
        """Whether a generated preload lists that library."""
        return any(f"'{text}" in self._preload_text for text in (name, name.partition(".so")[0] + ".so'"))

    def imports(self, module: str) -> bool:
        statement = re.compile(rf"^[ \t]*(from|import) [^#\n]*\b{re.escape(module)}\b", re.MULTILINE)
        return any(statement.search(text) for name, text in self._texts.items() if not is_test(name))

    def loader_of(self, library: Binary, *, with_tests: bool = False) -> str:
        """The file that may load it by hand: it names the library, or loads all that is in its folder."""
        loaders = [name for name in self._loaders if with_tests or not is_test(name)]
        if not loaders:
            return ""
        file_name = unhashed(library.file_name)
        stem = file_name.partition(".")[0]
        names = {library.file_name, library.elf.soname, file_name, file_name.partition(".so")[0]}
        names |= {stem, f"{stem}.", f"{stem}.so", f"{stem}.so.", stem.rstrip(string.digits)}
        # Only beside a call that loads is a word such as "zed" likely to mean libzed.
        bare_names = {name.removeprefix("lib") for name in names}
        for name in loaders:
            if self._spells(name, names | bare_names) or self._sweeps(name, library):
                return name
        # Another file may hand the name to a loader.
        start = stem[: len("lib") + _SHORTEST_START].rstrip(string.digits)
        callers = (n for n, text in self._texts.items() if start in text and (with_tests or not is_test(n)))
        return next((name for name in callers if self._spells(name, names)), "")

    def _spells(self, file: str, names: set[str]) -> bool:
        for literal in self._literals_of(file):
            start, *rest = _BLANK.split(posixpath.basename(literal))
            start = start or next(iter(rest), "")
            is_telling = rest and len(start.removeprefix("lib")) >= _SHORTEST_START
            if start and (start in names or (is_telling and any(n.startswith(start) for n in names))):
                return True
        return False

    def _sweeps(self, file: str, library: Binary) -> bool:
        parts = {part for literal in self._literals_of(file) for part in literal.split("/")}
        if not (_LISTS_A_FOLDER.search(self._texts[file]) and any(map(_ANY_LIBRARY.search, parts))):
            return False
        here = posixpath.dirname(self._subject.environment.path_of(file))
        is_recursive = "**" in parts or re.search(r"\b(rglob|walk)\(", self._texts[file])
        is_below = is_recursive and library.folder.startswith(f"{here}/")
        return bool(library.folder == here or is_below or posixpath.basename(library.folder) in parts)

    def _literals_of(self, file: str) -> set[str]:
        if file not in self._literals:
            self._literals[file] = {text for _, text in _LITERAL.findall(self._texts[file]) if text}
        return self._literals[file]

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        return {name: self._subject.text(name) for name in self._names if PRELOAD_MODULE not in name}

    @functools.cached_property
    def _names(self) -> dict[str, None]:
        files = self._subject.inventory.files
        names = dict.fromkeys(name for name in files if name.endswith((".py", ".pth")))
        limits.enforce("source-size", sum(files[name].member.size for name in names))
        return names

    @functools.cached_property
    def _loaders(self) -> list[str]:
        return [name for name, text in self._texts.items() if _LOADS.search(text)]

    @functools.cached_property
    def _preload_text(self) -> str:
        """Of the generated preloads that their packages do import."""
        files = self._names
        folders = [name.rpartition("/")[0] for name in files if name.endswith(f"/{PRELOAD_MODULE}.py")]
        hooked = [
            f
            for f in folders
            if f"{f}/__init__.py" in files and PRELOAD_MODULE in self._subject.text(f"{f}/__init__.py")
        ]
        return "".join(self._subject.text(f"{folder}/{PRELOAD_MODULE}.py") for folder in hooked)
