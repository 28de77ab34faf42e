"""List what an environment has installed: which distribution owns each file, and what there is to import."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import re
from collections.abc import Collection, Iterable, Iterator

from packaging.utils import canonicalize_name

from manywheel.deps.installed import installed_distributions
from manywheel.deps.layout import is_within
from manywheel.deps.names import is_library_file
from manywheel.elf.image import MAGIC, DamagedElfError
from manywheel.elf.model import ElfFile
from manywheel.elf.read import read_elf_file
from manywheel.environments.pythons import Interpreter
from manywheel.wheel.scripts import SCRIPT_GROUPS

_ENTRY_POINT = re.compile(r"\w+(\.\w+)*(:\w+(\.\w+)*)?")
_NOT_IMPORTED = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "setup", "conftest")


class Contents:
    """The distributions that a Python has installed. `project` is the one being tested.

    `inherited` are the site folders that the environment shares with the Python that it was made from.
    """

    def __init__(self, interpreter: Interpreter, project: str, inherited: Collection[str] = ()) -> None:
        self.inherited = inherited
        self.mentions = functools.cache(_mentions)
        self.project: str = canonicalize_name(project)
        self.elf = functools.cache(_read_elf)
        self.distributions = installed_distributions(interpreter.site_folders)
        self._suffixes = interpreter.extension_suffixes
        self._owners = {
            path: name for name, found in self.distributions.items() for path in found.files.values()
        }
        own = self.distributions.get(self.project)
        self._own_files = own.files if own else {}
        self.libraries = list(filter(is_library_file, self._owners))
        # An installer may fill the environment with symbolic links into its cache. This maps target to link.
        self.links = {real: path for path in self.libraries if (real := os.path.realpath(path)) != path}

    def owner_of(self, real_path: str) -> str:
        """Return the name of the distribution that installed a file, or an empty string if none did."""
        if owner := self._owners.get(real_path) or self._owners.get(self.links.get(real_path, "")):
            return owner
        # An image may have packages with no RECORD, as `setup.py install` and Debian leave them.
        site = next((folder for folder in self.inherited if is_within(real_path, folder)), None)
        top = os.path.relpath(real_path, site).partition("/")[0].partition(".")[0] if site else ""
        return "" if canonicalize_name(top) == self.project else top

    def is_inherited(self, name: str) -> bool:
        """Tell whether a distribution is the base Python's, and was not installed for this test."""
        found = self.distributions.get(name)
        return str(found.site) in self.inherited if found else bool(self.inherited)

    def own_sources(self) -> list[str]:
        """List the paths of the project's Python files."""
        return [path for name, path in self._own_files.items() if name.endswith(".py")]

    def own_binaries(self) -> dict[str, str]:
        """Map the name in RECORD of each of the project's libraries and programs to its real path."""
        return {
            name: os.path.realpath(path)
            for name, path in self._own_files.items()
            if (is_library_file(name) or "." not in os.path.basename(name)) and _is_elf(path)
        }

    def all_needed(self, path: str) -> set[str]:
        """Return the DT_NEEDED entries of a binary, and of the project's libraries that it depends on."""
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
        """Return the names of the project's modules and regular packages."""
        return {module for module, _ in self._modules([".py", *self._suffixes])}

    def is_own(self, module: str) -> bool:
        """Tell whether a module is the project's, or would be inside one of its regular packages.

        A namespace package does not count, since other projects may add modules to it.
        """
        return not self.own_modules().isdisjoint([module, *parents(module)])

    def top_level(self) -> list[str]:
        """List the project's top-level packages and modules, without those named like `tests` or `docs`.

        Inside a namespace package, these are the regular packages and modules nearest to the top.
        """
        modules = self.own_modules()
        tops = {module for module in modules if not any(parent in modules for parent in parents(module))}
        return sorted({top for top in tops if top.partition(".")[0] not in _NOT_IMPORTED} or tops)

    def extension_modules(self) -> dict[str, str]:
        """Return the path of each of the project's extension modules, by its dotted name."""
        modules = self._modules(self._suffixes)
        return {name: path for name, path in modules if not set(name.split(".")[1:-1]) & set(_NOT_IMPORTED)}

    def source_modules(self) -> dict[str, str]:
        """Return the path of each of the project's Python modules outside its tests, by its dotted name."""
        modules = self._modules([".py"])
        return {
            n: path for n, path in modules if not {*n.split(".")} & {*_NOT_IMPORTED} and os.path.isfile(path)
        }

    def entry_points(self) -> dict[str, str]:
        """Return the group of each of the project's entry points that needs no extra, by its MODULE:NAME."""
        from importlib.metadata import PathDistribution  # slow to import

        own, groups = self.distributions.get(self.project), {}
        with contextlib.suppress(TypeError, ValueError):  # `check` reports a file that cannot be parsed
            for entry in PathDistribution(own.dist_info).entry_points if own else ():
                target = entry.value.replace(" ", "")
                if _ENTRY_POINT.fullmatch(target) and (target not in groups or entry.group in SCRIPT_GROUPS):
                    groups[target] = entry.group
        return groups

    def own_folders(self) -> set[str]:
        """Return the paths of the project's outermost regular packages."""
        packages = {
            os.path.dirname(path) for _, path in self._modules([".py"]) if path.endswith("/__init__.py")
        }
        return {folder for folder in packages if os.path.dirname(folder) not in packages}

    def _modules(self, suffixes: Iterable[str]) -> Iterator[tuple[str, str]]:
        for name, path in self._own_files.items():
            stem, dot, suffix = name.partition(".")
            parts = stem.removesuffix("/__init__").split("/")
            if dot + suffix in suffixes and all(map(str.isidentifier, parts)) and parts[-1] != "__main__":
                # A plain library may be named like a module, but it has no PyInit function.
                elf = None if suffix == "py" else self.elf(path)
                if suffix == "py" or (parts[-1] in elf.python_modules if elf else suffix != "so"):
                    yield ".".join(parts), path


def parents(module: str) -> Iterator[str]:
    """Yield the packages above a module: `a.b` and then `a` for `a.b.c`."""
    while module := module.rpartition(".")[0]:
        yield module


def _is_elf(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(len(MAGIC)) == MAGIC
    return False


def _mentions(path: str, text: str) -> bool:
    """Tell whether a file holds this text, without reading all of it into memory."""
    with (
        contextlib.suppress(OSError, ValueError),  # an empty file cannot be mapped
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(os.fsencode(text)) >= 0
    return False


def _read_elf(path: str) -> ElfFile | None:
    """Parse an ELF file, or return None for any other file: a process maps files of all kinds."""
    try:
        return read_elf_file(path) if os.path.isfile(path) else None
    except (OSError, DamagedElfError):
        return None
