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
from corpus.verdict import errors_of
from manywheel.check.job import check_wheels
from manywheel.check.options import CheckOptions
from manywheel.check.report import CheckReport


def round_trip_faults(original: CheckReport, options: CheckOptions, allow: Sequence[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        libraries = scratch / "libraries"
        bare = unrepair(original.input, libraries, scratch)
        if not any(f.code == "missing-library" for f in next(check_wheels([bare], options)).findings):
            yield "check misses nothing once the bundled libraries are gone"
        if failure := _run("repair", bare, "--ldpaths", libraries, "-w", scratch / "repaired"):
            yield failure
            return
        shutil.rmtree(libraries)  # so that nothing can load from there
        repaired = next((scratch / "repaired").glob("*.whl"))
        if failure := _run("preflight", repaired, *(f"--allow={glob}" for glob in allow)):
            yield failure
        report = next(check_wheels([repaired], options))
        yield from (f"new error after repair: {e}" for e in sorted(errors_of(report) - errors_of(original)))
        if report.best_tag != original.best_tag:
            yield f"the repair changed the best tag from {original.best_tag} to {report.best_tag}"


def _run(*arguments: str | Path) -> str:
    """Its output, if it fails."""
    command = [sys.executable, "-m", "manywheel", *map(str, arguments), "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{arguments[0]} exits {done.returncode}:\n{done.stdout}{done.stderr}" if done.returncode else ""
