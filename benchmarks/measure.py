"""Run a contender in a process of its own, and measure its time, memory and temporary disk space."""

from __future__ import annotations

import compileall
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from benchmarks.contenders import Contender
from manywheel.text import decode

_REPOSITORY = Path(__file__).resolve().parents[1]
_DROPPED_VARIABLES = ("AUDITWHEEL_", "MANYWHEEL_", "LD_")
_SHORTEST_PAUSE = 0.02
_PAUSE_PER_SECOND_OF_WORK = 50  # so that watching takes at most 2% of one core, however many files there are


@dataclass(frozen=True)
class Measurement:
    """The time of each run, and the highest memory use, disk use and output size of any run, in bytes."""

    run_seconds: tuple[float, ...]
    own_memory: int
    child_memory: int
    temporary_disk: int
    output_size: int

    @property
    def seconds(self) -> float:
        """The median time."""
        return statistics.median(self.run_seconds)


class ContenderError(Exception):
    """A contender failed or did not do its work, so it has no valid measurement."""


class InputError(Exception):
    """An input of the benchmark could not be made."""


def measure(contender: Contender, wheel: Path, scratch: Path) -> Measurement:
    """Run a contender on a wheel as many times as it asks, each time in a new folder under `scratch`."""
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


def compile_sources() -> None:
    """Compile this checkout to bytecode, as pip has done for the other tools.

    Otherwise manywheel would be compiled again in every run when PYTHONDONTWRITEBYTECODE is set.
    """
    for package in ("manywheel", "benchmarks"):
        compileall.compile_dir(_REPOSITORY / package, quiet=2)


def environment(temporary: Path) -> dict[str, str]:
    """Return a child's environment, without the variables that would change what a tool does."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED_VARIABLES)}
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return variables | {
        "TMPDIR": str(temporary),
        "PATH": os.pathsep.join(
            [sysconfig.get_path("scripts"), os.environ["PATH"]]
        ),  # the same patchelf for all
        "PYTHONPATH": os.pathsep.join([str(_REPOSITORY), *map(os.path.abspath, inherited)]),
    }


def run_step(command: Sequence[str | Path], folder: Path, **variables: str) -> None:
    """Run an untimed command that makes an input, and raise InputError if it fails."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment(folder) | variables,
            capture_output=True,
            text=True,
            check=False,
        )
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode != 0:
        tail = (done.stdout + done.stderr).splitlines()[-15:]
        raise InputError("\n".join([f"{' '.join(map(str, command))}: exit status {done.returncode}", *tail]))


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
        log = decode(process.communicate()[0])
        seconds = time.perf_counter() - start
        watcher.stop()

    if process.returncode != 0:
        raise ContenderError("\n".join([f"exit status {process.returncode}", *log.splitlines()[-15:]]))
    if not peaks.exists():
        raise ContenderError("it ended with os._exit or exec, so its peak memory is unknown")
    results = list(output.glob("*.whl"))
    if contender.bundles and not (len(results) == 1 and _contains(results[0], contender.bundles)):
        raise ContenderError(
            f"it did not write one wheel that contains {contender.bundles}, so it is not timed"
        )
    own, children = map(int, peaks.read_text().split())
    size = sum(path.stat().st_size for path in results)
    samples = _printed_seconds(log) if contender.times_itself else (seconds,)
    return Measurement(samples, own, children, watcher.peak(results), size)


def _printed_seconds(log: str) -> tuple[float, ...]:
    samples = tuple(map(float, re.findall(r"^seconds: (\S+)$", log, re.MULTILINE)))
    if not samples:
        raise ContenderError("it printed no times")
    return samples


def _contains(wheel: Path, library: str) -> bool:
    with ZipFile(wheel) as archive:
        return any(Path(name).match(f"{library}.so*") for name in archive.namelist())


class DiskWatcher(threading.Thread):
    """A thread that samples a process's disk use in a temporary folder and an output folder."""

    def __init__(self, pid: int, temporary: Path, output: Path) -> None:
        super().__init__(daemon=True)
        self._pid, self._temporary, self._output = pid, temporary.resolve(), output.resolve()
        self._finished = threading.Event()
        self._samples: list[tuple[int, dict[int, int]]] = []  # temporary bytes; output bytes by inode

    def run(self) -> None:
        """Take samples until `stop` is called."""
        pause = _SHORTEST_PAUSE
        while not self._finished.wait(pause):
            start = time.thread_time()
            self._samples.append((sum(self._usage(self._temporary).values()), self._usage(self._output)))
            pause = max(_SHORTEST_PAUSE, (time.thread_time() - start) * _PAUSE_PER_SECOND_OF_WORK)

    def stop(self) -> None:
        """Stop sampling, and wait for the thread to end."""
        self._finished.set()
        self.join()

    def peak(self, results: Collection[Path]) -> int:
        """Return the most bytes seen at once. The files in `results` do not count, under any earlier name."""
        kept = {path.stat().st_ino for path in results}
        totals = (
            temporary + sum(size for inode, size in output.items() if inode not in kept)
            for temporary, output in self._samples
        )
        return max(totals, default=0)

    def _usage(self, folder: Path) -> dict[int, int]:
        sizes = {}
        for path in (*_named_files(folder), *self._open_files(folder)):
            with suppress(OSError):  # deleted since it was listed
                status = os.stat(path)
                sizes[status.st_ino] = status.st_blocks * 512
        return sizes

    def _open_files(self, folder: Path) -> Iterator[str]:
        """List the process's open files in a folder, since a deleted or unnamed file also takes space."""
        for link in _named_files(Path(f"/proc/{self._pid}/fd")):
            with suppress(OSError):
                if os.readlink(link).startswith(f"{folder}/"):
                    yield link


def _named_files(folder: Path) -> Iterator[str]:
    return (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
