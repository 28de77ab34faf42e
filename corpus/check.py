"""Holding what check says of a wheel against what the list records."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from corpus.entries import Entry
from manywheel import api


def checked(wheel: Path, python: str) -> api.Report:
    (report,) = api.check(wheel, python=python)
    return report


def best_tag(report: api.Report) -> str:
    return str(report.to_json()["best_tag"] or "none")


def errors_of(report: api.Report) -> set[str]:
    return {f"{f.code} {f.file}".strip() for f in report.findings if f.severity == "error"}


def error_faults(entry: Entry, errors: set[str]) -> Iterator[str]:
    for error in sorted(errors):
        if not any(fnmatchcase(error, confirmed) for confirmed in entry.errors):
            yield f"unconfirmed error: {error}"
    for confirmed in entry.errors:
        if not any(fnmatchcase(error, confirmed) for error in errors):
            yield f"a confirmed error is no longer found: {confirmed}"


def tag_faults(entry: Entry, ours: str, theirs: str) -> Iterator[str]:
    recorded = entry.tags
    if ours == theirs:
        if recorded:
            yield f"a difference is recorded, but both now say {ours}"
    elif not (
        recorded.get("why") and recorded["ours"] == ours and fnmatchcase(theirs, recorded["auditwheel"])
    ):
        yield f"check says {ours} and auditwheel says {theirs}, for no recorded reason"
