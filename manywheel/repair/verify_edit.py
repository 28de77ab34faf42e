"""Verify that an edited binary differs from the original only in the planned ways."""

from __future__ import annotations

import bisect
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.edit import NAME_TAGS
from manywheel.elf.image import ByteSource, DamagedElfError, Image, string_at
from manywheel.elf.implied import code_and_data, implied_tables
from manywheel.elf.model import SHF_ALLOC, SHT_PROGBITS, ElfFile, Section, Segment
from manywheel.elf.read import Symbols, read_elf
from manywheel.errors import FaultError
from manywheel.repair.plan import BinaryEdit
from manywheel.wheel.zip.deflate import zlib
from manywheel.wheel.zip.splice import Patched, merged, windows

_FIX = "no wheel was written; please report this, with the file, and try another --patcher"

# The section types that patchelf may move but must not change: RELA, HASH, REL, INIT_ARRAY, FINI_ARRAY,
# PREINIT_ARRAY, RELR and GNU_HASH.
_MOVABLE_TABLES = (4, 5, 9, 14, 15, 16, 19, 0x6FFFFFF6)

_EDITED_TAGS = (*dt.LIBRARY_TAGS, dt.DT_SONAME, dt.DT_RPATH, dt.DT_RUNPATH, dt.DT_STRSZ)
_TABLE_ADDRESS_TAGS = {table.tag for table in dt.TABLES.values()}
_CHUNK = 4096


@dataclass(frozen=True)
class ElfSnapshot:
    """The state of a binary before or after an edit on disk, for `verify_edit` to compare."""

    elf: ElfFile
    contents: dict[tuple[str, int | None], int]  # each section's CRC, by its name and any fixed address

    @classmethod
    def of(cls, source: ByteSource, member: str) -> ElfSnapshot:
        """Read a binary's headers, and compute the CRC of each section that no edit may change."""
        with _damage_as_bad_edit(member):
            elf, image = _read_back(source, "fingerprint")
            contents: dict[tuple[str, int | None], int] = {}
            for section in elf.sections:
                is_table = section.kind in _MOVABLE_TABLES and section.flags & SHF_ALLOC and section.size
                if is_table or _must_not_move(section):
                    crc = _crc_of(source, _start_of(image, section), section.size)
                    contents[section.name, None if is_table else section.address] = crc
            return cls(elf, contents)


def verify_edit(before: ElfSnapshot, after: ElfSnapshot, edit: BinaryEdit, member: str) -> None:
    """Raise FaultError unless a file edited on disk, perhaps by patchelf or strip, changed as planned."""
    problems = list(_unplanned_changes(before.elf, after.elf, edit))
    if changed := [
        name for (name, address), was in before.contents.items() if after.contents.get((name, address)) != was
    ]:
        problems.append(f"the contents of {', '.join(changed)} changed")
    _raise_if_any(problems, member)


def verify_patch(original: ByteSource, patched: Patched, edit: BinaryEdit, member: str) -> None:
    """Raise FaultError unless an edit by our own editor changed the binary as planned, and in no other way.

    Bytes that did not move and that no write touches are not read. That is safe for the written wheel too,
    because `verify_member` proves that the member differs from the original by these writes alone.
    """
    with _damage_as_bad_edit(member):
        (old, old_image), (new, image) = _read_back(original, "none"), _read_back(patched, "none")
        problems = list(_unplanned_changes(old, new, edit))
        if (old.build_id, old.isa_level) != (new.build_id, new.isa_level):
            problems.append("its notes changed")
        if _header(old_image) != _header(image):
            problems.append("its file header changed")
        if not old.sections:
            old, new = _with_implied_sections(old, old_image, new, image)
        elif not {load.address for load in new.loads[len(old.loads) :]} <= _placeholder_addresses(new):
            problems.append("a table is in a segment that strip would misplace")
        problems += _changed_sections(old, old_image, new, image, patched)
        pairs = zip(old.sections, new.sections, strict=False)
        moves = {was.address: now.address for was, now in pairs if was.flags & SHF_ALLOC and was.size}
        problems += _unplanned_segment_changes(old, new, moves, patched)
        old_entries, entries = _entries(old_image), _entries(image)
        if _settings(old_entries, moves) != _settings(entries, {}):
            problems.append("its other dynamic entries changed")
        strings = _strings(old_image, dict(old_entries)), _strings(image, dict(entries))
        if old.version_definitions != new.version_definitions or any(_renamed(old, old_image, *strings)):
            problems.append("its symbols changed")
        others = [at for tag, at in old_entries if tag in NAME_TAGS and tag not in _EDITED_TAGS]
        if any(string_at(strings[0], at) != string_at(strings[1], at) for at in others):
            problems.append("the name of an audit library changed")
    _raise_if_any(problems, member)


def _placeholder_addresses(elf: ElfFile) -> set[int]:
    return {section.address for section in elf.sections if section.name.startswith(model.PLACEHOLDER)}


def _with_implied_sections(
    old: ElfFile, old_image: Image, new: ElfFile, image: Image
) -> tuple[ElfFile, ElfFile]:
    """Describe both versions of a file that has no section table. Its code and data keep their addresses."""
    tables = implied_tables(old_image)
    was = code_and_data(old_image, tables)
    now = (section._replace(offset=_start_of(image, section)) for section in was)
    return replace(old, sections=(*tables, *was)), replace(new, sections=(*implied_tables(image), *now))


def _changed_sections(
    old: ElfFile, old_image: Image, new: ElfFile, image: Image, patched: Patched
) -> Iterator[str]:
    """Yield each section whose content changed. Any new section must be a placeholder."""
    kept, added = new.sections[: len(old.sections)], new.sections[len(old.sections) :]
    are_same = [(s.name, s.kind, s.flags) for s in old.sections] == [(s.name, s.kind, s.flags) for s in kept]
    if not (are_same and all(s.name.startswith(model.PLACEHOLDER) and _is_loaded(new, s) for s in added)):
        yield "its sections changed"
        return
    pairs = list(zip(old.sections, kept, strict=True))
    shifts = {
        n: now.address - was.address for n, (was, now) in enumerate(pairs) if was.address != now.address
    }
    for was, now in pairs:
        if was.kind in (0, model.SHT_NOBITS) or not was.size:
            is_same = (was.address, was.size) == (now.address, now.size)
        elif was.flags & SHF_ALLOC:
            is_same = _is_intact(old_image, was, image, now, patched)
            if was != now and not _is_loaded(new, now):
                yield f"a part of {now.name} is not loaded"
        else:
            is_same = _is_kept(old_image, was, now, patched, shifts)
        if not is_same:
            yield f"the contents of {was.name} changed"


def _read_back(source: ByteSource, symbols: Symbols) -> tuple[ElfFile, Image]:
    elf = read_elf(source, symbols=symbols)
    if elf is None:
        raise DamagedElfError("it is no longer an ELF file")
    image = Image(source)
    image.segments = elf.segments
    return elf, image


@contextlib.contextmanager
def _damage_as_bad_edit(member: str) -> Iterator[None]:
    try:
        yield
    except DamagedElfError as damage:
        raise FaultError.of("bad-edit", f"the edit damaged it: {damage}", file=member, fix=_FIX) from None


def _must_not_move(section: Section) -> bool:
    """Return whether a section holds code or data, which must stay at its address."""
    is_content = section.kind == SHT_PROGBITS and section.flags & SHF_ALLOC and section.size
    return bool(is_content) and section.name != ".interp"


def _start_of(image: Image, section: Section) -> int:
    """Return a section's file offset as the loader would find it, through the program headers."""
    start = image.offset_of(section.address, f"section {section.name}")
    if start + section.size > image.source.size:
        raise DamagedElfError(f"the file is cut off inside its section {section.name}")
    return start


def _crc_of(source: ByteSource, start: int, size: int) -> int:
    crc = 0
    for window in windows(source, start, start + size):
        crc = zlib.crc32(window, crc)
    return crc


def _raise_if_any(problems: list[str], member: str) -> None:
    if problems:
        raise FaultError.of("bad-edit", "the edit went wrong: " + "; ".join(problems), file=member, fix=_FIX)


def _unplanned_changes(old: ElfFile, new: ElfFile, edit: BinaryEdit) -> Iterator[str]:
    """Yield a description of each way in which the new file differs from what was planned."""
    planned = edit.applied_to(old)
    for what, expected, found in (
        ("list of needed libraries", planned.needed, new.needed),
        ("list of auxiliary libraries", planned.auxiliary, new.auxiliary),
        ("soname", planned.soname, new.soname),
        ("RPATH and RUNPATH", (planned.rpath, planned.runpath), (new.rpath, new.runpath)),
        ("list of needed versions", dict(planned.version_needs), dict(new.version_needs)),
        ("interpreter", planned.interpreter, new.interpreter),
        ("executable stack", planned.has_executable_stack, new.has_executable_stack),
        ("stripped state", old.is_stripped or edit.strip, new.is_stripped),
    ):
        if expected != found:
            yield f"its {what} should be {expected!r}, but is {found!r}"
    if old.symbol_fingerprint != new.symbol_fingerprint:
        yield "its symbols changed"
    if len(new.misaligned_loads) > len(old.misaligned_loads):
        yield "a segment's offset and address no longer agree"
    if min(load.alignment for load in new.loads) < min(
        model.LARGEST_PAGE, *(load.alignment for load in old.loads)
    ):
        yield "a segment is aligned to smaller pages than before"


def _unplanned_segment_changes(
    old: ElfFile, new: ElfFile, moves: Mapping[int, int], patched: Patched
) -> Iterator[str]:
    """Yield each unplanned change to the program headers, which are all that the loader reads.

    `moves` maps the old address of each loaded section to its new address.
    """
    was, now = ([s for s in elf.segments if s.kind != model.PT_LOAD] for elf in (old, new))
    others_agree = len(was) == len(now) and all(
        _is_as_planned(before, after, new, moves) for before, after in zip(was, now, strict=True)
    )
    if not others_agree or not _loads_agree(old, new):
        yield "its program headers changed"
    for before, after in zip(old.loads, new.loads, strict=False):
        stored_end = after.offset + min(before.memory_size, after.file_size)
        if any(
            window.strip(b"\0") for window in windows(patched, after.offset + before.file_size, stored_end)
        ):
            yield "its .bss no longer starts as zeros"


def _is_as_planned(was: Segment, now: Segment, new: ElfFile, moves: Mapping[int, int]) -> bool:
    if was.kind == model.PT_GNU_STACK:  # `_unplanned_changes` checks whether the stack is executable
        return now._replace(flags=now.flags | model.PF_X) == was._replace(flags=was.flags | model.PF_X)
    if was.kind in (*model.FOLLOW_A_SECTION, model.PT_DYNAMIC):
        planned = was._replace(address=moves.get(was.address, was.address))
    else:
        planned = was
    load = _load_holding(new, planned.address, now.file_size)
    if was.kind == model.PT_PHDR and now != was:
        size = len(new.segments) * (56 if new.target.bits == 64 else 32)
        planned = planned._replace(file_size=size, memory_size=size)
    elif was.kind == model.PT_DYNAMIC and planned != was:
        if not load or not load.flags & model.PF_W:  # ld.so writes to it
            return False
        planned = planned._replace(file_size=now.file_size, memory_size=now.file_size)
    if load and now != was:
        planned = planned._replace(offset=load.offset + planned.address - load.address)
    return now == planned


def _loads_agree(old: ElfFile, new: ElfFile) -> bool:
    """Return whether the PT_LOAD segments changed only as an edit may change them.

    The last one may grow, move in the file, and become writable. A new one must start on a new page, and not
    be executable.
    """
    if len(new.loads) < len(old.loads):
        return False
    top = max(load.address + load.memory_size for load in old.loads)
    for was, now in zip(old.loads, new.loads, strict=False):
        size, flags = max(was.memory_size, now.file_size), was.flags | now.flags & model.PF_W
        grown = was._replace(offset=now.offset, file_size=size, memory_size=size, flags=flags)
        if now != was and (now != grown or was.address + was.memory_size != top):
            return False
    page = max(model.SMALLEST_PAGE, *(load.alignment for load in old.loads))
    return all(
        load.address // page * page >= top and load.flags & (model.PF_R | model.PF_X) == model.PF_R
        for load in new.loads[len(old.loads) :]
    )


def _load_holding(elf: ElfFile, address: int, size: int) -> Segment | None:
    return next((s for s in elf.loads if s.address <= address <= s.address + s.file_size - size), None)


def _is_loaded(elf: ElfFile, section: Section) -> bool:
    load = _load_holding(elf, section.address, section.size)
    return bool(load and section.address - load.address == section.offset - load.offset)


def _is_intact(old_image: Image, was: Section, image: Image, now: Section, patched: Patched) -> bool:
    """Return whether a loaded section kept its content. A table may move, but code and data may not."""
    old_start, start = _start_of(old_image, was), _start_of(image, now)
    # Only for these does `verify_patch` check that what points at them has followed.
    may_move = was.kind in (*dt.TABLES, model.SHT_DYNAMIC, model.SHT_NOTE) or was.name == ".interp"
    if start - now.offset != old_start - was.offset or (was.address != now.address and not may_move):
        return False
    if was.kind in (model.SHT_STRTAB, model.SHT_DYNAMIC):  # `verify_patch` compares their entries
        return True
    if was.kind == model.SHT_VERNEED:
        return _without_libraries(old_image, old_start, was.size) == _without_libraries(
            image, start, now.size
        )
    is_untouched = start == old_start and not patched.difference.touches(start, was.size)
    return was.size == now.size and (
        is_untouched or _crc_of(old_image.source, old_start, was.size) == _crc_of(patched, start, now.size)
    )


def _is_kept(
    old_image: Image, was: Section, now: Section, patched: Patched, shifts: Mapping[int, int]
) -> bool:
    """Return whether a section that is not loaded kept its content, wherever it is now.

    The sections' names may have gained some. Symbols follow their sections, which moved by `shifts`.
    """
    may_have_grown = was.kind == model.SHT_STRTAB and now.size > was.size
    if was.address != now.address or (now.size != was.size and not may_have_grown):
        return False
    step = _CHUNK * dt.symbol_size(old_image)
    for at in range(0, was.size, step):
        size = min(step, was.size - at)
        if was.offset != now.offset or patched.difference.touches(was.offset + at, size):
            expected = bytearray(content := old_image.read(was.offset + at, size, was.name))
            for offset, value in (
                dt.moved_values(old_image, content, shifts) if was.kind == model.SHT_SYMTAB else ()
            ):
                expected[offset : offset + len(value)] = value
            if patched.read(now.offset + at, size) != expected:
                return False
    return True


def _header(image: Image) -> tuple[object, ...]:
    """Return the file header's fields, except for the places and lengths of the two tables of headers."""
    return image.table("16sHHIWWWIHHHHHH", 0, 1, "header")[0][:5], image.flags, image.names_index


def _without_libraries(image: Image, start: int, size: int) -> bytearray:
    """Return the table of required symbol versions, with the offset of each library's name zeroed."""
    table = bytearray(image.read(start, size, "version table"))
    record = image.layout("HHIII")
    at = 0
    while at + record.size <= size:
        version, count, _, first, step = record.unpack_from(table, at)
        record.pack_into(table, at, version, count, 0, first, step)
        at += step or size
    return table


def _entries(image: Image) -> list[tuple[int, int]]:
    segment = next(segment for segment in image.segments if segment.kind == model.PT_DYNAMIC)
    at = image.offset_of(segment.address, "dynamic section")
    rows = image.table("WW", at, segment.file_size // image.layout("WW").size, "dynamic section")
    return list(itertools.takewhile(lambda row: row[0] != dt.DT_NULL, rows))


def _settings(entries: list[tuple[int, int]], moves: dict[int, int]) -> list[tuple[int, int]]:
    """Return the dynamic entries that an edit does not set, with table addresses updated by `moves`."""
    return [
        (tag, moves.get(value, value) if tag in _TABLE_ADDRESS_TAGS else value)
        for tag, value in entries
        if tag not in _EDITED_TAGS
    ]


def _strings(image: Image, tags: dict[int, int]) -> bytes:
    return image.read(image.offset_of(tags[dt.DT_STRTAB], "string table"), tags[dt.DT_STRSZ], "string table")


def _renamed(old: ElfFile, old_image: Image, old_strings: bytes, strings: bytes) -> Iterator[bool]:
    """Yield whether each symbol's name changed, for the names that reach into a changed part of .dynstr."""
    chunks = ((at, min(at + _CHUNK, len(old_strings))) for at in range(0, len(old_strings), _CHUNK))
    changed = merged((at, end) for at, end in chunks if old_strings[at:end] != strings[at:end])
    for table in old.sections:
        if changed and table.kind == model.SHT_DYNSYM:
            names = sorted(
                dt.name_column(old_image, old_image.read(table.offset, table.size, "symbol table"))
            )
            for at, end in changed:
                first = old_strings.rfind(0, 0, at) + 1
                for name in names[bisect.bisect_left(names, first) : bisect.bisect_left(names, end)]:
                    yield string_at(old_strings, name) != string_at(strings, name)
