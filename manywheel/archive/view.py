"""Random access to a compressed member, and to where its deflate blocks start."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Iterator, Sequence

from manywheel.archive.blocks import START, Checkpoint, Notes
from manywheel.archive.directory import damaged
from manywheel.archive.reader import PLAIN_WINDOW, MemberReader
from manywheel.archive.zipformat import STORED, Member

_MOST_CHECKPOINTS = 64
_SEEKING_WINDOW = 256 << 10
_SMALLEST_BLOCK = 512  # closer starts are not worth their memory
_Window = tuple[int, bytes]


class MemberView:
    """Give it the checkpoints of an earlier pass, or run `stream` to its end. Then `read` anywhere.

    A binary's tables lie at its two ends, so it keeps `kept` bytes from the start and as many of the latest.
    """

    def __init__(
        self, reader: MemberReader, member: Member, kept: int, checkpoints: Sequence[Checkpoint] = ()
    ) -> None:
        self.reader, self.member, self.size = reader, member, member.size
        self.checkpoints = list(checkpoints or [START])
        self._kept = kept
        self._head: list[_Window] = []
        self._recent: deque[_Window] = deque()
        self._block_starts = {point.plain_offset: point.bit_offset for point in self.checkpoints}
        self._cursor: Iterator[bytes] = iter(())
        self._cursor_offset = member.size

    def stream(self) -> Iterator[bytes]:
        spacing = max(PLAIN_WINDOW, self.size // _MOST_CHECKPOINTS)
        offset = 0
        for window in self.reader.stream(self.member, Notes(spacing, True, self.checkpoints.append)):
            self._keep(offset, window)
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

    def blocks_within(self, start: int, end: int) -> list[Checkpoint]:
        """Block starts from `start` to `end`: the first, the last, and those between that were seen."""
        starts = self._block_starts
        at = start
        while at < end:
            window_start, window = self._window_at(at)
            at = window_start + len(window)
            if any(start <= offset <= at for offset in starts):
                break
        self._window_at(end - 1)
        return [Checkpoint(offset, starts[offset]) for offset in sorted(starts) if start <= offset <= end]

    def _window_at(self, offset: int) -> _Window:
        for start, window in (*reversed(self._recent), *self._head):
            if start <= offset < start + len(window):
                return start, window
        nearest = self._checkpoint_before(offset)
        if not nearest.plain_offset <= self._cursor_offset <= offset:
            starts = self._block_starts  # not `self`: in a cycle, our windows would wait for the collector
            notes = Notes(
                _SMALLEST_BLOCK, False, lambda at: starts.setdefault(at.plain_offset, at.bit_offset)
            )
            self._cursor = self.reader.resume(self.member, nearest, _SEEKING_WINDOW, notes)
            self._cursor_offset = nearest.plain_offset
        for window in self._cursor:
            start = self._cursor_offset
            self._keep(start, window)
            self._cursor_offset += len(window)
            if offset < self._cursor_offset:
                return start, window
        raise damaged("is shorter than it was a moment ago", self.member.name)

    def _keep(self, offset: int, window: bytes) -> None:
        if offset < self._kept and sum(len(old) for _, old in self._head) < self._kept:
            self._head.append((offset, window))
            return
        self._recent.append((offset, window))
        while sum(len(old) for _, old in self._recent) - len(self._recent[0][1]) >= self._kept:
            self._recent.popleft()

    def _checkpoint_before(self, offset: int) -> Checkpoint:
        if self.member.method == STORED:
            return Checkpoint(offset, 8 * offset)
        after = bisect.bisect_right(self.checkpoints, offset, key=lambda point: point.plain_offset)
        return self.checkpoints[after - 1]


def thinned(checkpoints: Sequence[Checkpoint], spacing: int) -> tuple[Checkpoint, ...]:
    kept = [checkpoints[0]]
    for point in checkpoints:
        if point.plain_offset >= kept[-1].plain_offset + spacing:
            kept.append(point)
    return tuple(kept)
