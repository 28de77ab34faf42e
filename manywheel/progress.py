"""The interface through which long-running work reports its progress."""

from __future__ import annotations

import threading

INTERRUPTED = threading.Event()  # set on Ctrl-C, since only the main thread gets KeyboardInterrupt


class Progress:
    """Receives progress reports and ignores them. The command line has subclasses that display them."""

    def start_wheel(self, name: str) -> None:
        """Name the wheel that the following stages work on."""

    def stage(self, description: str, total_bytes: int | None = None) -> None:
        """Start a new stage of the work, with its size in bytes if that is known."""

    def advance(self, byte_count: int) -> None:
        """Count more bytes of the current stage as done. Any thread may call this."""

    def pause(self) -> None:
        """Clear the progress display, so that a report can be printed."""


SILENT = Progress()
