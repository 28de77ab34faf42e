"""Time `manywheel publish` of one wheel into a folder index of 10,000: `python -m benchmarks.index`."""

from __future__ import annotations

import base64
import hashlib
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from datetime import datetime, timezone
from pathlib import Path

from manywheel.release.index.change import ManifestChange, Step
from manywheel.release.index.documents import time_text
from manywheel.release.index.manifest import METADATA_SUFFIX, NIGHTLY, File, Place
from manywheel.release.index.site import Site
from manywheel.release.index.stores.folder import FolderStore

WHEELS = 10_000
RUNS = 5
TARGET_SECONDS = 2.0
_PLACE = Place(NIGHTLY, "cu130", "saxpy")
_TAGS = [
    f"cp3{minor}-cp3{minor}-manylinux_2_28_{arch}"
    for minor in range(10, 15)
    for arch in ("x86_64", "aarch64")
]


def fill(root: Path, wheels: int) -> None:
    """Make an index with all its wheels on one page, which is the worst case.

    The wheels are empty files, because publish never opens them.
    """
    (root / _PLACE.folder).mkdir(parents=True)
    uploaded, steps = time_text(datetime.now(timezone.utc)), []
    for number in range(wheels):
        night, tag = divmod(number, len(_TAGS))
        name = f"saxpy-1.dev{night}+cu130-{_TAGS[tag]}.whl"
        sha256 = hashlib.sha256(name.encode()).hexdigest()
        steps.append(Step("add", File(name, sha256, 500_000_000, ">=3.10", sha256, uploaded)))
        for suffix in ("", METADATA_SUFFIX):
            (root / _PLACE.folder / (name + suffix)).touch()
    Site(FolderStore(root)).commit([ManifestChange(_PLACE, tuple(steps))])


def small_wheel(folder: Path, version: str) -> Path:
    """Write a pure wheel with one empty module."""
    info = f"saxpy-{version}.dist-info"
    members = {
        "saxpy.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: saxpy\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    path, record = folder / f"saxpy-{version}-py3-none-any.whl", f"{info}/RECORD,,\n"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
            record += f"{name},sha256={digest},{len(text)}\n"
        archive.writestr(f"{info}/RECORD", record)
    return path


def add_one_wheel_seconds(wheels: int = WHEELS, runs: int = RUNS) -> list[float]:
    """Publish one wheel `runs` times, and return each command's wall time, start-up included."""
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "index")
        fill(root, wheels)
        for run in range(runs):
            wheel = small_wheel(Path(scratch), f"2.dev{run}+cu130")
            command = [sys.executable, "-m", "manywheel", "publish", "--quiet", str(wheel), "--to", str(root)]
            started = time.perf_counter()
            subprocess.run(command, cwd=scratch, stdout=subprocess.DEVNULL, check=True)
            seconds.append(time.perf_counter() - started)
        if (listed := (root / _PLACE.folder / "index.html").read_text().count("<a ")) != wheels + runs:
            raise SystemExit(f"the page lists {listed} wheels, not {wheels + runs}")
    return seconds


def main() -> int:
    """Print each time and the median, and return 1 if the median misses the target."""
    seconds = add_one_wheel_seconds()
    for sample in seconds:
        print(f"seconds: {sample:.3f}")
    median = statistics.median(seconds)
    print(f"one wheel into an index of {WHEELS:,}: median {median:.2f} s, target {TARGET_SECONDS:g} s")
    return int(median >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
