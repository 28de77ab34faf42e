"""Create a virtual environment, and build the pip or uv command that installs into it.

When a wheel is installed for a test, the user's settings that say where packages come from are kept. Those
that could change what is installed, or where, are dropped, so that the test shows what users get.
"""

from __future__ import annotations

import configparser
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel import process
from manywheel.environments.pythons import Interpreter
from manywheel.environments.standalone import PIP_FOR_TARGET
from manywheel.errors import InputError

_OLDEST_PYTHON_FOR_PIP = (3, 10)

# All other settings, such as target and no-deps, are dropped, including any that a future pip adds.
_PIP_SETTINGS_KEPT = (
    *("index-url", "pypi-url", "extra-index-url", "no-index", "find-links"),
    *("trusted-host", "cert", "client-cert", "keyring-provider", "proxy", "no-proxy-env", "use-feature"),
    *("timeout", "default-timeout", "retries", "resume-retries", "cache-dir", "no-cache-dir"),
    *("pre", "all-releases", "only-final", "uploaded-prior-to", "constraint", "build-constraint"),
    *("only-binary", "no-binary", "prefer-binary"),
)
_VARIABLES_DROPPED = ("PYTHONPATH", "PYTHONHOME", "UV_EXCLUDE", "UV_OVERRIDE", "UV_REQUIRE_HASHES")
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX")
_FALSE = ("", "0", "false", "f", "no", "n", "off")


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

    A test environment has no pip, so that it holds only what the wheel requires; manywheel's own pip or uv
    installs into it. A build environment has its own pip, because build scripts and hooks call pip.

    With `inherits`, the packages of `base` stay visible behind the environment's own.
    """

    base: Interpreter
    folder: Path
    has_pip: bool = False
    inherits: bool = False

    @property
    def python(self) -> str:
        """The path of the environment's Python."""
        return str(self.folder / "bin" / "python")

    def create(self) -> None:
        """Create the environment, replacing whatever its folder holds."""
        copies_pip = self.has_pip and _can_run_pip(self.base)
        flags = ["--clear"] if self.has_pip and not copies_pip else ["--clear", "--without-pip"]
        command, variables = self.base.command(["-B", "-m", "venv", *flags, self.folder], os.environ)
        process.run(command, env=variables, name="venv")
        if copies_pip:
            self._copy_own_pip()
        if self.inherits:  # --system-site-packages would skip `base` if that is a virtual environment too
            lines = (f"import site; site.addsitedir({folder!a})\n" for folder in self.base.site_folders)
            (site_packages(self.base, self.folder) / "inherited.pth").write_text("".join(lines), "utf-8")

    def _copy_own_pip(self) -> None:
        """Give the environment manywheel's pip. The ensurepip module would take five seconds."""
        site, pip = site_packages(self.base, self.folder), _own_pip()
        shares_bytecode = self.base.abi.rstrip("t") == sys.implementation.cache_tag.replace("cpython-", "cp")
        ignore = None if shares_bytecode else shutil.ignore_patterns("__pycache__")
        for folder in (pip, *pip.parent.glob("pip-*.dist-info")):
            shutil.copytree(folder, site / folder.name, ignore=ignore)
        for name in ("pip", "pip3", f"pip{self.base.version.rstrip('t')}"):
            (self.folder / "bin" / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
            (self.folder / "bin" / name).chmod(0o755)

    def interpreter(self) -> Interpreter:
        """Describe the environment's Python as it is now, with any folders that .pth files have added."""
        return Interpreter.ask(self.python, self.base.emulator, self.base.read_only)

    def usable_installer(self, wanted: str) -> str:
        """Return `wanted`, or pip where uv cannot be used.

        uv does not support every emulated platform, and does not see inherited packages.
        """
        return "pip" if self.base.emulator or self.inherits else wanted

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

    `action` is `install` or `download`. If that Python is emulated or too old, pip runs in manywheel's Python
    instead, and picks wheels by the tags of `base`.
    """
    pip = _own_pip()  # run by its path, because PYTHONPATH is not passed on
    quiet = ["--quiet", "--no-input", "--disable-pip-version-check"]
    if _can_run_pip(base):
        return [sys.executable, str(pip), "--python", python, action, *quiet]
    runner = [sys.executable, "-I", str(PIP_FOR_TARGET), str(pip.parent), base.machine, base.full_version]
    target = [f"--python-version={base.full_version}", f"--abi={base.abi}"]
    target += [f"--platform={platform}" for platform in base.platforms]
    return [*runner, action, *quiet, "--implementation=cp", "--only-binary=:all:", *target]


def installer_variables(pip_command: str = "install") -> dict[str, str]:
    """Return the environment variables with which to run pip or uv.

    A setting in pip.conf cannot be unset, so pip is told to read no config file. The settings in
    `_PIP_SETTINGS_KEPT` reach it as PIP_* variables instead.
    """
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in _VARIABLES_DROPPED and not name.startswith("PIP_")
    }
    return variables | pip_variables(pip_command) | {"PIP_CONFIG_FILE": os.devnull, "UV_NO_WRAP": "1"}


def pip_variables(pip_command: str = "install") -> dict[str, str]:
    """Return the user's pip settings that say where packages come from, as PIP_* variables."""
    return {f"PIP_{key.upper().replace('-', '_')}": value for key, value in pip_settings(pip_command).items()}


def pip_settings(pip_command: str = "install") -> dict[str, str]:
    """Read those of the user's pip settings that are in `_PIP_SETTINGS_KEPT`, such as `index-url`.

    As in pip, a PIP_* variable overrides the command's section of pip.conf, which overrides [global].
    """
    files = configparser.RawConfigParser()
    try:
        files.read(_pip_config_files())
    except (configparser.Error, UnicodeDecodeError) as problem:
        # The parser's own message quotes the line, which may hold a password.
        file, fix = getattr(problem, "source", ""), "run `pip config list` to see what is wrong with it"
        raise InputError.of("usage", "pip's configuration cannot be parsed", file=file, fix=fix) from None
    given = [item for section in ("global", pip_command) if section in files for item in files.items(section)]
    given += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    settings = {key.lower().replace("_", "-").removeprefix("--"): value for key, value in given if value}
    return {key: value for key, value in settings.items() if key in _PIP_SETTINGS_KEPT}


def pip_is_offline() -> bool:
    """Tell whether pip's `no-index` setting is on."""
    return _is_on(pip_settings().get("no-index"))


def uv_is_offline() -> bool:
    """Tell whether UV_OFFLINE is on."""
    return _is_on(os.environ.get("UV_OFFLINE"))


def main_index_setting() -> str:
    """Name the pip or uv setting that replaces the default index, or return an empty string."""
    pip = pip_settings()
    if pip.get("index-url") or pip.get("pypi-url"):
        return "pip's index-url setting"
    return next((name for name in _UV_INDEX_VARIABLES if os.environ.get(name)), "")


def _own_pip() -> Path:
    spec = importlib.util.find_spec("pip")
    if not (spec and spec.origin):
        raise InputError.of(
            "usage", "pip is not installed in the environment that manywheel runs in", fix="install pip there"
        )
    return Path(spec.origin).parent


def _can_run_pip(base: Interpreter) -> bool:
    """Tell whether manywheel's pip can run in this Python: it is new enough, and not slowed by emulation."""
    return not base.emulator and tuple(map(int, base.full_version.split("."))) >= _OLDEST_PYTHON_FOR_PIP


def _offline_like_pip(sources: PackageSources) -> PackageSources:
    """Apply pip's `no-index` and `find-links` to uv: a user who keeps pip offline expects that of us too."""
    if not pip_is_offline():
        return sources
    places = (*sources.find_links, *pip_settings().get("find-links", "").split())
    return replace(sources, no_index=True, find_links=places)


def search_uv() -> str | None:
    """Look for uv beside manywheel's Python, on PATH, and where a container gets the user's own."""
    packed = Path(__file__).parents[3] / "bin"
    return shutil.which(
        "uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path(), str(packed)])
    )


def _find_uv() -> str:
    if (uv := search_uv()) is None:
        raise InputError.of("usage", "--installer uv needs uv, which is not installed", fix="pip install uv")
    return uv


def _is_on(value: str | None) -> bool:
    return (value or "").lower() not in _FALSE


def _pip_config_files() -> Iterator[str]:
    """Yield the files in the order that pip reads them. A later file overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return
    for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep):
        yield os.path.join(folder, "pip/pip.conf")
    yield "/etc/pip.conf"
    if not os.path.exists(named):
        yield os.path.expanduser("~/.pip/pip.conf")
        yield os.path.expanduser(f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip/pip.conf")
    yield os.path.join(sys.prefix, "pip.conf")
    yield named
