"""The interpreter under test as a child: in an empty folder, on a time limit, and cleaned up after."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from manywheel.preflight.interpreter import Interpreter
from manywheel.process import Argument

_OUTPUT_KEPT = 1 << 16


@dataclass(frozen=True)
class Outcome:
    pid: int
    status: int | None  # None if the time ran out
    seconds: float
    output: str


def run_child(
    interpreter: Interpreter,
    arguments: Sequence[Argument],
    variables: Mapping[str, str],
    timeout: float,
    stop: Event,
) -> Outcome:
    command, variables = interpreter.call(["-u", "-X", "faulthandler", *arguments], variables)
    with tempfile.TemporaryDirectory(prefix="manywheel-", ignore_cleanup_errors=True) as scratch:
        empty, output = Path(scratch, "empty"), Path(scratch, "output")
        empty.mkdir()
        started = time.monotonic()
        with output.open("wb") as sink:
            child = subprocess.Popen(
                command,
                env=variables,
                cwd=empty,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        status = _wait(child, started + timeout, stop)
        return Outcome(child.pid, status, time.monotonic() - started, read_text(output, _OUTPUT_KEPT))


def _wait(child: subprocess.Popen[bytes], deadline: float, stop: Event) -> int | None:
    """None on a timeout. Whatever the child started goes with it."""
    try:
        while child.poll() is None and time.monotonic() < deadline and not stop.wait(0.005):
            pass
        return child.returncode
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def read_text(path: Path, tail: int | None = None) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - tail) if tail else 0)
            return os.fsdecode(file.read())
    except FileNotFoundError:
        return ""
