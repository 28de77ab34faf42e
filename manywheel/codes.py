"""The table of all finding codes: the commands that report each one, what it means, and its usual fix.

The rows are in codes.json, grouped by topic, and are read on first use. A released code keeps its meaning.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

INSTALL_EXTRA = "install it from where you got manywheel, as with `pip install '.[{}]'` in a clone"
RUN_REPAIR = "run `manywheel repair` on it"  # the fix for most of check's findings
# check and preflight both give these.
FAST_MATH_HARM = (
    "rounds tiny floating-point numbers to zero in the whole process, which changes other packages' results"
)
FAST_MATH_FIX = "leave -ffast-math, -Ofast and -funsafe-math-optimizations out of the command that links it"
GIL_FIX = "make it thread-safe, then declare Py_MOD_GIL_NOT_USED, or py::mod_gil_not_used() with pybind11"

CODES: Mapping[str, str]  # the codes of check's rules, which `--ignore` accepts, with their meanings


@dataclass(frozen=True)
class FindingCode:
    """One row of the table."""

    code: str
    topic: str
    commands: tuple[str, ...]
    meaning: str
    fix: str
    is_check_rule: bool


@functools.cache
def all_codes() -> tuple[FindingCode, ...]:
    """Return every finding code, in the order of the reference page."""
    groups = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    return tuple(
        FindingCode(
            row["code"],
            group["topic"],
            tuple(row["commands"]),
            row["meaning"],
            row["fix"],
            group["check_rules"],
        )
        for group in groups
        for row in group["codes"]
    )


def __getattr__(name: str) -> Mapping[str, str]:
    """Derive `CODES` on first use, so that importing `RUN_REPAIR` does not read the table."""
    if name != "CODES":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return {row.code: row.meaning for row in all_codes() if row.is_check_rule}
