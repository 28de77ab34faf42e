"""The commands that the benchmark times, and the targets that their results must meet."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from ci.fetch_inputs import WHEELS

Command = Callable[[Path, Path], list[str]]  # given a wheel and an output folder, the words after `python -m`


@dataclass(frozen=True)
class Contender:
    """One command to time, with its input and what to compare it with."""

    name: str
    description: str
    command: Command
    input: str  # a key of `inputs.INPUTS`
    peer: str | None = None  # the contender to compare it with
    runs: int = 3
    floor: str | None = None  # the contender that does only the unavoidable part of its work
    bundles: str = ""  # a glob for a library that the wheel it writes must contain
    only_time: bool = False  # do not report memory or disk, as when other processes do its work
    times_itself: bool = False  # it prints `seconds: N` for each sample, and the wall clock is ignored


@dataclass(frozen=True)
class Target:
    """A limit on one figure of one contender. The figures are the keys of `report.figures`."""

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


def _rezip(wheel: Path, output: Path) -> list[str]:
    return ["benchmarks.rezip", str(wheel), str(output)]


_OURS, _THEIRS = _repair("manywheel"), _repair("auditwheel")
_RENAME = ("--rename", "libgomp*")
_cpu = partial(Contender, input="raw-torch", peer="auditwheel", bundles="libgomp*")
_cuda = partial(Contender, input="raw-cuda-torch", bundles="libgomp*")
_small = partial(Contender, input="raw-saxpy", bundles="libsaxpy*", runs=7)
_bundling = partial(Contender, input="raw-blas-user", bundles="libscipy_openblas*")
_floor = partial(Contender, description="inflate and hash once", command=_on_wheel("benchmarks.floor"))
_help = partial(Contender, input="raw-saxpy", runs=15, only_time=True)

CONTENDERS = [
    _floor("floor", input="raw-torch", peer="auditwheel", runs=5),
    _cpu("manywheel", "manywheel repair", _OURS, floor="floor", runs=5),
    _cpu("rename", "with --rename 'libgomp*'", _repair("manywheel", *_RENAME), floor="floor"),
    _cpu("patchelf", "and --patcher patchelf", _repair("manywheel", *_RENAME, "--patcher=patchelf"), runs=1),
    _cpu("auditwheel", "auditwheel repair", _auditwheel, peer=None, runs=1),
    _cpu("rezip-cpu", "unpack, patchelf, zip", _rezip, runs=1),
    _floor("floor-cuda", input="raw-cuda-torch", peer="rezip"),
    _cuda("cuda", "manywheel repair", _OURS, peer="rezip", floor="floor-cuda"),
    _cuda("rezip", "unpack, patchelf, zip", _rezip, runs=1),
    _small("small", "manywheel repair", _OURS, peer="auditwheel-small"),
    _small("auditwheel-small", "auditwheel repair", _THEIRS),
    _bundling("bundle", "manywheel repair", _OURS, peer="auditwheel-bundle"),
    _bundling("auditwheel-bundle", "auditwheel repair", _THEIRS),
    _help("help", "manywheel --help", lambda *_: ["manywheel", "--help"], peer="auditwheel-help"),
    _help("auditwheel-help", "auditwheel --help", lambda *_: ["auditwheel", "--help"], runs=5),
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
    Contender(
        "publish",
        "one wheel into an index of 10,000",
        lambda *_: ["benchmarks.index"],
        "pure",
        runs=1,
        only_time=True,
        times_itself=True,
    ),
]
BY_NAME = {contender.name: contender for contender in CONTENDERS}

TARGETS = [
    Target("manywheel", "speedup", "at least {}x as fast as auditwheel", 55, at_least=True),
    Target("manywheel", "floor_ratio", "within {}x of the floor", 1.5),
    Target("rename", "speedup", "at least {}x as fast as auditwheel", 35, at_least=True),
    Target("check", "speedup", "at least {}x as fast as auditwheel show", 40, at_least=True),
    Target("cuda", "speedup", "at least {}x as fast as unpack, patchelf, zip", 8, at_least=True),
    Target("small", "speedup", "at least {}x as fast as auditwheel", 2, at_least=True),
    Target("help", "seconds", "within {} s", 0.1),
    *(
        Target(name, "size_ratio", "output at most {}x the size of its peer's", 1.005)
        for name in ("manywheel", "rename", "cuda", "bundle")
    ),
    Target("manywheel", "own_memory_mb", "own process within {} MB", 100),
    *(
        Target(name, "own_memory_mb", "own process within {} MB", 200)
        for name in ("rename", "patchelf", "cuda", "check")
    ),
    *(
        Target(name, "temporary_disk_mb", f"temporary disk within {{}} MB: {why}", bound)
        for name, bound, why in (
            ("manywheel", 0, "no edit needs a file"),
            ("rename", 0, "no edit needs a file"),
            ("cuda", 5, "one library, whose PTX is trimmed"),
            ("patchelf", 500, "one library of 434 MB, and small ones"),
        )
    ),
    Target("preflight-torch", "speedup", "at least {}x as fast as by hand", 1, at_least=True),
    Target("preflight-saxpy", "speedup", "at least {}x as fast as by hand", 1, at_least=True),
    Target("preload", "seconds", "imported within {} s", 0.01),
    Target("publish", "seconds", "within {} s", 2),
]
