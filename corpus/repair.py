"""Take a wheel's bundled libraries out, repair it again, and prove the result."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from corpus.fetch import CACHE
from corpus.unrepair import unrepair
from corpus.verdict import best_tag, checked, errors_of
from manywheel import api


def round_trip_faults(original: api.Report, python: str, allow: Sequence[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        libraries = scratch / "libraries"
        bare = unrepair(original.input, libraries, scratch)
        if not any(f.code == "missing-library" for f in checked(bare, python).findings):
            yield "check misses nothing once the bundled libraries are gone"
        if failure := _run("repair", bare, "--ldpaths", libraries, "-w", scratch / "repaired"):
            yield failure
            return
        shutil.rmtree(libraries)  # so that nothing can load from there
        repaired = next((scratch / "repaired").glob("*.whl"))
        if failure := _run("preflight", repaired, *(f"--allow={glob}" for glob in allow)):
            yield failure
        report = checked(repaired, python)
        yield from (f"check fails the repaired wheel: {error}" for error in sorted(errors_of(report)))
        if best_tag(report) != best_tag(original):
            yield f"the repair changed the best tag from {best_tag(original)} to {best_tag(report)}"


def _run(*arguments: str | Path) -> str:
    """Its output, if it fails."""
    command = [sys.executable, "-m", "manywheel", *map(str, arguments), "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{arguments[0]} exits {done.returncode}:\n{done.stdout}{done.stderr}" if done.returncode else ""
