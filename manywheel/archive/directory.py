"""A ZIP's central directory, refused where an installer could be led astray by it."""

from __future__ import annotations

import itertools
import os
import struct
from collections.abc import Iterator

from manywheel import limits
from manywheel.archive import zipformat as zf
from manywheel.archive.soundness import REBUILD, demand_soundness
from manywheel.archive.zipformat import Member
from manywheel.errors import InputError


def damaged(cause: str, member: str = "") -> InputError:
    return InputError.of("bad-archive", cause, file=member, fix=REBUILD)


def read_directory(descriptor: int) -> list[Member]:
    """The files in the order listed. Folder entries are left out: installers ignore them."""
    count, start, size = _locate(descriptor)
    limits.enforce("members", min(count, size // zf.CENTRAL_HEADER.size))
    limits.enforce("directory-size", size)
    entries = _entries(descriptor, count, start, size)
    listed = list(itertools.islice(entries, limits.value("members") + 1))
    limits.enforce("members", len(listed), at_least=len(listed) != count)
    members = [entry for entry in listed if not _is_folder(entry)]
    demand_soundness(members, start)
    return members


def stream_directory(descriptor: int) -> tuple[Iterator[Member], int]:
    """Every entry, unjudged and not kept, and where the directory starts."""
    count, start, size = _locate(descriptor)
    return _entries(descriptor, count, start, size), start


def _is_folder(entry: Member) -> bool:
    return entry.spelling.endswith(b"/") if entry.spelling else entry.name.endswith("/")


def _locate(descriptor: int) -> tuple[int, int, int]:
    """The directory's entry count, offset and size."""
    file_size = os.fstat(descriptor).st_size
    tail_start = max(0, file_size - zf.MAX_16 - zf.END.size - zf.END64_LOCATOR.size)
    tail = os.pread(descriptor, file_size - tail_start, tail_start)
    at = tail.rfind(zf.END_MAGIC, 0, max(0, len(tail) - zf.END.size + len(zf.END_MAGIC)))
    if at < 0:
        raise _without_directory(descriptor, file_size)
    *_, count, size, start, _ = zf.END.unpack_from(tail, at)
    end = tail_start + at
    locator = at - zf.END64_LOCATOR.size
    if locator >= 0 and tail.startswith(zf.END64_LOCATOR_MAGIC, locator):
        end = min(zf.END64_LOCATOR.unpack_from(tail, locator)[2], file_size)
        record = os.pread(descriptor, zf.END64.size, end)
        if len(record) < zf.END64.size or not record.startswith(zf.END64_MAGIC):
            raise damaged("the ZIP64 end record is damaged")
        *_, count, size, start = zf.END64.unpack(record)
    if start + size != end:
        raise damaged("the ZIP directory is not where the end record says: bytes were lost or added")
    return count, start, size


def _without_directory(descriptor: int, file_size: int) -> InputError:
    """Tell a file that never was a ZIP from one that was cut off, and find the member where it stops."""
    offset, name = 0, ""
    while len(header := os.pread(descriptor, zf.LOCAL_HEADER.size, offset)) == zf.LOCAL_HEADER.size:
        magic, *_, compressed_size, _, name_size, extra_size = zf.LOCAL_HEADER.unpack(header)
        if magic != zf.LOCAL_MAGIC:
            break
        name = _decode(os.pread(descriptor, name_size, offset + len(header)))
        offset += len(header) + name_size + extra_size + compressed_size
    if not name:
        return damaged("not a ZIP file" if file_size else "not a ZIP file: it is empty")
    return damaged(f"the file is cut off {'inside' if offset > file_size else 'after'} member {name}")


def _entries(descriptor: int, count: int, start: int, size: int) -> Iterator[Member]:
    try:
        yield from _parse(os.pread(descriptor, size, start), count)
    except struct.error:
        raise damaged("the ZIP directory is damaged") from None


def _parse(directory: bytes, count: int) -> Iterator[Member]:
    shared: dict[int, int] = {}  # one object for each value that most members have in common
    at = found = 0
    while at < len(directory):
        (
            magic, _, _, flags, method, timestamp, crc, compressed_size, size,
            name_size, extra_size, comment_size, _, _, attributes, offset,
        ) = zf.CENTRAL_HEADER.unpack_from(directory, at)  # fmt: skip
        if magic != zf.CENTRAL_MAGIC:
            raise damaged("the ZIP directory is damaged")
        at += zf.CENTRAL_HEADER.size + name_size
        raw_name = directory[at - name_size : at]
        name = _normalise(_decode(raw_name))
        if flags & zf.ENCRYPTED_FLAG:
            raise damaged("is encrypted", name)
        if zf.MAX_32 in (size, compressed_size, offset):
            extra = directory[at : at + extra_size]
            size, compressed_size, offset = _widen(extra, [size, compressed_size, offset])
        at += extra_size + comment_size
        mode = shared.setdefault(attributes >> 16, attributes >> 16)
        timestamp = shared.setdefault(timestamp, timestamp)
        spelling = None if raw_name == name.encode() else raw_name
        yield Member(name, method, crc, size, compressed_size, mode, timestamp, offset, spelling)
        found += 1
    # Some writers without ZIP64 let the count wrap around.
    if count not in (found, found & zf.MAX_16):
        raise damaged(f"the ZIP directory lists {found} members but should hold {count}")


def _widen(extra: bytes, fields: list[int]) -> list[int]:
    """Replace each saturated field with its value from the ZIP64 extra record."""
    at = 0
    while at < len(extra):
        kind, size = struct.unpack_from("<HH", extra, at)
        if kind == zf.ZIP64_EXTRA:
            wide = list(struct.unpack_from(f"<{fields.count(zf.MAX_32)}Q", extra[: at + 4 + size], at + 4))
            return [wide.pop(0) if field == zf.MAX_32 else field for field in fields]
        at += 4 + size
    return fields


def _decode(raw_name: bytes) -> str:
    # RECORD is UTF-8, so that is what a name means even if its writer forgot the flag.
    try:
        return raw_name.decode()
    except UnicodeDecodeError:
        return raw_name.decode("cp437")


def _normalise(name: str) -> str:
    if "./" not in name and "//" not in name and not name.endswith("/."):
        return name
    root = "/" if name.startswith("/") else ""
    return root + "/".join(part for part in name.split("/") if part not in ("", "."))
