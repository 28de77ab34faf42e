"""Read a new wheel back before it gets its final name. A failure here is our bug, or a failing disk."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from manywheel.errors import FaultError, InputError
from manywheel.wheel.zip.directory import Member, storage_problems, stream_directory
from manywheel.wheel.zip.splice import Difference

_FIX = "no wheel was written; please report this"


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
