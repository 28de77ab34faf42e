"""The user's settings for pip and uv, less those that would spoil a fresh environment."""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterator

from manywheel.errors import InputError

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
