"""Find the GPU toolkit that a compiler on PATH belongs to."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from manywheel import process
from manywheel.errors import FaultError


class _Query(NamedTuple):
    """How to make a compiler print its toolkit's folder without compiling anything."""

    arguments: tuple[str, ...]
    variables: Mapping[str, str]
    answer: str  # a regular expression for the line that holds the folder


_QUERIES = {
    "nvcc": _Query(("--dryrun", "-E", "-x", "cu", os.devnull), {}, r"^#\$ TOP=(.+)$"),
    # Left to guess the platform, hipcc hands the job to nvcc on a machine that has both.
    "hipcc": _Query(("--version",), {"HIPCC_VERBOSE": "2", "HIP_PLATFORM": "amd"}, r"^HIP_PATH=(.+)$"),
}


def toolkit_of(compiler: str, variables: Mapping[str, str]) -> Path | None:
    """Return the root folder of the toolkit whose `compiler` is on the PATH in `variables`, if there is one.

    The compiler is asked for the folder, because the program on PATH may be a wrapper script or a link to
    ccache. If it gives no answer, as when it is a symbolic link to nvcc, its resolved location is used.
    """
    program = shutil.which(compiler, path=variables.get("PATH", ""))
    if not program:
        return None
    reported = _reported_root(program, _QUERIES[compiler], variables) if compiler in _QUERIES else None
    if reported and (reported / "bin" / compiler).is_file():
        program = str(reported / "bin" / compiler)
    root = Path(program).resolve().parent.parent
    return root if (root / "bin" / compiler).is_file() else None


def _reported_root(program: str, query: _Query, variables: Mapping[str, str]) -> Path | None:
    try:
        done = process.capture([program, *query.arguments], env={**variables, **query.variables})
    except FaultError:  # a compiler that cannot start must not stop the search for another toolkit
        return None
    found = re.search(query.answer, f"{done.stdout}\n{done.stderr}", re.MULTILINE)
    return Path(found[1]) if found else None
