"""The interpreter under test as a child: in an empty folder, on a time limit, and cleaned up after."""

from __future__ import annotations

import contextlib
import marshal
import mmap
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from manywheel.errors import FaultError
from manywheel.preflight.interpreter import Interpreter
from manywheel.process import Argument, with_output

LOADER_ERROR = re.compile(
    r"cannot open shared object file|error while loading shared libraries|Error loading shared library"
    r"|undefined symbol:|version `[^'`\n]+' not found|: symbol not found"
)
# Without the look-behind, a long word would be tried again from each of its letters.
_ABSENT = re.compile(
    r"(?<![\w.+-])([\w.+-]+): cannot open shared object file|Error loading shared library ([\w.+-]+):"
)
_CONTEXT = 500


def complaints_in(path: Path) -> tuple[str, ...]:
    """Each different line that has one; of a long line, the part around it."""
    if not path.stat().st_size:
        return ()
    lines: dict[str, None] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as output:
        for found in re.finditer(LOADER_ERROR.pattern.encode(), output):
            before = output[max(0, found.start() - _CONTEXT) : found.start()].rpartition(b"\n")[2]
            after = output[found.end() : found.end() + _CONTEXT].partition(b"\n")[0]
            lines[os.fsdecode(before + found[0] + after)] = None
    return tuple(lines)


def absent_libraries(output: str) -> list[str]:
    return [found[1] or found[2] for line in output.splitlines() if (found := _ABSENT.search(line))]


_REAPER = Path(__file__).with_name("reaper.py")
_OUTPUT_KEPT = 1 << 16


@dataclass(frozen=True)
class Outcome:
    pid: int
    status: int | None  # None if the time ran out
    seconds: float
    output: str  # the end of it
    complaints: tuple[str, ...]  # the loader's, from all of it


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
            reaper = subprocess.Popen(
                [sys.executable, "-IS", _REAPER],
                cwd=empty,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=sink,
                start_new_session=True,
            )
        job = marshal.dumps(([os.fspath(word) for word in command], variables))
        has_ended, answer = _supervise(reaper, job, started + timeout, stop)
        seconds, tail = time.monotonic() - started, read_text(output, _OUTPUT_KEPT)
        if not answer:
            raise FaultError.of("tool-failed", with_output(f"cannot run {command[0]}", tail))
        pid, status = map(int, answer.split())
        if not has_ended:  # it may have printed without end
            return Outcome(pid, None, seconds, tail, ())
        return Outcome(pid, status, seconds, tail, complaints_in(output))


def _supervise(
    reaper: subprocess.Popen[bytes], job: bytes, deadline: float, stop: Event
) -> tuple[bool, bytes]:
    """Whether it ended by itself, and the reaper's answer."""
    assert reaper.stdin
    try:
        with contextlib.suppress(BrokenPipeError):
            reaper.stdin.write(job)
            reaper.stdin.flush()
        while reaper.poll() is None and time.monotonic() < deadline and not stop.wait(0.005):
            pass
        has_ended = reaper.returncode is not None
    finally:
        answer = reaper.communicate()[0]  # closes its stdin
    return has_ended, answer


def read_text(path: Path, tail: int | None = None) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - tail) if tail else 0)
            return os.fsdecode(file.read())
    except FileNotFoundError:
        return ""
