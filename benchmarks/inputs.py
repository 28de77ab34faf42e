"""The wheels that contenders are timed on."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import cuda_user, index
from benchmarks.steps import InputError, run_step
from ci.fetch_inputs import ALONE, WHEELS, find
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


def _published_torch(variant: str) -> Path:
    wheel = find(PUBLISHED[variant]) or find(PUBLISHED[variant], WHEELS / ALONE)
    if wheel is None:
        raise InputError("torch has not been downloaded; run: python ci/fetch_inputs.py bench")
    return wheel


def _raw_torch(variant: str) -> Path:
    return cached_raw_wheel(_published_torch(variant), variant)


def _raw_saxpy(folder: Path) -> Path:
    # A copy, because the build writes into the source tree.
    source = shutil.copytree(_SAXPY, folder / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", source]
    run_step(build, folder, SAXPY_BACKEND="cpu")
    (raw,) = folder.glob("dist/*.whl")
    return raw


def _saxpy(folder: Path) -> Path:
    wheel = _repaired(_raw_saxpy(folder), folder)
    shutil.rmtree(folder / "source")  # the repaired wheel now holds the only copy of libsaxpy
    return wheel


def _cuda_user(folder: Path) -> Path:
    (folder / "wheelhouse").mkdir()
    return _repaired(cuda_user.build(folder, folder / "wheelhouse"), folder)


def _repaired(raw: Path, folder: Path) -> Path:
    run_step([sys.executable, "-m", "manywheel", "repair", raw, "-w", "wheelhouse"], folder)
    (wheel,) = folder.glob(f"wheelhouse/{raw.name.partition('-')[0]}-*.whl")
    return wheel


INPUTS = {
    "raw-torch": Input("Raw torch", lambda _: _raw_torch("cpu")),
    "raw-cuda-torch": Input("Raw torch for CUDA 13.0, without RPATHs", lambda _: _raw_torch("cu130")),
    "raw-saxpy": Input("examples/saxpy as built", _raw_saxpy),
    "torch": Input("Published torch", lambda _: _published_torch("cpu")),
    "saxpy": Input("Repaired examples/saxpy", _saxpy),
    "pure": Input("An empty pure wheel", lambda folder: index.small_wheel(folder, "2.dev0+cu130")),
    "cuda-user": Input("A repaired extension that links a stand-in libcudart", _cuda_user),
}
