"""One import in a process of its own, from an empty folder, with an empty environment."""

from __future__ import annotations

import ast
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from manywheel import process
from manywheel.findings import Finding, error, warning
from manywheel.preflight.child import Outcome, absent_libraries, read_text, run_child
from manywheel.preflight.interpreter import PROBE, Interpreter

NOT_TESTED = "import-not-tested"
_PROBE_FRAMES = re.compile(rf'  File "{re.escape(str(PROBE))}".*\n(    .*\n)*')
_COMPLAINTS_SHOWN = 5
_OPENED = re.compile(r"opening file=(.+) \[\d+\]; direct_opencount")
_OPENED_BY = re.compile(r"file=(.+) \[\d+\];  dynamically loaded by (.+) \[\d+\]")
_INITIALISED = re.compile(r"calling init: (.+)")


@dataclass(frozen=True)
class Observation:
    """Paths are as the loader spells them, with the sysroot before those that are in it."""

    module: str
    assumed: tuple[str, ...]  # imported first
    seconds: float
    failure: Finding | None
    absent: tuple[str, ...]  # libraries that the output says were not found
    modules: frozenset[str]
    loaded: frozenset[str]  # includes libraries that were closed again, and mapped files of other kinds
    opened: frozenset[str]  # by dlopen, even if they were loaded before
    opener: Mapping[str, str]  # the file name given to dlopen, and the first file that asked for it
    stubs: frozenset[str] = frozenset()  # the stand-ins for a driver that it was offered
    split_sites: bool = False

    @property
    def passed(self) -> bool:
        return self.failure is None


def observe_import(
    interpreter: Interpreter,
    modules: Sequence[str],
    library_path: Sequence[Path],
    timeout: float,
    is_optional: Callable[[str], bool],
    stop: Event,
) -> Observation:
    """`is_optional` tells the libraries that this machine need not have."""
    with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
        maps = Path(scratch, "maps")
        # These steer nothing: they make glibc say who opened what.
        variables = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{scratch}/loader"}
        if library_path:
            variables["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, library_path))
        outcome = run_child(interpreter, [PROBE, "import", maps, *modules], variables, timeout, stop)
        log = read_text(Path(scratch, f"loader.{outcome.pid}"))
        imported, _, lines = read_text(maps).partition("\n")
        finished = maps.exists()
    mapped = {fields[5] for line in lines.splitlines() if len(fields := line.split(None, 5)) == 6}
    on_host = interpreter.on_host
    return Observation(
        modules[-1],
        tuple(modules[:-1]),
        outcome.seconds,
        _failure(modules[-1], outcome, finished, timeout, is_optional),
        tuple(absent_libraries(outcome.output)),
        frozenset(ast.literal_eval(imported) if lines else ()),
        frozenset({*mapped, *map(on_host, _INITIALISED.findall(log))}),
        frozenset(map(on_host, _OPENED.findall(log))),
        {os.path.basename(name): on_host(caller) for name, caller in reversed(_OPENED_BY.findall(log))},
    )


def with_child_output(cause: str, outcome: Outcome) -> str:
    return process.with_output(cause, _PROBE_FRAMES.sub("", outcome.output))


def stopped_for_lack_of(outcome: Outcome, is_optional: Callable[[str], bool]) -> str:
    """The library that this machine need not have, if its absence is what ended the process."""
    absent = [name for name in absent_libraries(outcome.output) if is_optional(name)]
    is_last_word = absent and absent[-1] in outcome.output.strip().splitlines()[-1]
    return absent[-1] if outcome.status == 1 and is_last_word else ""


def _failure(
    module: str, outcome: Outcome, finished: bool, timeout: float, is_optional: Callable[[str], bool]
) -> Finding | None:
    if lacking := stopped_for_lack_of(outcome, is_optional):
        cause = f"import {module} needs {lacking}, which users supply and this machine lacks"
        return warning(NOT_TESTED, cause, fix="run preflight on a machine that has it")
    complaints = [line for line in outcome.complaints if not any(map(is_optional, absent_libraries(line)))]
    code = "import-failed"
    if outcome.status is None:
        code = "import-hung"
        cause = f"{'did not exit' if finished else 'was still running'} after {timeout:g} s"
    elif outcome.status:
        cause = process.describe_exit(outcome.status)
    elif not finished:
        cause = "ended the process with status 0 before it was done"
    elif complaints:
        cause = "went on after a loader error"
    else:
        return None
    first, *rest = with_child_output(f"import {module} {cause}", outcome).split("\n")
    earlier = [line for line in complaints[:_COMPLAINTS_SHOWN] if line.strip() not in "\n".join(rest)]
    fix = "run `manywheel repair` on it; a library that is opened at run time needs --include"
    lacks_library = any("shared" in line for line in complaints)
    return error(code, "\n".join([first, *earlier, *rest]), fix=fix if lacks_library else "")
