"""Reading members in bounded windows, from any number of threads."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from manywheel.archive import zipformat as zf
from manywheel.archive.codec import RAW_DEFLATE, zlib
from manywheel.archive.directory import damaged, read_directory
from manywheel.archive.zipformat import Member
from manywheel.errors import InputError

if TYPE_CHECKING:
    from zlib import _Decompress

_COMPRESSED_WINDOW = 256 << 10
PLAIN_WINDOW = 2 << 20


class Checkpoint(NamedTuple):
    """A place inside a member from which inflating can resume."""

    plain_offset: int
    compressed_offset: int
    state: _Decompress | None


_START = Checkpoint(0, 0, None)


class ZipReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # never wait on a pipe
        except OSError as problem:
            raise InputError.of("unreadable-input", f"cannot be read: {problem.strerror}") from None
        try:
            self._opened_as = os.fstat(self._descriptor)
            if not stat.S_ISREG(self._opened_as.st_mode):
                raise InputError.of("unreadable-input", "is not a file", fix="name the .whl files themselves")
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
        return self._opened_as.st_size

    def has_changed(self) -> bool:
        now = os.fstat(self._descriptor)
        return (now.st_size, now.st_mtime_ns) != (self.size, self._opened_as.st_mtime_ns)

    def read(self, member: Member) -> bytes:
        return b"".join(self.stream(member))

    def stream(self, member: Member, checkpoints: list[Checkpoint] | None = None) -> Iterator[bytes]:
        """The whole member, checked against its size and CRC. Fills `checkpoints` if given."""
        crc = size = 0
        for window in self.resume(member, _START, checkpoints):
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
        self, member: Member, start: Checkpoint, checkpoints: list[Checkpoint] | None = None
    ) -> Iterator[bytes]:
        """The member from a checkpoint onward, unchecked."""
        plain, compressed, state = start
        windows = self.compressed(member, compressed)
        if member.method == zf.STORED:
            yield from windows
            return
        inflater = state.copy() if state else zlib.decompressobj(RAW_DEFLATE)
        spacing = max(PLAIN_WINDOW, member.size >> 8)
        due = plain + spacing
        for window in windows:
            compressed += len(window)
            pending = window
            while not inflater.eof:
                try:
                    inflated = inflater.decompress(pending, PLAIN_WINDOW)
                except zlib.error as problem:
                    raise damaged(f"cannot be inflated ({problem})", member.name) from None
                plain += len(inflated)
                pending = inflater.unconsumed_tail
                yield inflated
                if not pending and len(inflated) < PLAIN_WINDOW:
                    break
            if inflater.eof:
                break
            if checkpoints is not None and plain >= due:
                checkpoints.append(Checkpoint(plain, compressed, inflater.copy()))
                due = plain + spacing
        if not inflater.eof or inflater.unused_data or compressed < member.compressed_size:
            raise damaged("its compressed data does not end where the ZIP says", member.name)

    def compressed(self, member: Member, skip: int = 0) -> Iterator[bytes]:
        """The member's bytes as they are stored."""
        header = os.pread(self._descriptor, zf.LOCAL_HEADER.size + len(member.raw_name), member.offset)
        if not header.startswith(zf.LOCAL_MAGIC) or header[zf.LOCAL_HEADER.size :] != member.raw_name:
            raise damaged("its header does not match the ZIP directory", member.name)
        *_, name_size, extra_size = zf.LOCAL_HEADER.unpack_from(header)
        start = member.offset + zf.LOCAL_HEADER.size + name_size + extra_size
        end = start + member.compressed_size
        for at in range(start + skip, end, _COMPRESSED_WINDOW):
            yield os.pread(self._descriptor, min(_COMPRESSED_WINDOW, end - at), at)
