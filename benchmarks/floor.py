"""Do the least work that any repair must: inflate and hash each member once, on all usable cores."""

from __future__ import annotations

import hashlib
import os
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile, ZipInfo

from manywheel.threads import usable_cores
from manywheel.wheel.zip.deflate import zlib

_WINDOW = 1 << 18


def hash_member(descriptor: int, info: ZipInfo) -> bytes:
    """Return the SHA-256 of one member of an open ZIP file."""
    name_and_extra = sum(struct.unpack("<HH", os.pread(descriptor, 4, info.header_offset + 26)))
    start = info.header_offset + 30 + name_and_extra
    end = start + info.compress_size
    digest, inflater = hashlib.sha256(), zlib.decompressobj(-15)
    for offset in range(start, end, _WINDOW):
        data = os.pread(descriptor, min(_WINDOW, end - offset), offset)
        digest.update(data if info.compress_type == ZIP_STORED else inflater.decompress(data))
    return digest.digest()


def hash_members(wheel: Path) -> dict[str, bytes]:
    """Return the SHA-256 of every member of a wheel, by name."""
    with wheel.open("rb") as file, ZipFile(file) as archive, ThreadPoolExecutor(usable_cores()) as pool:
        members = sorted(archive.infolist(), key=lambda info: -info.file_size)  # the largest sets the pace
        digests = pool.map(partial(hash_member, file.fileno()), members)
        return {info.filename: digest for info, digest in zip(members, digests, strict=True)}


if __name__ == "__main__":
    hash_members(Path(sys.argv[1]))
