"""Writing a ZIP from members that are already compressed."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from manywheel.archive import zipformat as zf
from manywheel.archive.packer import Packed

_MADE_ON_UNIX = 3 << 8
_PLAIN_VERSION = 20
_ZIP64_VERSION = 45


class ZipWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0
        self._directory: list[bytes] = []

    def add(self, name: str, packed: Packed, permissions: int, timestamp: int) -> None:
        raw_name = name.encode()
        sizes = [packed.compressed_size, packed.size]
        # Both sizes widen together, and alike in both headers: strict readers compare them.
        wide = sizes[::-1] if max(sizes) >= zf.MAX_32 else []
        wide_central = [*wide, self._offset] if self._offset >= zf.MAX_32 else wide
        version = _ZIP64_VERSION if wide_central else _PLAIN_VERSION
        flags = 0 if raw_name.isascii() else zf.UTF8_FLAG
        shared = (version, flags, packed.method, timestamp, packed.crc, *([zf.MAX_32] * 2 if wide else sizes))

        extra = _zip64_extra(wide_central)
        attributes = (stat.S_IFREG | permissions) << 16
        place = (len(raw_name), len(extra), 0, 0, 0, attributes, min(self._offset, zf.MAX_32))
        header = zf.CENTRAL_HEADER.pack(zf.CENTRAL_MAGIC, _MADE_ON_UNIX | version, *shared, *place)
        self._directory.append(header + raw_name + extra)

        extra = _zip64_extra(wide)
        self._write(
            zf.LOCAL_HEADER.pack(zf.LOCAL_MAGIC, *shared, len(raw_name), len(extra)) + raw_name + extra
        )
        for window in packed.compressed():
            self._write(window)

    def finish(self) -> None:
        start, count = self._offset, len(self._directory)
        self._write(b"".join(self._directory))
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

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._offset += len(data)


def _zip64_extra(values: list[int]) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", zf.ZIP64_EXTRA, 8 * len(values), *values) if values else b""


@contextlib.contextmanager
def draft_in(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file that no `*.whl` matches. It is removed at the end unless the caller has renamed it."""
    path = folder / f".manywheel-{os.urandom(8).hex()}.part"
    try:
        with path.open("xb", buffering=1 << 20) as file:
            yield path, file
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
