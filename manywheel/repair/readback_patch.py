"""Reading back an edit of our own. Bytes that stay put, and that no change touches, need not be read.

That holds for the wheel too, since `verify.verify_member` proves that it differs by these changes alone.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator

from manywheel.archive.patched import Patched, merged
from manywheel.elf import dynamic as dt
from manywheel.elf import facts
from manywheel.elf.facts import ElfFile, Section
from manywheel.elf.image import ByteSource, Image, string_at
from manywheel.elf.patch import NAME_TAGS
from manywheel.repair.plan import BinaryEdit
from manywheel.repair.readback import (
    blaming_the_edit,
    crc_of,
    read_back,
    refuse,
    start_of,
    stays_put,
    surprises,
)
from manywheel.repair.readback_segments import segment_surprises

_SHT_VERNEED = 0x6FFFFFFE
_ABOUT_NAMES = (dt.DT_NEEDED, dt.DT_SONAME, dt.DT_RPATH, dt.DT_RUNPATH, dt.DT_STRSZ)
_POINT_TO_TABLES = (
    dt.DT_STRTAB, dt.DT_SYMTAB, dt.DT_HASH, dt.DT_GNU_HASH, dt.DT_VERSYM, dt.DT_VERDEF, dt.DT_VERNEED,
)  # fmt: skip
_CHUNK = 4096


def confirm_patch(original: ByteSource, patched: Patched, edit: BinaryEdit, member: str) -> ElfFile:
    """Returns the facts of the result, after confirming that it changed as planned and in no other way."""
    with blaming_the_edit(member):
        (old, old_image), (new, image) = read_back(original, "none"), read_back(patched, "none")
        problems = list(surprises(old, new, edit))
        if (old.build_id, old.isa_level) != (new.build_id, new.isa_level):
            problems.append("its notes changed")
        pairs = list(zip(old.sections, new.sections, strict=False))
        loaded = [(was, now) for was, now in pairs if was.flags & facts.SHF_ALLOC and was.size]
        problems += [
            f"the contents of {was.name} changed"
            for was, now in loaded
            if was.kind != facts.SHT_NOBITS and not _is_intact(old_image, was, image, now, patched)
        ]
        problems += [
            f"the contents of {was.name} changed"
            for was, now in pairs
            if not was.flags & facts.SHF_ALLOC and not _is_left_alone(was, now, patched)
        ]
        if _header(old_image) != _header(image):
            problems.append("its file header changed")
        moves = {was.address: now.address for was, now in loaded}
        problems += segment_surprises(old, new, moves)
        old_entries, entries = _entries(old_image), _entries(image)
        if len(old.sections) != len(new.sections) or _settings(old_entries, moves) != _settings(entries, {}):
            problems.append("its sections or its other dynamic entries changed")
        strings = _strings(old_image, dict(old_entries)), _strings(image, dict(entries))
        if old.version_definitions != new.version_definitions or any(_renamed(old, old_image, *strings)):
            problems.append("its symbols changed")
        others = [at for tag, at in old_entries if tag in NAME_TAGS and tag not in _ABOUT_NAMES]
        if any(string_at(strings[0], at) != string_at(strings[1], at) for at in others):
            problems.append("the name of a filter or audit library changed")
    refuse(problems, member)
    return new


def _is_intact(old_image: Image, was: Section, image: Image, now: Section, patched: Patched) -> bool:
    """A table may move, but not code or data."""
    old_start, start = start_of(old_image, was), start_of(image, now)
    if start - now.offset != old_start - was.offset or (stays_put(was) and was.address != now.address):
        return False
    if was.kind in (facts.SHT_STRTAB, facts.SHT_DYNAMIC):  # compared by what they say
        return True
    if was.kind == _SHT_VERNEED:
        return _without_libraries(old_image, old_start, was.size) == _without_libraries(
            image, start, now.size
        )
    is_untouched = start == old_start and not patched.difference.touches(start, was.size)
    return was.size == now.size and (
        is_untouched or crc_of(old_image.source, old_start, was.size) == crc_of(patched, start, now.size)
    )


def _is_left_alone(was: Section, now: Section, patched: Patched) -> bool:
    has_bytes = was.size and was.kind not in (0, facts.SHT_NOBITS)
    return was == now and not (has_bytes and patched.difference.touches(was.offset, was.size))


def _header(image: Image) -> tuple[object, ...]:
    """All but the count of program headers."""
    *start, _, section_size, section_count, names = image.table("16sHHIWWWIHHHHHH", 0, 1, "header")[0]
    return (*start, section_size, section_count, names)


def _without_libraries(image: Image, start: int, size: int) -> bytearray:
    """The table of needed versions, with zeros where a record points to its library's name."""
    table = bytearray(image.read(start, size, "version table"))
    record = image.layout("HHIII")
    at = 0
    while at + record.size <= size:
        version, count, _, first, step = record.unpack_from(table, at)
        record.pack_into(table, at, version, count, 0, first, step)
        at += step or size
    return table


def _entries(image: Image) -> list[tuple[int, int]]:
    segment = next(segment for segment in image.segments if segment.kind == facts.PT_DYNAMIC)
    at = image.offset_of(segment.address, "dynamic section")
    rows = image.table("WW", at, segment.file_size // image.layout("WW").size, "dynamic section")
    return list(itertools.takewhile(lambda row: row[0] != dt.DT_NULL, rows))


def _settings(entries: list[tuple[int, int]], moves: dict[int, int]) -> list[tuple[int, int]]:
    """The entries that are not about names, as they should be after the tables have moved."""
    return [
        (tag, moves.get(value, value) if tag in _POINT_TO_TABLES else value)
        for tag, value in entries
        if tag not in _ABOUT_NAMES
    ]


def _strings(image: Image, tags: dict[int, int]) -> bytes:
    return image.read(image.offset_of(tags[dt.DT_STRTAB], "string table"), tags[dt.DT_STRSZ], "string table")


def _renamed(old: ElfFile, old_image: Image, old_strings: bytes, strings: bytes) -> Iterator[bool]:
    """The symbol table is intact, so only the names that reach into a changed chunk are compared."""
    chunks = ((at, min(at + _CHUNK, len(old_strings))) for at in range(0, len(old_strings), _CHUNK))
    changed = merged((at, end) for at, end in chunks if old_strings[at:end] != strings[at:end])
    for table in old.sections:
        if changed and table.kind == facts.SHT_DYNSYM:
            names = sorted(
                dt.name_column(old_image, old_image.read(table.offset, table.size, "symbol table"))
            )
            for at, end in changed:
                first = old_strings.rfind(0, 0, at) + 1
                for name in names[bisect.bisect_left(names, first) : bisect.bisect_left(names, end)]:
                    yield string_at(old_strings, name) != string_at(strings, name)
