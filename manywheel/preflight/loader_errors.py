"""The dynamic loader's complaints, in output of any size."""

from __future__ import annotations

import mmap
import os
import re
from pathlib import Path

LOADER_ERROR = re.compile(
    r"cannot open shared object file|error while loading shared libraries|Error loading shared library"
    r"|undefined symbol:|version `[^'`\n]+' not found|: symbol not found"
)
# Without the look-behind, a long word would be tried again from each of its letters.
_ABSENT = re.compile(
    r"(?<![\w.+-])([\w.+-]+): cannot open shared object file|Error loading shared library ([\w.+-]+):"
)
_CONTEXT = 500


def complaints_in(path: Path) -> tuple[str, ...]:
    """Each different line that has one; of a long line, the part around it."""
    if not path.stat().st_size:
        return ()
    lines: dict[str, None] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as output:
        for found in re.finditer(LOADER_ERROR.pattern.encode(), output):
            before = output[max(0, found.start() - _CONTEXT) : found.start()].rpartition(b"\n")[2]
            after = output[found.end() : found.end() + _CONTEXT].partition(b"\n")[0]
            lines[os.fsdecode(before + found[0] + after)] = None
    return tuple(lines)


def absent_libraries(output: str) -> list[str]:
    return [found[1] or found[2] for line in output.splitlines() if (found := _ABSENT.search(line))]
