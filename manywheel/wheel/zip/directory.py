"""Read a ZIP's central directory, and reject members that are unsafe to install or too costly to read."""

from __future__ import annotations

import itertools
import os
import stat
import struct
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from manywheel import limits
from manywheel.errors import InputError
from manywheel.findings import Finding, error

LOCAL_HEADER = struct.Struct("<4sHHHIIIIHH")
CENTRAL_HEADER = struct.Struct("<4sHHHHIIIIHHHHHII")
END = struct.Struct("<4sHHHHIIH")
END64 = struct.Struct("<4sQHHIIQQQQ")
END64_LOCATOR = struct.Struct("<4sIQI")

LOCAL_MAGIC = b"PK\x03\x04"
CENTRAL_MAGIC = b"PK\x01\x02"
END_MAGIC = b"PK\x05\x06"
END64_MAGIC = b"PK\x06\x06"
END64_LOCATOR_MAGIC = b"PK\x06\x07"

STORED = 0
DEFLATED = 8
ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800
ZIP64_EXTRA = 1
MAX_16 = 0xFFFF
MAX_32 = 0xFFFFFFFF

_FIRST_DOS_SECOND = 315532800  # 1980
_LAST_DOS_SECOND = 4354819198  # 2107

_REBUILD = "build or download the wheel again"
_NEWEST_VERSION = 63  # of the ZIP format
_LONGEST_PATH = 4095  # Linux cannot open a longer path
_BEST_DEFLATE_RATIO = 1032  # 258 bytes from two bits
_RECORD_ROW = 200  # the longest RECORD row, not counting its path


class Member(NamedTuple):
    """One file's entry in the ZIP directory."""

    name: str
    method: int
    crc: int
    size: int
    compressed_size: int
    mode: int
    timestamp: int  # DOS date in the high half, DOS time in the low
    offset: int
    spelling: bytes | None = None  # the stored bytes of the name, if they differ from `name` in UTF-8
    stops_pip: bool = False  # Python's zipfile refuses this entry, and with it the whole archive

    @property
    def raw_name(self) -> bytes:
        """The name as the ZIP stores it."""
        return self.name.encode() if self.spelling is None else self.spelling

    @property
    def is_symlink(self) -> bool:
        """Whether the file mode marks the member as a symbolic link."""
        return stat.S_ISLNK(self.mode)


def read_directory(descriptor: int) -> list[Member]:
    """Return the validated members in the order listed, without folder entries, which installers ignore."""
    count, start, size = _locate(descriptor)
    limits.enforce("members", min(count, size // CENTRAL_HEADER.size))
    limits.enforce("directory-size", size)
    entries = _entries(descriptor, count, start, size)
    listed = list(itertools.islice(entries, limits.value("members") + 1))
    limits.enforce("members", len(listed), at_least=len(listed) != count)
    members = [entry for entry in listed if not _is_folder(entry)]
    _validate_members(members, start)
    return members


def stream_directory(descriptor: int) -> tuple[Iterator[Member], int]:
    """Return an iterator over every entry, without validation, and the offset of the directory."""
    count, start, size = _locate(descriptor)
    return _entries(descriptor, count, start, size), start


def name_problems(names: Iterable[str]) -> list[Finding]:
    """Return an error for each member name that is illegal, repeated or outside the environment."""
    causes = []
    files: set[str] = set()
    for name in names:
        if name.startswith("/") or (".." in name and ".." in name.replace("\\", "/").split("/")):
            causes.append((name, "would be installed outside the environment"))
        elif name in ("", ".") or "\0" in name:
            causes.append((name, "is not a legal file name"))
        elif len(name) > _LONGEST_PATH:
            causes.append((name[:200], f"has a name of {len(name)} characters, which Linux cannot open"))
            continue
        elif name in files:
            causes.append((name, "is in the wheel twice, and installers disagree on which copy wins"))
        files.add(name)
    causes += [(name, "is both a file and a folder") for name in sorted(files & parent_folders(files))]
    return [error("bad-member-name", cause, file=name, fix="correct the build") for name, cause in causes]


def storage_problems(in_order: Iterable[Member], directory_start: int) -> Iterator[Finding]:
    """Yield an error for each member with an unsupported method, an impossible size or an overlap.

    The members must be sorted by offset.
    """
    for member, following in itertools.pairwise(itertools.chain(in_order, [None])):
        assert member
        if cause := _storage_fault(member, following.offset if following else directory_start):
            yield error("bad-archive", cause, file=member.name, fix=_REBUILD)


def parent_folders(paths: Iterable[str]) -> set[str]:
    """Return every folder above any of the paths."""
    folders: set[str] = set()
    for deepest in {path.rpartition("/")[0] for path in paths}:
        folder = deepest
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def dos_timestamp(epoch_seconds: int) -> int:
    """Convert a Unix time to the ZIP format's date and time, clamped to the years that it can hold."""
    moment = time.gmtime(min(max(epoch_seconds, _FIRST_DOS_SECOND), _LAST_DOS_SECOND))
    date = (moment.tm_year - 1980) << 9 | moment.tm_mon << 5 | moment.tm_mday
    return date << 16 | moment.tm_hour << 11 | moment.tm_min << 5 | moment.tm_sec // 2


def damaged(cause: str, member: str = "") -> InputError:
    """Create the error for a damaged archive, or for one damaged member of it."""
    return InputError.of("bad-archive", cause, file=member, fix=_REBUILD)


def _validate_members(members: list[Member], directory_start: int) -> None:
    _enforce_name_limits(members)
    problems = name_problems(member.name for member in members)
    problems += storage_problems(sorted(members, key=lambda member: member.offset), directory_start)
    if problems:
        raise InputError(*problems)
    _enforce_size_limits(members, directory_start)


def _enforce_name_limits(members: list[Member]) -> None:
    if deepest := max(members, key=lambda member: member.name.count("/"), default=None):
        limits.enforce("folder-depth", deepest.name.count("/"), deepest.name[:200])


def _enforce_size_limits(members: list[Member], stored_size: int) -> None:
    """Apply the size limits to the declared sizes. No member is ever read past its declared size."""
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


def _storage_fault(member: Member, end: int) -> str:
    if member.method not in (STORED, DEFLATED):
        return f"uses compression method {member.method}; a wheel's files must be stored or deflated"
    if member.offset + LOCAL_HEADER.size + len(member.raw_name) + member.compressed_size > end:
        return "overlaps what follows it in the ZIP"
    if member.size > member.compressed_size * (_BEST_DEFLATE_RATIO if member.method == DEFLATED else 1):
        return (
            f"declares {member.size} bytes, which its {member.compressed_size} stored bytes cannot unpack to"
        )
    return ""


def _is_folder(entry: Member) -> bool:
    return entry.spelling.endswith(b"/") if entry.spelling else entry.name.endswith("/")


def _locate(descriptor: int) -> tuple[int, int, int]:
    """Return the directory's entry count, offset and size."""
    file_size = os.fstat(descriptor).st_size
    tail_start = max(0, file_size - MAX_16 - END.size - END64_LOCATOR.size)
    tail = os.pread(descriptor, file_size - tail_start, tail_start)
    at = tail.rfind(END_MAGIC, 0, max(0, len(tail) - END.size + len(END_MAGIC)))
    if at < 0:
        raise _without_directory(descriptor, file_size)
    *_, count, size, start, _ = END.unpack_from(tail, at)
    end = tail_start + at
    locator = at - END64_LOCATOR.size
    if locator >= 0 and tail.startswith(END64_LOCATOR_MAGIC, locator):
        end = min(END64_LOCATOR.unpack_from(tail, locator)[2], file_size)
        record = os.pread(descriptor, END64.size, end)
        if len(record) < END64.size or not record.startswith(END64_MAGIC):
            raise damaged("the ZIP64 end record is damaged")
        *_, count, size, start = END64.unpack(record)
    if start + size != end:
        raise damaged("the ZIP directory is not where the end record says: bytes were lost or added")
    return count, start, size


def _without_directory(descriptor: int, file_size: int) -> InputError:
    """Create the error for a file with no ZIP directory: either it is not a ZIP, or it was cut off."""
    offset, name = 0, ""
    while len(header := os.pread(descriptor, LOCAL_HEADER.size, offset)) == LOCAL_HEADER.size:
        magic, *_, compressed_size, _, name_size, extra_size = LOCAL_HEADER.unpack(header)
        if magic != LOCAL_MAGIC:
            break
        name = _decode(os.pread(descriptor, name_size, offset + len(header)))
        offset += len(header) + name_size + extra_size + compressed_size
    if os.pread(descriptor, 2, 0) == b"\x1f\x8b":
        cause = "not a ZIP file: it is compressed with gzip, as an sdist is"
        return InputError.of("bad-archive", cause, fix="name only the wheels, as in dist/*.whl")
    if not name:
        return damaged("not a ZIP file" if file_size else "not a ZIP file: it is empty")
    return damaged(f"the file is cut off {'inside' if offset > file_size else 'after'} member {name}")


def _entries(descriptor: int, count: int, start: int, size: int) -> Iterator[Member]:
    try:
        yield from _parse(os.pread(descriptor, size, start), count)
    except struct.error:
        raise damaged("the ZIP directory is damaged") from None


def _parse(directory: bytes, count: int) -> Iterator[Member]:
    shared: dict[int, int] = {}  # equal modes and timestamps share one int object, to save memory
    at = found = 0
    while at < len(directory):
        (
            magic, _, needed_version, flags, method, timestamp, crc, compressed_size, size,
            name_size, extra_size, comment_size, _, _, attributes, offset,
        ) = CENTRAL_HEADER.unpack_from(directory, at)  # fmt: skip
        if magic != CENTRAL_MAGIC:
            raise damaged("the ZIP directory is damaged")
        at += CENTRAL_HEADER.size + name_size
        raw_name = directory[at - name_size : at]
        name = _normalise(_decode(raw_name))
        if flags & ENCRYPTED_FLAG:
            raise damaged("is encrypted", name)
        if MAX_32 in (size, compressed_size, offset):
            extra = directory[at : at + extra_size]
            size, compressed_size, offset = _widen(extra, [size, compressed_size, offset])
        stops_pip = needed_version & 0xFF > _NEWEST_VERSION
        if extra_size:
            stops_pip |= _is_cut_off(directory[at : at + extra_size])
        at += extra_size + comment_size
        mode = shared.setdefault(attributes >> 16, attributes >> 16)
        timestamp = shared.setdefault(timestamp, timestamp)
        spelling = None if raw_name == name.encode() else raw_name
        yield Member(name, method, crc, size, compressed_size, mode, timestamp, offset, spelling, stops_pip)
        found += 1
    # Some writers without ZIP64 let the count wrap around.
    if count not in (found, found & MAX_16):
        raise damaged(f"the ZIP directory lists {found} members but should hold {count}")


def _is_cut_off(extra: bytes) -> bool:
    """Tell whether the last of an entry's extra records claims more bytes than there are."""
    at = 0
    while at + 4 <= len(extra):
        at += 4 + int.from_bytes(extra[at + 2 : at + 4], "little")
    return at > len(extra)


def _widen(extra: bytes, fields: list[int]) -> list[int]:
    """Replace each field that is 0xFFFFFFFF with its value from the ZIP64 extra record."""
    at = 0
    while at < len(extra):
        kind, size = struct.unpack_from("<HH", extra, at)
        if kind == ZIP64_EXTRA:
            wide = list(struct.unpack_from(f"<{fields.count(MAX_32)}Q", extra[: at + 4 + size], at + 4))
            return [wide.pop(0) if field == MAX_32 else field for field in fields]
        at += 4 + size
    return fields


def _decode(raw_name: bytes) -> str:
    # ZIP names are UTF-8 or CP437. Some writers omit the UTF-8 flag, but the name must match RECORD's UTF-8.
    try:
        return raw_name.decode()
    except UnicodeDecodeError:
        return raw_name.decode("cp437")


def _normalise(name: str) -> str:
    """Remove empty and "." components from a member name."""
    if "./" not in name and "//" not in name and not name.endswith("/."):
        return name
    root = "/" if name.startswith("/") else ""
    return root + "/".join(part for part in name.split("/") if part not in ("", "."))
