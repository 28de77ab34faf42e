"""Read a ZIP's members in windows (chunks of bounded size), from any number of threads."""

from __future__ import annotations

import bisect
import glob
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from manywheel.errors import InputError
from manywheel.wheel.zip.deflate import (
    RAW_DEFLATE,
    START,
    Checkpoint,
    CheckpointRequest,
    inflate,
    native_library,
    zlib,
)
from manywheel.wheel.zip.directory import LOCAL_HEADER, LOCAL_MAGIC, STORED, Member, damaged, read_directory

_COMPRESSED_WINDOW = 512 << 10
PLAIN_WINDOW = 1 << 20  # "plain" means uncompressed, here and in the rest of this package
_USUAL_EXTRA = 64  # bytes of extra fields in a local header

_MOST_CHECKPOINTS = 64
_SEEKING_WINDOW = 256 << 10
_SMALLEST_BLOCK = 512  # block starts that are closer together are not worth their memory
_Window = tuple[int, bytes]


class MemberReader:
    """Reads members from an open ZIP. It needs no directory, so the ZIP may still be being written."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, member: Member) -> bytes:
        """Return a member's whole content, checked against its size and CRC."""
        return b"".join(self.stream(member))

    def read_each(self, members: Iterable[Member]) -> Iterator[bytes]:
        """Yield each member's content. This is much faster than `read` for small members in file order."""
        for member, stored in self.compressed_each(members):
            content = None if stored is None else _inflate_at_once(member, stored)
            yield self.read(member) if content is None else content

    def stream(self, member: Member, request: CheckpointRequest | None = None) -> Iterator[bytes]:
        """Yield a member's content in windows, and check its size and CRC."""
        crc = size = 0
        for window in self.resume(member, START, PLAIN_WINDOW, request):
            size += len(window)
            if size > member.size:
                raise damaged(f"holds more than the {member.size} bytes that the ZIP declares", member.name)
            crc = zlib.crc32(window, crc)
            yield window
        if size < member.size:
            raise damaged(f"holds {size} bytes, but the ZIP declares {member.size}", member.name)
        if crc != member.crc:
            raise damaged("has a bad CRC", member.name)

    def resume(
        self, member: Member, start: Checkpoint, window: int, request: CheckpointRequest | None
    ) -> Iterator[bytes]:
        """Yield a member's content from a checkpoint onward, without checking its CRC.

        `request` is ignored if zlib's C functions are unavailable.
        """
        compressed = self.compressed(member, start.bit_offset // 8, min(window // 2, _COMPRESSED_WINDOW))
        try:
            if member.method == STORED:
                yield from compressed
            elif library := native_library():
                yield from inflate(library, compressed, start, min(window, member.size + 1), request)
            else:
                yield from _inflate(compressed, window)
        except zlib.error as problem:
            raise damaged(f"cannot be inflated ({problem})", member.name) from None
        except EOFError:
            raise damaged("its compressed data does not end where the ZIP says", member.name) from None

    def compressed(self, member: Member, skip: int = 0, window: int = _COMPRESSED_WINDOW) -> Iterator[bytes]:
        """Yield a member's bytes as they are stored in the ZIP, leaving out the first `skip`."""
        header = os.pread(self._descriptor, LOCAL_HEADER.size + len(member.raw_name), member.offset)
        start = member.offset + _data_start(member, header, 0)
        end = start + member.compressed_size
        for at in range(start + skip, end, window):
            if len(part := os.pread(self._descriptor, min(window, end - at), at)) < min(window, end - at):
                raise damaged("is cut off by the end of the ZIP file", member.name)
            yield part

    def compressed_each(self, members: Iterable[Member]) -> Iterator[tuple[Member, bytes | None]]:
        """Yield each member with its stored bytes, reading several adjacent members in one system call.

        A member that does not fit in that read is yielded with None in place of its bytes.
        """
        for run in _neighbours(members):
            base = run[0].offset
            span = os.pread(self._descriptor, min(_reach(run[-1]) - base, _COMPRESSED_WINDOW), base)
            for member in run:
                start = _data_start(member, span, member.offset - base)
                end = start + member.compressed_size
                yield member, span[start:end] if end <= len(span) else None


class ZipReader(MemberReader):
    """A ZIP file on disk, opened and with its directory validated. Use it in a `with` statement."""

    def __init__(self, path: Path) -> None:
        self.path = path
        super().__init__(open_input(path))
        try:
            self._opened_as = os.fstat(self._descriptor)
            self.members = read_directory(self._descriptor)
        except BaseException:
            os.close(self._descriptor)
            raise

    def __enter__(self) -> ZipReader:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    @property
    def size(self) -> int:
        """The size of the ZIP file when it was opened."""
        return self._opened_as.st_size

    def has_changed(self) -> bool:
        """Return whether the file has been written to since it was opened."""
        now = os.fstat(self._descriptor)
        return (now.st_size, now.st_mtime_ns) != (self.size, self._opened_as.st_mtime_ns)


class MemberView:
    """Random access to a compressed member, as a `ByteSource`.

    Before calling `read`, either pass the checkpoints from an earlier pass or run `stream` to its end. An ELF
    file's tables lie at its two ends, so the first `kept` bytes and the most recently read `kept` bytes are
    cached.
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
        """Yield the whole member, recording checkpoints on the way."""
        spacing = max(PLAIN_WINDOW, self.size // _MOST_CHECKPOINTS)
        offset = 0
        for window in self.reader.stream(
            self.member, CheckpointRequest(spacing, True, self.checkpoints.append)
        ):
            self._keep(offset, window)
            offset += len(window)
            yield window

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end of the member."""
        end = min(offset + size, self.size)
        pieces = []
        while offset < end:
            start, window = self._window_at(offset)
            pieces.append(memoryview(window)[offset - start : end - start])
            offset = start + len(window)
        return b"".join(pieces)

    def blocks_within(self, start: int, end: int) -> list[Checkpoint]:
        """Return the first and last deflate block starts in this range, and any known ones between them."""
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
            starts = self._block_starts  # capturing `self` would make a cycle, and delay freeing the cache
            request = CheckpointRequest(
                _SMALLEST_BLOCK, False, lambda at: starts.setdefault(at.plain_offset, at.bit_offset)
            )
            self._cursor = self.reader.resume(self.member, nearest, _SEEKING_WINDOW, request)
            self._cursor_offset = nearest.plain_offset
        for window in self._cursor:
            start = self._cursor_offset
            self._keep(start, window)
            self._cursor_offset += len(window)
            if offset < self._cursor_offset:
                return start, window
        raise damaged("became shorter while it was being read", self.member.name)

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


def open_input(path: Path) -> int:
    """Open a file that the user has named, and return its descriptor. Raise InputError if that fails."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # never wait on a pipe
    except OSError as problem:
        if isinstance(problem, FileNotFoundError) and glob.has_magic(
            str(path)
        ):  # the shell passed it on as it is
            cause = f"{path.parent}/ has no {'wheel' if path.name == '*.whl' else 'file that matches'}"
            cause += (
                "" if path.parent.is_dir() or glob.has_magic(str(path.parent)) else ", and does not exist"
            )
            raise InputError.of(
                "unreadable-input", cause, fix="build first, or name the right folder"
            ) from None
        raise InputError.of("unreadable-input", f"cannot be read: {problem.strerror}") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise InputError.of("unreadable-input", "is not a file", fix="name the .whl files themselves")
    return descriptor


def thin_checkpoints(checkpoints: Sequence[Checkpoint], spacing: int) -> tuple[Checkpoint, ...]:
    """Return only those checkpoints that are at least `spacing` bytes apart, to save memory."""
    kept = [checkpoints[0]]
    for point in checkpoints:
        if point.plain_offset >= kept[-1].plain_offset + spacing:
            kept.append(point)
    return tuple(kept)


def _data_start(member: Member, span: bytes, at: int) -> int:
    """Return where a member's data starts in `span`, given that its local header is at `at`."""
    name_at = at + LOCAL_HEADER.size
    if not (span.startswith(LOCAL_MAGIC, at) and span.startswith(member.raw_name, name_at)):
        raise damaged("its local header does not match the ZIP directory", member.name)
    name_size, extra_size = LOCAL_HEADER.unpack_from(span, at)[-2:]
    return int(name_at + name_size + extra_size)


def _reach(member: Member) -> int:
    """Estimate the offset at which a member ends."""
    return member.offset + LOCAL_HEADER.size + len(member.raw_name) + _USUAL_EXTRA + member.compressed_size


def _neighbours(members: Iterable[Member]) -> Iterator[list[Member]]:
    """Group consecutive members that one read can cover."""
    run: list[Member] = []
    for member in members:
        if run and not (
            run[-1].offset < member.offset and _reach(member) - run[0].offset <= _COMPRESSED_WINDOW
        ):
            yield run
            run = []
        run.append(member)
    if run:
        yield run


def _inflate_at_once(member: Member, stored: bytes) -> bytes | None:
    """Inflate a small member in one call. Return None if it is damaged, so that `read` can report how."""
    content = stored
    if member.method != STORED:
        inflater = zlib.decompressobj(RAW_DEFLATE)
        try:
            content = inflater.decompress(stored, member.size + 1)
        except zlib.error:
            return None
        if not inflater.eof or inflater.unused_data:
            return None
    return content if len(content) == member.size and zlib.crc32(content) == member.crc else None


def _inflate(compressed: Iterable[bytes], window: int) -> Iterator[bytes]:
    """Inflate through Python's zlib interface, which can neither record checkpoints nor start at one."""
    inflater = zlib.decompressobj(RAW_DEFLATE)
    for part in compressed:
        if inflater.eof:
            raise EOFError
        pending = part
        while not inflater.eof:
            yield (inflated := inflater.decompress(pending, window))
            pending = inflater.unconsumed_tail
            if not pending and len(inflated) < window:
                break
    if not inflater.eof or inflater.unused_data:
        raise EOFError
