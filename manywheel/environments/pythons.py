"""Finding the interpreter of a given Python version on this machine."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from manywheel import process
from manywheel.errors import FaultError, InputError, UntestableError

VARIABLE = "MANYWHEEL_PYTHON"
_SAY_VERSION = (
    "import sys, sysconfig; "
    "print('%d.%d' % sys.version_info[:2] + 't' * bool(sysconfig.get_config_var('Py_GIL_DISABLED')))"
)


def find(version: str, named: str | None = None) -> str:
    """`version` is as in 3.12 or 3.14t. One that the user has named is never passed over."""
    if named := named or os.environ.get(VARIABLE):
        if (found := _version_of(named)) != version:
            cause = f"is Python {found}, and this build is for {version}" if found else "is not a Python"
            raise InputError.of("wrong-python", cause, file=named)
        return os.path.abspath(shutil.which(named) or named)
    for candidate in _candidates(version):
        if _version_of(candidate) == version:
            return candidate
    cause = f"Python {version} is not on this machine"
    raise UntestableError.of("no-python", cause, fix="install it, or name it with --python")


def _candidates(version: str) -> Iterator[str]:
    abi = f"cp{version.replace('.', '')}"
    yield f"/opt/python/{abi.rstrip('t')}-{abi}/bin/python"  # manylinux images
    yield sys.executable
    yield from filter(None, [shutil.which(f"python{version}")])
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    yield from map(str, sorted(pyenv.glob(f"versions/{version.rstrip('t')}.*/bin/python"), reverse=True))


def _version_of(executable: str) -> str:
    try:
        return process.run([executable, "-I", "-c", _SAY_VERSION]).strip()
    except FaultError:
        return ""
