"""A fresh virtual environment with the wheel and its dependencies really installed."""

from __future__ import annotations

import configparser
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from manywheel import process
from manywheel.errors import FaultError, InputError, UntestableError
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight.interpreter import Interpreter

# Where packages come from, how to get there, and which versions. Whatever else pip has or gains, such as
# target, no-deps or dry-run, may change what is installed or where.
_PIP_SETTINGS_KEPT = (
    *("index-url", "pypi-url", "extra-index-url", "no-index", "find-links"),
    *("trusted-host", "cert", "client-cert", "keyring-provider", "proxy", "no-proxy-env", "use-feature"),
    *("timeout", "default-timeout", "retries", "resume-retries", "cache-dir", "no-cache-dir"),
    *("pre", "all-releases", "only-final", "uploaded-prior-to", "constraint", "build-constraint"),
    *("only-binary", "no-binary", "prefer-binary"),
)
_VARIABLES_DROPPED = ("PYTHONPATH", "PYTHONHOME", "UV_EXCLUDE", "UV_OVERRIDE", "UV_REQUIRE_HASHES")
_FALSE = ("", "0", "false", "f", "no", "n", "off")


def is_on(value: str | None) -> bool:
    return (value or "").lower() not in _FALSE


def installer_variables(action: str = "install") -> dict[str, str]:
    """A setting in a file cannot be unset, so pip reads no file and gets the good ones as variables."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in _VARIABLES_DROPPED and not name.startswith("PIP_")
    }
    for key, value in pip_settings(action).items():
        variables[f"PIP_{key.upper().replace('-', '_')}"] = value
    return variables | {"PIP_CONFIG_FILE": os.devnull, "UV_NO_WRAP": "1"}


def pip_settings(action: str = "install") -> dict[str, str]:
    """As in pip, a variable beats the command's section, which beats [global]."""
    files = configparser.RawConfigParser()
    try:
        files.read(_pip_config_files())
    except (configparser.Error, UnicodeDecodeError) as problem:
        # The parser's own message quotes the line, which may hold a password.
        file = getattr(problem, "source", "")
        raise InputError.of("usage", "pip's configuration cannot be understood", file=file) from None
    given = [item for section in ("global", action) if section in files for item in files.items(section)]
    given += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    settings = {key.lower().replace("_", "-").removeprefix("--"): value for key, value in given if value}
    return {key: value for key, value in settings.items() if key in _PIP_SETTINGS_KEPT}


def _pip_config_files() -> Iterator[str]:
    """A later one beats an earlier one."""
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


_PIP_FOR_TARGET = Path(__file__).with_name("pip_for_target.py")
_OLDEST_PYTHON_FOR_PIP = (3, 10)
_UNSUPPORTED = (
    "is not a supported wheel on this platform",
    "wheel is compatible with",
    "is incompatible with the current platform",
)


def create_environment(base: Interpreter, folder: Path) -> str:
    """Returns its Python."""
    command, variables = base.call(["-B", "-m", "venv", "--without-pip", folder], installer_variables())
    process.run(command, env=variables, name="venv")
    return str(folder / "bin" / "python")


def site_packages(base: Interpreter, prefix: Path) -> Path:
    return next(prefix.glob("lib/*/site-packages"), prefix / f"lib/python{base.version}/site-packages")


def installer_for(base: Interpreter, options: PreflightOptions) -> str:
    """uv cannot be told every architecture."""
    return "pip" if base.emulator else options.installer


def install(
    wheel: str,
    siblings: Mapping[str, Path],
    base: Interpreter,
    folder: Path,
    more_indexes: Sequence[str],
    options: PreflightOptions,
) -> Interpreter:
    """`wheel` is an absolute path, and may end in extras. `siblings` are used if it requires them."""
    python = create_environment(base, folder)
    installer = installer_for(base, options)
    if installer == "uv":
        command = [_uv(), "pip", "install", "--quiet", "--deps", "--python", python]
        options = _offline_like_pip(options)
    else:
        command = [*pip_command("install", base, python), "--no-compile"]
        command += [f"--target={site_packages(base, folder)}"] if _goes_by_tags(base) else []
    variables = {**installer_variables(), **options.cache_variables}
    if siblings:
        constraints = folder / "siblings.txt"
        lines = (f"{project} @ {path.resolve().as_uri()}\n" for project, path in siblings.items())
        constraints.write_text("".join(lines))
        name = f"{installer.upper()}_CONSTRAINT"  # a flag would replace the user's own
        variables[name] = f"{variables.get(name, '')} {constraints.as_uri()}".strip()
    done = process.capture([*command, *_index_flags(options, more_indexes), wheel], variables)
    if done.returncode:
        cause = process.with_output(f"{installer} could not install it", done.stderr or done.stdout)
        if any(phrase in cause for phrase in _UNSUPPORTED):
            raise UntestableError.of(
                "wrong-machine", cause, fix="run preflight on a system that its tag covers"
            )
        raise FaultError.of("install-failed", cause)
    return Interpreter.ask(python, base.emulator)


def pip_command(action: str, base: Interpreter, python: str) -> list[str]:
    """Our own pip, working for `python`. It is named by its folder, since PYTHONPATH is not passed on."""
    spec = importlib.util.find_spec("pip")
    if not (spec and spec.origin):
        raise InputError.of("usage", "pip is not installed beside manywheel", fix="install pip there")
    pip = Path(spec.origin).parent
    quiet = ["--quiet", "--no-input", "--disable-pip-version-check"]
    if not _goes_by_tags(base):
        return [sys.executable, str(pip), "--python", python, action, *quiet]
    runner = [sys.executable, "-I", str(_PIP_FOR_TARGET), str(pip.parent), base.machine, base.full_version]
    target = [f"--python-version={base.full_version}", f"--abi={base.abi}"]
    target += [f"--platform={platform}" for platform in base.platforms]
    return [*runner, action, *quiet, "--implementation=cp", "--only-binary=:all:", *target]


def _goes_by_tags(base: Interpreter) -> bool:
    """Whether pip cannot run in that interpreter, or only slowly."""
    return bool(base.emulator) or tuple(map(int, base.full_version.split("."))) < _OLDEST_PYTHON_FOR_PIP


def _offline_like_pip(options: PreflightOptions) -> PreflightOptions:
    """Whoever has forbidden pip the network has forbidden preflight, and has said what to use instead."""
    settings = pip_settings()
    if not is_on(settings.get("no-index")):
        return options
    places = (*options.find_links, *settings.get("find-links", "").split())
    return replace(options, no_index=True, find_links=places)


def _uv() -> str:
    uv = shutil.which("uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if uv is None:
        raise InputError.of("usage", "--installer uv needs uv, which is not installed", fix="pip install uv")
    return uv


def _index_flags(options: PreflightOptions, more_indexes: Sequence[str]) -> list[str]:
    flags = [f"--index-url={options.index_url}"] if options.index_url else []
    flags += [f"--extra-index-url={url}" for url in dict.fromkeys((*options.extra_index_url, *more_indexes))]
    flags += [f"--find-links={place}" for place in options.find_links]
    return flags + ["--no-index"] * options.no_index + ["--pre"] * options.pre
