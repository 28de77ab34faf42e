"""What is timed, and the targets that the results must meet."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from ci.fetch_inputs import WHEELS

Command = Callable[[Path, Path], list[str]]  # (wheel, output folder) -> what follows `python -m`


@dataclass(frozen=True)
class Contender:
    name: str
    description: str
    command: Command
    input: str  # a key of `inputs.INPUTS`
    peer: str | None = None  # the contender that its ratios are taken against
    runs: int = 3
    writes_wheel: bool = False
    only_time: bool = False  # its work is done by other processes, so its own memory says nothing
    times_itself: bool = False  # it prints `seconds: N` for each sample, and the wall clock is ignored


@dataclass(frozen=True)
class Target:
    """A bound on one figure of one contender. The figures are the keys of `report.figures`."""

    contender: str
    figure: str
    description: str  # formatted with the bound
    bound: float
    at_least: bool = False


def _repair(module: str, *flags: str) -> Command:
    return lambda wheel, output: [module, "repair", str(wheel), "-w", str(output), *flags]


def _auditwheel(wheel: Path, output: Path) -> list[str]:
    # Unless torch's own libraries are excluded, auditwheel stops at test programs that cannot find them.
    with ZipFile(wheel) as archive:
        own = [Path(name).name for name in archive.namelist() if re.fullmatch(r"torch/lib/[^/]+\.so", name)]
    return _repair("auditwheel", *(f"--exclude={name}" for name in own))(wheel, output)


def _on_wheel(module: str, *words: str) -> Command:
    return lambda wheel, _: [module, *words, str(wheel)]


def _preflight_pair(package: str, runs_by_hand: int) -> list[Contender]:
    peer = f"by-hand-{package}"
    ours = _on_wheel("manywheel", "preflight", "--no-index", "--find-links", str(WHEELS))
    theirs = _on_wheel("benchmarks.by_hand", package, str(WHEELS))
    return [
        Contender(f"preflight-{package}", "manywheel preflight", ours, package, peer, only_time=True),
        Contender(peer, "venv, pip install, import", theirs, package, runs=runs_by_hand, only_time=True),
    ]


_repairer = partial(Contender, input="raw-torch", peer="auditwheel", writes_wheel=True)

CONTENDERS = [
    _repairer("manywheel", "manywheel repair", _repair("manywheel")),
    _repairer("rename", "manywheel repair --rename 'libgomp*'", _repair("manywheel", "--rename", "libgomp*")),
    _repairer("auditwheel", "auditwheel repair", _auditwheel, peer=None, runs=1),
    _repairer(
        "rezip",
        "unpack, patchelf, zip",
        lambda wheel, output: ["benchmarks.rezip", str(wheel), str(output)],
        runs=1,
    ),
    Contender(
        "floor", "floor: inflate and hash once", _on_wheel("benchmarks.floor"), "raw-torch", "auditwheel"
    ),
    Contender("check", "manywheel check", _on_wheel("manywheel", "check"), "torch", "show"),
    Contender("show", "auditwheel show", _on_wheel("auditwheel", "show"), "torch", runs=1),
    *_preflight_pair("torch", runs_by_hand=1),
    *_preflight_pair("saxpy", runs_by_hand=3),
    Contender(
        "preload",
        "import of the generated preload",
        _on_wheel("benchmarks.preload_time"),
        "cuda-user",
        runs=1,
        only_time=True,
        times_itself=True,
    ),
]
BY_NAME = {contender.name: contender for contender in CONTENDERS}

TARGETS = [
    Target("manywheel", "speedup", "at least {}x as fast as auditwheel", 20, at_least=True),
    Target("rename", "speedup", "at least {}x as fast as auditwheel", 8, at_least=True),
    Target("manywheel", "size_ratio", "output at most {}x the size of auditwheel's", 1.03),
    Target("rename", "size_ratio", "output at most {}x the size of auditwheel's", 1.03),
    Target("manywheel", "own_memory_mb", "own process within {} MB", 300),
    Target("rename", "own_memory_mb", "own process within {} MB", 300),
    Target("check", "speedup", "at least {}x as fast as auditwheel show", 20, at_least=True),
    Target("preflight-torch", "speedup", "at least {}x as fast as by hand", 1, at_least=True),
    Target("preflight-saxpy", "speedup", "at least {}x as fast as by hand", 1, at_least=True),
    Target("preload", "seconds", "imported within {} s", 0.01),
]
