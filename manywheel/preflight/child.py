"""Run the Python that is being tested as a child process, and find the loader's errors in its output."""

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
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from manywheel.environments.pythons import Interpreter
from manywheel.environments.standalone import PROBE, REAPER
from manywheel.errors import FaultError
from manywheel.process import Argument, with_output
from manywheel.text import decode

LOADER_ERROR = re.compile(
    r"cannot open shared object file|error while loading shared libraries|Error loading shared library"
    r"|undefined symbol:|version `[^'`\n]+' not found|: symbol not found"
)
# The look-behind keeps the search linear. Without it, a long word would be tried from each of its letters.
_MISSING_LIBRARY = re.compile(
    r"(?<![\w.+-])([\w.+-]+): cannot open shared object file|Error loading shared library ([\w.+-]+):"
)
_PROBE_FRAMES = re.compile(rf'  File "{re.escape(str(PROBE))}".*\n(    .*\n)*')
_BYTES_AROUND_AN_ERROR = 500
_OUTPUT_BYTES_KEPT = 1 << 16


@dataclass(frozen=True)
class ChildResult:
    """How a child process ended, and what it printed."""

    pid: int
    status: int | None  # None if it ran out of time
    seconds: float
    output: str  # stdout and stderr together; only the end, if they were long
    loader_errors: tuple[str, ...]  # found in the whole output, not only in the end that was kept

    def with_output(self, cause: str) -> str:
        """Append the output to a message, without the traceback frames of manywheel's own script."""
        return with_output(cause, _PROBE_FRAMES.sub("", self.output))

    def ended_by_missing(self, is_wanted: Callable[[str], bool]) -> str:
        """Return the name of the missing library that made the process fail, or an empty string.

        Only a library whose name `is_wanted` accepts is returned.
        """
        missing = [name for name in missing_libraries(self.output) if is_wanted(name)]
        is_in_last_line = missing and missing[-1] in self.output.strip().splitlines()[-1]
        return missing[-1] if self.status == 1 and is_in_last_line else ""


def run_probe(
    interpreter: Interpreter,
    arguments: Sequence[Argument],
    variables: Mapping[str, str],
    timeout: float,
    stop: Event | None = None,
) -> ChildResult:
    """Run probe.py in an empty folder, with `variables` as its whole environment.

    The child is killed after `timeout` seconds, or when `stop` is set. Any process that it leaves running is
    killed too.
    """
    command, variables = interpreter.command(["-u", "-X", "faulthandler", PROBE, *arguments], variables)
    with tempfile.TemporaryDirectory(prefix="manywheel-", ignore_cleanup_errors=True) as scratch:
        empty, output = Path(scratch, "empty"), Path(scratch, "output")
        empty.mkdir()
        started = time.monotonic()
        with output.open("wb") as sink:
            reaper = subprocess.Popen(
                [sys.executable, "-IS", REAPER],
                cwd=empty,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=sink,
                start_new_session=True,
            )
        job = marshal.dumps(([os.fspath(word) for word in command], variables))
        has_ended, answer = _supervise(reaper, job, started + timeout, stop or Event())
        seconds, tail = time.monotonic() - started, decode(read_if_written(output, _OUTPUT_BYTES_KEPT))
        if not answer:
            raise FaultError.of("tool-failed", with_output(f"cannot run {command[0]}", tail))
        pid, status = map(int, answer.split())
        if not has_ended:  # it may have been printing in a loop, so its output is not searched
            return ChildResult(pid, None, seconds, tail, ())
        return ChildResult(pid, status, seconds, tail, loader_errors_in(output))


def read_if_written(path: Path, tail: int | None = None) -> bytes:
    """Read a file, or its last `tail` bytes. Return no bytes if the child did not get to create it."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - tail) if tail else 0)
            return file.read()
    except FileNotFoundError:
        return b""


def loader_errors_in(path: Path) -> tuple[str, ...]:
    """Return the distinct lines of a file that hold a loader error. Long lines are cut around the error."""
    if not path.stat().st_size:
        return ()
    lines: dict[str, None] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as output:
        for found in re.finditer(LOADER_ERROR.pattern.encode(), output):
            start, end = found.span()
            before = output[max(0, start - _BYTES_AROUND_AN_ERROR) : start].rpartition(b"\n")[2]
            after = output[end : end + _BYTES_AROUND_AN_ERROR].partition(b"\n")[0]
            lines[decode(before + found[0] + after)] = None
    return tuple(lines)


def missing_libraries(output: str) -> list[str]:
    """List the libraries that glibc's or musl's loader reports as not found in this output."""
    return [found[1] or found[2] for line in output.splitlines() if (found := _MISSING_LIBRARY.search(line))]


def _supervise(
    reaper: subprocess.Popen[bytes], job: bytes, deadline: float, stop: Event
) -> tuple[bool, bytes]:
    """Send the command to reaper.py, and wait until it ends, the deadline passes or `stop` is set.

    Return whether the child ended by itself, and what reaper.py printed.
    """
    assert reaper.stdin
    try:
        with contextlib.suppress(BrokenPipeError):
            reaper.stdin.write(job)
            reaper.stdin.flush()
        while reaper.poll() is None and time.monotonic() < deadline and not stop.wait(0.005):
            pass
        has_ended = reaper.returncode is not None
    finally:
        answer = reaper.communicate()[0]  # this closes its stdin, which tells it to kill the child
    return has_ended, answer
