"""Create a virtual environment, and build the pip or uv command that installs into it."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel import process
from manywheel.environments.installer_settings import pip_is_offline, pip_settings
from manywheel.environments.pythons import Interpreter
from manywheel.environments.standalone import PIP_FOR_TARGET
from manywheel.errors import InputError

_OLDEST_PYTHON_FOR_PIP = (3, 10)


@dataclass(frozen=True)
class PackageSources:
    """Where to look for packages, besides the installer's own settings. Each field is a flag of pip's."""

    index_url: str | None = None
    extra_index_url: Sequence[str] = ()
    find_links: Sequence[str] = ()
    no_index: bool = False
    pre: bool = False

    def flags(self) -> list[str]:
        """Return these sources as flags, which pip and uv spell alike."""
        flags = [f"--index-url={self.index_url}"] if self.index_url else []
        flags += [f"--extra-index-url={url}" for url in dict.fromkeys(self.extra_index_url)]
        flags += [f"--find-links={place}" for place in self.find_links]
        return flags + ["--no-index"] * self.no_index + ["--pre"] * self.pre


@dataclass(frozen=True)
class Venv:
    """A virtual environment in `folder`, made from the Python `base`.

    One for tests has no pip, so it holds only what the wheel requires, and manywheel's own pip or uv installs
    into it. One for builds has its own pip, because build scripts and hooks call it.
    """

    base: Interpreter
    folder: Path
    has_pip: bool = False

    @property
    def python(self) -> str:
        """The path of the environment's Python."""
        return str(self.folder / "bin" / "python")

    def create(self) -> None:
        """Create the environment, replacing whatever its folder holds."""
        flags = ["--clear"] if self.has_pip else ["--clear", "--without-pip"]
        command, variables = self.base.command(["-B", "-m", "venv", *flags, self.folder], os.environ)
        process.run(command, env=variables, name="venv")

    def interpreter(self) -> Interpreter:
        """Describe the environment's Python as it is now, with any folders that .pth files have added."""
        return Interpreter.ask(self.python, self.base.emulator, self.base.read_only)

    def usable_installer(self, wanted: str) -> str:
        """Return `wanted`, or pip where uv cannot be used: uv does not support every emulated platform."""
        return "pip" if self.base.emulator else wanted

    def install_command(
        self, requirements: Sequence[str], sources: PackageSources, *flags: str, installer: str = "pip"
    ) -> list[str]:
        """Return the command that installs these requirements. `flags` are passed to the installer."""
        if self.usable_installer(installer) == "uv":
            command = [_find_uv(), "pip", "install", "--quiet", "--deps", "--python", self.python]
            sources = _offline_like_pip(sources)
        elif self.has_pip:
            # Without --upgrade, the old setuptools that some Pythons put into a new environment would stay.
            command = [self.python, "-m", "pip", "install", "--upgrade", "--disable-pip-version-check"]
        else:
            command = [*pip_command("install", self.base, self.python), "--no-compile"]
            if not _can_run_pip(self.base):
                command.append(f"--target={site_packages(self.base, self.folder)}")
        return [*command, *flags, *sources.flags(), "--", *requirements]


def site_packages(base: Interpreter, prefix: Path) -> Path:
    """Return the site-packages folder that this Python has, or would have, under a prefix."""
    return next(prefix.glob("lib/*/site-packages"), prefix / f"lib/python{base.version}/site-packages")


def pip_command(action: str, base: Interpreter, python: str) -> list[str]:
    """Return the start of a command that runs manywheel's own pip on behalf of `python`.

    `action` is `install` or `download`. If pip cannot run in that Python, it runs in ours, and picks wheels
    by the tags of `base`.
    """
    spec = importlib.util.find_spec("pip")
    if not (spec and spec.origin):
        raise InputError.of("usage", "pip is not installed beside manywheel", fix="install pip there")
    pip = Path(spec.origin).parent  # run by its path, because PYTHONPATH is not passed on
    quiet = ["--quiet", "--no-input", "--disable-pip-version-check"]
    if _can_run_pip(base):
        return [sys.executable, str(pip), "--python", python, action, *quiet]
    runner = [sys.executable, "-I", str(PIP_FOR_TARGET), str(pip.parent), base.machine, base.full_version]
    target = [f"--python-version={base.full_version}", f"--abi={base.abi}"]
    target += [f"--platform={platform}" for platform in base.platforms]
    return [*runner, action, *quiet, "--implementation=cp", "--only-binary=:all:", *target]


def _can_run_pip(base: Interpreter) -> bool:
    """Tell whether this Python is new enough for our pip. An emulated one is too slow to count."""
    return not base.emulator and tuple(map(int, base.full_version.split("."))) >= _OLDEST_PYTHON_FOR_PIP


def _offline_like_pip(sources: PackageSources) -> PackageSources:
    """Apply pip's `no-index` and `find-links` to uv: a user who keeps pip offline expects that of us too."""
    if not pip_is_offline():
        return sources
    places = (*sources.find_links, *pip_settings().get("find-links", "").split())
    return replace(sources, no_index=True, find_links=places)


def _find_uv() -> str:
    uv = shutil.which("uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if uv is None:
        raise InputError.of("usage", "--installer uv needs uv, which is not installed", fix="pip install uv")
    return uv
