"""Read and correct the first line of the scripts in a wheel's .data folder."""

from __future__ import annotations

import os
import re

SCRIPT_GROUPS = ("console_scripts", "gui_scripts")  # the entry points that installers make commands of
_PYTHON_BY_PATH = re.compile(rb"#![ \t]*(/\S{0,4000}/(python|pypy)(3[\d.]*[dmt]*)?)(?!\S)")
_END_OF_LINE = re.compile(rb"[ \t]*(\r?\n|$)")


def builders_python(script: bytes) -> str:
    """Return the absolute path of the Python that a script starts with, or an empty string."""
    found = _PYTHON_BY_PATH.match(script)
    return os.fsdecode(found[1]) if found else ""


def for_users_python(script: bytes) -> bytes:
    """Make a script start with `#!python`, which installers replace by the environment's own Python.

    A line with options is left alone, because pip would drop them.
    """
    found = _PYTHON_BY_PATH.match(script)
    return (
        b"#!python" + script[found.end() :] if found and _END_OF_LINE.match(script, found.end()) else script
    )
