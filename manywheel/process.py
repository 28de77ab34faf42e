"""The one way that a helper program is run."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence

from manywheel.errors import FaultError
from manywheel.progress import INTERRUPTED
from manywheel.text import decode

Argument = str | os.PathLike[str]
_OUTPUT_LINES_SHOWN = 30
_STDERR = 2
observers: list[Callable[[str], None]] = []  # each is told every command line


def run(
    command: Sequence[Argument],
    *,
    code: str = "tool-failed",
    file: str = "",
    fix: str = "",
    env: Mapping[str, str] | None = None,
    name: str = "",
) -> str:
    """Return the standard output, or fail with the end of all that the program printed."""
    done = capture(command, env)
    if done.returncode:
        cause = f"{name or os.path.basename(command[0])} {describe_exit(done.returncode)}"
        raise FaultError.of(code, with_output(cause, done.stdout + done.stderr), file=file, fix=fix)
    return done.stdout


def capture(
    command: Sequence[Argument], env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run to the end, whatever the exit status."""
    _announce(command)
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
            child.wait()  # or it could still write into a folder that is being removed
            raise
    return subprocess.CompletedProcess(command, child.returncode, decode(output), decode(errors))


def run_in_view(
    command: Sequence[Argument],
    what: str,
    *,
    code: str,
    env: Mapping[str, str],
    cwd: str | None = None,
    fix: str = "",
) -> None:
    """For long work. Its output is shown as it comes, on stderr, since stdout is for the result."""
    _announce(command)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=_STDERR, cwd=cwd, env=env, check=False)
    if done.returncode:
        raise FaultError.of(code, f"{what} {describe_exit(done.returncode)}; its output is above", fix=fix)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def with_output(cause: str, output: str) -> str:
    lines = output.strip().splitlines()[-_OUTPUT_LINES_SHOWN:]
    return "\n".join([f"{cause}:", *lines]) if lines else cause


def _announce(command: Sequence[Argument]) -> None:
    for observer in observers:
        observer(shlex.join(map(str, command)))


def _output_of(child: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    if threading.current_thread() is threading.main_thread():
        return child.communicate()
    while not INTERRUPTED.is_set():
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=0.1)
    raise KeyboardInterrupt
