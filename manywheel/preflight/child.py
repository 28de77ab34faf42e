"""Run the Python that is being tested, or a test command, and find the loader's errors in its output."""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
_MOST_LOADER_ERRORS = _MOST_READS_AFTER_THE_END = 1000

_Reader = Callable[[bytes], None]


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
    stop, output = stop or Event(), _Output()
    with tempfile.TemporaryDirectory(prefix="manywheel-", ignore_cleanup_errors=True) as scratch:
        ending = _supervise(command, variables, Path(scratch), timeout, stop, output.search)
    return ending.result(output)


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
    output = _Output()

    def show(piece: bytes) -> None:
        output.keep(piece)
        with contextlib.suppress(OSError), open(STDERR, "wb", closefd=False) as stderr:
            stderr.write(piece)

    command = ["/bin/sh", "-ec", script]
    announce(command)
    os.mkfifo(log)
    with log.open("r+b", 0) as logged:  # it is also open for writing here, so it reports no end
        ending = _supervise(
            command, variables, scratch, timeout, INTERRUPTED, show, {logged.fileno(): read_log}
        )
    return ending.result(output)


def read_if_written(path: Path) -> bytes:
    """Read a file. Return no bytes if the child did not get to create it."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def missing_libraries(output: str) -> list[str]:
    """List the libraries that glibc's or musl's loader reports as not found in this output."""
    return [found[1] or found[2] for line in output.splitlines() if (found := _MISSING_LIBRARY.search(line))]


class _Output:
    """Keeps the end of a child's output, and its loader errors, in bounded memory and with no file."""

    def __init__(self) -> None:
        self.tail = bytearray()
        self._errors: dict[str, None] = {}
        self._last_line = b""  # it has not ended yet

    def keep(self, piece: bytes) -> None:
        self.tail.extend(piece)
        del self.tail[:-_OUTPUT_BYTES_KEPT]

    def search(self, piece: bytes) -> None:
        """Keep a piece, and look for loader errors in it."""
        self.keep(piece)
        lines, _, self._last_line = (self._last_line + piece).rpartition(b"\n")
        if len(self._last_line) > _OUTPUT_BYTES_KEPT:
            lines, self._last_line = (
                lines + b"\n" + self._last_line,
                self._last_line[-_BYTES_AROUND_AN_ERROR:],
            )
        self._collect(lines)

    def loader_errors(self) -> tuple[str, ...]:
        """Return the distinct lines that hold a loader error. Long lines are cut around the error."""
        self._collect(self._last_line)
        return tuple(self._errors)

    def _collect(self, lines: bytes) -> None:
        text = decode(lines) if len(self._errors) < _MOST_LOADER_ERRORS else ""
        for found in LOADER_ERROR.finditer(text):
            before = text[max(0, found.start() - _BYTES_AROUND_AN_ERROR) : found.start()].rpartition("\n")[2]
            after = text[found.end() : found.end() + _BYTES_AROUND_AN_ERROR].partition("\n")[0]
            self._errors[before + found[0] + after] = None


class _Ending(NamedTuple):
    program: str
    answer: bytes  # what reaper.py printed: the child's id and status, or nothing if it could not start it
    was_killed: bool
    seconds: float

    def result(self, output: _Output) -> ChildResult:
        tail = decode(bytes(output.tail))
        if not self.answer:
            raise FaultError.of("tool-failed", with_output(f"cannot run {self.program}", tail))
        pid, status = map(int, self.answer.split())
        return ChildResult(
            pid, None if self.was_killed else status, self.seconds, tail, output.loader_errors()
        )


def _supervise(
    command: Sequence[Argument],
    variables: Mapping[str, str],
    scratch: Path,
    timeout: float,
    stop: Event,
    read_output: _Reader,
    other_pipes: Mapping[int, _Reader] = {},
) -> _Ending:
    """Run a command through reaper.py, in a new folder under `scratch`, until it ends or `stop` is set.

    Its output, and what is written to the other pipes, is passed to their readers as it comes.
    """
    output_end, input_end = os.pipe()
    readers = {output_end: read_output, **other_pipes}

    def read_pipes(seconds: float) -> bool:
        ready = select.select(readers, [], [], seconds)[0]
        for descriptor in ready:
            readers[descriptor](os.read(descriptor, _PIPE_BYTES))
        return bool(ready)

    def wait() -> bool:
        read_pipes(_POLL_SECONDS)
        return stop.is_set()

    with open(output_end, "rb", 0), open(input_end, "wb", 0) as sink:
        ending = _run_reaper(command, variables, scratch, sink, timeout, wait)
        for _ in range(_MOST_READS_AFTER_THE_END):  # a process that escaped the reaper may go on printing
            if not read_pipes(0):
                break
    return ending


def _run_reaper(
    command: Sequence[Argument],
    variables: Mapping[str, str],
    scratch: Path,
    sink: IO[bytes],
    timeout: float,
    wait: Callable[[], bool],
) -> _Ending:
    """`wait` is called until the command ends. It pauses briefly, and returns whether to kill the command."""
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
