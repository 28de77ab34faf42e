"""Random access to a compressed member, after the one pass that checks it."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Iterator

from manywheel.archive.reader import PLAIN_WINDOW, Checkpoint, ZipReader
from manywheel.archive.zipformat import STORED, Member

# A binary's tables lie at its two ends, so these are kept as they pass.
_KEPT_AT_START = 4 * PLAIN_WINDOW
_WINDOWS_KEPT_AT_END = 3


class MemberView:
    """Run `stream` to its end, then `read` anywhere. What was not kept is inflated from a checkpoint."""

    def __init__(self, reader: ZipReader, member: Member) -> None:
        self.size = member.size
        self._reader = reader
        self._member = member
        self._checkpoints = [Checkpoint(0, 0, None)]
        self._head = bytearray()
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=_WINDOWS_KEPT_AT_END)
        self._cursor: Iterator[bytes] = iter(())
        self._cursor_offset = member.size

    def stream(self) -> Iterator[bytes]:
        offset = 0
        for window in self._reader.stream(self._member, self._checkpoints):
            if offset < _KEPT_AT_START:
                self._head += window
            self._recent.append((offset, window))
            offset += len(window)
            yield window

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only at the end of the member."""
        end = min(offset + size, self.size)
        pieces = []
        while offset < end:
            start, window = self._window_at(offset)
            pieces.append(memoryview(window)[offset - start : end - start])
            offset = start + len(window)
        return b"".join(pieces)

    def _window_at(self, offset: int) -> tuple[int, bytes | bytearray]:
        if offset < len(self._head):
            return 0, self._head
        for start, window in self._recent:
            if start <= offset < start + len(window):
                return start, window
        nearest = self._checkpoint_before(offset)
        if not nearest.plain_offset <= self._cursor_offset <= offset:
            self._cursor = self._reader.resume(self._member, nearest)
            self._cursor_offset = nearest.plain_offset
        while self._cursor_offset <= offset:
            window = next(self._cursor)
            self._recent.append((self._cursor_offset, window))
            self._cursor_offset += len(window)
        return self._recent[-1]

    def _checkpoint_before(self, offset: int) -> Checkpoint:
        if self._member.method == STORED:
            return Checkpoint(offset, offset, None)
        after = bisect.bisect_right(self._checkpoints, offset, key=lambda point: point.plain_offset)
        return self._checkpoints[after - 1]
