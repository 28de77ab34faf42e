"""Gather the status report from GitHub Actions and from the package index, and format it as JSON or CSV."""

from __future__ import annotations

import contextlib
import csv
import io
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.http import Client, HttpError
from manywheel.options.release import StatusSettings
from manywheel.release.github import GitHub
from manywheel.release.index.documents import parse_time, time_text
from manywheel.release.index.manifest import JSON_PAGE, NIGHTLY
from manywheel.release.index.stores import open_store
from manywheel.release.index.summary import Summary
from manywheel.release.status.history import (
    NIGHTLY_FILTERS,
    PullRequest,
    RunHistory,
    Streak,
    WorkflowRun,
    pull_request_of,
    streaks,
)
from manywheel.repository import PUBLIC_HOSTS, REPOSITORY_NAME, remote_repository
from manywheel.text import without_credentials

_ROOT_FIX = "check that --index names the index's root, the folder above nightly/"
_REPO_FIX = "pass --repo OWNER/REPO"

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
class StatusOptions(StatusSettings):
    """The options of `manywheel status`, with the variants that the matrix builds."""

    expected_variants: tuple[str, ...] = ()


def status(options: StatusOptions, github: GitHub) -> StatusReport:
    """Report on the workflow's recent runs, and on the age of each variant's newest nightly.

    If GitHub or the index cannot be read, the report has an error for it, and still has the other's results.
    """
    now = datetime.now(timezone.utc)
    findings: list[Finding] = []
    variants = _read_nightlies(options, now, findings)
    chosen = {key: value for key, value in (("branch", options.branch), ("event", options.event)) if value}
    history = RunHistory(github, options.repository)
    try:
        runs = history.runs(options.workflow, [chosen] if chosen else NIGHTLY_FILTERS, options.runs)
    except FaultError as problem:
        if not options.index:
            raise
        runs = []
        findings += problem.findings
    else:
        findings += [*history.findings, *_inactivity_findings(options, runs, now)]
    found = streaks(runs)
    pulls = _pull_requests(github, options.repository, found, findings)
    return StatusReport(
        options.repository, options.workflow, len(runs), tuple(found), pulls, variants, tuple(findings)
    )


def repository_name(given: str, remote: str) -> str:
    """Return the OWNER/REPO that was given, or else that of the git remote."""
    name = given or _from_remote(remote)
    if not re.fullmatch(REPOSITORY_NAME, name):
        raise InputError.of("usage", "the repository is not written as OWNER/REPO", fix=_REPO_FIX)
    return name


def newest_nightlies(
    destination: str, project: str, pages: Path | None = None
) -> Mapping[str, tuple[str, datetime]]:
    """Map each variant to its highest nightly version that is not yanked, and that version's upload time.

    `destination` is the index's public URL, or anything that `publish --to` accepts. An index that does not
    exist has no nightlies.
    """
    if destination.startswith(("http://", "https://")):
        url = f"{destination.rstrip('/')}/{JSON_PAGE}"
        with contextlib.closing(Client()) as client:
            response = client.get(url, allow=[404], headers={"Cache-Control": "no-cache"})
        summary = Summary.parse(response.content, without_credentials(url)) if response.ok else Summary()
    else:
        store = open_store(destination, pages)
        document = store.read(JSON_PAGE)
        summary = Summary.parse(document.content, store.describe(JSON_PAGE)) if document else Summary()
    return {
        place.variant: (newest.version, parse_time(newest.uploaded))
        for place, newest in summary.places.items()
        if newest and place.channel == NIGHTLY and place.project == canonicalize_name(project)
    }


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


def _read_nightlies(
    options: StatusOptions, now: datetime, findings: list[Finding]
) -> tuple[NightlyStatus, ...] | None:
    """Return the status of each variant's nightly, or None if there is no index to read."""
    if not options.index:
        fix = "pass --index, or set `publish` in the config"
        findings.append(
            note("no-index", "no index is configured, so the age of the nightlies was not checked", fix=fix)
        )
        return None
    try:
        newest = newest_nightlies(options.index, options.project, options.pages)
    except FaultError as problem:
        findings += problem.findings
        return None
    except InputError as problem:
        if not any(finding.code in ("index-damaged", "index-too-new") for finding in problem.findings):
            raise
        # If --index names a variant's folder, its index.json looks damaged but must not be removed.
        for finding in problem.findings:
            findings.append(replace(finding, fix=f"{_ROOT_FIX}. If it does, {finding.fix}"))
        return None
    if not newest:
        place = without_credentials(options.index) if "://" in options.index else options.index
        cause = f"no nightly of {options.project} was found here"
        findings.append(error("no-nightlies", cause, file=place, fix=f"check --project, and {_ROOT_FIX}"))
    return tuple(
        nightly_statuses(newest, options.expected_variants, now, timedelta(days=options.stale_after))
    )


def _pull_requests(
    github: GitHub, repository: str, found: Sequence[Streak], findings: list[Finding]
) -> dict[str, PullRequest | None]:
    """Look up the pull request of each commit at which a streak of failures began."""
    pulls = {}
    for commit, subject in {s.start.commit: s.start.subject for s in found if s.start}.items():
        try:
            pulls[commit] = pull_request_of(github, repository, commit, subject)
        except HttpError as problem:
            fix = "give the token the permission `pull-requests: read`" if problem.status == 403 else ""
            findings.append(warning("pull-request-unknown", str(problem), fix=fix))
            if problem.status not in (404, 422):  # other errors would repeat for every commit
                break
    return pulls


def _inactivity_findings(
    options: StatusOptions, runs: Sequence[WorkflowRun], now: datetime
) -> Iterator[Finding]:
    """Report a workflow that has no runs, or no recent ones."""
    if not runs:
        kind = "run that matches" if options.branch or options.event else "nightly run"
        fix = "check --workflow, and choose runs with --branch or --event"
        yield error("no-runs", f"{options.workflow} has no {kind} in {options.repository}", fix=fix)
    elif now - runs[0].date > timedelta(days=options.stale_after):
        fix = "check that the workflow is enabled: GitHub turns off the schedules of idle public repositories"
        yield warning("no-recent-runs", f"the newest run is from {runs[0].date:%Y-%m-%d}", fix=fix)


def _from_remote(remote: str) -> str:
    if not (found := remote_repository(Path(), remote)):
        raise InputError.of(
            "usage", f"cannot find the repository: there is no git remote `{remote}` here", fix=_REPO_FIX
        )
    host, name = found
    if not name:
        raise InputError.of("usage", f"the git remote `{remote}` is not a GitHub repository", fix=_REPO_FIX)
    if host not in PUBLIC_HOSTS and not os.environ.get("GITHUB_API_URL"):
        fix = f"{_REPO_FIX}; for GitHub Enterprise, set GITHUB_API_URL"
        raise InputError.of("usage", f"the git remote `{remote}` is on {host}, not on github.com", fix=fix)
    return name


def _date(moment: datetime | None) -> str:
    return time_text(moment) if moment else ""
