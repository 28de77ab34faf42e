"""Read a workflow's recent runs from the GitHub Actions API, and find each job's streak of failures."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any
from urllib.parse import quote

from manywheel.errors import FaultError
from manywheel.findings import Finding, warning
from manywheel.http import HttpError
from manywheel.options.release import PULL_REQUEST_EVENTS
from manywheel.release.github import GitHub
from manywheel.release.index.documents import parse_time
from manywheel.text import masked

NIGHTLY_FILTERS: tuple[Mapping[str, str], ...] = ({"event": "schedule"}, {"branch": "nightly"})
WHOLE_WORKFLOW = "(the workflow did not start)"
_FAILURES = ("failure", "timed_out", "startup_failure")
_CONTINUATION = re.compile(r" / build-\d+(?= |$)")
# A job cancelled sooner than this is assumed not to have timed out. Checking takes one request for each job,
# and a cancelled run can have hundreds of jobs.
_SHORTEST_TIMEOUT = timedelta(minutes=5)


@dataclass(frozen=True)
class ActionsResult:
    """The outcome of a workflow run, or of one job in it, with the URL of its log."""

    outcome: str  # GitHub's conclusion, or "running"
    url: str

    @property
    def passed(self) -> bool:
        """Whether the run or job succeeded."""
        return self.outcome == "success"

    @property
    def failed(self) -> bool:
        """Whether the run or job failed or timed out. A cancelled or skipped one has not passed or failed."""
        return self.outcome in _FAILURES


@dataclass(frozen=True)
class WorkflowRun:
    """One run of a workflow: its commit, that commit's subject line, and the result of each job by name."""

    commit: str
    subject: str
    date: datetime
    result: ActionsResult
    jobs: Mapping[str, ActionsResult]


@dataclass(frozen=True)
class Streak:
    """One job's failures since it last passed. `length` is 0 if it is not failing."""

    job: str
    latest: ActionsResult
    length: int = 0
    newest_failure: ActionsResult | None = None
    start: WorkflowRun | None = None  # None if the streak may predate the runs that were read
    last_pass: WorkflowRun | None = None

    @property
    def state(self) -> str:
        """The job's state: `failing`, `passing`, or `no-result` if it never passed or failed."""
        return "failing" if self.length else "passing" if self.last_pass else "no-result"


@dataclass(frozen=True)
class PullRequest:
    """The pull request that merged a commit."""

    url: str
    title: str


class RunHistory:
    """Reads the workflow runs of one repository. Warnings are collected in `findings`."""

    def __init__(self, github: GitHub, repository: str) -> None:
        self._github = github
        self._repository = f"/repos/{repository}"
        self.findings: list[Finding] = []

    def runs(self, workflow: str, filters: Sequence[Mapping[str, str]], count: int) -> list[WorkflowRun]:
        """Return up to `count` runs that match any of the filters, newest first."""
        try:
            found = {run["id"]: run for one in filters for run in islice(self._listed(workflow, one), count)}
            newest = sorted(found.values(), key=lambda run: (run["created_at"], run["id"]), reverse=True)
            return [self._run(run) for run in newest[:count]]
        except (AttributeError, KeyError, TypeError, ValueError) as problem:
            cause = f"GitHub's response does not match its API docs ({type(problem).__name__}: {problem})"
            raise FaultError.of("github-answer", masked(cause, self._github.secrets)) from problem

    def _listed(self, workflow: str, wanted: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        url = f"{self._repository}/actions/workflows/{quote(workflow, safe='')}/runs"
        # A pull request from someone's own branch `nightly` matches the branch filter too.
        runs = self._github.pages(url, key="workflow_runs", params=wanted)
        try:
            yield from (run for run in runs if not run["event"].startswith(PULL_REQUEST_EVENTS))
        except HttpError as problem:
            if problem.status != 404:
                raise
            fix = "check --repo and --workflow (a file name); a private repository also needs GITHUB_TOKEN"
            raise FaultError(*(replace(finding, fix=fix) for finding in problem.findings)) from problem

    def _run(self, run: Mapping[str, Any]) -> WorkflowRun:
        url = f"{self._repository}/actions/runs/{run['id']}/jobs"
        attempts: dict[str, list[tuple[int, ActionsResult]]] = {}
        for job in self._github.pages(url, key="jobs", params={"filter": "all"}):
            attempts.setdefault(job["name"], []).append((job.get("run_attempt") or 1, self._job_result(job)))
        jobs = {name: max(results, key=_precedence)[1] for name, results in attempts.items()}
        # A job that continues a build is skipped in most runs, so on its own its streak would never end.
        for name in sorted(filter(_CONTINUATION.search, jobs), key=lambda name: (len(name), name)):
            if (result := jobs.pop(name)).outcome != "skipped":
                jobs[_CONTINUATION.sub(" / build", name)] = result
        subject = (run.get("head_commit") or {}).get("message", "").partition("\n")[0]
        return WorkflowRun(run["head_sha"], subject, parse_time(run["created_at"]), _result(run), jobs)

    def _job_result(self, job: Mapping[str, Any]) -> ActionsResult:
        result = _result(job)
        timed_out = result.outcome == "cancelled" and self._timed_out(job)
        return ActionsResult("timed_out", result.url) if timed_out else result

    def _timed_out(self, job: Mapping[str, Any]) -> bool:
        """Tell whether a cancelled job timed out, which GitHub records only in an annotation."""
        began, ended = job.get("started_at"), job.get("completed_at")
        if (
            self.findings
            or not (began and ended)
            or parse_time(ended) - parse_time(began) < _SHORTEST_TIMEOUT
        ):
            return False
        check = job.get("check_run_url") or f"{self._repository}/check-runs/{job['id']}"
        try:
            notes = [note.get("message") or "" for note in self._github.pages(f"{check}/annotations")]
        except HttpError as problem:
            cause = f"cannot tell timed-out jobs from cancelled ones: {problem}"
            fix = "give the token the permission `checks: read`"
            self.findings.append(warning("timeouts-unknown", cause, fix=fix))
            return False
        return any("exceeded the maximum execution time" in note for note in notes)


def streaks(runs: Sequence[WorkflowRun]) -> list[Streak]:
    """Return each job's streak of failures, longest first, from runs that are ordered newest first."""
    found = [_streak(job, [(run, run.jobs.get(job)) for run in runs]) for job in _current_jobs(runs)]
    starts = [(run, ActionsResult("success", run.result.url) if run.jobs else run.result) for run in runs]
    if runs and (workflow := _streak(WHOLE_WORKFLOW, starts)).length:
        found.append(workflow)
    return sorted(found, key=lambda streak: (-streak.length, streak.job))


def pull_request_of(github: GitHub, repository: str, commit: str, subject: str) -> PullRequest | None:
    """Return the pull request that merged a commit, or None if there is none."""
    # The listing also has open pull requests that merely contain the commit.
    merged = [
        pull for pull in github.pages(f"/repos/{repository}/commits/{commit}/pulls") if pull.get("merged_at")
    ]
    exact = [pull for pull in merged if pull.get("merge_commit_sha") == commit]
    pull: Any = min(exact or merged, key=lambda pull: str(pull["merged_at"]), default=None)
    # Some merge bots push the commit and close the pull request. Then only the subject line links them.
    if not pull and (number := re.search(r"\(#([0-9]+)\)$", subject.strip())):
        pull = github.call("GET", f"/repos/{repository}/pulls/{number[1]}", allow=[404])
    if not isinstance(pull, dict):
        return None
    return PullRequest(str(pull.get("html_url") or ""), str(pull.get("title") or ""))


def _result(item: Mapping[str, Any]) -> ActionsResult:
    outcome = item.get("conclusion") if item["status"] == "completed" else "running"
    return ActionsResult(outcome or "unknown", item.get("html_url") or "")


def _precedence(attempt: tuple[int, ActionsResult]) -> tuple[bool, int, bool]:
    """Rank a job's attempts. The last that passed or failed wins, and a failure breaks a tie."""
    number, result = attempt
    return result.passed or result.failed, number, result.failed


def _current_jobs(runs: Sequence[WorkflowRun]) -> set[str]:
    """Return the names of the workflow's current jobs, so that a removed job is not reported as failing.

    An unfinished or cancelled run may lack some jobs, so this looks back to the newest complete run.
    """
    complete = next((at for at, run in enumerate(runs) if _ran_all_jobs(run)), len(runs))
    names = {name for run in runs[: complete + 1] for name in run.jobs}
    for group in _skipped(runs[complete]) if complete < len(runs) else ():
        earlier = ({job for job in run.jobs if _is_member(job, group)} for run in runs[complete + 1 :])
        if members := next(filter(None, earlier), None):
            names = (names - {group}) | members
    return names


def _ran_all_jobs(run: WorkflowRun) -> bool:
    overran = run.result.outcome == "cancelled" and any(j.outcome == "timed_out" for j in run.jobs.values())
    return bool(run.jobs) and (run.result.passed or run.result.failed or overran)


def _skipped(run: WorkflowRun) -> list[str]:
    return [name for name, job in run.jobs.items() if job.outcome == "skipped"]


def _skipped_with_its_group(job: str, run: WorkflowRun) -> bool:
    return any(_is_member(job, group) for group in _skipped(run))


def _is_member(job: str, group: str) -> bool:
    """Tell whether a job belongs to a skipped matrix or reusable workflow.

    GitHub lists such a group as one job, and leaves any expression in its name unexpanded.
    """
    start, expression, _ = group.partition("${{")
    prefixes = (start,) if expression and start else (f"{group} / ", f"{group} (")
    return job.startswith(prefixes) and job != group


def _streak(job: str, history: Sequence[tuple[WorkflowRun, ActionsResult | None]]) -> Streak:
    latest = next(result for _, result in history if result)
    failures: list[tuple[WorkflowRun, ActionsResult]] = []
    last_pass, is_new = None, False
    for run, result in history:
        if result and result.passed:
            last_pass = run
            break
        if result and result.failed:
            failures.append((run, result))
            is_new = False
        # A job that a successful run lacks was added later. A failed run may have stopped before the job.
        is_new |= result is None and run.result.passed and not _skipped_with_its_group(job, run)
    if not failures:
        return Streak(job, latest, last_pass=last_pass)
    start = failures[-1][0] if last_pass or is_new else None
    return Streak(job, latest, len(failures), failures[0][1], start, last_pass)
