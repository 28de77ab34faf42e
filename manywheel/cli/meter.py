"""Progress on stderr: a live bar on a terminal, and one plain line for each stage in a log."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.progress import SILENT, Progress
from manywheel.sizes import size_text

if TYPE_CHECKING:
    import rich.progress

_WORTH_SHOWING = 16_000_000  # smaller stages are over before a bar could be drawn


@contextlib.contextmanager
def meter(quiet: bool) -> Iterator[Progress]:
    is_live = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    progress = SILENT if quiet else _Bar() if is_live else _Lines()
    try:
        yield progress
    finally:
        progress.pause()


class _Lines(Progress):
    _subject = ""

    def subject(self, name: str) -> None:
        self._subject = name

    def stage(self, description: str, total_bytes: int | None = None) -> None:
        amount = f" {size_text(total_bytes)}" if total_bytes else ""
        output.say(f"{self._subject}: {description}{amount}", sys.stderr)


class _Bar(Progress):
    _display: rich.progress.Progress | None = None

    def stage(self, description: str, total_bytes: int | None = None) -> None:
        if self._display:
            self._display.remove_task(self._task)
        elif total_bytes is not None and total_bytes < _WORTH_SHOWING:
            return
        else:
            self._display = _start_display()
        self._task: rich.progress.TaskID = self._display.add_task(
            output.as_text(description), total=total_bytes
        )

    def advance(self, byte_count: int) -> None:
        if self._display:
            self._display.advance(self._task, byte_count)

    def pause(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None


def _start_display() -> rich.progress.Progress:
    from rich import console, progress  # slow to import

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
    )
    display.start()
    return display
