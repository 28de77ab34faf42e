"""The thread pool, and the number of cores that this process can use."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from pathlib import Path
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 16  # each thread holds a few megabytes, and more would only queue for the GIL
_ITEMS_AHEAD = 2
_MOST_PIPELINES = 4
_WORTH_A_PIPELINE = 1.25  # a task needs this many times one thread's share to repay an extra thread
_M_ARENA_MAX = -8


def run_all(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int, stop: Event | None = None
) -> list[Result]:
    """Call `work` on each item in a temporary pool, and return the results in the order of the items.

    A failure or an interrupt cancels the items that have not started, and sets `stop` so that the running
    ones can end early.
    """
    with Workers(min(threads, len(items))) as workers:
        try:
            return workers.run_all(work, items)
        except BaseException:
            if stop:
                stop.set()
            raise


class Workers:
    """A pool of threads. With one thread, `submit` does the work itself and raises any failure at once."""

    def __init__(self, threads: int) -> None:
        self.count = min(threads, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self.count) if threads > 1 else None
        self._read_ahead_threads: list[ThreadPoolExecutor] = []
        self._is_closed = False

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, work: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Start `work(*arguments)` and return its future."""
        if self._pool:
            return self._pool.submit(work, *arguments)
        future: Future[Result] = Future()
        future.set_result(work(*arguments))
        return future

    def run_all(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call `work` on each item and return the results in order. The first failure is raised at once."""
        futures = [self.submit(work, item) for item in items]
        done = wait(futures, return_when=FIRST_EXCEPTION).done
        for future in filter(done.__contains__, futures):
            future.result()
        return [future.result() for future in futures]

    def until_closed(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items until the pool closes, so that a long task stops soon after a failure or Ctrl-C."""
        for item in items:
            if self._is_closed:
                raise CancelledError
            yield item

    def paced(self, items: Iterable[Item], share: float) -> Iterator[Item]:
        """Yield the items like `until_closed`, producing them on an extra thread if the task is large.

        `share` is the task's fraction of all the work. Without the extra thread, the other cores would sit
        idle while one finished the largest task.
        """
        is_longest = share * min(self.count, _MOST_PIPELINES) > _WORTH_A_PIPELINE
        return self.until_closed(self._read_ahead(items) if self._pool and is_longest else items)

    def close(self) -> None:
        """Cancel the tasks that have not started, and wait for the running ones."""
        self._is_closed = True
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        for thread in self._read_ahead_threads:
            thread.shutdown(cancel_futures=True)

    def _read_ahead(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the same items, produced on another thread while the caller works on the earlier ones."""
        # `close` ends the thread. Ending it here could happen during garbage collection on that same thread.
        thread, source = ThreadPoolExecutor(1), iter(items)
        self._read_ahead_threads.append(thread)
        coming = deque(thread.submit(_next_of, source) for _ in range(_ITEMS_AHEAD))
        while found := coming.popleft().result():
            coming.append(thread.submit(_next_of, source))
            yield found[0]


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the number of cores in this process's CPU affinity, or the container's CPU quota if lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
        except (OSError, ValueError):  # no such controller, or "max"
            continue
        if quota > 0 and period > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def share_one_heap() -> None:
    """Lower peak memory by making all threads allocate from one heap.

    By default glibc gives each thread a heap that keeps its peak size. Sharing costs little time, since our
    threads take turns with the GIL anyway.
    """
    with contextlib.suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Give the heap's free pages back to Linux. Python keeps its objects elsewhere, so it cannot use them."""
    with contextlib.suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def _next_of(source: Iterator[Item]) -> list[Item]:
    return list(itertools.islice(source, 1))
