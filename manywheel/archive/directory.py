"""A ZIP's central directory, refused where an installer could be led astray by it."""

from __future__ import annotations

import itertools
import os
import struct
from collections.abc import Iterable

from manywheel import limits
from manywheel.archive import zipformat as zf
from manywheel.archive.zipformat import Member
from manywheel.errors import InputError
from manywheel.findings import Finding, error

REBUILD = "build or download the wheel again"
_LONGEST_PATH = 4095  # Linux opens no longer one
_BEST_DEFLATE_RATIO = 1032  # 258 bytes from two bits
_RECORD_ROW = 200  # all of a row but its name, with the longest hash


def damaged(cause: str, member: str = "") -> InputError:
    return InputError.of("bad-archive", cause, file=member, fix=REBUILD)


def read_directory(descriptor: int) -> list[Member]:
    """The files in the order listed. Folder entries are left out: installers ignore them."""
    count, start, size = _locate(descriptor)
    limits.enforce("members", min(count, size // zf.CENTRAL_HEADER.size))
    limits.enforce("directory-size", size)
    try:
        entries = _parse(os.pread(descriptor, size, start), count)
    except struct.error:
        raise damaged("the ZIP directory is damaged") from None
    members = [entry for entry in entries if not _is_folder(entry)]
    _enforce_name_limits(members)
    problems = [*_name_problems(members), *_storage_problems(members, start)]
    if problems:
        raise InputError(*problems)
    _enforce_size_limits(members, start)
    return members


def _is_folder(entry: Member) -> bool:
    return entry.spelling.endswith(b"/") if entry.spelling else entry.name.endswith("/")


def _enforce_name_limits(members: list[Member]) -> None:
    if deepest := max(members, key=lambda member: member.name.count("/"), default=None):
        limits.enforce("folder-depth", deepest.name.count("/"), deepest.name[:200])


def _enforce_size_limits(members: list[Member], stored_size: int) -> None:
    """On the declared sizes: reading a member stops as soon as it passes its own."""
    unpacked_size = sum(member.size for member in members)
    limits.enforce("unpacked-size", unpacked_size)
    if unpacked_size > limits.RATIO_APPLIES_ABOVE:
        limits.enforce("expansion-ratio", unpacked_size // stored_size)
    true_record = sum(len(member.name) + _RECORD_ROW for member in members)
    for member in members:
        if member.name.count("/") == 1:
            if member.name.endswith((".dist-info/METADATA", ".dist-info/WHEEL")):
                limits.enforce("metadata-size", member.size, member.name)
            elif member.name.endswith(".dist-info/RECORD"):
                limits.enforce("metadata-size", member.size, member.name, allowance=true_record)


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


def _parse(directory: bytes, count: int) -> list[Member]:
    members: list[Member] = []
    shared: dict[int, int] = {}  # one object for each value that most members have in common
    at = 0
    most = limits.value("members")
    while at < len(directory) and len(members) <= most:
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
        members.append(Member(name, method, crc, size, compressed_size, mode, timestamp, offset, spelling))
    limits.enforce("members", len(members), at_least=at < len(directory))
    # Some writers without ZIP64 let the count wrap around.
    if count not in (len(members), len(members) & zf.MAX_16):
        raise damaged(f"the ZIP directory lists {len(members)} members but should hold {count}")
    return members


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


def _name_problems(members: list[Member]) -> list[Finding]:
    causes = []
    files: set[str] = set()
    for name in (member.name for member in members):
        if name.startswith("/") or (".." in name and ".." in name.replace("\\", "/").split("/")):
            causes.append((name, "would be installed outside the environment"))
        elif name in ("", ".") or "\0" in name:
            causes.append((name, "is not a legal file name"))
        elif len(name) > _LONGEST_PATH:
            causes.append((name[:200], f"starts a name of {len(name)} characters, which Linux cannot open"))
            continue
        elif name in files:
            causes.append((name, "is in the wheel twice, and installers disagree on which copy wins"))
        files.add(name)
    causes += [(name, "is both a file and a folder") for name in sorted(files & parent_folders(files))]
    return [error("bad-member-name", cause, file=name, fix="correct the build") for name, cause in causes]


def parent_folders(paths: Iterable[str]) -> set[str]:
    """Every folder above any of the paths."""
    folders: set[str] = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def _storage_problems(members: list[Member], directory_start: int) -> list[Finding]:
    causes = [
        (member.name, f"uses compression method {member.method}; wheels are stored or deflated")
        for member in members
        if member.method not in (zf.STORED, zf.DEFLATED)
    ]
    causes += [
        (member.name, f"declares {member.size} bytes, which its {member.compressed_size} cannot unpack to")
        for member in members
        if (member.method == zf.STORED and member.size > member.compressed_size)
        or (member.method == zf.DEFLATED and member.size > _BEST_DEFLATE_RATIO * member.compressed_size)
    ]
    by_offset = sorted(members, key=lambda member: member.offset)
    ends = itertools.chain((member.offset for member in by_offset[1:]), [directory_start])
    for member, end in zip(by_offset, ends, strict=False):
        if member.offset + zf.LOCAL_HEADER.size + len(member.raw_name) + member.compressed_size > end:
            causes.append((member.name, "overlaps what follows it in the ZIP"))
    return [error("bad-archive", cause, file=name, fix=REBUILD) for name, cause in causes]
