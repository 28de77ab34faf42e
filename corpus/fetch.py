"""Downloads, kept between runs."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from corpus.entries import Entry

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "corpus"


class FetchError(Exception):
    pass


def fetch(entry: Entry) -> Path:
    folder = CACHE / "wheels" / f"{entry.pin.replace('==', '-')}-{entry.python}-{entry.platform}"
    if not any(folder.glob("*.whl")):
        folder.mkdir(parents=True, exist_ok=True)
        # Staged, so that an interrupted download is never taken for a whole one.
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
            target = ["--platform", entry.platform, "--python-version", entry.python]
            command = [*pip, *target, "--dest", staging, entry.pin]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise FetchError(done.stderr.strip().rpartition("\n")[2])
            for wheel in Path(staging).iterdir():
                wheel.rename(folder / wheel.name)
    return next(folder.glob("*.whl"))
