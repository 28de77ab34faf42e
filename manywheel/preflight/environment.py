"""A fresh virtual environment with the wheel and its dependencies really installed."""

from __future__ import annotations

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from manywheel import process
from manywheel.archive.wheelname import WheelName
from manywheel.errors import FaultError, InputError, UntestableError
from manywheel.loader.platform import linux_tags
from manywheel.preflight.options import PreflightOptions

PROBE = Path(__file__).with_name("probe.py")
# These would make the installer skip a dependency, or put files somewhere else.
_MISLEADING_VARIABLES = (
    "PYTHONPATH",
    "PYTHONHOME",
    "PIP_USER",
    "PIP_TARGET",
    "PIP_PREFIX",
    "PIP_ROOT",
    "PIP_NO_DEPS",
)
_UNSUPPORTED = (
    "is not a supported wheel on this platform",
    "wheel is compatible with",
    "is incompatible with the current platform",
)


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str  # as a wheel's tag gives it: 3.12 or 3.14t
    machine: str
    prefix: str
    site_folders: list[str]
    standard_library: list[str]
    extension_suffixes: list[str]

    @classmethod
    def ask(cls, executable: str) -> Interpreter:
        try:
            return cls(**json.loads(process.run([executable, "-I", PROBE, "describe"]).splitlines()[-1]))
        except (FaultError, ValueError, TypeError, IndexError) as problem:
            raise InputError.of("usage", f"{executable} is not a working Python: {problem}") from None


def choose_interpreter(wheel: WheelName, options: PreflightOptions) -> Interpreter:
    interpreter = Interpreter.ask(options.python or sys.executable)
    architectures = {tag.architecture for tag in linux_tags(wheel)}
    if architectures and interpreter.machine not in architectures:
        cause = f"is for {', '.join(sorted(architectures))}, and this Python runs on {interpreter.machine}"
        raise UntestableError.of("wrong-machine", cause, fix="run preflight on that architecture")
    if wheel.cpython in (None, interpreter.version):
        return interpreter
    other = None if options.python else shutil.which(f"python{wheel.cpython}")
    if other and process.capture([other, "-c", ""]).returncode == 0:  # version managers leave dead shims
        return Interpreter.ask(other)
    cause = f"is for Python {wheel.cpython}, and {interpreter.executable} is {interpreter.version}"
    raise UntestableError.of("wrong-python", cause, fix=f"name a Python {wheel.cpython} with --python")


def install(wheel: Path, base: Interpreter, folder: Path, options: PreflightOptions) -> Interpreter:
    variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}
    process.run([base.executable, "-I", "-m", "venv", "--without-pip", folder], env=variables, name="venv")
    python = str(folder / "bin" / "python")
    done = process.capture(
        [*_installer(python, options), *_index_flags(options), wheel.absolute()], variables
    )
    if done.returncode:
        cause = process.with_output(f"{options.installer} could not install it", done.stderr or done.stdout)
        if any(phrase in cause for phrase in _UNSUPPORTED):
            raise UntestableError.of(
                "wrong-machine", cause, fix="run preflight on a system that its tag covers"
            )
        raise FaultError.of("install-failed", cause)
    return Interpreter.ask(python)


def _installer(python: str, options: PreflightOptions) -> list[str]:
    if options.installer == "pip":
        import pip  # by its folder, since PYTHONPATH is not passed on

        runner = [sys.executable, os.path.dirname(pip.__file__), "--python", python]
        return [*runner, "install", "--quiet", "--no-compile", "--no-input", "--disable-pip-version-check"]
    uv = shutil.which("uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if uv is None:
        raise InputError.of("usage", "--installer uv needs uv, which is not installed", fix="pip install uv")
    return [uv, "pip", "install", "--quiet", "--python", python]


def _index_flags(options: PreflightOptions) -> list[str]:
    flags = [f"--index-url={options.index_url}"] if options.index_url else []
    flags += [f"--extra-index-url={url}" for url in options.extra_index_url]
    flags += [f"--find-links={place}" for place in options.find_links]
    return flags + [
        flag for flag, wanted in (("--no-index", options.no_index), ("--pre", options.pre)) if wanted
    ]
