"""From runs to each job's failing streak."""

from __future__ import annotations

from collections.abc import Sequence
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


def _current_jobs(runs: Sequence[Run]) -> set[str]:
    """A job that has left the workflow stops failing. A running or cancelled run may lack some jobs."""
    whole = next((at for at, run in enumerate(runs) if _ran_to_its_end(run)), len(runs))
    names = {name for run in runs[: whole + 1] for name in run.jobs}
    for group in _skipped(runs[whole]) if whole < len(runs) else ():
        earlier = ({job for job in run.jobs if _is_member(job, group)} for run in runs[whole + 1 :])
        if members := next(filter(None, earlier), None):
            names = (names - {group}) | members
    return names


def _ran_to_its_end(run: Run) -> bool:
    overran = run.result.outcome == "cancelled" and any(j.outcome == "timed_out" for j in run.jobs.values())
    return bool(run.jobs) and (run.result.passed or run.result.failed or overran)


def _skipped(run: Run) -> list[str]:
    return [name for name, job in run.jobs.items() if job.outcome == "skipped"]


def _skipped_with_its_group(job: str, run: Run) -> bool:
    return any(_is_member(job, group) for group in _skipped(run))


def _is_member(job: str, group: str) -> bool:
    """A skipped matrix or called workflow shows as one job, with any expression in its name left as it is."""
    start, expression, _ = group.partition("${{")
    prefixes = (start,) if expression and start else (f"{group} / ", f"{group} (")
    return job.startswith(prefixes) and job != group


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
        is_new |= result is None and run.result.passed and not _skipped_with_its_group(job, run)
    if not failures:
        return Streak(job, latest, last_pass=last_pass)
    start = failures[-1][0] if last_pass or is_new else None
    return Streak(job, latest, len(failures), failures[0][1], start, last_pass)
