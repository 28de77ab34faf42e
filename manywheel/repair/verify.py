"""The last checks before a wheel gets its name. A failure here is a fault of ours or of the disk."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from manywheel.archive.packer import Packed
from manywheel.archive.reader import ZipReader
from manywheel.cores import run_all
from manywheel.elf.facts import ElfFile
from manywheel.errors import FaultError, InputError
from manywheel.findings import error
from manywheel.loader.layout import Binary, Environment, Layout
from manywheel.loader.search import find_cold
from manywheel.progress import Progress
from manywheel.repair.plan import Plan

_FIX = "no wheel was written; please report this"


def verify_closure(plan: Plan, edited: Mapping[str, ElfFile]) -> None:
    """Every need of every binary, as read back, is met in the wheel or was left outside on purpose."""
    environment = Environment(plan.name)
    files: dict[str, Binary | None] = {}
    for name, file in plan.files.items():
        path, elf = environment.path_of(name), edited.get(name, file.elf)
        files[path] = Binary(path, name, elf) if elf else None
    layout = Layout({**{binary.path: binary for binary in plan.provided}, **files})
    left = [library.name for library in plan.linked if library.origin not in ("provider", "wheel")]
    outside = {*left, *map(posixpath.basename, left)}
    problems = []
    for binary in filter(None, files.values()):
        for name in binary.elf.needed:
            link = find_cold(layout, binary, name)
            if link.obstacle:
                cause = f"needs {name}, but meets a file of that name that is not a library"
                problems.append(
                    error("unloadable", cause, file=binary.name, fix="leave that file out of the wheel")
                )
            elif not link.found and name not in outside:
                problems.append(error("unloadable", f"would not find {name}", file=binary.name, fix=_FIX))
    if problems:
        raise FaultError(*problems)


def verify_archive(
    path: Path, written: Mapping[str, Packed], fresh: Sequence[str], threads: int, progress: Progress
) -> None:
    """Read the directory, and inflate all that we compressed. Copied members were checked on the way in."""
    progress.stage("verifying", sum(written[name].size for name in fresh))
    try:
        with ZipReader(path) as reader:
            members = {member.name: member for member in reader.members}
            if [(n, m.crc, m.size) for n, m in members.items()] != [
                (n, p.crc, p.size) for n, p in written.items()
            ]:
                raise InputError.of("bad-archive", "the directory is not what was written")

            def check(name: str) -> None:
                digest = hashlib.sha256()
                for window in reader.stream(members[name]):
                    digest.update(window)
                    progress.advance(len(window))
                if digest.digest() != written[name].sha256:
                    raise InputError.of("bad-archive", "does not match its hash", file=name)

            run_all(check, fresh, threads)
    except InputError as problem:
        raise FaultError.of("bad-output", f"the new wheel does not read back: {problem}", fix=_FIX) from None
