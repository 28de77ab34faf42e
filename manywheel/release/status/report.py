"""What status found, as rows for JSON and CSV."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors
from manywheel.release.status.freshness import Variant
from manywheel.release.status.pulls import PullRequest
from manywheel.release.status.streaks import Streak

Row = dict[str, Any]


@dataclass(frozen=True)
class Report:
    repository: str
    workflow: str
    runs: int
    streaks: tuple[Streak, ...]
    pulls: Mapping[str, PullRequest | None]  # by commit
    variants: tuple[Variant, ...] | None  # None when no index was read
    findings: tuple[Finding, ...]

    @property
    def exit_code(self) -> int:
        failing = any(streak.length for streak in self.streaks)
        stale = any(variant.state == "stale" for variant in self.variants or ())
        return FaultError.exit_code if failing or stale or has_errors(self.findings) else 0

    @property
    def job_rows(self) -> list[Row]:
        return [self._job_row(streak) for streak in self.streaks]

    @property
    def variant_rows(self) -> list[Row]:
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


def _date(moment: datetime | None) -> str:
    return f"{moment.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}" if moment else ""
