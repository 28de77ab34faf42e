"""Compare check's errors with those confirmed in wheels.yml, and its tag with that of `auditwheel show`."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from corpus.wheels import CACHE, Entry
from manywheel import api

REFUSED = "refused"


def check_wheel(wheel: Path, python: str) -> api.Report:
    """Run check on a wheel, with its requirements in this Python's environment."""
    (report,) = api.check(wheel, python=python)
    return report


def best_tag(report: api.Report) -> str:
    """Return the best tag in a report, or "none"."""
    return str(report.to_json()["best_tag"] or "none")


def errors_of(report: api.Report) -> set[str]:
    """Return a report's errors, each as `CODE FILE`."""
    errors = (each for f in report.findings if f.severity == "error" for each in f.for_each_file())
    return {f"{error.code} {error.file}".strip() for error in errors}


def compare_errors(entry: Entry, errors: set[str]) -> Iterator[str]:
    """Report each error that the entry does not confirm, and each confirmed one that is missing."""
    for error in sorted(errors):
        if not any(fnmatchcase(error, confirmed) for confirmed in entry.errors):
            yield f"unconfirmed error: {error}"
    for confirmed in entry.errors:
        if not any(fnmatchcase(error, confirmed) for error in errors):
            yield f"a confirmed error is no longer found: {confirmed}"


def compare_tags(entry: Entry, ours: str, theirs: str) -> Iterator[str]:
    """Report a difference between the two tools' tags, unless the entry records it with a reason."""
    recorded = entry.tags
    if ours == theirs:
        if recorded:
            yield f"a difference is recorded, but both tools now choose {ours}"
    elif not (
        recorded.get("why") and recorded["ours"] == ours and fnmatchcase(theirs, recorded["auditwheel"])
    ):
        yield f"check chooses {ours} and auditwheel chooses {theirs}, and no reason is recorded"


def auditwheel_tag(wheel: Path) -> str:
    """Return the tag that `auditwheel show` gives a wheel. It is slow, so its results are cached."""
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    answer = CACHE / f"auditwheel-{importlib.metadata.version('auditwheel')}" / f"{digest}.json"
    if not answer.exists():
        answer.parent.mkdir(parents=True, exist_ok=True)
        done = _show(wheel)
        if not done.stdout:
            # It crashes when a musl binary's libc.so leads it to the host's, which is a linker script.
            done = _show(wheel, "--ldpaths", str(answer.parent))
        if not done.stdout:
            raise RuntimeError(f"auditwheel show printed no result:\n{done.stderr}")
        answer.write_text(done.stdout)
    shown = json.loads(answer.read_text())
    overall, by_symbols = shown.get("overall_tag", REFUSED), shown.get("sym_tag", REFUSED)
    return str(overall) if overall == by_symbols else f"{overall}, by symbols {by_symbols}"


def _show(wheel: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "auditwheel", "show", "--json", *flags, str(wheel)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
