"""Limit how large an input may be, so that a hostile file cannot exhaust time or memory.

Each default is far above what real wheels and configs need. `--limit` and MANYWHEEL_LIMITS raise them.
"""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from manywheel.errors import InputError
from manywheel.findings import error
from manywheel.text import parse_size

VARIABLE = "MANYWHEEL_LIMITS"
_LARGEST = 1 << 62  # in effect no limit, but it still fits in a machine word


class Limit(NamedTuple):
    """One limit's default, and what it counts."""

    default: int
    unit: str  # the words that follow the number in a message


LIMITS = {
    "members": Limit(1_000_000, "members"),
    "directory-size": Limit(256_000_000, "bytes of ZIP directory"),
    "folder-depth": Limit(100, "levels of folders"),
    "unpacked-size": Limit(100_000_000_000, "bytes when unpacked"),
    "expansion-ratio": Limit(100, "unpacked bytes for each stored byte"),
    "metadata-size": Limit(16_000_000, "bytes to be read whole"),
    "metadata-fields": Limit(50_000, "fields"),
    "source-size": Limit(500_000_000, "bytes of Python code"),
    "elf-table-size": Limit(256_000_000, "bytes in one ELF table"),
    "elf-symbols": Limit(2_000_000, "dynamic symbols"),
    "gpu-code-entries": Limit(500_000, "cubins, PTX files or code objects in one section"),
    "config-size": Limit(256_000, "bytes"),
    "config-depth": Limit(16, "levels of nesting"),
    "config-nodes": Limit(20_000, "values, counting those that aliases repeat"),
}
# expansion-ratio applies only above this size, because zero-filled libraries can shrink a thousandfold.
RATIO_APPLIES_ABOVE = 16_000_000_000

_DEFAULTS = {name: limit.default for name, limit in LIMITS.items()}
_in_force = dict(_DEFAULTS)
_changes: dict[object, Mapping[str, int]] = {}  # one entry for each open `changed` block, oldest first
_lock = threading.Lock()


class LimitError(InputError):
    """An input is over a limit."""

    def about(self, file: str) -> LimitError:
        """Return this error with a file's name added, for a parser that did not know it."""
        return LimitError(*(replace(finding, file=finding.file or file) for finding in self.findings))


def value(name: str) -> int:
    """Return a limit's current value."""
    return _in_force[name]


def enforce(name: str, found: int, file: str = "", *, at_least: bool = False, allowance: int = 0) -> None:
    """Raise LimitError if `found` is over a limit.

    `at_least` means that counting stopped early. `allowance` is a part of `found` that does not count.
    """
    if found - allowance <= _in_force[name]:
        return
    amount = f"{'at least ' if at_least else ''}{found:,} {LIMITS[name].unit}"
    cause = f"has {amount}; the limit {name} is {_in_force[name]:,}"
    fix = (
        f"if you trust the file, pass --limit {name}={'MORE' if at_least else found}, "
        f"or put that in {VARIABLE}"
    )
    raise LimitError(error("over-limit", cause, file=file, fix=fix))


def as_variable() -> str:
    """Return the limits that have been changed, as the value of `VARIABLE` for a child process."""
    return ",".join(f"{name}={number}" for name, number in _in_force.items() if number != _DEFAULTS[name])


def parse(settings: Iterable[str]) -> dict[str, int]:
    """Parse NAME=VALUE entries that are separated by commas or spaces. A later entry wins."""
    values, mistakes = {}, []
    for entry in (entry for text in settings for entry in re.findall(r"[^,\s]+", text)):
        name, _, amount = entry.partition("=")
        if name not in LIMITS:
            mistakes.append(
                error("usage", f"there is no limit {name}", fix=f"choose from {', '.join(LIMITS)}")
            )
        elif number := parse_size(amount):
            values[name] = min(number, _LARGEST)
        else:
            fix = f"write NAME=NUMBER, such as {name}={LIMITS[name].default}; 20M means 20 million"
            mistakes.append(error("usage", f"the limit {entry} needs a number above 0", fix=fix))
    if mistakes:
        raise InputError(*mistakes)
    return values


@contextlib.contextmanager
def changed(values: Mapping[str, int]) -> Iterator[None]:
    """Change limits inside this block, for every thread, since wheels are read on worker threads."""
    call = object()
    _set(call, parse(f"{name}={number}" for name, number in values.items()))
    try:
        yield
    finally:
        _set(call, None)


def _set(call: object, values: Mapping[str, int] | None) -> None:
    """Record or remove one call's changes. Calls may end in any order, so the limits are worked out anew."""
    with _lock:
        if values is None:
            del _changes[call]
        else:
            _changes[call] = values
        _in_force.update(_DEFAULTS | {name: n for change in _changes.values() for name, n in change.items()})
