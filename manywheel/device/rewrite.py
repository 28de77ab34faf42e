"""Carrying out a trim, and confirming it.

Host code points at each container, so containers stay where they are: kept entries move up, and the
rest becomes zeros, which compress to nothing.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from manywheel.device.code import Container, Entry
from manywheel.device.fatbin import CONTAINER_HEADER, SIGNATURE, read_container
from manywheel.device.reader import read_device_code
from manywheel.device.steps import ByteSource, UnreadableError, run
from manywheel.device.trim import FileTrim
from manywheel.errors import FaultError

_WINDOW = 1 << 20


def apply_trim(path: str | os.PathLike[str], trim: FileTrim) -> bytes:
    """Edits the file that was planned for, so it must come before any edit that could move a section.

    Returns a digest of the entries that stay in the edited containers, for `verify_trim`.
    """
    edits = [
        (container, drops) for container, drops in zip(trim.containers, trim.drops, strict=True) if drops
    ]
    digest = hashlib.sha256()
    with open(path, "r+b") as stream:
        file = _File(stream)
        if not all(_holds(file, container) for container, _ in edits):
            raise _failure(trim, "its device code is not what the trim was planned for")
        for container, drops in edits:
            for kept in _compact(file, container, drops):
                digest.update(kept)
    return digest.digest()


def verify_trim(
    source: ByteSource, sections: Mapping[str, tuple[int, int]], trim: FileTrim, digest: bytes
) -> None:
    """Raises unless exactly the planned entries remain, byte for byte. Sections may have moved since."""
    code = read_device_code(source, sections)
    if code is None or code.unreadable:
        raise _failure(trim, "its device code cannot be read back after the trim")
    if [container.entries for container in code.containers] != list(_planned_entries(trim)):
        raise _failure(trim, "after the trim, it does not hold the entries that were planned")
    found = hashlib.sha256()
    for container, drops in zip(code.containers, trim.drops, strict=True):
        if drops:
            start = container.offset + CONTAINER_HEADER.size
            for offset, size in _windows(start, sum(entry.size for entry in container.entries)):
                found.update(source.read(offset, size))
    if found.digest() != digest:
        raise _failure(trim, "the trim changed device code that was to stay")


class _File:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.size = stream.seek(0, os.SEEK_END)

    def read(self, offset: int, size: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(size)

    def write(self, offset: int, content: bytes) -> None:
        self._stream.seek(offset)
        self._stream.write(content)


def _holds(file: _File, container: Container) -> bool:
    try:
        return run(read_container(container.offset, file.size), file)[0] == container
    except UnreadableError:
        return False


def _compact(file: _File, container: Container, drops: frozenset[int]) -> Iterator[bytes]:
    """Yields the kept bytes as they were before they moved."""
    start = read_at = write_at = container.offset + CONTAINER_HEADER.size
    for index, entry in enumerate(container.entries):
        if index not in drops:
            for offset, size in _windows(read_at, entry.size):
                yield (kept := file.read(offset, size))
                if write_at != offset:
                    file.write(write_at, kept)
                write_at += size
        read_at += entry.size
    for offset, size in _windows(write_at, read_at - write_at):
        file.write(offset, bytes(size))
    file.write(container.offset, CONTAINER_HEADER.pack(SIGNATURE, write_at - start))


def _planned_entries(trim: FileTrim) -> Iterator[tuple[Entry, ...]]:
    for container, drops in zip(trim.containers, trim.drops, strict=True):
        yield tuple(entry for index, entry in enumerate(container.entries) if index not in drops)


def _windows(start: int, size: int) -> Iterator[tuple[int, int]]:
    for offset in range(start, start + size, _WINDOW):
        yield offset, min(_WINDOW, start + size - offset)


def _failure(trim: FileTrim, cause: str) -> FaultError:
    fix = "repair with --ptx keep and without --prune-archs, and report this"
    return FaultError.of("device-trim-failed", cause, file=trim.file, fix=fix)
