"""Keep a build within its machine's memory and its job's time, and say so when either runs out."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from manywheel.errors import FaultError, ManywheelError
from manywheel.findings import Finding, error, note, warning
from manywheel.text import count, size_text
from manywheel.threads import usable_cores

OUT_OF_TIME = "out-of-time"
DEADLINE_VARIABLE = "MANYWHEEL_DEADLINE"  # a workflow's job sets it, in seconds since the epoch
JOB_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
_CGROUPS = Path("/sys/fs/cgroup")


class _DeadlineReached(BaseException):
    """Like KeyboardInterrupt, it passes through code that tolerates a failure."""


def parallel_jobs(variables: Mapping[str, str], memory_per_job: int, findings: list[Finding]) -> str:
    """Return how many compilers to run at once: the user's number, or as many as cores and memory allow."""
    for name in filter(variables.get, JOB_VARIABLES):
        if re.fullmatch(r"[1-9][0-9]*", variables[name]):
            return variables[name]
        cause = f"{name} is `{variables[name]}`, which is not a number of jobs, so it may set no limit"
        findings.append(warning("config-value", cause, fix="write a number such as 4, or leave it unset"))
    return str(max(1, min(usable_cores(), usable_memory() // max(memory_per_job, 1))))


def usable_memory() -> int:
    """Return this machine's memory in bytes, or the container's limit if that is lower."""
    limits = (text for text in _read_cgroups("memory.max", "memory.limit_in_bytes") if text.strip().isdigit())
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, limits)])


@contextlib.contextmanager
def explaining_kills(jobs: str) -> Iterator[None]:
    """If the block fails after the kernel killed a process for lack of memory, say that first.

    A compiler's own message is only "Killed", or "died due to signal 9", somewhere in a long log.
    """
    before = _kills_so_far()
    try:
        yield
    except ManywheelError as problem:
        if _kills_so_far() == before:
            raise
        cause = (
            f"a compiler was killed for lack of memory, with {count(int(jobs), 'job')} "
            f"in {size_text(usable_memory())}"
        )
        fix = "lower `MAX_JOBS` under `env`, or raise `build.memory_per_job`"
        if int(jobs) <= 1:
            fix = "use a machine with more memory or swap, or lower the project's `--threads` for nvcc"
        raise FaultError(error("out-of-memory", cause, fix=fix), *problem.findings) from problem


@contextlib.contextmanager
def until_the_deadline() -> Iterator[None]:
    """Interrupt the block with the finding `out-of-time` at the job's deadline, if it has one."""
    if not (deadline := os.environ.get(DEADLINE_VARIABLE)):
        yield
        return

    def stop(*_: object) -> None:
        raise _DeadlineReached

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, max(float(deadline) - time.time(), 0.001))
    try:
        yield
    except _DeadlineReached:
        cause = "the build was stopped, because its job is nearly out of time; another job may continue it"
        raise FaultError(note(OUT_OF_TIME, cause)) from None  # the job reports an error if none does
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _kills_so_far() -> int:
    """Return the kernel's count of kills for lack of memory: in our cgroup, or else on the whole machine."""
    texts = [*_read_cgroups("memory.events", "memory.oom_control"), *_read(Path("/proc/vmstat"))]
    counts = (re.search(r"^oom_kill (\d+)", text, re.MULTILINE) for text in texts)
    return next((int(found[1]) for found in counts if found), 0)


def _read_cgroups(name: str, name_in_v1: str) -> Iterator[str]:
    """Yield one file of the memory controller for this process's cgroup, and for each one around it."""
    for line in "".join(_read(Path("/proc/self/cgroup"))).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                yield from _read(_CGROUPS / controllers / folder / (name_in_v1 if controllers else name))


def _read(file: Path) -> Iterator[str]:
    with contextlib.suppress(OSError):
        yield os.fsdecode(file.read_bytes())
