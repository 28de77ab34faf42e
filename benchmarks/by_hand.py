"""Test a wheel without preflight, for comparison: `python -m benchmarks.by_hand PACKAGE LINKS WHEEL`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def try_wheel(package: str, links: str, wheel: str) -> None:
    """Create a venv, install the wheel with pip, and import its package."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        scripts = Path(folder, "bin")
        for command in (
            [sys.executable, "-m", "venv", folder],
            [scripts / "pip", "install", "--no-index", "--find-links", links, wheel],
            [scripts / "python", "-c", f"import {package}"],
        ):
            subprocess.run(command, env=variables, check=True)


if __name__ == "__main__":
    try_wheel(*sys.argv[1:])
