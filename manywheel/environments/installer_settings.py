"""Decide which of the user's pip and uv settings apply when a wheel is installed for a test.

Settings that say where packages come from are kept. Those that could change what is installed, or where,
are dropped, because the test would then say nothing about what users get.
"""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterator

from manywheel.errors import InputError

# This lists what is kept, and not what is dropped (target, no-deps, dry-run), because pip gains settings.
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


def installer_variables(pip_command: str = "install") -> dict[str, str]:
    """Return the environment in which to run pip or uv.

    A setting in pip.conf cannot be unset, so pip is told to read no file, and gets the kept settings as
    PIP_* variables.
    """
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in _VARIABLES_DROPPED and not name.startswith("PIP_")
    }
    for key, value in pip_settings(pip_command).items():
        variables[f"PIP_{key.upper().replace('-', '_')}"] = value
    return variables | {"PIP_CONFIG_FILE": os.devnull, "UV_NO_WRAP": "1"}


def pip_settings(pip_command: str = "install") -> dict[str, str]:
    """Read the pip settings that are kept, by names such as `index-url`.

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
    """Name the pip or uv setting with which the user replaced the default index, or return no name."""
    pip = pip_settings()
    if pip.get("index-url") or pip.get("pypi-url"):
        return "pip's index-url setting"
    return next((name for name in _UV_INDEX_VARIABLES if os.environ.get(name)), "")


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
