"""Read a new wheel back before it gets its final name. A failure here is our bug, or a failing disk."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from manywheel.deps.layout import Binary, Environment, Layout
from manywheel.deps.policy import linux_tags
from manywheel.deps.search import find_cold
from manywheel.elf.model import ElfFile
from manywheel.errors import FaultError, InputError
from manywheel.findings import error
from manywheel.repair.plan import Plan
from manywheel.wheel.zip.directory import Member, storage_problems, stream_directory
from manywheel.wheel.zip.splice import Difference

_FIX = "no wheel was written; please report this"


def verify_closure(plan: Plan, edited: Mapping[str, ElfFile]) -> None:
    """Every need of every binary, as read back, is met in the wheel or was left outside on purpose."""
    environment = Environment(plan.name)
    files: dict[str, Binary | None] = {}
    for name, file in plan.files.items():
        path, elf = environment.path_of(name), edited.get(name, file.elf)
        files[path] = Binary(path, name, elf) if elf else None
    libc = next((tag.libc for tag in linux_tags(plan.name) if tag.libc), "glibc")
    layout = Layout({**{binary.path: binary for binary in plan.provided}, **files}, libc)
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


def verify_member(
    windows: Iterable[bytes], name: str, expected: bytes, difference: Difference | None
) -> bytes:
    """Check the content of a written member against its expected SHA-256, and return its hash.

    With a `difference`, `expected` is the hash before the edit: the member must contain each change, and have
    that hash once the changes are undone. So the original does not have to be inflated again.
    """
    digest = hashlib.sha256()
    compared = hashlib.sha256() if difference else digest
    offset = 0
    with _blaming_the_output():
        for window in windows:
            digest.update(window)
            if difference:
                if (old := difference.undo(offset, window)) is None:
                    raise InputError.of("bad-archive", "is missing a part of its edit", file=name)
                compared.update(old)
            offset += len(window)
        if compared.digest() != expected:
            raise InputError.of("bad-archive", "does not match its hash", file=name)
    return digest.digest()


def verify_directory(path: Path, fingerprints: Sequence[int]) -> None:
    """Check that the ZIP directory lists exactly the members that were written, at the same offsets."""
    with _blaming_the_output(), path.open("rb") as file:
        entries, start = stream_directory(file.fileno())
        if problems := list(storage_problems(_as_written(entries, fingerprints), start)):
            raise InputError(*problems)


def _as_written(entries: Iterable[Member], fingerprints: Sequence[int]) -> Iterator[Member]:
    for entry, fingerprint in itertools.zip_longest(entries, fingerprints):
        if entry is None or hash(entry) != fingerprint:
            raise InputError.of("bad-archive", "the directory is not what was written")
        yield entry


@contextlib.contextmanager
def _blaming_the_output() -> Iterator[None]:
    try:
        yield
    except InputError as problem:
        raise FaultError.of("bad-output", f"the new wheel does not read back: {problem}", fix=_FIX) from None
