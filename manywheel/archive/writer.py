"""Writing a ZIP from members that are already compressed."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from manywheel.archive import zipformat as zf
from manywheel.archive.zipformat import Member

_MADE_ON_UNIX = 3 << 8
_PLAIN_VERSION = 20
_ZIP64_VERSION = 45
_WIDE_FROM = 3 << 30  # a header is laid out before its data is compressed, which can make the data longer


class Packed(NamedTuple):
    """A member that may still be compressed as it is written."""

    method: int
    size: int
    compressed: Iterable[bytes]
    crc: Callable[[], int]  # known once `compressed` has run to its end


class ZipWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0
        self._directory = bytearray()
        self.fingerprints = array("q")  # of each Member: a list of them is large, in a wheel of 100,000

    def copy(
        self, name: str, like: Member, compressed: Iterable[bytes], permissions: int, timestamp: int
    ) -> None:
        """`like` gives the method, the CRC and the sizes."""
        mode = stat.S_IFREG | permissions
        member = Member(
            name, like.method, like.crc, like.size, like.compressed_size, mode, timestamp, self._offset
        )
        local, central = _headers(member)
        self._write(local)
        for window in compressed:
            self._write(window)
        self._directory += central
        self.fingerprints.append(hash(member))

    def add(self, name: str, packed: Packed, permissions: int, timestamp: int) -> Member:
        """The member can be read from the file once this returns."""
        mode = stat.S_IFREG | permissions
        member = Member(name, packed.method, 0, packed.size, 0, mode, timestamp, self._offset)
        self._write(_headers(member)[0])
        start = self._offset
        for window in packed.compressed:
            self._write(window)
        member = member._replace(crc=packed.crc(), compressed_size=self._offset - start)
        local, central = _headers(member)
        self._file.flush()
        os.pwrite(self._file.fileno(), local, member.offset)
        self._directory += central
        self.fingerprints.append(hash(member))
        return member

    def finish(self) -> None:
        start, count = self._offset, len(self.fingerprints)
        self._write(self._directory)
        end = self._offset
        size = end - start
        if count >= zf.MAX_16 or max(start, size) >= zf.MAX_32:
            versions = (_MADE_ON_UNIX | _ZIP64_VERSION, _ZIP64_VERSION)
            self._write(
                zf.END64.pack(zf.END64_MAGIC, zf.END64.size - 12, *versions, 0, 0, count, count, size, start)
            )
            self._write(zf.END64_LOCATOR.pack(zf.END64_LOCATOR_MAGIC, 0, end, 1))
        count = min(count, zf.MAX_16)
        self._write(
            zf.END.pack(zf.END_MAGIC, 0, 0, count, count, min(size, zf.MAX_32), min(start, zf.MAX_32), 0)
        )
        self._file.flush()

    def _write(self, data: bytes | bytearray) -> None:
        self._file.write(data)
        self._offset += len(data)


def _headers(member: Member) -> tuple[bytes, bytes]:
    """The local and the central one."""
    name, method, crc, size, compressed_size, mode, timestamp, offset, _ = member
    raw_name = name.encode()
    flags = 0 if raw_name.isascii() else zf.UTF8_FLAG
    version, local_extra, central_extra = _PLAIN_VERSION, b"", b""
    is_wide = size >= _WIDE_FROM or compressed_size >= zf.MAX_32
    if is_wide or offset >= zf.MAX_32:
        # Both sizes widen together, and alike in both headers: strict readers compare them.
        sizes = [size, compressed_size] if is_wide else []
        version, local_extra = _ZIP64_VERSION, _zip64_extra(sizes)
        central_extra = _zip64_extra([*sizes, offset] if offset >= zf.MAX_32 else sizes)
        offset = min(offset, zf.MAX_32)
        if is_wide:
            size = compressed_size = zf.MAX_32
    shared = (version, flags, method, timestamp, crc, compressed_size, size, len(raw_name))
    local = zf.LOCAL_HEADER.pack(zf.LOCAL_MAGIC, *shared, len(local_extra))
    place = (len(central_extra), 0, 0, 0, mode << 16, offset)
    central = zf.CENTRAL_HEADER.pack(zf.CENTRAL_MAGIC, _MADE_ON_UNIX | version, *shared, *place)
    return local + raw_name + local_extra, central + raw_name + central_extra


def _zip64_extra(values: list[int]) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", zf.ZIP64_EXTRA, 8 * len(values), *values) if values else b""


@contextlib.contextmanager
def draft_in(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file that no `*.whl` matches. It is removed at the end unless the caller has renamed it."""
    path = folder / f".manywheel-{os.urandom(8).hex()}.part"
    try:
        with path.open("x+b", buffering=1 << 20) as file:
            yield path, file
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
