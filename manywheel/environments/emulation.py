"""Find a Python for another CPU architecture in a sysroot, and the qemu-user program that runs it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from manywheel.elf.image import DamagedElfError
from manywheel.elf.read import read_elf_file
from manywheel.errors import UntestableError

_QEMU_NAMES = {"i686": "i386", "armv7l": "arm"}
_PROGRAM_FOLDERS = ("usr/bin", "usr/local/bin", "bin")


@dataclass(frozen=True)
class Emulator:
    """A qemu-user program, and the sysroot in which it looks for the emulated program's files."""

    program: str
    sysroot: str

    def prefix(self, variables: Mapping[str, str]) -> list[str]:
        """Return the words to put before a command. `variables` are set for the emulated program alone."""
        settings = (word for name, value in variables.items() for word in ("-E", f"{name}={value}"))
        return [self.program, "-L", self.sysroot, *settings]


def find_emulated_python(
    sysroot: str, named: str | None, version: str | None, architectures: Collection[str]
) -> tuple[str, Emulator]:
    """Return the path of the Python in a sysroot, and the emulator that runs it.

    `named` is the user's `--python`; without it, a Python of `version` is preferred. `architectures` are
    those that the wheel is for, or empty if any will do.
    """
    root = os.path.realpath(sysroot)
    for path in _candidates(root, named, version):
        # An absolute link may lead out of the sysroot, to this machine's own Python.
        if Path(os.path.realpath(path)).is_relative_to(root) and (architecture := _architecture(path)):
            if architectures and architecture not in architectures:
                names = ", ".join(sorted(architectures))
                raise UntestableError.of(
                    "wrong-sysroot",
                    f"is for {names}, but the Python in --sysroot {sysroot} is for {architecture}",
                    fix=f"pass a sysroot for {names}",
                )
            return path, Emulator(_find_qemu(architecture), root)
    raise UntestableError.of(
        "no-sysroot-python",
        f"{named or 'Python'} was not found in --sysroot {sysroot}",
        fix="unpack that architecture's Python there, with relative symbolic links, or name it with --python",
    )


def _candidates(root: str, named: str | None, version: str | None) -> Iterator[str]:
    if named and "/" in named:
        yield from (os.path.abspath(named), os.path.join(root, named.lstrip("/")))
        return
    for name in [named] if named else [f"python{version or 3}", "python3"]:
        yield from (os.path.join(root, folder, name) for folder in _PROGRAM_FOLDERS)


def _architecture(path: str) -> str:
    try:
        elf = read_elf_file(path)
    except (OSError, DamagedElfError):
        return ""
    return elf.architecture if elf else ""


def _find_qemu(architecture: str) -> str:
    name = f"qemu-{_QEMU_NAMES.get(architecture, architecture)}"
    if program := shutil.which(name) or shutil.which(f"{name}-static"):
        return os.path.abspath(program)
    raise UntestableError.of(
        "no-emulator",
        f"the sysroot is for {architecture}, and {name} is not on PATH",
        fix="install qemu-user, or run preflight on that architecture",
    )
