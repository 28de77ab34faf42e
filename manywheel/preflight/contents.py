"""What is installed: which distribution owns a file, and what there is to import."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator

from packaging.utils import canonicalize_name

from manywheel.deps import installed
from manywheel.elf.image import MAGIC, DamagedElfError
from manywheel.elf.model import ElfFile
from manywheel.elf.read import read_elf_file
from manywheel.preflight.interpreter import Interpreter
from manywheel.wheel.metadata import parse_record

_LIBRARY = re.compile(r"\.so(\.[^/]*)?$")
_NOT_THE_PRODUCT = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "setup", "conftest")


class Distribution:
    """Forgives damage, since the user's environment may hold anything beside what is tested."""

    def __init__(self, found: installed.Distribution) -> None:
        self.name: str = found.name
        self.site = str(found.site)
        self._dist_info = found.dist_info
        self.version = self._dist_info.stem.partition("-")[2]

    def read(self, file_name: str) -> bytes:
        """One of its metadata files; empty if there is none."""
        try:
            return (self._dist_info / file_name).read_bytes()
        except OSError:
            return b""

    @functools.cached_property
    def record(self) -> dict[str, tuple[str, str]]:
        with contextlib.suppress(ValueError):
            return parse_record(self.read("RECORD"))
        return {}

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """From the path below site-packages to the absolute one."""
        return {name: os.path.normpath(os.path.join(self.site, name)) for name in self.record}


class Contents:
    def __init__(self, interpreter: Interpreter, project: str) -> None:
        self.project: str = canonicalize_name(project)
        self.elf = functools.cache(_read_leniently)
        self._suffixes = interpreter.extension_suffixes
        self.distributions: dict[str, Distribution] = {}
        self._owners: dict[str, str] = {}
        for site in reversed(interpreter.site_folders):  # an earlier folder hides a later one
            for distribution in map(Distribution, installed.installed_distributions([site]).values()):
                self.distributions[distribution.name] = distribution
                self._owners.update(dict.fromkeys(distribution.files.values(), distribution.name))
        own = self.distributions.get(self.project)
        self._own_files = own.files if own else {}
        self.libraries = [path for path in self._owners if _LIBRARY.search(path)]
        # An installer may fill the environment with links into its cache. By the file that each leads to.
        self.links = {real: path for path in self.libraries if (real := os.path.realpath(path)) != path}

    def owner_of(self, real_path: str) -> str:
        return self._owners.get(real_path) or self._owners.get(self.links.get(real_path, ""), "")

    def own_binaries(self) -> dict[str, str]:
        """The real path of each library and program of the project, by its path below site-packages."""
        return {
            name: os.path.realpath(path)
            for name, path in self._own_files.items()
            if (_LIBRARY.search(name) or "." not in os.path.basename(name)) and _is_elf(path)
        }

    def all_needed(self, path: str) -> set[str]:
        """What a file links, itself or through the project's other libraries."""
        own = {
            os.path.basename(other): other for other in self.libraries if self._owners[other] == self.project
        }
        needed: set[str] = set()
        waiting = [path]
        while waiting:
            elf = self.elf(waiting.pop())
            new = set(elf.needed if elf else ()) - needed
            needed |= new
            waiting += [own[name] for name in new if name in own]
        return needed

    def own_modules(self) -> set[str]:
        return {module for module, _ in self._modules([".py", *self._suffixes])}

    def is_own(self, module: str) -> bool:
        """Whether it is, or should be, in the project. Others may add to a namespace package."""
        return not self.own_modules().isdisjoint([module, *parents(module)])

    def top_level(self) -> list[str]:
        """In a namespace package, the regular packages and modules nearest the top."""
        modules = self.own_modules()
        tops = {module for module in modules if not any(parent in modules for parent in parents(module))}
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


def parents(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module


def _is_elf(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(len(MAGIC)) == MAGIC
    return False


def _read_leniently(path: str) -> ElfFile | None:
    try:
        return read_elf_file(path) if os.path.isfile(path) else None
    except (OSError, DamagedElfError):
        return None
