"""The wheels that contenders are timed on."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import cuda_user
from benchmarks.steps import InputError, run_step
from ci.fetch_inputs import find
from ci.raw_torch import PUBLISHED, cached_raw_wheel

_SAXPY = Path(__file__).resolve().parents[1] / "examples/saxpy"


@dataclass(frozen=True)
class Input:
    title: str
    make: Callable[[Path], Path]  # an empty folder to work in -> the wheel

    def describe(self, wheel: Path) -> str:
        size = wheel.stat().st_size
        amount = f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
        return f"{self.title} (`{wheel.name}`, {amount})"


def _published_torch(_: Path) -> Path:
    wheel = find(PUBLISHED["cpu"])
    if wheel is None:
        raise InputError("torch has not been downloaded; run: python ci/fetch_inputs.py bench")
    return wheel


def _raw_torch(folder: Path) -> Path:
    return cached_raw_wheel(_published_torch(folder), "cpu")


def _saxpy(folder: Path) -> Path:
    # A copy, because the build writes into the source tree.
    source = shutil.copytree(_SAXPY, folder / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", source]
    run_step(build, folder, SAXPY_BACKEND="cpu")
    (raw,) = folder.glob("dist/*.whl")
    wheel = _repaired(raw, folder)
    shutil.rmtree(source)  # the repaired wheel now holds the only copy of libsaxpy
    return wheel


def _cuda_user(folder: Path) -> Path:
    (folder / "wheelhouse").mkdir()
    return _repaired(cuda_user.build(folder, folder / "wheelhouse"), folder)


def _repaired(raw: Path, folder: Path) -> Path:
    run_step([sys.executable, "-m", "manywheel", "repair", raw, "-w", "wheelhouse"], folder)
    (wheel,) = folder.glob(f"wheelhouse/{raw.name.partition('-')[0]}-*.whl")
    return wheel


INPUTS = {
    "raw-torch": Input("Raw torch", _raw_torch),
    "torch": Input("Published torch", _published_torch),
    "saxpy": Input("Repaired examples/saxpy", _saxpy),
    "cuda-user": Input("A repaired extension that links a stand-in libcudart", _cuda_user),
}
