"""Running one contender in a process of its own, and measuring it."""

from __future__ import annotations

import compileall
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from benchmarks.contenders import Contender
from benchmarks.disk import DiskWatcher

_REPOSITORY = Path(__file__).resolve().parents[1]
_STEERING_VARIABLES = ("AUDITWHEEL_", "MANYWHEEL_", "LD_")


@dataclass(frozen=True)
class Measurement:
    """The time of each run, and the highest of each other figure, in bytes."""

    run_seconds: tuple[float, ...]
    own_memory: int
    child_memory: int
    temporary_disk: int
    output_size: int

    @property
    def seconds(self) -> float:
        return statistics.median(self.run_seconds)


class ContenderError(Exception):
    pass


def measure(contender: Contender, wheel: Path, scratch: Path) -> Measurement:
    runs = []
    for _ in range(contender.runs):
        with tempfile.TemporaryDirectory(prefix="bench-", dir=scratch) as folder:
            runs.append(_run_once(contender, wheel, Path(folder)))
    return Measurement(
        tuple(seconds for run in runs for seconds in run.run_seconds),
        max(run.own_memory for run in runs),
        max(run.child_memory for run in runs),
        max(run.temporary_disk for run in runs),
        max(run.output_size for run in runs),
    )


def _run_once(contender: Contender, wheel: Path, folder: Path) -> Measurement:
    temporary, output, peaks = folder / "tmp", folder / "out", folder / "peaks"
    temporary.mkdir()
    output.mkdir()
    command = [sys.executable, "-m", "benchmarks.probe", str(peaks), *contender.command(wheel, output)]

    start = time.perf_counter()
    # Run away from the checkout, where manywheel would read ci/manywheel.yml.
    with subprocess.Popen(
        command, cwd=folder, env=environment(temporary), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        watcher = DiskWatcher(process.pid, temporary, output)
        watcher.start()
        log = process.communicate()[0].decode(errors="replace")
        seconds = time.perf_counter() - start
        watcher.stop()

    if process.returncode != 0:
        raise ContenderError("\n".join([f"exit status {process.returncode}", *log.splitlines()[-15:]]))
    if not peaks.exists():
        raise ContenderError("it left through os._exit or exec, so its peak memory is unknown")
    results = list(output.glob("*.whl"))
    if contender.bundles and not (len(results) == 1 and _holds(results[0], contender.bundles)):
        raise ContenderError(f"it did not write one wheel that holds {contender.bundles}, so it gets no time")
    own, children = map(int, peaks.read_text().split())
    size = sum(path.stat().st_size for path in results)
    samples = _printed_seconds(log) if contender.times_itself else (seconds,)
    return Measurement(samples, own, children, watcher.peak(results), size)


def _printed_seconds(log: str) -> tuple[float, ...]:
    samples = tuple(map(float, re.findall(r"^seconds: (\S+)$", log, re.MULTILINE)))
    if not samples:
        raise ContenderError("it printed no times")
    return samples


def compile_sources() -> None:
    """pip has done this for the peers. A checkout would compile on each run under PYTHONDONTWRITEBYTECODE."""
    for package in ("manywheel", "benchmarks"):
        compileall.compile_dir(_REPOSITORY / package, quiet=2)


def environment(temporary: Path) -> dict[str, str]:
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(_STEERING_VARIABLES)
    }
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return variables | {
        "TMPDIR": str(temporary),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),  # one patchelf for all
        "PYTHONPATH": os.pathsep.join([str(_REPOSITORY), *map(os.path.abspath, inherited)]),
    }


def _holds(wheel: Path, library: str) -> bool:
    with ZipFile(wheel) as archive:
        return any(Path(name).match(f"{library}.so*") for name in archive.namelist())
