"""Compressing an edited member by reusing the deflate blocks that the edit did not touch.

An editor changes a few places in a library and appends to it. A block of the old stream is still right
if its own bytes are unchanged, and so are the 32 KiB before it that it may refer back to.
"""

from __future__ import annotations

import bisect
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from manywheel.archive import blocks
from manywheel.archive.blocks import Boundary
from manywheel.archive.codec import HISTORY, zlib
from manywheel.archive.packer import BLOCK, Packed, Packer, Piece, file_windows
from manywheel.archive.reader import ZipReader
from manywheel.archive.zipformat import DEFLATED, Member

_EMPTY_FIXED_BLOCK, _EMPTY_FIXED_BLOCK_BITS = 0b010, 10
_STORED_HEADER_BITS = 3
_EMPTY_STORED_BODY = b"\x00\x00\xff\xff"
_Run = tuple[Boundary, Boundary]


class Splicer:
    """`extract` the member, edit the file, then `pack` it."""

    def __init__(self, reader: ZipReader, member: Member) -> None:
        self._reader = reader
        self._member = member
        self._starts: list[Boundary] = []
        self._page_crcs: list[int] = []

    def extract(self, path: Path) -> None:
        library = blocks.native_library() if self._member.method == DEFLATED else None
        if library:
            crc = 0
            with path.open("wb") as file:
                for window in blocks.inflate_by_block(
                    library, self._reader.compressed(self._member), self._starts
                ):
                    crc = zlib.crc32(window, crc)
                    self._page_crcs += _page_crcs(window)
                    file.write(window)
                if (crc, file.tell()) == (self._member.crc, self._member.size):
                    return
        self._starts = []
        with path.open("wb") as file:
            file.writelines(self._reader.stream(self._member))

    def pack(self, path: Path, packer: Packer, advance: Callable[[int], None]) -> Packed:
        """The caller must inflate the result and compare its hash before relying on it."""
        digest, crc, page_crcs = hashlib.sha256(), 0, []
        for window in file_windows(path):
            digest.update(window)
            crc = zlib.crc32(window, crc)
            page_crcs += _page_crcs(window)
            advance(len(window))
        size = path.stat().st_size
        pieces: list[Piece] = []
        with path.open("rb", buffering=0) as file:

            def compress(start: int, end: int, is_last: bool) -> Piece:
                history = os.pread(file.fileno(), min(start, HISTORY), max(0, start - HISTORY))
                windows = (
                    os.pread(file.fileno(), min(BLOCK, end - at), at) for at in range(start, end, BLOCK)
                )
                return packer.compress(windows, history, is_last)

            done = 0
            for first, last in self._reusable_runs(page_crcs):
                if done < first.plain_offset:
                    pieces.append(compress(done, first.plain_offset, False))
                pieces.append(self._reuse(first.bit_offset, last.bit_offset))
                done = last.plain_offset
            pieces.append(compress(done, size, True))
        return packer.joined(pieces, crc, size, digest.digest())

    def _reusable_runs(self, page_crcs: list[int]) -> Iterator[_Run]:
        """The final block is never in a run, since no boundary follows it."""
        offsets = [boundary.plain_offset for boundary in self._starts]
        page = 0
        for is_same, pages in itertools.groupby(
            old == new for old, new in zip(self._page_crcs, page_crcs, strict=False)
        ):
            start, page = page * HISTORY, page + len(list(pages))
            if is_same:
                inside = self._starts[
                    bisect.bisect_left(offsets, start and start + HISTORY) : bisect.bisect_right(
                        offsets, page * HISTORY
                    )
                ]
                # Padding comes in even lengths, so only such a block can be put back at its old bit.
                first = next((boundary for boundary in inside if boundary.bit_offset % 2 == 0), None)
                if first and first.plain_offset < inside[-1].plain_offset:
                    yield first, inside[-1]

    def _reuse(self, start_bit: int, end_bit: int) -> Piece:
        """The old bits, made to start and end on a byte by empty blocks.

        They keep their place within each byte, because stored blocks among them are aligned to bytes.
        """
        (start, start_phase), (end, end_phase) = divmod(start_bit, 8), divmod(end_bit, 8)
        count = start_phase // 2
        padding = sum(_EMPTY_FIXED_BLOCK << _EMPTY_FIXED_BLOCK_BITS * n for n in range(count))
        lead = padding.to_bytes(count, "little")  # what spills into the next byte is all zeros
        trail = bytes(end_phase + _STORED_HEADER_BITS > 8) + _EMPTY_STORED_BODY

        def windows() -> Iterator[bytes]:
            yield lead
            at = start
            for window in self._reader.compressed(self._member, start):
                part = bytearray(window[: end + 1 - at])
                if at == start:
                    part[0] &= 0xFF << start_phase
                at += len(part)
                if at > end:
                    part[-1] &= (1 << end_phase) - 1
                    yield bytes(part) + trail
                    return
                yield bytes(part)

        return Piece(len(lead) + end + 1 - start + len(trail), windows)


def _page_crcs(window: bytes) -> list[int]:
    view = memoryview(window)
    return [zlib.crc32(view[at : at + HISTORY]) for at in range(0, len(view), HISTORY)]
