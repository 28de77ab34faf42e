"""Run other programs, such as patchelf, pip and git, and report their failures as findings."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from manywheel.errors import FaultError
from manywheel.progress import INTERRUPTED
from manywheel.text import decode

Argument = str | os.PathLike[str]
_OUTPUT_LINES_SHOWN = 30
_SECONDS_TO_STOP = 5
STDERR = 2
observers: list[Callable[[str], None]] = []  # called with each command line before it runs


def run(
    command: Sequence[Argument],
    *,
    code: str = "tool-failed",
    file: str = "",
    fix: str = "",
    env: Mapping[str, str] | None = None,
    name: str = "",
) -> str:
    """Run a program and return its standard output.

    If it fails, raise FaultError with the last lines of its output. `code`, `file` and `fix` go into that
    finding, and `name` replaces the program's name there.
    """
    done = capture(command, env)
    if done.returncode and code == "tool-failed" and (full := os.strerror(errno.ENOSPC)) in done.stderr:
        raise FaultError.from_os_error(OSError(errno.ENOSPC, full))
    if done.returncode:
        cause = f"{name or os.path.basename(command[0])} {describe_exit(done.returncode)}"
        raise FaultError.of(code, with_output(cause, done.stdout + done.stderr), file=file, fix=fix)
    return done.stdout


def capture(
    command: Sequence[Argument], env: Mapping[str, str] | None = None, text: Callable[[bytes], str] = decode
) -> subprocess.CompletedProcess[str]:
    """Run a program and return its exit status and output, whether it succeeds or fails.

    `text` decodes the output. Pass `os.fsdecode` for a program that prints file names.
    """
    announce(command)
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env)
    except OSError as problem:
        raise FaultError.of("tool-failed", f"cannot run {command[0]}: {problem.strerror}") from problem
    with child:
        try:
            output, errors = _output_of(child)
        except BaseException:
            child.kill()
            child.wait()  # otherwise it could still write into a folder that is being removed
            raise
    return subprocess.CompletedProcess(command, child.returncode, text(output), text(errors))


def run_in_view(
    command: Sequence[Argument],
    what: str,
    *,
    code: str,
    env: Mapping[str, str],
    cwd: str | None = None,
    fix: str = "",
) -> None:
    """Run a long task, such as a build, and show its output as it comes.

    The output goes to stderr, because stdout is for our own result. `what` names the task if it fails.
    """
    with started(command, env=env, cwd=cwd, stdout=STDERR) as child:
        require_success(child.wait(), what, code, fix)


def require_success(status: int, what: str, code: str, fix: str = "") -> None:
    """Raise FaultError if a task failed whose output the user has already seen."""
    if status:
        raise FaultError.of(code, f"{what} {describe_exit(status)}; its output is above", fix=fix)


@contextlib.contextmanager
def started(command: Sequence[Argument], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a long task. If the block ends early, as on Ctrl-C, stop the task and all that it has started.

    `options` are those of `subprocess.Popen`.
    """
    announce(command)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    try:
        yield child
    finally:
        if child.poll() is None:
            _stop_tree(child)


def descendants(pid: int) -> Iterator[int]:
    """Yield the ids of the processes below a process. One that ends meanwhile is skipped."""
    for task in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, Path(task).read_bytes().split()):
                yield child
                yield from descendants(child)


def _stop_tree(child: subprocess.Popen[bytes]) -> None:
    """Ask a process and those below it to stop, give it a moment to clean up, and then kill what is left."""
    tree = [child.pid, *descendants(child.pid)]
    for number, seconds in ((signal.SIGTERM, _SECONDS_TO_STOP), (signal.SIGKILL, None)):
        for pid in dict.fromkeys([*tree, *descendants(child.pid)]):
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(seconds)


def describe_exit(status: int) -> str:
    """Return how a program ended, in words such as "exited with status 1"."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def with_output(cause: str, output: str) -> str:
    """Return an error message followed by the last lines of a program's output."""
    lines = output.strip().splitlines()[-_OUTPUT_LINES_SHOWN:]
    return "\n".join([f"{cause}:", *lines]) if lines else cause


def announce(command: Sequence[Argument]) -> None:
    """Tell the observers, such as -v, that a command is about to run."""
    for observer in observers:
        observer(shlex.join(map(str, command)))


def _output_of(child: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    """Wait for a program's output. Worker threads get no KeyboardInterrupt, so they poll for Ctrl-C."""
    if threading.current_thread() is threading.main_thread():
        return child.communicate()
    while not INTERRUPTED.is_set():
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=0.1)
    raise KeyboardInterrupt
