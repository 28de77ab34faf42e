"""Read the list of published wheels, download them, and set up the environment in which each is checked."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
import venv
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

LIST = Path(__file__).with_name("wheels.yml")
CACHE = Path(__file__).resolve().parents[1] / ".cache" / "corpus"


@dataclass(frozen=True)
class Entry:
    """One wheel in wheels.yml, with the results that are known to be right for it."""

    pin: str
    platform: str
    python: str = "3.11"
    providers: list[str] = field(default_factory=list)  # pins of the requirements to install for check
    repair: bool = False  # also remove its bundled libraries, and repair it again
    allow: list[str] = field(default_factory=list)  # libraries that preflight may find on the host
    errors: dict[str, str] = field(default_factory=dict)  # how each `CODE FILE-GLOB` was confirmed
    tags: dict[str, str] = field(default_factory=dict)  # if tags differ: ours, auditwheel (a glob) and why
    not_reported: dict[str, str] = field(default_factory=dict)  # why check is silent, by another tool's rule

    def __str__(self) -> str:
        return f"{self.pin} {self.platform}"


class FetchError(Exception):
    """pip could not download a wheel."""


def load(listing: Path = LIST) -> list[Entry]:
    """Return the entries of wheels.yml, or of another such list."""
    return [Entry(**fields) for fields in yaml.safe_load(listing.read_text())]


def fetch(entry: Entry) -> Path:
    """Return an entry's wheel, and download it first unless an earlier run did."""
    folder = CACHE / "wheels" / f"{entry.pin.replace('==', '-')}-{entry.python}-{entry.platform}"
    if not any(folder.glob("*.whl")):
        folder.mkdir(parents=True, exist_ok=True)
        # Download into a temporary folder, so that a partial file is never taken for a complete one.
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


@contextlib.contextmanager
def environment(entry: Entry) -> Iterator[str]:
    """Yield a Python that has only the entry's providers, so that no result depends on this machine."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        venv.create(folder, symlinks=True)
        site = next(Path(folder).glob("lib/*/site-packages"))
        for pin in entry.providers:
            # Unzipped, because an installer would refuse a wheel for another Python or processor.
            with zipfile.ZipFile(fetch(Entry(pin, entry.platform, entry.python))) as wheel:
                wheel.extractall(site)
        yield f"{folder}/bin/python"
