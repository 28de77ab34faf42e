"""The status report, and its JSON and CSV forms."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors
from manywheel.release.status.history import PullRequest, Streak

Row = dict[str, Any]
COLUMNS = (
    "kind",
    "name",
    "state",
    "streak",
    "commit",
    "date",
    "pull_request",
    "title",
    "last_pass",
    "latest",
    "log",
    "version",
    "age_days",
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = r"[-=+@'#].*"  # a leading ' would be dropped, and # starts an error value
_NUMBER_OR_DATE = rf"(?=.*\d)(?:[-+\d\s.,:/%()$€£¥e]|[ap]m\b|{_MONTH}(?![a-z]))+"
_CONVERTED = re.compile(rf"{_FORMULA}|{_NUMBER_OR_DATE}|true|false", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class StatusReport:
    """What `manywheel status` found: each job's streak of failures, and the age of each nightly."""

    repository: str
    workflow: str
    runs: int
    streaks: tuple[Streak, ...]
    pulls: Mapping[str, PullRequest | None]  # by commit
    variants: tuple[NightlyStatus, ...] | None  # None when no index was read
    findings: tuple[Finding, ...]

    @property
    def exit_code(self) -> int:
        """The exit code, which is 1 if a job is failing, a nightly is stale or there was an error."""
        failing = any(streak.length for streak in self.streaks)
        stale = any(variant.state == "stale" for variant in self.variants or ())
        return FaultError.exit_code if failing or stale or has_errors(self.findings) else 0

    @property
    def job_rows(self) -> list[Row]:
        """One row for each job, as the table, JSON and CSV show it."""
        return [self._job_row(streak) for streak in self.streaks]

    @property
    def variant_rows(self) -> list[Row]:
        """One row for each variant, as the table, JSON and CSV show it."""
        return [
            {
                "name": variant.name,
                "state": variant.state,
                "version": variant.version,
                "date": _date(variant.uploaded),
                "age_days": None if variant.age is None else round(variant.age / timedelta(days=1), 1),
            }
            for variant in self.variants or ()
        ]

    def to_json(self) -> dict[str, object]:
        """Return the report as `--json` prints it."""
        return {
            "repository": self.repository,
            "workflow": self.workflow,
            "runs": self.runs,
            "jobs": self.job_rows,
            "variants": None if self.variants is None else self.variant_rows,
            "findings": [finding.to_json() for finding in self.findings],
        }

    def _job_row(self, streak: Streak) -> Row:
        start = streak.start
        pull = self.pulls.get(start.commit) if start else None
        return {
            "name": streak.job,
            "state": streak.state,
            "streak": streak.length,
            "commit": start.commit if start else "",
            "date": _date(start.date if start else None),
            "pull_request": pull.url if pull else "",
            "title": pull.title if pull else start.subject if start else "",
            "last_pass": streak.last_pass.commit if streak.last_pass else "",
            "latest": streak.latest.outcome,
            "log": (streak.newest_failure or streak.latest).url,
        }


@dataclass(frozen=True)
class NightlyStatus:
    """The newest nightly of one variant."""

    name: str
    state: str  # fresh, stale or retired
    version: str = ""
    uploaded: datetime | None = None
    age: timedelta | None = None


def nightly_statuses(
    newest: Mapping[str, tuple[object, datetime]], expected: Collection[str], now: datetime, limit: timedelta
) -> list[NightlyStatus]:
    """Classify each variant as fresh, stale or retired, and list the stale ones first.

    A variant is retired if it is in the index but not in `expected`. If `expected` is empty, none is retired.
    """
    found = [NightlyStatus(name, "stale") for name in set(expected) - newest.keys()]
    for name, (version, uploaded) in newest.items():
        age = max(now - uploaded, timedelta())
        state = "retired" if expected and name not in expected else "stale" if age > limit else "fresh"
        found.append(NightlyStatus(name, state, str(version), uploaded, age))
    return sorted(found, key=lambda variant: (variant.state != "stale", variant.name))


def _date(moment: datetime | None) -> str:
    return f"{moment.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}" if moment else ""


def to_csv(report: StatusReport) -> list[str]:
    """Return the report as lines of CSV. Text is always quoted, for programs that also split on `;`."""
    rows = [{"kind": "job", **row} for row in report.job_rows]
    rows += [{"kind": "variant", **row} for row in report.variant_rows]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([as_cell(row.get(column)) for column in COLUMNS] for row in rows)
    return [",".join(COLUMNS), *text.getvalue().splitlines()]


def as_cell(value: object) -> object:
    """Return a CSV cell, with a leading apostrophe if a spreadsheet would otherwise convert its text.

    Even in quotes, a spreadsheet evaluates `=1+1` and shows 3.10 as 3.1.
    """
    if not isinstance(value, str):
        return value
    line = " ".join(value.split())
    return f"'{line}" if _CONVERTED.fullmatch(unicodedata.normalize("NFKC", line)) else line
