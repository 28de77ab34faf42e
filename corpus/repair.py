"""Repair published wheels, and test the results with check, preflight and the real loader."""

from __future__ import annotations

import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from corpus.check import best_tag, check_wheel, errors_of
from corpus.unrepair import unrepair
from corpus.wheels import CACHE, Entry
from manywheel import api

_NOT_FOUND = re.compile(r"(\S+) => not found|version `(\S+)' not found")


def repair_as_published(entry: Entry, wheel: Path, python: str, counts: Counter[str]) -> Iterator[str]:
    """Repair a wheel as it was published. show must predict it, check accept it, and the loader load it."""
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        # An empty search path leaves nothing to bundle, so the result is the same on every machine.
        (repaired,) = api.repair(wheel, python=python, ldpaths=scratch, wheel_dir=scratch)
        predicted = _predicted_tags(wheel, "--python", python, "--ldpaths", scratch)
        if predicted != (written := repaired.to_json()["platforms"]):
            yield f"show predicts the tags {predicted}, and repair gives {written}"
        if repaired.output is None:
            counts["refused as published"] += 1
            others = (error for error in errors_of(repaired) if not error.startswith("missing-library"))
            yield from (f"repair refuses it: {error}" for error in sorted(others))
            return
        counts["repaired as published"] += 1
        for error in sorted(errors_of(check_wheel(repaired.output, python))):
            yield f"check fails the wheel that repair wrote: {error}"
        if entry.platform.startswith("manylinux") and entry.platform.endswith(platform.machine()):
            counts["given to the loader"] += 1
            linked = repaired.to_json()["linked"]
            elsewhere = {each["name"] for each in linked if each["origin"] not in ("wheel", "system")}
            yield from _not_found_by_loader(repaired.output, scratch / "site", elsewhere)


def unrepair_and_repair(original: api.Report, python: str, allow: Sequence[str]) -> Iterator[str]:
    """Remove a wheel's bundled libraries, repair it again, and run preflight and check on the result."""
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        libraries = scratch / "libraries"
        bare = unrepair(original.input, libraries, scratch)
        if not any(f.code == "missing-library" for f in check_wheel(bare, python).findings):
            yield "check reports no missing library after the bundled ones were removed"
        if failure := _run("repair", bare, "--ldpaths", libraries, "-w", scratch / "repaired"):
            yield failure
            return
        shutil.rmtree(libraries)  # so that nothing can load from there
        repaired = next((scratch / "repaired").glob("*.whl"))
        if failure := _run("preflight", repaired, *(f"--allow={glob}" for glob in allow)):
            yield failure
        report = check_wheel(repaired, python)
        yield from (f"check fails the repaired wheel: {error}" for error in sorted(errors_of(report)))
        if best_tag(report) != best_tag(original):
            yield f"the repair changed the best tag from {best_tag(original)} to {best_tag(report)}"


def _predicted_tags(*arguments: str | Path) -> list[str]:
    command = [sys.executable, "-m", "manywheel", "show", *map(str, arguments), "--json"]
    (report,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["wheels"]
    return list(report["platform_tags"])


def _run(*arguments: str | Path) -> str:
    """Run a manywheel command. Return its output if it fails, and an empty string if it succeeds."""
    command = [sys.executable, "-m", "manywheel", *map(str, arguments), "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{arguments[0]} exits {done.returncode}:\n{done.stdout}{done.stderr}" if done.returncode else ""


def _not_found_by_loader(wheel: Path, site: Path, elsewhere: set[str]) -> Iterator[str]:
    """Report what ldd cannot find. It runs the real loader, and does not need the wheel's Python.

    `elsewhere` has the libraries that repair reported as coming from other wheels, the driver or the user.
    """
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    for file in sorted(site.rglob("*")):
        if file.is_file() and _is_elf(file):
            done = subprocess.run(["ldd", file], capture_output=True, text=True, check=False, env={})
            not_found = {library or version for library, version in _NOT_FOUND.findall(done.stdout)}
            if missing := not_found - elsewhere:
                yield f"the loader cannot find {', '.join(sorted(missing))} for {file.relative_to(site)}"


def _is_elf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"
