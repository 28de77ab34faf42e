"""Find a GPU runtime's files on this machine: in a toolkit, on the search path, or in its wheels."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from manywheel.catalog import variants
from manywheel.catalog.runtimes import Library, Runtime
from manywheel.deps.host import Host
from manywheel.deps.installed import Distribution
from manywheel.deps.layout import Binary
from manywheel.environments.compilers import toolkit_of
from manywheel.text import decode

_LEVELS_BELOW_ROOT = 4


class Toolkits:
    """The places on this machine where a runtime's libraries can be."""

    def __init__(
        self, host: Host, variables: Mapping[str, str], installed: Mapping[str, Distribution]
    ) -> None:
        self._host = host
        self._variables = variables
        self._installed = installed
        self._compiler_homes: dict[str, Path | None] = {}  # by accelerator, so that each is asked once

    def find(self, runtime: Runtime, name: str, chain: Sequence[Binary]) -> Binary | None:
        """Find a library by its exact name. A toolkit named by a variable such as CUDA_HOME goes first."""
        chosen = self._host.find_in(os.path.basename(name), _folders_of(runtime, self._named_homes(runtime)))
        return (
            chosen
            or self._host.find(name, chain, self._usual_folders(runtime))
            or self._host.find_in(os.path.basename(name), self._compiler_folders(runtime))
        )

    def matching(self, runtime: Runtime, library: Library, near: Sequence[Binary]) -> list[Binary]:
        """Find the files that match a catalog entry, all in one folder.

        The folders of the libraries in `near` are tried first, so that the versions agree.
        """
        homes = self._named_homes(runtime)
        folders = [
            *(binary.folder for binary in near),
            *_folders_of(runtime, homes),
            *self._host.library_path,
        ]
        known = _then_everywhere([*folders, *self._usual_folders(runtime)], homes, self._host.system_folders)
        for folder in itertools.chain(known, self._compiler_folders(runtime)):
            names = sorted(filter(library.matches, _listing(folder)))
            if found := list(
                dict.fromkeys(filter(None, (self._host.open(f"{folder}/{name}") for name in names)))
            ):
                # With several major versions, the unversioned link sorts first and points to the default.
                return found if "*" in library.name else found[:1]
        return []

    def holds(self, runtime: Runtime, library: Binary) -> bool:
        """Tell whether a library is in one of the runtime's toolkits, or beside one of its libraries."""
        homes = (os.path.realpath(home) for home in (*self._named_homes(runtime), *runtime.default_homes))
        if any(home != "/usr" and library.name.startswith(f"{home}/") for home in homes):
            return True
        own = [entry for entry in runtime.libraries if not entry.generic and entry.role != "driver"]
        beside_it = () if self.is_system_copy(library) else _listing(library.folder)
        return any(entry.matches(name) for name in beside_it for entry in own)

    def mistaken_homes(self, runtime: Runtime) -> list[str]:
        """List the variables, such as CUDA_HOME, that are set to something other than a folder."""
        return [
            name
            for name in runtime.homes
            if self._variables.get(name) and not os.path.isdir(self._variables[name])
        ]

    def is_system_copy(self, library: Binary) -> bool:
        """Tell whether a library is in one of the system's library folders."""
        return self._host.is_system_folder(library.folder)

    def _named_homes(self, runtime: Runtime) -> list[str]:
        return [self._variables[name] for name in runtime.homes if self._variables.get(name)]

    def _usual_folders(self, runtime: Runtime) -> list[str]:
        wheels = (self._installed[name] for name in runtime.distributions if name in self._installed)
        folders = [str(path.parent) for wheel in wheels for path in wheel.libraries.values()]
        homes = [self._host.sysroot + home for home in runtime.default_homes]
        return list(dict.fromkeys([*folders, *_folders_of(runtime, homes)]))

    def _compiler_folders(self, runtime: Runtime) -> Iterator[str]:
        """Yield the library folders of the toolkit whose compiler is on PATH.

        This runs the compiler, so it is the last resort, for when no variable or sysroot says where to look.
        """
        if not runtime.home_folders or self._named_homes(runtime) or self._host.sysroot:
            return
        name = runtime.accelerator
        if name not in self._compiler_homes:
            accelerator = variants.accelerators().get(name)
            compiler = accelerator.compiler if accelerator else ""
            self._compiler_homes[name] = toolkit_of(compiler, self._variables) if compiler else None
        if home := self._compiler_homes[name]:
            yield from _folders_of(runtime, [str(home)])


def beside(library: Binary, relative: str) -> Path | None:
    """Find a file or folder, given relative to a toolkit's root, in the toolkit that has this library."""
    roots = (
        root
        for path in (library.path, library.name)
        for root in list(Path(path).parents)[:_LEVELS_BELOW_ROOT]
    )
    return next((root / relative for root in roots if (root / relative).exists()), None)


def toolkit_version(runtime: Runtime, library: Binary) -> str | None:
    """Return the MAJOR.MINOR of the toolkit that has this library, or None if it does not say."""
    file = beside(library, runtime.version_file) if runtime.version_file else None
    text = decode(file.read_bytes()) if file and file.is_file() else ""
    if packed := re.search(r"^#define \w+_VERSION +(\d+)(\d\d)\d$", text, re.MULTILINE):  # 13020 is 13.2
        return f"{packed[1]}.{int(packed[2])}"
    dotted = re.match(r"\d+\.\d+", text)
    return dotted[0] if dotted else None


def _folders_of(runtime: Runtime, homes: Sequence[str]) -> list[str]:
    return [f"{home}/{folder}" for home in homes for folder in runtime.home_folders]


def _then_everywhere(folders: Sequence[str], homes: Sequence[str], system: Sequence[str]) -> Iterator[str]:
    yield from dict.fromkeys(folders)
    for home in homes:
        if os.path.realpath(home) not in ("/", "/usr"):
            yield from sorted(folder for folder, _, _ in os.walk(home))
    yield from system


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
