"""A workflow's recent runs and their jobs, read from the Actions API."""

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
from manywheel.release.github import GitHub
from manywheel.text import masked

NIGHTLY_FILTERS: tuple[Mapping[str, str], ...] = ({"event": "schedule"}, {"branch": "nightly"})
PULL_REQUEST_EVENTS = ("pull_request", "merge_group")  # prefixes
WHOLE_WORKFLOW = "(the workflow did not start)"

_FAILURES = ("failure", "timed_out", "startup_failure")
# Each cancelled job that may have timed out costs a request, and one cancelled run can hold hundreds.
_SHORTEST_TIMEOUT = timedelta(minutes=5)


@dataclass(frozen=True)
class Result:
    """How one job went in one run."""

    outcome: str  # GitHub's conclusion, or "running"
    url: str

    @property
    def passed(self) -> bool:
        return self.outcome == "success"

    @property
    def failed(self) -> bool:
        return self.outcome in _FAILURES


@dataclass(frozen=True)
class Run:
    commit: str
    subject: str
    date: datetime
    result: Result
    jobs: Mapping[str, Result]


class History:
    def __init__(self, github: GitHub, repository: str) -> None:
        self._github = github
        self._repository = f"/repos/{repository}"
        self.findings: list[Finding] = []

    def runs(self, workflow: str, filters: Sequence[Mapping[str, str]], count: int) -> list[Run]:
        """The newest runs that match any of the filters, newest first."""
        try:
            found = {run["id"]: run for one in filters for run in islice(self._listed(workflow, one), count)}
            newest = sorted(found.values(), key=lambda run: (run["created_at"], run["id"]), reverse=True)
            return [self._run(run) for run in newest[:count]]
        except (AttributeError, KeyError, TypeError, ValueError) as problem:
            cause = f"GitHub's answer is not what its API documents ({type(problem).__name__}: {problem})"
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

    def _run(self, run: Mapping[str, Any]) -> Run:
        url = f"{self._repository}/actions/runs/{run['id']}/jobs"
        attempts: dict[str, list[tuple[int, Result]]] = {}
        for job in self._github.pages(url, key="jobs", params={"filter": "all"}):
            attempts.setdefault(job["name"], []).append((job.get("run_attempt") or 1, self._job_result(job)))
        jobs = {name: max(results, key=_precedence)[1] for name, results in attempts.items()}
        subject = (run.get("head_commit") or {}).get("message", "").partition("\n")[0]
        return Run(run["head_sha"], subject, _moment(run["created_at"]), _result(run), jobs)

    def _job_result(self, job: Mapping[str, Any]) -> Result:
        result = _result(job)
        timed_out = result.outcome == "cancelled" and self._timed_out(job)
        return Result("timed_out", result.url) if timed_out else result

    def _timed_out(self, job: Mapping[str, Any]) -> bool:
        """GitHub concludes a job that overran as cancelled. Only an annotation tells the two apart."""
        began, ended = job.get("started_at"), job.get("completed_at")
        if self.findings or not (began and ended) or _moment(ended) - _moment(began) < _SHORTEST_TIMEOUT:
            return False
        check = job.get("check_run_url") or f"{self._repository}/check-runs/{job['id']}"
        try:
            notes = [note.get("message") or "" for note in self._github.pages(f"{check}/annotations")]
        except HttpError as problem:
            cause = f"jobs that timed out cannot be told from cancelled ones: {problem}"
            fix = "give the token the permission `checks: read`"
            self.findings.append(warning("timeouts-unknown", cause, fix=fix))
            return False
        return any("exceeded the maximum execution time" in note for note in notes)


def _result(item: Mapping[str, Any]) -> Result:
    outcome = item.get("conclusion") if item["status"] == "completed" else "running"
    return Result(outcome or "unknown", item.get("html_url") or "")


def _precedence(attempt: tuple[int, Result]) -> tuple[bool, int, bool]:
    """The last attempt that has a verdict counts. Of two jobs with one name, the one that failed."""
    number, result = attempt
    return result.passed or result.failed, number, result.failed


def _moment(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


# The pull request that brought a commit.


@dataclass(frozen=True)
class PullRequest:
    url: str
    title: str


def pull_request_of(github: GitHub, repository: str, commit: str, subject: str) -> PullRequest | None:
    # The listing also has open pull requests that merely contain the commit.
    merged = [
        pull for pull in github.pages(f"/repos/{repository}/commits/{commit}/pulls") if pull.get("merged_at")
    ]
    exact = [pull for pull in merged if pull.get("merge_commit_sha") == commit]
    pull: Any = min(exact or merged, key=lambda pull: str(pull["merged_at"]), default=None)
    # A merge bot pushes the commit and closes the pull request; only the subject then links the two.
    if not pull and (number := re.search(r"\(#([0-9]+)\)$", subject.strip())):
        pull = github.call("GET", f"/repos/{repository}/pulls/{number[1]}", allow=[404])
    if not isinstance(pull, dict):
        return None
    return PullRequest(str(pull.get("html_url") or ""), str(pull.get("title") or ""))
