"""Time repair and check on 1 to 16 threads. Exits with 1 unless every repair writes the same bytes."""

from __future__ import annotations

import argparse
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.installed import raw_wheel_of
from benchmarks.measure import compile_sources, environment
from benchmarks.report import markdown
from benchmarks.steps import InputError
from manywheel.threads import usable_cores
from manywheel.wheel.zip.deflate import zlib
from manywheel.wheel.zip.writer import file_windows

_HEADINGS = [
    "Threads",
    "Cores",
    "Floor",
    "Repair",
    "Speedup",
    "Memory",
    "Check",
    "Speedup",
    "Memory",
    "SHA-256",
]


class Run(NamedTuple):
    seconds: float
    memory: int


class Row(NamedTuple):
    threads: int
    cores: int
    floor: Run
    repair: Run
    check: Run
    digests: set[str]


def run_module(folder: Path, cores: list[int], *words: object, findings_allowed: bool = False) -> Run:
    command = [sys.executable, "-m", "benchmarks.probe", "peaks", *map(str, words)]
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)  # the child inherits it
    try:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment(folder), capture_output=True, check=False)
        seconds = time.perf_counter() - start
    finally:
        os.sched_setaffinity(0, everywhere)
    log = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode and not (findings_allowed and done.returncode == 1 and "Traceback" not in log):
        raise InputError("\n".join([f"{shlex.join(command[4:])} failed:", *log.splitlines()[-30:]]))
    return Run(seconds, int((folder / "peaks").read_text().split()[0]))


def measure_row(wheel: Path, folder: Path, threads: int, runs: int, flags: list[str]) -> Row:
    cores = sorted(os.sched_getaffinity(0))[: min(threads, usable_cores())]
    run = partial(run_module, folder, cores)
    floors, repairs, checks, digests = [], [], [], set()
    for _ in range(runs):
        floors.append(run("benchmarks.floor", wheel))
        repairs.append(run("manywheel", "repair", wheel, "-w", "out", "-j", threads, *flags))
        (output,) = folder.glob("out/*.whl")
        checks.append(run("manywheel", "check", output, "-j", threads, findings_allowed=True))
        digests.add(_sha256(output))
        shutil.rmtree(output.parent)
    return Row(threads, len(cores), _best(floors), _best(repairs), _best(checks), digests)


def _best(runs: list[Run]) -> Run:
    return Run(min(run.seconds for run in runs), max(run.memory for run in runs))


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    for window in file_windows(path):
        digest.update(window)
    return digest.hexdigest()


def _cells(row: Row, first: Row) -> list[str]:
    cells = [str(row.threads), str(row.cores), f"{row.floor.seconds:.2f} s"]
    for run, slowest in ((row.repair, first.repair), (row.check, first.check)):
        cells += [
            f"{run.seconds:.2f} s",
            f"{slowest.seconds / run.seconds:.1f}x",
            f"{run.memory / 1e6:.0f} MB",
        ]
    return [*cells, " ".join(digest[:12] for digest in sorted(row.digests))]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("wheel", nargs="?", type=Path)
    source.add_argument("--from-installed", metavar="DIST", help="zip this again, without its RPATHs")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2, 4, 8, 16])
    parser.add_argument("--runs", type=int, default=1, help="the fastest counts")
    parser.add_argument("--flags", type=shlex.split, default=[], help='for repair, as in --flags="--strip"')
    options = parser.parse_args(arguments)
    compile_sources()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="scaling-") as scratch:
        try:
            wheel = (options.wheel or raw_wheel_of(options.from_installed, Path(scratch))).resolve()
            _sha256(wheel)  # into the page cache
            print(f"{wheel.name}, {wheel.stat().st_size / 1e6:.0f} MB; inflating with {zlib.__name__}\n")
            for threads in options.threads:
                rows.append(measure_row(wheel, Path(scratch), threads, options.runs, options.flags))
                print(*_cells(rows[-1], rows[0]), sep="  ", file=sys.stderr, flush=True)
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
    print(markdown([_HEADINGS, *(_cells(row, rows[0]) for row in rows)]))
    is_same = len({digest for row in rows for digest in row.digests}) == 1
    print("\nEvery repair wrote the same bytes." if is_same else "\nerror: the repairs wrote different bytes")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
