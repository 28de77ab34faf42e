"""Running work on the cores that this process may really use."""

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

MOST_THREADS = 16  # each holds a few windows, and more would only queue for the GIL
_ITEMS_AHEAD = 2
_MOST_PIPELINES = 4
_WORTH_A_PIPELINE = 1.25  # shares; handing windows to another core has a cost
_M_ARENA_MAX = -8


def run_all(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int, stop: Event | None = None
) -> list[Result]:
    """Start the items in order and return their results in order.

    A failure or an interrupt cancels those still waiting, and sets `stop` for those that are running.
    """
    with Workers(min(threads, len(items))) as workers:
        try:
            return workers.run_all(work, items)
        except BaseException:
            if stop:
                stop.set()
            raise


class Workers:
    """A pool of threads. With one thread there is no pool: `submit` does the work, and raises its failure."""

    def __init__(self, threads: int) -> None:
        self.count = min(threads, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self.count) if threads > 1 else None
        self._is_closed = False

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, work: Callable[..., Result], *arguments: object) -> Future[Result]:
        if self._pool:
            return self._pool.submit(work, *arguments)
        future: Future[Result] = Future()
        future.set_result(work(*arguments))
        return future

    def run_all(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Start the items in order and return their results in order, or the first failure at once."""
        futures = [self.submit(work, item) for item in items]
        done = wait(futures, return_when=FIRST_EXCEPTION).done
        for future in filter(done.__contains__, futures):
            future.result()
        return [future.result() for future in futures]

    def until_closed(self, items: Iterable[Item]) -> Iterator[Item]:
        """For a long job, so that an interrupt or another job's failure need not wait for its end."""
        for item in items:
            if self._is_closed:
                raise CancelledError
            yield item

    def paced(self, items: Iterable[Item], share: float) -> Iterator[Item]:
        """`until_closed`. A job with well over one thread's share of all the work gets a second thread."""
        is_longest = share * min(self.count, _MOST_PIPELINES) > _WORTH_A_PIPELINE
        return self.until_closed(_read_ahead(items) if self._pool and is_longest else items)

    def close(self) -> None:
        self._is_closed = True
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPU affinity, lowered to the container's quota."""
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
    """glibc gives each thread a heap that keeps its peak size. Ours take turns with the GIL anyway."""
    with contextlib.suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, made on a thread of their own while the caller works on those before."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(_next_of, source) for _ in range(_ITEMS_AHEAD))
        while found := coming.popleft().result():
            coming.append(pool.submit(_next_of, source))
            yield found[0]


def _next_of(source: Iterator[Item]) -> list[Item]:
    return list(itertools.islice(source, 1))
