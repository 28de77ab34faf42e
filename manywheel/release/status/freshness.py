"""Which variants have stopped publishing nightlies."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta


@dataclass(frozen=True)
class Variant:
    name: str
    state: str  # fresh, stale or retired
    version: str = ""
    uploaded: datetime | None = None
    age: timedelta | None = None


def variants(
    newest: Mapping[str, tuple[object, datetime]], promised: Collection[str], now: datetime, limit: timedelta
) -> list[Variant]:
    """With nothing `promised`, every variant in the index is expected to go on."""
    found = [Variant(name, "stale") for name in set(promised) - newest.keys()]
    for name, (version, uploaded) in newest.items():
        age = max(now - uploaded, timedelta())
        state = "retired" if promised and name not in promised else "stale" if age > limit else "fresh"
        found.append(Variant(name, state, str(version), uploaded, age))
    return sorted(found, key=lambda variant: (variant.state != "stale", variant.name))
