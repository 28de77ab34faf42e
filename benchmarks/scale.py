"""Check that time and memory grow no faster than the wheel does.

Each case runs at a quarter of its size and at full size. Start-up time is measured separately and subtracted,
so linear work grows about 4 times, and quadratic work 16 times.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import shapes
from benchmarks.measure import environment

_MAX_GROWTH = 6
_MAX_MEMORY = 200_000_000
_NOISE_SECONDS = 0.3


class Case(NamedTuple):
    """A kind of large wheel: the function that builds it, its full size, and the expected exit codes."""

    build: Callable[[Path, int], Path]
    size: int
    exit_codes: tuple[int | None, int]  # of repair, unless it does not take this input, and of check


class Cost(NamedTuple):
    """The time and memory that one command used."""

    seconds: float  # CPU time, with that of its children
    memory: int  # the peak of manywheel's own process, in bytes


CASES = {
    "members": Case(shapes.many_members, 120_000, (0, 0)),
    "sdist": Case(shapes.sdist_of_many_members, 120_000, (None, 0)),
    "folder": Case(shapes.folder_of_wheels, 1000, (None, 0)),
    "chain": Case(shapes.chain_in_wheel, 1500, (0, 0)),
    "cycle": Case(shapes.cycle_in_wheel, 1500, (0, 0)),
    "bundled-chain": Case(shapes.chain_on_host, 1500, (0, 1)),
    "bundled-cycle": Case(shapes.cycle_on_host, 1500, (0, 1)),
    "broken-chain": Case(shapes.broken_chain, 1500, (1, 1)),
    "gigabytes": Case(shapes.gigabytes, 6 << 30, (0, 1)),
}


def cost(command: str, wheel: Path, exit_code: int) -> Cost:
    """Run one manywheel command on a wheel, and measure it."""
    folder = wheel.parent
    peaks = folder / "peaks"
    before = os.times()
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.probe", peaks, "manywheel", command, wheel, "--quiet"],
        cwd=folder,
        env=environment(folder),
        capture_output=True,
        check=False,
    )
    after = os.times()
    if done.returncode != exit_code or b"Traceback" in done.stderr:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stderr.decode()[-2000:]}")
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(seconds, int(peaks.read_text().split()[0]))


def costs(case: Case, size: int) -> dict[str, Cost]:
    """Build a case at one size, and return the cost of repair and of check."""
    with tempfile.TemporaryDirectory(prefix="scale-") as folder:
        wheel = case.build(Path(folder), size)
        codes = zip(("repair", "check"), case.exit_codes, strict=True)
        return {command: cost(command, wheel, code) for command, code in codes if code is not None}


def main() -> int:
    """Print a table of the chosen cases, and return 1 if any grows too fast or uses too much memory."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default: all")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    print("| Case | Size | Command | CPU seconds | Growth from a quarter | Peak memory |")
    print("|---" * 6 + "|")
    misses = []
    for name in names:
        case = CASES[name]
        least, quarter, whole = (costs(case, size) for size in (2, case.size // 4, case.size))
        for command, (seconds, memory) in whole.items():
            start_up = least[command].seconds
            work = [max(spent - start_up, _NOISE_SECONDS) for spent in (quarter[command].seconds, seconds)]
            growth = work[1] / work[0]
            figures = f"{seconds:.1f} | {growth:.1f}x | {memory / 1e6:.0f} MB"
            print(f"| {name} | {case.size:,} | {command} | {figures} |", flush=True)
            if growth > _MAX_GROWTH or memory > _MAX_MEMORY:
                misses.append(f"{command} of {name}")
    if misses:
        print(f"grew too fast or too large: {', '.join(misses)}", file=sys.stderr)
    return bool(misses)


if __name__ == "__main__":
    raise SystemExit(main())
