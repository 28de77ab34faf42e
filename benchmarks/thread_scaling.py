"""Time repair and check on 1 to 16 threads. Exit with 1 unless every repair writes the same bytes."""

from __future__ import annotations

import argparse
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import InputError, compile_sources, environment
from benchmarks.report import markdown
from manywheel.elf.edit import Changes, plan_writes
from manywheel.elf.image import MAGIC, ByteSource, BytesSource, FileSource
from manywheel.text import decode
from manywheel.threads import usable_cores
from manywheel.wheel.metadata import format_record
from manywheel.wheel.zip.deflate import zlib
from manywheel.wheel.zip.directory import dos_timestamp
from manywheel.wheel.zip.splice import Patched, windows
from manywheel.wheel.zip.writer import DEFAULT_LEVEL, Packed, Packer, Tally, ZipWriter, file_windows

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
_NOT_FROM_THE_WHEEL = re.compile(
    r"\.\./.*|.*\.pyc|.*\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url.json)"
)
_NO_RPATH = Changes(soname="", replace_needed={}, remove_needed=(), rpath="", clear_execstack=False)


class Timing(NamedTuple):
    """The wall time and peak memory of one command."""

    seconds: float
    memory: int


class Row(NamedTuple):
    """The results for one number of threads, and the hashes of the wheels that its repairs wrote."""

    threads: int
    cores: int
    floor: Timing
    repair: Timing
    check: Timing
    digests: set[str]


def main(arguments: list[str] | None = None) -> int:
    """Print a row for each number of threads, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.thread_scaling", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("wheel", nargs="?", type=Path)
    source.add_argument("--from-installed", metavar="DIST", help="make the wheel from this installed package")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2, 4, 8, 16])
    parser.add_argument("--runs", type=int, default=1, help="the fastest run is reported")
    parser.add_argument(
        "--flags", type=shlex.split, default=[], help='flags for repair, as in --flags="--strip"'
    )
    options = parser.parse_args(arguments)
    compile_sources()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="scaling-") as scratch:
        try:
            wheel = (options.wheel or raw_wheel_of(options.from_installed, Path(scratch))).resolve()
            _sha256(wheel)  # load it into the page cache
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


def measure_row(wheel: Path, folder: Path, threads: int, runs: int, flags: list[str]) -> Row:
    """Measure the floor, repair and check on one number of threads."""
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


def run_module(folder: Path, cores: list[int], *words: object, findings_allowed: bool = False) -> Timing:
    """Run `python -m` with these words on only the given cores, and measure it."""
    command = [sys.executable, "-m", "benchmarks.probe", "peaks", *map(str, words)]
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)  # the child inherits it
    try:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment(folder), capture_output=True, check=False)
        seconds = time.perf_counter() - start
    finally:
        os.sched_setaffinity(0, everywhere)
    log = decode(done.stdout + done.stderr)
    if done.returncode and not (findings_allowed and done.returncode == 1 and "Traceback" not in log):
        raise InputError("\n".join([f"{shlex.join(command[4:])} failed:", *log.splitlines()[-30:]]))
    return Timing(seconds, int((folder / "peaks").read_text().split()[0]))


def raw_wheel_of(name: str, folder: Path) -> Path:
    """Zip an installed distribution back into an unrepaired wheel: tagged `linux`, and without RPATHs.

    This uses manywheel's own ZIP writer, which is fast on many cores and needs no other tool.
    """
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        raise InputError(f"{name} is not installed") from None
    paths = {str(file): Path(str(file.locate())) for file in distribution.files or ()}
    tags = re.findall(r"(?m)^Tag: (\S+)-\S+$", distribution.read_text("WHEEL") or "")
    wheel_file = next((member for member in paths if re.fullmatch(r"[^/]+\.dist-info/WHEEL", member)), None)
    if not (tags and wheel_file):
        raise InputError(f"{name} was not installed from a wheel")
    info, tag = wheel_file.partition("/")[0], f"{tags[0]}-linux_{platform.machine()}"
    wheel = folder / f"{info.removesuffix('.dist-info')}-{tag}.whl"
    del paths[wheel_file]

    with wheel.open("wb") as file, Packer(DEFAULT_LEVEL, usable_cores()) as packer:
        writer = ZipWriter(file)

        def add(member: str, source: ByteSource, permissions: int = 0o644) -> tuple[str, bytes, int]:
            tally = Tally()
            compressed = packer.compress(tally.over(windows(source)))
            packed = Packed(packer.method, source.size, compressed, lambda: tally.crc)
            writer.add(member, packed, permissions, dos_timestamp(0))
            return member, tally.sha256, source.size

        rows = [add(*member) for member in _members(paths)]
        text = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
        rows.append(add(wheel_file, BytesSource(text.encode())))
        add(f"{info}/RECORD", BytesSource(format_record(rows, f"{info}/RECORD")))
        writer.finish()
    return wheel


def _best(runs: list[Timing]) -> Timing:
    return Timing(min(run.seconds for run in runs), max(run.memory for run in runs))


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


def _members(paths: dict[str, Path]) -> Iterator[tuple[str, ByteSource, int]]:
    for member, path in paths.items():
        if path.is_file() and not _NOT_FROM_THE_WHEEL.fullmatch(member):
            with FileSource(path) as source:
                writes = plan_writes(source, _NO_RPATH) if source.read(0, len(MAGIC)) == MAGIC else None
                yield member, Patched(source, writes or []), path.stat().st_mode & 0o777


if __name__ == "__main__":
    sys.exit(main())
