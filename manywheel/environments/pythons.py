"""Find a Python of a given version, describe it, and build the commands that run it.

A Python for another CPU architecture is found in a sysroot, and runs under qemu-user.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from manywheel import process
from manywheel.elf.image import DamagedElfError
from manywheel.elf.read import read_elf_file
from manywheel.environments.standalone import PROBE
from manywheel.errors import FaultError, InputError, UntestableError
from manywheel.process import Argument
from manywheel.wheel.filename import LEGACY_GLIBC, oldest_glibc

_LEGACY_TAGS = {minor: tag for tag, (_, minor) in LEGACY_GLIBC.items()}

_QEMU_NAMES = {"i686": "i386", "armv7l": "arm"}
_CPU_MODELS = {
    "x86_64": {
        "baseline": "qemu64,-pni,-cx16,-lahf-lm",
        "x86-64-v2": "Nehalem",
        "x86-64-v3": "Nehalem,+avx,+avx2,+bmi1,+bmi2,+f16c,+fma,+abm,+movbe,+xsave",
    },
    "aarch64": {"baseline": "cortex-a53"},
}
_PROGRAM_FOLDERS = ("usr/bin", "usr/local/bin", "bin")


@dataclass(frozen=True)
class Interpreter:
    """A working Python, as it describes itself. It runs either natively or under an emulator."""

    executable: str
    version: str  # as in a wheel's tag: 3.12, or 3.14t if it is free-threaded
    full_version: str
    glibc: str  # empty if it uses another C library
    machine: str
    prefix: str
    site_folders: list[str]
    standard_library: list[str]
    extension_suffixes: list[str]
    emulator: Emulator | None = None
    read_only: bool = False  # the environment is the user's own, so not even bytecode may be written

    @classmethod
    def ask(cls, executable: str, emulator: Emulator | None = None, read_only: bool = False) -> Interpreter:
        """Run a Python to learn its version and folders. Raise InputError if it does not work."""
        command: list[Argument] = [executable, "-I", "-B", PROBE, "describe"]
        try:
            output = process.run([*emulator.prefix({}), *command] if emulator else command)
            return cls(**json.loads(output.splitlines()[-1]), emulator=emulator, read_only=read_only)
        except (FaultError, ValueError, TypeError, IndexError) as problem:
            raise InputError.of("usage", f"{executable} is not a working Python: {problem}") from None

    @property
    def sysroot(self) -> str:
        """The emulator's sysroot, or an empty string if this Python runs natively."""
        return self.emulator.sysroot if self.emulator else ""

    @property
    def abi(self) -> str:
        """The ABI tag, such as cp312 or cp314t."""
        return f"cp{self.version.replace('.', '')}"

    @property
    def platforms(self) -> list[str]:
        """The platform tags that this Python can install, best first."""
        families = [] if self.glibc else ["musllinux_1_2", "musllinux_1_1"]
        oldest = oldest_glibc(self.machine)
        for minor in range(int(self.glibc.split(".")[1]), oldest - 1, -1) if self.glibc else ():
            families += filter(None, (f"manylinux_2_{minor}", _LEGACY_TAGS.get(minor)))
        return [f"{family}_{self.machine}" for family in (*families, "linux")]

    def command(
        self, arguments: Sequence[Argument], variables: Mapping[str, str]
    ) -> tuple[list[Argument], dict[str, str]]:
        """Return the command line and the environment that run this Python in isolated mode."""
        command = [self.executable, "-IB" if self.read_only else "-I", *arguments]
        variables = {**variables, **({"PYTHONDONTWRITEBYTECODE": "1"} if self.read_only else {})}
        if not self.emulator:
            return command, variables
        # LD_* variables are meant for the emulated program, and must not affect how qemu itself is loaded.
        for_loader = {name: variables.pop(name) for name in list(variables) if name.startswith("LD_")}
        return [*self.emulator.prefix(for_loader), *command], variables

    def on_host(self, path: str) -> str:
        """Translate a path that this Python opens into a path on the host. qemu tries the sysroot first."""
        in_sysroot = self.sysroot + path
        return in_sysroot if self.sysroot and path.startswith("/") and os.path.exists(in_sysroot) else path


def find(version: str, named: str | None = None, *, with_torch: bool = False) -> str:
    """Return the path of the Python for a build. `version` has the form 3.12 or 3.14t.

    `named` is the user's own choice, if any. It must have that version, and no other Python is looked for.
    With `with_torch`, only a Python that has torch installed will do.
    """
    if named:
        if (found := _version_of(named)) != version:
            cause = f"is Python {found}, and this build is for {version}" if found else "is not a Python"
            raise InputError.of("wrong-python", cause, file=named)
        return os.path.abspath(shutil.which(named) or named)
    if with_torch:
        fitting = (path for path in _candidates(version) if _version_of(path) == version)
        if path := next(filter(_has_torch, fitting), None):
            return path
        cause = f"`torch_from: image` needs a Python {version} that has torch installed, and there is none"
        raise UntestableError.of("no-python", cause, fix="list the image's own Python version under `python`")
    if path := search(version):
        return path
    cause = f"Python {version} is not on this machine"
    raise UntestableError.of("no-python", cause, fix="install it, or name it with --python")


def search(version: str) -> str | None:
    """Look for a Python of this version in a manylinux image's /opt/python, on PATH, and in pyenv."""
    return next((path for path in _candidates(version) if _version_of(path) == version), None)


@dataclass(frozen=True)
class Emulator:
    """A qemu-user program, and the sysroot in which it looks for the emulated program's files."""

    program: str
    sysroot: str  # empty if only the processor is emulated
    cpu: str = ""  # qemu's name for a model of processor

    def prefix(self, variables: Mapping[str, str]) -> list[str]:
        """Return the qemu arguments that go before a command. Only the emulated program gets `variables`."""
        settings = (word for name, value in variables.items() for word in ("-E", f"{name}={value}"))
        return [self.program, "-L", self.sysroot or "/", *(["-cpu", self.cpu] if self.cpu else []), *settings]


def find_emulated_python(
    sysroot: str, named: str | None, version: str | None, architectures: Collection[str]
) -> tuple[str, Emulator]:
    """Return the path of the Python in a sysroot, and the emulator that runs it.

    `named` is the user's `--python`; without it, a Python of `version` is preferred. `architectures` are
    those that the wheel is for, or empty if any will do.
    """
    root = os.path.realpath(sysroot)
    for path in _sysroot_candidates(root, named, version):
        # An absolute link may lead out of the sysroot, to this machine's own Python.
        if Path(os.path.realpath(path)).is_relative_to(root) and (architecture := _architecture(path)):
            if architectures and architecture not in architectures:
                names = ", ".join(sorted(architectures))
                raise UntestableError.of(
                    "wrong-sysroot",
                    f"is for {names}, but the Python in --sysroot {sysroot} is for {architecture}",
                    fix=f"pass a sysroot for {names}",
                )
            return path, Emulator(
                _find_qemu(
                    architecture, f"the sysroot is for {architecture}", "run preflight on that architecture"
                ),
                root,
            )
    raise UntestableError.of(
        "no-sysroot-python",
        f"{named or 'Python'} was not found in --sysroot {sysroot}",
        fix="unpack a Python into the sysroot, keeping its symbolic links relative; "
        "if one is there already, give its path with --python",
    )


def on_emulated_cpu(interpreter: Interpreter, level: str) -> Interpreter:
    """Return the same Python under qemu-user, on a processor that has only the instructions of a level.

    On other architectures than x86_64, every level stands for the baseline.
    """
    models = _CPU_MODELS.get(interpreter.machine)
    if not models:
        cause = f"--cpu knows the processors of {' and '.join(_CPU_MODELS)}, and not of {interpreter.machine}"
        raise UntestableError.of("no-emulator", cause, fix="leave out --cpu for this architecture")
    program = _find_qemu(interpreter.machine, "--cpu emulates an old processor", "leave out --cpu")
    emulator = Emulator(program, interpreter.sysroot, models.get(level, models["baseline"]))
    try:
        return Interpreter.ask(interpreter.executable, emulator, interpreter.read_only)
    except InputError:
        cause = f"this system's own Python does not run on an emulated {level} processor"
        fix = "choose a higher level, or test in an image of an older system"
        raise UntestableError.of("no-emulator", cause, fix=fix) from None


def _candidates(version: str) -> Iterator[str]:
    abi = f"cp{version.replace('.', '')}"
    yield f"/opt/python/{abi.rstrip('t')}-{abi}/bin/python"
    yield sys.executable
    if tool_cache := os.environ.get("RUNNER_TOOL_CACHE"):  # where GitHub's setup-python installs
        installed = Path(tool_cache).glob(f"Python/{version.rstrip('t')}.*/*/bin/python")
        yield from map(str, sorted(installed, reverse=True))
    yield from filter(None, map(shutil.which, (f"python{version}", "python3")))
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    yield from map(str, sorted(pyenv.glob(f"versions/{version.rstrip('t')}.*/bin/python"), reverse=True))


def _has_torch(executable: str) -> bool:
    return any(Path(site, "torch/version.py").is_file() for site in Interpreter.ask(executable).site_folders)


def _version_of(executable: str) -> str:
    """Return a Python's version, or an empty string if it does not run, as with a stale pyenv shim."""
    with contextlib.suppress(InputError):
        return Interpreter.ask(executable).version
    return ""


def _sysroot_candidates(root: str, named: str | None, version: str | None) -> Iterator[str]:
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


def _find_qemu(architecture: str, reason: str, alternative: str) -> str:
    name = f"qemu-{_QEMU_NAMES.get(architecture, architecture)}"
    if program := shutil.which(name) or shutil.which(f"{name}-static"):
        return os.path.abspath(program)
    raise UntestableError.of(
        "no-emulator", f"{reason}, and {name} is not on PATH", fix=f"install qemu-user, or {alternative}"
    )
