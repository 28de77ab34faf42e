"""How a job tells whoever is watching how far it is."""

from __future__ import annotations

import threading

INTERRUPTED = threading.Event()  # only the main thread gets KeyboardInterrupt; this tells the others


class Progress:
    """Shows nothing; the command line has subclasses that do. `advance` is called from any thread."""

    def subject(self, name: str) -> None:
        """The stages that follow concern this wheel."""

    def stage(self, description: str, total_bytes: int | None = None) -> None:
        pass

    def advance(self, byte_count: int) -> None:
        pass

    def pause(self) -> None:
        """Leave the terminal free for a report."""


SILENT = Progress()
