"""Watching how much temporary disk a running process holds."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_SHORTEST_PAUSE = 0.02
_PAUSE_PER_SECOND_OF_WORK = 50  # so that watching takes at most 2% of one core, however many files there are


class DiskWatcher(threading.Thread):
    """Samples a temporary folder and an output folder until stopped."""

    def __init__(self, pid: int, temporary: Path, output: Path) -> None:
        super().__init__(daemon=True)
        self._pid, self._temporary, self._output = pid, temporary.resolve(), output.resolve()
        self._finished = threading.Event()
        self._samples: list[tuple[int, dict[int, int]]] = []  # temporary bytes; output bytes by inode

    def run(self) -> None:
        pause = _SHORTEST_PAUSE
        while not self._finished.wait(pause):
            start = time.thread_time()
            self._samples.append((sum(self._usage(self._temporary).values()), self._usage(self._output)))
            pause = max(_SHORTEST_PAUSE, (time.thread_time() - start) * _PAUSE_PER_SECOND_OF_WORK)

    def stop(self) -> None:
        self._finished.set()
        self.join()

    def peak(self, results: Collection[Path]) -> int:
        """The most bytes seen at once. A result is known by its inode, so it never counts under any name."""
        kept = {path.stat().st_ino for path in results}
        totals = (
            temporary + sum(size for inode, size in output.items() if inode not in kept)
            for temporary, output in self._samples
        )
        return max(totals, default=0)

    def _usage(self, folder: Path) -> dict[int, int]:
        sizes = {}
        for path in (*_named_files(folder), *self._open_files(folder)):
            with suppress(OSError):  # deleted since it was listed
                facts = os.stat(path)
                sizes[facts.st_ino] = facts.st_blocks * 512
        return sizes

    def _open_files(self, folder: Path) -> Iterator[str]:
        """A file that is open but has no name, as from TemporaryFile, takes up disk too."""
        for link in _named_files(Path(f"/proc/{self._pid}/fd")):
            with suppress(OSError):
                if os.readlink(link).startswith(f"{folder}/"):
                    yield link


def _named_files(folder: Path) -> Iterator[str]:
    return (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
