"""Time the import of a wheel's generated preload: `python -m benchmarks.preload_time WHEEL`."""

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
    """Return the preload's time from the output of `-X importtime`, with that of the modules it imports."""
    found = re.search(r"^import time: +\d+ \| +(\d+) \| +\S+\._manywheel_preload$", importtime, re.MULTILINE)
    if found is None:
        raise SystemExit("the package did not import a preload")
    return int(found[1]) / 1e6


def install(wheel: Path, folder: Path) -> Path:
    """Install a wheel in a new venv, with its requirements from the same folder. Return the venv's Python."""
    venv.create(folder, symlinks=True)  # without pip, so that no .pth file imports modules ahead of time
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", python, "install", "--quiet"]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([*pip, "--no-index", "--find-links", wheel.parent, wheel], env=variables, check=True)
    return python


def sample(python: Path, package: str) -> float:
    """Import a package in a new process, and return the seconds that its preload took."""
    command = [python, "-I", "-X", "importtime", "-c", f"import {package}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return preload_seconds(done.stderr)


def main(wheel: Path) -> None:
    """Install the wheel, and print one time for each of PROCESSES imports."""
    with tempfile.TemporaryDirectory() as folder:
        python = install(wheel, Path(folder))
        for _ in range(PROCESSES):
            print(f"seconds: {sample(python, wheel.name.partition('-')[0])}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
