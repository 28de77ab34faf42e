"""A file with some bytes replaced and some added, described without being written anywhere."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from manywheel.archive.codec import zlib

WINDOW = 1 << 20
_POLYNOMIAL = 0xEDB88320
_ONE = 1 << 31  # CRC-32 keeps the lowest power in the highest bit


class Source(Protocol):
    size: int

    def read(self, offset: int, size: int) -> bytes: ...


class Change(NamedTuple):
    offset: int
    old: bytes  # shorter than `new` where the file grows
    new: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.new)


class Difference(NamedTuple):
    changes: tuple[Change, ...]  # disjoint, in rising order
    old_size: int

    @property
    def held_bytes(self) -> int:
        return sum(len(change.old) + len(change.new) for change in self.changes)

    def touches(self, offset: int, size: int) -> bool:
        return any(change.offset < offset + size and offset < change.end for change in self.changes)

    def crc_after(self, old_crc: int) -> int:
        """A CRC is linear, so each change's share can be worked out without the bytes around it."""
        crc, tail = old_crc, b""
        for offset, old, new in self.changes:
            share = zlib.crc32(old) ^ zlib.crc32(memoryview(new)[: len(old)])
            crc ^= _followed_by_zeros(share, self.old_size - offset - len(old))
            tail = new[len(old) :]
        return zlib.crc32(tail, crc)

    def undo(self, offset: int, window: bytes) -> bytes | None:
        """The old bytes of this window of the new file. None if it lacks a change that it should hold."""
        if _overlaid(window, offset, ((change.offset, change.new) for change in self.changes)) != window:
            return None
        old = _overlaid(window, offset, ((change.offset, change.old) for change in self.changes))
        return old[: max(0, self.old_size - offset)]


class Patched:
    """Of two writes that overlap, the later counts. A gap before one past the end is filled with zeros."""

    def __init__(self, original: Source, writes: Sequence[tuple[int, bytes]]) -> None:
        self._original = original
        writes = [(offset, content) for offset, content in writes if content]
        spans = [(offset, offset + len(content)) for offset, content in writes]
        self.size = max([original.size, *(end for _, end in spans)])
        spans = merged([*spans, (original.size, self.size)])
        writes_in: list[list[tuple[int, bytes]]] = [[] for _ in spans]
        for write in writes:
            writes_in[bisect.bisect_right(spans, write[0], key=lambda span: span[0]) - 1].append(write)
        changes = []
        for (start, end), inside in zip(spans, writes_in, strict=True):
            old = original.read(start, min(end, original.size) - start)
            new = _overlaid(old.ljust(end - start, b"\0"), start, inside)
            if new != old:
                changes.append(Change(start, old, new))
        self.difference = Difference(tuple(changes), original.size)

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self.size)
        pieces = []
        for change in self.difference.changes:
            if offset < min(change.end, end) and change.offset < end:
                if offset < change.offset:
                    pieces.append(self._original.read(offset, change.offset - offset))
                pieces.append(change.new[max(0, offset - change.offset) : end - change.offset])
                offset = change.end
        if offset < end:
            pieces.append(self._original.read(offset, end - offset))
        return b"".join(pieces)


def windows(source: Source, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    end = source.size if end is None else end
    return (source.read(at, min(WINDOW, end - at)) for at in range(start, end, WINDOW))


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """In rising order, with those that touch or overlap made one, and without the empty."""
    result: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        elif start < end:
            result.append((start, end))
    return result


def _overlaid(window: bytes, offset: int, writes: Iterable[tuple[int, bytes]]) -> bytes:
    copy = None
    for at, content in writes:
        start, end = max(at, offset), min(at + len(content), offset + len(window))
        if start < end:
            copy = copy or bytearray(window)
            copy[start - offset : end - offset] = memoryview(content)[start - at : end - at]
    return bytes(copy) if copy else window


def _followed_by_zeros(remainder: int, byte_count: int) -> int:
    for bit in range(byte_count.bit_length()):
        if byte_count >> bit & 1:
            remainder = _multiplied(remainder, _factor(bit))
    return remainder


@functools.cache
def _factor(bit: int) -> int:
    """What 2**bit zero bytes multiply a remainder by."""
    return _multiplied(_factor(bit - 1), _factor(bit - 1)) if bit else _ONE >> 8


def _multiplied(left: int, right: int) -> int:
    product = 0
    for power in range(32):
        if left & _ONE >> power:
            product ^= right
        right = right >> 1 ^ _POLYNOMIAL * (right & 1)
    return product
