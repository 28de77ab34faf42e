"""Compress an edited member by reusing the deflate blocks that the edit did not touch.

An ELF edit changes a few places in a library and appends to it. An old block can be reused if the edit
changed neither its bytes nor the 32 KiB before it, which the block may refer back to.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from manywheel.elf.image import ByteSource
from manywheel.wheel.zip.deflate import HISTORY, Checkpoint, cut_after_block, zlib
from manywheel.wheel.zip.directory import DEFLATED, Member
from manywheel.wheel.zip.reader import MemberReader, MemberView
from manywheel.wheel.zip.writer import Packer

WINDOW = 1 << 20
_PIECE_LEVEL = 4  # a third faster than the default and 3% larger, for a small share of the wheel
_POLYNOMIAL = 0xEDB88320
_ONE = 1 << 31  # CRC-32 keeps the lowest power in the highest bit

Span = tuple[int, int]

# Empty deflate blocks, used as padding. Each field is a value and its width in bits.
_EMPTY_FIXED_BLOCK = ((0b010, 3), (0, 7))
# This block has an odd length, 95 bits. Its three Huffman codes are complete, as strict inflaters require.
_EMPTY_DYNAMIC_BLOCK = (
    *((0b100, 3), (0, 5), (1, 5), (15, 4)),  # 257 literal, 2 distance and 19 code-length codes
    *((int(place in (2, 17)), 3) for place in range(19)),  # a 0 bit is "length 1"; a 1 bit, "many zeros"
    *((0, 1), (1, 1), (138 - 11, 7), (1, 1), (117 - 11, 7), (0, 1)),  # literal 0 and the end have a code
    *((0, 1), (0, 1)),  # and so have both distances
    (1, 1),  # the end
)


class Piece(NamedTuple):
    """Part of a deflate stream, in whole blocks and whole bytes. No work is done until it is iterated."""

    fresh_size: int  # how many bytes it compresses anew; 0 if it reuses old blocks
    compressed: Iterable[bytes]


def splice(old: MemberView, new: ByteSource, changed: Iterable[Span], packer: Packer) -> list[Piece]:
    """Return the deflate stream of `new` in pieces, reusing the blocks of `old` where possible.

    `new` may differ from `old` only in the `changed` spans and in its length. The caller must inflate the
    result and compare its hash before relying on it.
    """

    def compress(start: int, end: int, is_last: bool) -> Piece:
        return Piece(end - start, packer.compress(windows(new, start, end), is_last, _PIECE_LEVEL))

    pieces = []
    done = 0
    for first, last in _reusable_runs(old, new.size, changed):
        if done < first.plain_offset:
            pieces.append(compress(done, first.plain_offset, False))
        pieces.append(Piece(0, _reuse(old.reader, old.member, first.bit_offset, last and last.bit_offset)))
        if last is None:
            return pieces
        done = last.plain_offset
    return [*pieces, compress(done, new.size, True)]


class Patched:
    """A `ByteSource` that applies writes on top of another source, without copying or changing that source.

    Where two writes overlap, the later one wins. A write past the end leaves a gap of zeros.
    """

    def __init__(self, original: ByteSource, writes: Sequence[tuple[int, bytes]]) -> None:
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
                changes.append(ByteChange(start, old, new))
        self.difference = Difference(tuple(changes), original.size)

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes of the patched file from `offset`, or fewer at its end."""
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


class ByteChange(NamedTuple):
    """One run of bytes that an edit replaces or appends."""

    offset: int
    old: bytes  # shorter than `new` where the file grows
    new: bytes

    @property
    def end(self) -> int:
        """The offset just after the new bytes."""
        return self.offset + len(self.new)


class Difference(NamedTuple):
    """All the byte changes that turn an original file into the edited one."""

    changes: tuple[ByteChange, ...]  # disjoint, in rising order
    old_size: int

    @property
    def held_bytes(self) -> int:
        """The memory that the old and new bytes take."""
        return sum(len(change.old) + len(change.new) for change in self.changes)

    def touches(self, offset: int, size: int) -> bool:
        """Return whether any change overlaps this range."""
        return any(change.offset < offset + size and offset < change.end for change in self.changes)

    def crc_after(self, old_crc: int) -> int:
        """Return the edited file's CRC-32, computed from the original's CRC and the changes alone.

        A CRC is linear, so the effect of each change does not depend on the bytes around it.
        """
        crc, tail = old_crc, b""
        for offset, old, new in self.changes:
            share = zlib.crc32(old) ^ zlib.crc32(memoryview(new)[: len(old)])
            crc ^= _followed_by_zeros(share, self.old_size - offset - len(old))
            tail = new[len(old) :]
        return zlib.crc32(tail, crc)

    def undo(self, offset: int, window: bytes) -> bytes | None:
        """Undo the changes in a window of the edited file, and return the original bytes.

        Return None if the window does not hold the new bytes that it should.
        """
        if _overlaid(window, offset, ((change.offset, change.new) for change in self.changes)) != window:
            return None
        old = _overlaid(window, offset, ((change.offset, change.old) for change in self.changes))
        return old[: max(0, self.old_size - offset)]


class PageSums:
    """The CRC of each 32 KiB page of a file, for finding what another program has changed.

    If a CRC collision hides a change, the later hash comparison fails, so no wrong wheel is written.
    """

    def __init__(self, plain: Iterable[bytes]) -> None:
        self._sums = [
            zlib.crc32(memoryview(window)[at : at + HISTORY])
            for window in plain
            for at in range(0, len(window), HISTORY)
        ]

    def differences(self, other: PageSums) -> list[Span]:
        """Return the spans in which the two files differ, up to the end of the shorter one."""
        pages = zip(itertools.count(0, HISTORY), self._sums, other._sums, strict=False)
        return merged((at, at + HISTORY) for at, ours, theirs in pages if ours != theirs)


def windows(source: ByteSource, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Yield a range of a byte source, by default all of it, in windows of bounded size."""
    end = source.size if end is None else end
    return (source.read(at, min(WINDOW, end - at)) for at in range(start, end, WINDOW))


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort the spans, join those that touch or overlap, and drop the empty ones."""
    result: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        elif start < end:
            result.append((start, end))
    return result


def _reusable_runs(
    old: MemberView, new_size: int, changed: Iterable[Span]
) -> Iterator[tuple[Checkpoint, Checkpoint | None]]:
    """Yield the start and end of each run of old blocks that can be reused.

    An end of None means that the run reaches the end of the stream, and so includes the final block.
    """
    if old.member.method != DEFLATED:
        return
    shared = min(old.size, new_size)
    start = 0
    for end, next_start in [*merged((at, until + HISTORY) for at, until in changed), (shared, shared)]:
        if start < min(end, shared) and (starts := old.blocks_within(start, min(end, shared))):
            if end == old.size == new_size:
                yield starts[0], None
            elif len(starts) > 1:
                yield starts[0], starts[-1]
        start = next_start


def _reuse(reader: MemberReader, member: Member, start_bit: int, end_bit: int | None) -> Iterator[bytes]:
    """Yield a range of the old stream's bits, padded with empty blocks to start and end on a byte boundary.

    The bits keep their position within each byte, because any stored blocks among them are byte-aligned.
    """
    start, start_phase = divmod(start_bit, 8)
    end, end_phase = divmod(8 * member.compressed_size if end_bit is None else end_bit, 8)
    *lead, spill = _padding(start_phase)
    yield bytes(lead)
    at = start
    for window in reader.compressed(member, start):
        part = window[: end + 1 - at]
        if at == start:
            part = bytes([part[0] & 0xFF << start_phase | spill]) + part[1:]
        at += len(part)
        if at > end:
            yield cut_after_block(part, 8 * (len(part) - 1) + end_phase)
            return
        yield part


def _padding(phase: int) -> bytes:
    """Return empty deflate blocks that end `phase` bits into their last byte."""
    bits = length = 0
    while length % 8 != phase:
        for value, width in _EMPTY_DYNAMIC_BLOCK if (phase - length) % 2 else _EMPTY_FIXED_BLOCK:
            bits, length = bits | value << length, length + width
    return bits.to_bytes(length // 8 + 1, "little")


def _overlaid(window: bytes, offset: int, writes: Iterable[tuple[int, bytes]]) -> bytes:
    """Return the window, which starts at `offset`, with the writes that fall inside it applied."""
    copy = None
    for at, content in writes:
        start, end = max(at, offset), min(at + len(content), offset + len(window))
        if start < end:
            copy = copy or bytearray(window)
            copy[start - offset : end - offset] = memoryview(content)[start - at : end - at]
    return bytes(copy) if copy else window


def _followed_by_zeros(remainder: int, byte_count: int) -> int:
    """Return what a CRC remainder becomes after this many zero bytes."""
    for bit in range(byte_count.bit_length()):
        if byte_count >> bit & 1:
            remainder = _multiplied(remainder, _factor(bit))
    return remainder


@functools.cache
def _factor(bit: int) -> int:
    """Return the polynomial by which 2**bit zero bytes multiply a CRC remainder."""
    return _multiplied(_factor(bit - 1), _factor(bit - 1)) if bit else _ONE >> 8


def _multiplied(left: int, right: int) -> int:
    """Multiply two polynomials modulo the CRC-32 polynomial."""
    product = 0
    for power in range(32):
        if left & _ONE >> power:
            product ^= right
        right = right >> 1 ^ _POLYNOMIAL * (right & 1)
    return product
