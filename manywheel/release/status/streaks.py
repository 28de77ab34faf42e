"""From runs to each job's failing streak."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from manywheel.release.status.history import WHOLE_WORKFLOW, Result, Run


@dataclass(frozen=True)
class Streak:
    job: str
    latest: Result
    length: int = 0
    newest_failure: Result | None = None
    start: Run | None = None  # None when the streak may have begun before the window
    last_pass: Run | None = None

    @property
    def state(self) -> str:
        return "failing" if self.length else "passing" if self.last_pass else "no-result"


def streaks(runs: Sequence[Run]) -> list[Streak]:
    """`runs` are newest first. The longest streak comes first."""
    found = [_streak(job, [(run, run.jobs.get(job)) for run in runs]) for job in _current_jobs(runs)]
    starts = [(run, Result("success", run.result.url) if run.jobs else run.result) for run in runs]
    if runs and (whole := _streak(WHOLE_WORKFLOW, starts)).length:
        found.append(whole)
    return sorted(found, key=lambda streak: (-streak.length, streak.job))


def _current_jobs(runs: Iterable[Run]) -> set[str]:
    """A job that has left the workflow stops failing. A running or cancelled run may lack some jobs."""
    names: set[str] = set()
    for run in runs:
        names.update(run.jobs)
        if (run.jobs and (run.result.passed or run.result.failed)) or _ended_by_timeout(run):
            break
    return names


def _ended_by_timeout(run: Run) -> bool:
    return run.result.outcome == "cancelled" and any(job.outcome == "timed_out" for job in run.jobs.values())


def _streak(job: str, history: Sequence[tuple[Run, Result | None]]) -> Streak:
    latest = next(result for _, result in history if result)
    failures: list[tuple[Run, Result]] = []
    last_pass, is_new = None, False
    for run, result in history:
        if result and result.passed:
            last_pass = run
            break
        if result and result.failed:
            failures.append((run, result))
            is_new = False
        # A failed run can lack a job whose turn never came. One that passed without it did not have it.
        is_new |= result is None and run.result.passed
    if not failures:
        return Streak(job, latest, last_pass=last_pass)
    start = failures[-1][0] if last_pass or is_new else None
    return Streak(job, latest, len(failures), failures[0][1], start, last_pass)
