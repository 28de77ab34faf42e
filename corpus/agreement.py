"""Repair a wheel as it was published. Check must accept the result, and the loader must load it."""

from __future__ import annotations

import platform
import re
import subprocess
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from corpus.entries import Entry
from corpus.fetch import CACHE
from corpus.verdict import checked, errors_of
from manywheel import api

_NOT_FOUND = re.compile(r"(\S+) => not found|version `(\S+)' not found")


def agreement_faults(entry: Entry, wheel: Path, python: str, counts: Counter[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        # With no folder of this machine to bundle from, the result is the same on every machine.
        (repaired,) = api.repair(wheel, python=python, ldpaths=scratch, wheel_dir=scratch)
        if repaired.output is None:
            counts["refused as published"] += 1
            others = (error for error in errors_of(repaired) if not error.startswith("missing-library"))
            yield from (f"repair refuses it: {error}" for error in sorted(others))
            return
        counts["repaired as published"] += 1
        for error in sorted(errors_of(checked(repaired.output, python))):
            yield f"check fails the wheel that repair wrote: {error}"
        if entry.platform.startswith("manylinux") and entry.platform.endswith(platform.machine()):
            counts["given to the loader"] += 1
            linked = repaired.to_json()["linked"]
            elsewhere = {each["name"] for each in linked if each["origin"] not in ("wheel", "system")}
            yield from _loader_faults(repaired.output, scratch / "site", elsewhere)


def _loader_faults(wheel: Path, site: Path, elsewhere: set[str]) -> Iterator[str]:
    """By ldd, which runs the real loader and needs neither the wheel's Python nor its requirements.

    `elsewhere` names the libraries that repair said it left to other wheels, the driver or the user.
    """
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    for file in sorted(site.rglob("*")):
        if file.is_file() and _is_elf(file):
            done = subprocess.run(["ldd", file], capture_output=True, text=True, check=False, env={})
            not_found = {library or version for library, version in _NOT_FOUND.findall(done.stdout)}
            if lacking := not_found - elsewhere:
                yield f"the loader cannot find {', '.join(sorted(lacking))} for {file.relative_to(site)}"


def _is_elf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"
