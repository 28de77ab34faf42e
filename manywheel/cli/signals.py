"""Ctrl-C, a cancelled CI job and a closed terminal all unwind the job, so that its files and helpers go."""

from __future__ import annotations

import signal
import time

from manywheel.progress import INTERRUPTED

_SECONDS_TO_CLEAN_UP = 10


def unwind_on_signals() -> None:
    """A further signal would abort the clean-up, so it counts only once that seems stuck."""
    deaf_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            INTERRUPTED.set()
            raise KeyboardInterrupt

    INTERRUPTED.clear()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which means it
            signal.signal(number, interrupt)
