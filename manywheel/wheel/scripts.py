"""Read and correct the first line of the scripts in a wheel's .data folder."""

from __future__ import annotations

import os
import re

_PYTHON_BY_PATH = re.compile(rb"#![ \t]*(/\S{0,4000}/(python|pypy)[\d.]*[dmt]*)(?!\S)")


def builders_python(script: bytes) -> str:
    """Return the absolute path of the Python that a script starts with, or an empty string."""
    found = _PYTHON_BY_PATH.match(script)
    return os.fsdecode(found[1]) if found else ""


def for_users_python(script: bytes) -> bytes:
    """Make a script start with `#!python`, which installers replace by the environment's own Python."""
    return _PYTHON_BY_PATH.sub(b"#!python", script, count=1) if builders_python(script) else script
