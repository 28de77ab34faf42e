"""Compressing new and changed members on all cores, to bytes that do not depend on the core count."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path

from manywheel.archive.codec import HISTORY, RAW_DEFLATE, zlib
from manywheel.archive.zipformat import DEFLATED, STORED
from manywheel.cores import Workers

DEFAULT_LEVEL = 6
BLOCK = 1 << 20


class Tally:
    """The CRC and hash of the windows that have passed through `over`."""

    def __init__(self) -> None:
        self.crc = 0
        self._digest = hashlib.sha256()

    @property
    def sha256(self) -> bytes:
        return self._digest.digest()

    def over(self, windows: Iterable[bytes]) -> Iterator[bytes]:
        for window in windows:
            self._digest.update(window)
            self.crc = zlib.crc32(window, self.crc)
            yield window


class Packer:
    """`compress` may be called from any thread. Only a few blocks are in memory at a time."""

    def __init__(self, level: int, threads: int) -> None:
        self.method = DEFLATED if level else STORED
        self._level = level
        self._workers = Workers(threads)

    def __enter__(self) -> Packer:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.close()

    def compress(
        self, windows: Iterable[bytes], history: bytes = b"", ends_stream: bool = True
    ) -> Iterator[bytes]:
        """`history` is the plain text just before these bytes."""
        queued: deque[Future[bytes]] = deque()
        for block, is_last in _blocks(windows):
            if is_last:
                last = self._deflate(block, history, ends_stream)
                yield from (future.result() for future in queued)
                yield last
            else:
                queued.append(self._workers.submit(self._deflate, block, history, False))
                history = block[-HISTORY:]
                if len(queued) > self._workers.count:
                    yield queued.popleft().result()

    def _deflate(self, block: bytes, history: bytes, is_last: bool) -> bytes:
        if not self._level:
            return block
        # A sync flush ends on a byte, so blocks join into one stream; the history keeps the ratio.
        deflater = zlib.compressobj(self._level, zlib.DEFLATED, RAW_DEFLATE, zdict=history)
        return deflater.compress(block) + deflater.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)


def _blocks(windows: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Cut at fixed offsets, however the bytes arrive. The last block is marked, and may be empty."""
    held = b""
    for window in windows:
        if len(held) == BLOCK and window:
            yield held, False
            held = b""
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
