"""Gathering the report. Of GitHub and the index, one that cannot be read does not hide the other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, note, warning
from manywheel.release.github import GitHub
from manywheel.release.index import newest_nightlies
from manywheel.release.status import freshness
from manywheel.release.status.history import NIGHTLY_FILTERS, History, Run
from manywheel.release.status.pulls import PullRequest, pull_request_of
from manywheel.release.status.report import Report
from manywheel.release.status.streaks import Streak, streaks
from manywheel.web import HttpError, shown

_ROOT_FIX = "see that --index names the index's root, the folder above nightly/"


@dataclass(frozen=True)
class Options:
    repository: str
    workflow: str = "wheels.yml"
    branch: str = ""
    event: str = ""
    runs: int = 14
    index: str = ""
    pages: Path | None = None  # for a github:// index
    project: str = ""
    promised: tuple[str, ...] = ()  # the matrix's variants
    stale_after: float = 3  # days


def status(options: Options, github: GitHub) -> Report:
    now = datetime.now(timezone.utc)
    findings: list[Finding] = []
    variants = _variants(options, now, findings)
    chosen = {key: value for key, value in (("branch", options.branch), ("event", options.event)) if value}
    history = History(github, options.repository)
    try:
        runs = history.runs(options.workflow, [chosen] if chosen else NIGHTLY_FILTERS, options.runs)
    except FaultError as problem:
        if not options.index:
            raise
        runs = []
        findings += problem.findings
    else:
        findings += [*history.findings, *_idleness(options, runs, now)]
    found = streaks(runs)
    pulls = _pulls(github, options.repository, found, findings)
    return Report(
        options.repository, options.workflow, len(runs), tuple(found), pulls, variants, tuple(findings)
    )


def _variants(
    options: Options, now: datetime, findings: list[Finding]
) -> tuple[freshness.Variant, ...] | None:
    if not options.index:
        fix = "pass --index, or set `publish` in the config"
        findings.append(note("no-index", "no index is known, so no nightly's age was checked", fix=fix))
        return None
    try:
        newest = newest_nightlies(options.index, options.project, options.pages)
    except FaultError as problem:
        findings += problem.findings
        return None
    except InputError as problem:
        if not any(finding.code in ("index-damaged", "index-too-new") for finding in problem.findings):
            raise
        # A variant's own index.json is no summary either, and must not be moved away as damaged.
        for finding in problem.findings:
            findings.append(replace(finding, fix=f"{_ROOT_FIX}. If it does, {finding.fix}"))
        return None
    if not newest:
        place = shown(options.index) if "://" in options.index else options.index
        cause = f"no nightly of {options.project} was found here"
        findings.append(error("no-nightlies", cause, file=place, fix=f"check --project, and {_ROOT_FIX}"))
    return tuple(freshness.variants(newest, options.promised, now, timedelta(days=options.stale_after)))


def _pulls(
    github: GitHub, repository: str, found: Sequence[Streak], findings: list[Finding]
) -> dict[str, PullRequest | None]:
    pulls = {}
    for commit, subject in {s.start.commit: s.start.subject for s in found if s.start}.items():
        try:
            pulls[commit] = pull_request_of(github, repository, commit, subject)
        except HttpError as problem:
            fix = "give the token the permission `pull-requests: read`" if problem.status == 403 else ""
            findings.append(warning("pull-request-unknown", str(problem), fix=fix))
            if problem.status not in (404, 422):  # those two concern this commit alone
                break
    return pulls


def _idleness(options: Options, runs: Sequence[Run], now: datetime) -> Iterator[Finding]:
    if not runs:
        kind = "run that matches" if options.branch or options.event else "nightly run"
        fix = "check --workflow, and choose runs with --branch or --event"
        yield error("no-runs", f"{options.workflow} has no {kind} in {options.repository}", fix=fix)
    elif now - runs[0].date > timedelta(days=options.stale_after):
        fix = (
            "see whether the workflow is enabled: GitHub turns off the schedules of idle public repositories"
        )
        yield warning("no-recent-runs", f"the newest run is from {runs[0].date:%Y-%m-%d}", fix=fix)
