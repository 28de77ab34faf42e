"""The Python to test with: one of this machine's, or one in a sysroot under qemu-user."""

from __future__ import annotations

import json
import os
import platform
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from manywheel import process
from manywheel.deps.layout import is_within
from manywheel.deps.policy import LEGACY_GLIBC, linux_tags
from manywheel.elf.image import DamagedElfError
from manywheel.elf.read import read_elf_file
from manywheel.errors import FaultError, InputError, UntestableError
from manywheel.options.preflight import PreflightOptions
from manywheel.process import Argument
from manywheel.wheel.filename import WheelName

_QEMU_NAMES = {"i686": "i386", "armv7l": "arm"}
_PROGRAM_FOLDERS = ("usr/bin", "usr/local/bin", "bin")


@dataclass(frozen=True)
class Emulator:
    program: str
    sysroot: str

    def prefix(self, variables: Mapping[str, str]) -> list[str]:
        """What goes before a command. `variables` are set for the emulated program alone."""
        settings = (word for name, value in variables.items() for word in ("-E", f"{name}={value}"))
        return [self.program, "-L", self.sysroot, *settings]


def find_emulated_python(
    sysroot: str, named: str | None, version: str | None, architectures: Collection[str]
) -> tuple[str, Emulator]:
    """`architectures` are the wheel's; empty if any will do."""
    root = os.path.realpath(sysroot)
    for path in _candidates(root, named, version):
        # An absolute link may lead out of the sysroot, to this machine's own Python.
        if is_within(os.path.realpath(path), root) and (architecture := _architecture(path)):
            if architectures and architecture not in architectures:
                names = ", ".join(sorted(architectures))
                raise UntestableError.of(
                    "wrong-sysroot",
                    f"is for {names}, but the Python in --sysroot {sysroot} is for {architecture}",
                    fix=f"pass a sysroot for {names}",
                )
            return path, Emulator(_qemu(architecture), root)
    raise UntestableError.of(
        "no-sysroot-python",
        f"{sysroot} holds no {named or 'Python'}",
        fix="unpack that architecture's Python there, with relative links, or name it with --python",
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


def _qemu(architecture: str) -> str:
    name = f"qemu-{_QEMU_NAMES.get(architecture, architecture)}"
    if program := shutil.which(name) or shutil.which(f"{name}-static"):
        return os.path.abspath(program)
    raise UntestableError.of(
        "no-emulator",
        f"the sysroot is for {architecture}, and {name} is not on PATH",
        fix="install qemu-user, or run preflight on that architecture",
    )


PROBE = Path(__file__).with_name("probe.py")
_LEGACY_TAGS = {minor: tag for tag, (_, minor) in LEGACY_GLIBC.items()}


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str  # as a wheel's tag gives it: 3.12 or 3.14t
    full_version: str
    glibc: str  # empty with another C library
    machine: str
    prefix: str
    site_folders: list[str]
    standard_library: list[str]
    extension_suffixes: list[str]
    emulator: Emulator | None = None
    read_only: bool = False  # the environment is the user's, so not even bytecode is written

    @classmethod
    def ask(cls, executable: str, emulator: Emulator | None = None, read_only: bool = False) -> Interpreter:
        command: list[Argument] = [executable, "-I", "-B", PROBE, "describe"]
        try:
            output = process.run([*emulator.prefix({}), *command] if emulator else command)
            return cls(**json.loads(output.splitlines()[-1]), emulator=emulator, read_only=read_only)
        except (FaultError, ValueError, TypeError, IndexError) as problem:
            raise InputError.of("usage", f"{executable} is not a working Python: {problem}") from None

    @property
    def sysroot(self) -> str:
        return self.emulator.sysroot if self.emulator else ""

    @property
    def abi(self) -> str:
        return f"cp{self.version.replace('.', '')}"

    @property
    def platforms(self) -> list[str]:
        """The platform tags that it can install, best first."""
        families = [] if self.glibc else ["musllinux_1_2", "musllinux_1_1"]
        oldest = 5 if self.machine in ("x86_64", "i686") else 17  # installers accept none before it
        for minor in range(int(self.glibc.split(".")[1]), oldest - 1, -1) if self.glibc else ():
            families += filter(None, (f"manylinux_2_{minor}", _LEGACY_TAGS.get(minor)))
        return [f"{family}_{self.machine}" for family in (*families, "linux")]

    def call(
        self, arguments: Sequence[Argument], variables: Mapping[str, str]
    ) -> tuple[list[Argument], dict[str, str]]:
        """The command and the environment that run it, isolated, with these variables."""
        command = [self.executable, "-IB" if self.read_only else "-I", *arguments]
        variables = {**variables, **({"PYTHONDONTWRITEBYTECODE": "1"} if self.read_only else {})}
        if not self.emulator:
            return command, variables
        # The emulator's own loader must not see these.
        for_loader = {name: variables.pop(name) for name in list(variables) if name.startswith("LD_")}
        return [*self.emulator.prefix(for_loader), *command], variables

    def on_host(self, path: str) -> str:
        """The file that this interpreter gets when it opens the path."""
        in_sysroot = self.sysroot + path
        return in_sysroot if self.sysroot and path.startswith("/") and os.path.exists(in_sysroot) else path


def choose_interpreter(wheel: WheelName | None, options: PreflightOptions) -> Interpreter:
    architectures = {tag.architecture for tag in linux_tags(wheel)} if wheel else set()
    wanted = wheel.cpython if wheel else None
    if options.sysroot and platform.machine() not in architectures:
        executable, emulator = find_emulated_python(options.sysroot, options.python, wanted, architectures)
        interpreter = Interpreter.ask(executable, emulator, options.installed)
    else:
        interpreter = Interpreter.ask(options.python or sys.executable, read_only=options.installed)
    if architectures and interpreter.machine not in architectures:
        names = ", ".join(sorted(architectures))
        raise UntestableError.of(
            "wrong-machine",
            f"is for {names}, and this Python runs on {interpreter.machine}",
            fix=f"install qemu-user and pass --sysroot DIR, a folder with a Python for {names}; "
            "or run preflight on that architecture",
        )
    if wanted in (None, interpreter.version):
        return interpreter
    is_fixed = options.python or options.installed or interpreter.emulator
    other = None if is_fixed else shutil.which(f"python{wanted}")
    if other and process.capture([other, "-c", ""]).returncode == 0:  # version managers leave dead shims
        return Interpreter.ask(other)
    cause = f"is for Python {wanted}, and {interpreter.executable} is {interpreter.version}"
    raise UntestableError.of("wrong-python", cause, fix=f"name a Python {wanted} with --python")
