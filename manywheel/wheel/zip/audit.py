"""Find ZIP irregularities that pip tolerates, but that make PyPI or uv reject a wheel.

An installer that streams the file sees only the local headers, so they must agree with the central directory.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from manywheel.wheel.zip.directory import (
    CENTRAL_MAGIC,
    DEFLATED,
    END,
    END_MAGIC,
    LOCAL_HEADER,
    LOCAL_MAGIC,
    MAX_16,
    MAX_32,
    UTF8_FLAG,
)
from manywheel.wheel.zip.reader import ZipReader

_HAS_DESCRIPTOR = 0x8
_DESCRIPTOR_SIZES = (16, 24, 12, 20)


def oddities(reader: ZipReader) -> Iterator[tuple[str, str]]:
    """Yield each irregularity as a member name and a description. The name is "" for the whole archive."""
    with reader.path.open("rb", buffering=0) as file:
        descriptor = file.fileno()
        at = 0
        for member in sorted(reader.members, key=lambda member: member.offset):
            if at != member.offset and _past_folders(descriptor, at) != member.offset:
                yield member.name, "follows bytes that the ZIP directory does not account for"
            header = _local_header(descriptor, member.offset)
            if header is None:
                return  # reading the member reports it
            flags, method, crc, sizes, data_at = header
            is_deferred = flags & _HAS_DESCRIPTOR
            is_same = crc == member.crc and sizes in (
                (member.compressed_size, member.size),
                (MAX_32, MAX_32),
            )
            if method != member.method or not (is_same or is_deferred):
                yield (
                    member.name,
                    "its local header and the ZIP directory disagree on its size, CRC or method",
                )
            if member.stops_pip:
                yield member.name, "has a version or an extra field in the ZIP directory that pip refuses"
            if not flags & UTF8_FLAG and not member.raw_name.isascii():
                yield (
                    member.name,
                    "has a name that is not marked as UTF-8, so installers garble it or refuse it",
                )
            at = data_at + member.compressed_size
            at += _descriptor_size(descriptor, at) if is_deferred else 0
        if os.pread(descriptor, 4, _past_folders(descriptor, at)) != CENTRAL_MAGIC:
            yield "", "has bytes before its ZIP directory that the directory does not account for"
        tail = os.pread(descriptor, MAX_16 + END.size, max(0, reader.size - MAX_16 - END.size))
        end = tail.rfind(END_MAGIC, 0, len(tail) - END.size + len(END_MAGIC))
        if end >= 0 and end + END.size + END.unpack_from(tail, end)[-1] != len(tail):
            yield "", "has bytes after the end of its ZIP directory"


def refused_by_pypi(reader: ZipReader) -> Iterator[tuple[str, str]]:
    """Yield each member that installers accept and PyPI does not, with the reason."""
    import zipfile  # slow to import

    try:
        with zipfile.ZipFile(reader.path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as problem:
        yield "", f"Python cannot open the archive: {problem}"
        return
    for member in members:
        if member.flag_bits & _HAS_DESCRIPTOR:
            yield member.filename, "the archive has data descriptors, as one that is written to a pipe does"
        if member.comment:
            yield member.filename, "a member of the archive has a comment"
        if re.search(r"[\x00-\x1f\x7f]", member.orig_filename):
            yield member.filename, "a member's name has a control character"


def _local_header(descriptor: int, at: int) -> tuple[int, int, int, tuple[int, int], int] | None:
    """Return a local header's flags, method, CRC, two sizes and data offset, or None if there is none."""
    raw = os.pread(descriptor, LOCAL_HEADER.size, at)
    if len(raw) < LOCAL_HEADER.size or not raw.startswith(LOCAL_MAGIC):
        return None
    _, _, flags, method, _, crc, compressed_size, size, name_size, extra_size = LOCAL_HEADER.unpack(raw)
    return flags, method, crc, (compressed_size, size), at + len(raw) + name_size + extra_size


def _past_folders(descriptor: int, at: int) -> int:
    """Return the offset after any folder entries at `at`, which are harmless and not listed as members."""
    while (header := _local_header(descriptor, at)) and not header[3][1]:
        name_size = LOCAL_HEADER.unpack(os.pread(descriptor, LOCAL_HEADER.size, at))[-2]
        if os.pread(descriptor, 1, at + LOCAL_HEADER.size + name_size - 1) != b"/":
            break
        at = header[4] + header[3][0]
        if header[0] & _HAS_DESCRIPTOR:
            at += 2 * (header[1] == DEFLATED and not header[3][0])  # an empty deflate stream
            at += _descriptor_size(descriptor, at)
    return at


def _descriptor_size(descriptor: int, at: int) -> int:
    """Return the size of the data descriptor at `at`.

    Its signature is optional and its fields have two widths, so the next header shows where it ends.
    """
    starts = (LOCAL_MAGIC, CENTRAL_MAGIC)
    return next((size for size in _DESCRIPTOR_SIZES if os.pread(descriptor, 4, at + size) in starts), 0)
