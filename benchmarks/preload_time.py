"""`python -m benchmarks.preload_time WHEEL`: install it, and print its preload's time in fresh processes."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

PROCESSES = 51


def preload_seconds(importtime: str) -> float:
    """The cumulative column: ctypes and whatever else the preload imports are part of what it costs."""
    found = re.search(r"^import time: +\d+ \| +(\d+) \| +\S+\._manywheel_preload$", importtime, re.MULTILINE)
    if found is None:
        raise SystemExit("the package did not import a preload")
    return int(found[1]) / 1e6


def install(wheel: Path, folder: Path) -> Path:
    """Providers are taken from beside the wheel. Returns the environment's Python."""
    venv.create(folder, symlinks=True)  # bare, so that no .pth file imports the preload's needs for it
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", python, "install", "--quiet"]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([*pip, "--no-index", "--find-links", wheel.parent, wheel], env=variables, check=True)
    return python


def sample(python: Path, package: str) -> float:
    command = [python, "-I", "-X", "importtime", "-c", f"import {package}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return preload_seconds(done.stderr)


def main(wheel: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        python = install(wheel, Path(folder))
        for _ in range(PROCESSES):
            print(f"seconds: {sample(python, wheel.name.partition('-')[0])}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
