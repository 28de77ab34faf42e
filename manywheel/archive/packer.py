"""Compressing new and changed members on all cores, to bytes that do not depend on the core count."""

from __future__ import annotations

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from manywheel.archive.codec import HISTORY, RAW_DEFLATE, zlib
from manywheel.archive.zipformat import DEFLATED, STORED

DEFAULT_LEVEL = 6
BLOCK = 1 << 20
_Extent = tuple[int, int]


class Packed(NamedTuple):
    """A member that is ready to be written."""

    method: int
    crc: int
    size: int
    compressed_size: int
    sha256: bytes
    compressed: Callable[[], Iterable[bytes]]


class Piece(NamedTuple):
    """Part of a deflate stream, in whole blocks and whole bytes."""

    size: int
    windows: Callable[[], Iterable[bytes]]


class Packer:
    """Holds its results in one nameless file until the wheel is written. `pack` is thread-safe."""

    def __init__(self, level: int, threads: int, scratch: Path) -> None:
        self._level = level
        self._spool = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (closed on exit)
        self._spool_lock = threading.Lock()
        self._pool = ThreadPoolExecutor(threads)
        self._blocks_in_flight = threading.Semaphore(2 * threads)

    def __enter__(self) -> Packer:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        self._spool.close()

    def pack(self, windows: Iterable[bytes]) -> Packed:
        digest = hashlib.sha256()
        crc = size = 0

        def measured() -> Iterator[bytes]:
            nonlocal crc, size
            for window in windows:
                digest.update(window)
                crc, size = zlib.crc32(window, crc), size + len(window)
                yield window

        piece = self.compress(measured(), b"", True)
        return self.joined([piece], crc, size, digest.digest())

    def compress(self, windows: Iterable[bytes], history: bytes, ends_stream: bool) -> Piece:
        """`history` is the plain text just before these bytes."""
        queued: list[Future[_Extent]] = []
        for block, is_last in _blocks(windows):
            if is_last:
                last = self._spool_block(block, history, ends_stream)
            else:
                self._blocks_in_flight.acquire()
                queued.append(self._pool.submit(self._spool_block, block, history, False))
                queued[-1].add_done_callback(lambda _: self._blocks_in_flight.release())
                history = block[-HISTORY:]
        extents = [*(future.result() for future in queued), last]
        return Piece(
            sum(length for _, length in extents),
            lambda: (os.pread(self._spool.fileno(), length, offset) for offset, length in extents),
        )

    def joined(self, pieces: list[Piece], crc: int, size: int, sha256: bytes) -> Packed:
        def windows() -> Iterator[bytes]:
            return (window for piece in pieces for window in piece.windows())

        method = DEFLATED if self._level else STORED
        return Packed(method, crc, size, sum(piece.size for piece in pieces), sha256, windows)

    def _spool_block(self, block: bytes, history: bytes, is_last: bool) -> _Extent:
        if self._level:
            # A sync flush ends on a byte, so blocks join into one stream; the history keeps the ratio.
            deflater = zlib.compressobj(self._level, zlib.DEFLATED, RAW_DEFLATE, zdict=history)
            block = deflater.compress(block) + deflater.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)
        with self._spool_lock:
            offset = self._spool.tell()
            self._spool.write(block)
            self._spool.flush()
        return offset, len(block)


def _blocks(windows: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Cut at fixed offsets, however the bytes arrive. The last block is marked, and may be empty."""
    held = b""
    for window in windows:
        held += window
        whole = max(0, len(held) - 1) // BLOCK * BLOCK
        for at in range(0, whole, BLOCK):
            yield held[at : at + BLOCK], False
        held = held[whole:]
    yield held, True


def file_windows(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while window := file.read(BLOCK):
            yield window
