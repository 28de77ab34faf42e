"""Running the untimed commands that make an input."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import environment


class InputError(Exception):
    pass


def run_step(command: Sequence[str | Path], folder: Path, **variables: str) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment(folder) | variables,
            capture_output=True,
            text=True,
            check=False,
        )
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode != 0:
        tail = (done.stdout + done.stderr).splitlines()[-15:]
        raise InputError("\n".join([f"{' '.join(map(str, command))}: exit status {done.returncode}", *tail]))
