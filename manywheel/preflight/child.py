"""One import in a process of its own, from an empty folder, with an empty environment."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from manywheel import process
from manywheel.findings import Finding, error, warning
from manywheel.preflight.environment import PROBE, Interpreter

NOT_TESTED = "import-not-tested"
_OUTPUT_KEPT = 1 << 16
_LOADER_ERROR = re.compile(
    r"cannot open shared object file|error while loading shared libraries|Error loading shared library"
    r"|undefined symbol:|version `[^']+' not found"
)
_ABSENT = re.compile(r"([\w.+-]+): cannot open shared object file")
_OPENED = re.compile(r"opening file=(.+) \[\d+\]; direct_opencount")
_OPENED_BY = re.compile(r"file=(.+) \[\d+\];  dynamically loaded by (.+) \[\d+\]")
_INITIALISED = re.compile(r"calling init: (.+)")


@dataclass(frozen=True)
class Observation:
    """Paths are as the loader spells them."""

    module: str
    seconds: float
    failure: Finding | None
    modules: frozenset[str]
    loaded: frozenset[str]  # includes libraries that were closed again, and mapped files of other kinds
    opened: frozenset[str]  # by dlopen, even if they were loaded before
    opener: Mapping[str, str]  # the file name given to dlopen, and the first file that asked for it

    @property
    def passed(self) -> bool:
        return self.failure is None


def observe_import(
    interpreter: Interpreter,
    modules: Sequence[str],
    timeout: float,
    is_optional: Callable[[str], bool],
    stop: Event,
) -> Observation:
    """`is_optional` tells the libraries that this machine need not have."""
    with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
        empty, maps, output = (Path(scratch, name) for name in ("empty", "maps", "output"))
        empty.mkdir()
        started = time.monotonic()
        with output.open("wb") as sink:
            child = subprocess.Popen(
                [interpreter.executable, "-I", "-u", "-X", "faulthandler", PROBE, "import", maps, *modules],
                # These steer nothing: they make glibc say who opened what.
                env={"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{scratch}/loader"},
                cwd=empty,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        status = _wait(child, started + timeout, stop)
        seconds = time.monotonic() - started
        log = _text(Path(scratch, f"loader.{child.pid}"))
        imported, _, lines = _text(maps).partition("\n")
        mapped = {fields[5] for line in lines.splitlines() if len(fields := line.split(None, 5)) == 6}
        return Observation(
            modules[-1],
            seconds,
            _failure(modules[-1], status, maps.exists(), _text(output, _OUTPUT_KEPT), timeout, is_optional),
            frozenset(ast.literal_eval(imported) if lines else ()),
            frozenset({*mapped, *_INITIALISED.findall(log)}),
            frozenset(_OPENED.findall(log)),
            {os.path.basename(name): caller for name, caller in reversed(_OPENED_BY.findall(log))},
        )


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


def _failure(
    module: str,
    status: int | None,
    finished: bool,
    output: str,
    timeout: float,
    is_optional: Callable[[str], bool],
) -> Finding | None:
    complaints = [line for line in output.splitlines() if _LOADER_ERROR.search(line)]
    absent = [found[1] for line in complaints if (found := _ABSENT.search(line)) and is_optional(found[1])]
    if status == 1 and absent and absent[-1] in output.strip().splitlines()[-1]:
        cause = f"import {module} needs {absent[-1]}, which users supply and this machine lacks"
        return warning(NOT_TESTED, cause, fix="run preflight on a machine that has it")
    if status is None:
        code, cause = (
            "import-hung",
            f"{'did not exit' if finished else 'was still running'} after {timeout:g} s",
        )
    elif status:
        code, cause = "import-failed", process.describe_exit(status)
    elif not finished:
        code, cause = "import-failed", "ended the process with status 0 before it was done"
    elif len(complaints) > len(absent):
        code, cause = "import-failed", "went on after a loader error"
    else:
        return None
    own_frames = re.compile(rf'  File "{re.escape(str(PROBE))}".*\n(    .*\n)*')
    fix = "run `manywheel repair` on it; a library that is opened at run time needs --include"
    shown = process.with_output(f"import {module} {cause}", own_frames.sub("", output))
    return error(code, shown, fix=fix if "shared" in output and _LOADER_ERROR.search(output) else "")


def _text(path: Path, tail: int | None = None) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - tail) if tail else 0)
            return os.fsdecode(file.read())
    except FileNotFoundError:
        return ""
