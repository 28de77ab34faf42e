"""The GPU driver for a child with an empty environment: the real one if there is one, or else a stub."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from pathlib import Path
from threading import Lock

from manywheel.catalog.drivers import CUDA_ERROR_STUB_LIBRARY, driver_api
from manywheel.elf.model import Target
from manywheel.elf.synthesize import Function, can_stub, stub_library
from manywheel.preflight.contents import Contents


def expose_real_drivers(folder: Path, is_driver: Callable[[str], bool]) -> list[Path]:
    """Some containers offer the driver only through LD_LIBRARY_PATH. Pass on the driver, and nothing else."""
    for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        if os.path.isabs(entry) and os.path.basename(os.path.realpath(entry)) != "stubs":
            for library in map(Path, glob.glob(f"{glob.escape(entry)}/lib*.so*")):
                if is_driver(library.name) and library.exists() and not (folder / library.name).exists():
                    folder.mkdir(exist_ok=True)
                    (folder / library.name).symlink_to(library)
    return [folder] if folder.exists() else []


class Stubs:
    """Each is written when an import first misses it, in a folder of its own."""

    def __init__(self, folder: Path, contents: Contents, target: Target) -> None:
        self._folder, self._contents, self._target = folder, contents, target
        self._made: dict[str, Path | None] = {}
        self._lock = Lock()

    def get(self, soname: str) -> Path | None:
        """None if nothing links that library: what opens it at run time means to use the device."""
        with self._lock:
            if soname not in self._made:
                self._made[soname] = self._write(soname)
            return self._made[soname]

    def _write(self, soname: str) -> Path | None:
        binaries = filter(None, map(self._contents.elf, self._contents.libraries))
        users = [elf for elf in binaries if soname in elf.needed]
        if not users or not can_stub(self._target):
            return None
        # An import without a version does not say which library it is from. A stub that defined them all
        # would hide the symbols that are really missing.
        api = driver_api(soname)
        functions = [
            Function(symbol.name, symbol.version)
            for elf in users
            for symbol in elf.imports
            if symbol.library == soname or (api and not symbol.library and api.has(symbol.name))
        ]
        path = self._folder / soname / soname
        path.parent.mkdir(parents=True)
        error_code = api.error_code if api else CUDA_ERROR_STUB_LIBRARY
        path.write_bytes(stub_library(soname, functions, error_code, self._target))
        return path
