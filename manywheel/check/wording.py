"""Lists of names, kept short enough for a finding."""

from __future__ import annotations

from collections.abc import Iterable


def first_few(names: Iterable[str], shown: int = 3) -> str:
    names = list(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
