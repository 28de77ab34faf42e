"""Building blocks for the fat binary and offload bundle parsers.

A parser is a generator: it yields the offset and size that it needs next, and is sent those bytes. The same
parser can therefore read a file or follow a stream that passes only once. To make the second possible,
requests never go backwards and are never larger than `LARGEST_REQUEST`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from manywheel.elf.image import ByteSource
from manywheel.gpucode.model import Bundle, Container

T = TypeVar("T")
Record = TypeVar("Record", Container, Bundle)
Steps = Generator[tuple[int, int], bytes, T]

LARGEST_REQUEST = 16 << 10
_SMALLEST_RECORD = 8
_MOST_ENTRIES = 500_000  # far above any real library; it bounds the memory that a damaged one takes


class UnreadableError(Exception):
    """GPU code is damaged or in an unknown format. The message omits the file's name."""


def run(steps: Steps[T], source: ByteSource) -> T:
    """Run a parser over a byte source and return its result."""
    try:
        offset, size = next(steps)
        while offset + size <= source.size:
            offset, size = steps.send(source.read(offset, size))
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise UnreadableError("the file is cut off inside this section")


def take(offset: int, size: int, end: int) -> Steps[bytes]:
    """Request `size` bytes from `offset`, which must not reach past `end`."""
    if offset + size > end:
        raise UnreadableError(f"the record at byte {offset} is cut short")
    return (yield offset, size)


def unpack(layout: struct.Struct, offset: int, end: int) -> Steps[tuple[Any, ...]]:
    """Request one struct from `offset`, and unpack it."""
    return layout.unpack((yield from take(offset, layout.size, end)))


def walk(
    read_record: Callable[[int, int], Steps[tuple[Record, int]]], offset: int, end: int
) -> Steps[list[Record]]:
    """Parse a series of records with only zeros between them. `read_record` returns a record and its end."""
    records = []
    entries = 0
    while (offset := (yield from _skip_zeros(offset, end))) < end:
        record, offset = yield from read_record(offset, end)
        records.append(record)
        entries += len(record.entries) or 1
        if entries > _MOST_ENTRIES:
            raise UnreadableError("it has an impossible number of entries")
    return records


def _skip_zeros(offset: int, end: int) -> Steps[int]:
    size = _SMALLEST_RECORD  # most records follow at once, so look no further than a header at first
    while offset < end:
        chunk = yield offset, min(size, end - offset)
        if not is_zeros(chunk):
            return offset + len(chunk) - len(chunk.lstrip(b"\0"))
        offset += len(chunk)
        size = min(2 * size, LARGEST_REQUEST)
    return end


def is_zeros(chunk: bytes) -> bool:
    """Return whether every byte is zero."""
    return chunk == bytes(len(chunk))
