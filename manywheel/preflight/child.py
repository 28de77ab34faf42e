"""Run the Python that is being tested, or a test command, and find the loader's errors in its output."""

from __future__ import annotations

import contextlib
import marshal
import mmap
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import IO, NamedTuple

from manywheel.environments.pythons import Interpreter
from manywheel.environments.standalone import PROBE, REAPER
from manywheel.errors import FaultError
from manywheel.process import STDERR, Argument, announce, with_output
from manywheel.progress import INTERRUPTED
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
_OUTPUT_BYTES_KEPT = _PIPE_BYTES = 1 << 16
_POLL_SECONDS = 0.005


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
    stop = stop or Event()
    with tempfile.TemporaryDirectory(prefix="manywheel-", ignore_cleanup_errors=True) as scratch:
        output = Path(scratch, "output")
        with output.open("wb") as sink:
            ending = _supervise(
                command, variables, Path(scratch), sink, timeout, lambda: stop.wait(_POLL_SECONDS)
            )
        result = ending.with_tail(read_if_written(output, _OUTPUT_BYTES_KEPT))
        # A child that ran out of time may have been printing in a loop, so its output is not searched.
        return result if result.status is None else replace(result, loader_errors=loader_errors_in(output))


def run_shell(
    script: str,
    variables: Mapping[str, str],
    timeout: float,
    scratch: Path,
    log: Path,
    read_log: Callable[[bytes], None],
) -> ChildResult:
    """Run a shell script as `run_probe` runs probe.py, and copy its output to stderr as it comes.

    `log` is created as a named pipe, and `read_log` gets what is written to it. Neither that nor the output
    takes up disk space.
    """
    tail = bytearray()

    def show(piece: bytes) -> None:
        tail.extend(piece)
        del tail[:-_OUTPUT_BYTES_KEPT]
        with contextlib.suppress(OSError), open(STDERR, "wb", closefd=False) as stderr:
            stderr.write(piece)

    command = ["/bin/sh", "-ec", script]
    announce(command)
    os.mkfifo(log)
    output_end, input_end = os.pipe()
    # Both pipes are also open for writing here, so neither reports an end while the script runs.
    with open(output_end, "rb", 0) as output, open(input_end, "wb", 0) as sink, log.open("r+b", 0) as logged:
        readers = {output.fileno(): show, logged.fileno(): read_log}

        def read_pipes(seconds: float) -> bool:
            ready = select.select(readers, [], [], seconds)[0]
            for descriptor in ready:
                readers[descriptor](os.read(descriptor, _PIPE_BYTES))
            return bool(ready)

        def wait() -> bool:
            read_pipes(10 * _POLL_SECONDS)
            return INTERRUPTED.is_set()

        ending = _supervise(command, variables, scratch, sink, timeout, wait)
        while read_pipes(0):
            pass
    return ending.with_tail(bytes(tail))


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


class _Ending(NamedTuple):
    program: str
    answer: bytes  # what reaper.py printed: the child's id and status, or nothing if it could not start it
    was_killed: bool
    seconds: float

    def with_tail(self, tail: bytes) -> ChildResult:
        if not self.answer:
            raise FaultError.of("tool-failed", with_output(f"cannot run {self.program}", decode(tail)))
        pid, status = map(int, self.answer.split())
        return ChildResult(pid, None if self.was_killed else status, self.seconds, decode(tail), ())


def _supervise(
    command: Sequence[Argument],
    variables: Mapping[str, str],
    scratch: Path,
    sink: IO[bytes],
    timeout: float,
    wait: Callable[[], bool],
) -> _Ending:
    """Run a command through reaper.py, in a new folder under `scratch` and with its output going to `sink`.

    `wait` is called until the command ends. It pauses briefly, and returns whether to kill the command.
    """
    (empty := scratch / "empty").mkdir()
    started = time.monotonic()
    reaper = subprocess.Popen(
        [sys.executable, "-IS", REAPER],
        cwd=empty,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=sink,
        start_new_session=True,
    )
    assert reaper.stdin
    try:
        with contextlib.suppress(BrokenPipeError):
            reaper.stdin.write(marshal.dumps(([os.fspath(word) for word in command], dict(variables))))
            reaper.stdin.flush()
        while reaper.poll() is None and time.monotonic() < started + timeout and not wait():
            pass
        was_killed = reaper.returncode is None
    finally:
        answer = reaper.communicate()[0]  # this closes its stdin, which tells it to kill the child
    return _Ending(os.fspath(command[0]), answer, was_killed, time.monotonic() - started)
