"""What is timed, and the targets that the results must meet."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile


@dataclass(frozen=True)
class Contender:
    name: str
    description: str
    command: Callable[[Path, Path], list[str]]  # (wheel, output folder) -> what follows `python -m`
    runs: int = 3
    writes_wheel: bool = True


@dataclass(frozen=True)
class Target:
    """A bound on one figure of one contender. The figures are the keys of `report.figures`."""

    contender: str
    figure: str
    description: str  # formatted with the bound
    bound: float
    at_least: bool = False


def _repair(module: str, *flags: str) -> Callable[[Path, Path], list[str]]:
    return lambda wheel, output: [module, "repair", str(wheel), "-w", str(output), *flags]


def _auditwheel(wheel: Path, output: Path) -> list[str]:
    # Unless torch's own libraries are excluded, auditwheel stops at test programs that cannot find them.
    with ZipFile(wheel) as archive:
        own = [Path(name).name for name in archive.namelist() if re.fullmatch(r"torch/lib/[^/]+\.so", name)]
    return _repair("auditwheel", *(f"--exclude={name}" for name in own))(wheel, output)


BASELINE = "auditwheel"

CONTENDERS = [
    Contender("manywheel", "manywheel repair", _repair("manywheel")),
    Contender("rename", "manywheel repair --rename 'libgomp*'", _repair("manywheel", "--rename", "libgomp*")),
    Contender(BASELINE, "auditwheel repair", _auditwheel, runs=1),
    Contender(
        "rezip",
        "unpack, patchelf, zip",
        lambda wheel, output: ["benchmarks.rezip", str(wheel), str(output)],
        runs=1,
    ),
    Contender(
        "floor",
        "floor: inflate and hash once",
        lambda wheel, _: ["benchmarks.floor", str(wheel)],
        writes_wheel=False,
    ),
]

TARGETS = [
    Target("manywheel", "speedup", "at least {}x as fast as auditwheel", 20, at_least=True),
    Target("rename", "speedup", "at least {}x as fast as auditwheel", 8, at_least=True),
    Target("manywheel", "size_ratio", "output at most {}x the size of auditwheel's", 1.03),
    Target("rename", "size_ratio", "output at most {}x the size of auditwheel's", 1.03),
    Target("manywheel", "own_memory_mb", "own process within {} MB", 300),
    Target("rename", "own_memory_mb", "own process within {} MB", 300),
]
