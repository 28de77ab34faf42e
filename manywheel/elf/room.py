"""Finding room at the end of an ELF file for a longer string table, without moving code or data."""

from __future__ import annotations

from manywheel.elf import dynamic as dt
from manywheel.elf import facts
from manywheel.elf.tables import SectionRow, SegmentRow, Tables, UnusualError, Write

_PT_PHDR, _PT_GNU_PROPERTY = 6, 0x6474E553
_SHT_NOTE = 7
_SLIDE = 64  # room for one program header, and a multiple of every table's alignment
_ALIGNMENT = 16
_SMALLEST_PAGE = 0x1000
_FILLERS = b"\0XZ"  # patchelf leaves letters where a section was
# Tables that only the loader reads, and finds by these tags: by section type.
_TAG_OF_TABLE = {
    5: dt.DT_HASH,
    facts.SHT_DYNSYM: dt.DT_SYMTAB,
    0x6FFFFFF6: dt.DT_GNU_HASH,
    0x6FFFFFFD: dt.DT_VERDEF,
    0x6FFFFFFE: dt.DT_VERNEED,
    0x6FFFFFFF: dt.DT_VERSYM,
}
# Other notes may hold offsets, or be found by the program's own code.
_MOVABLE_NOTES = (".note.gnu.build-id", ".note.gnu.property", ".note.ABI-tag", ".note.package")


def make_room(tables: Tables, strings_size: int) -> list[Write]:
    """Give the string table that size, and the dynamic section a slot for each entry.

    The rows say where they are afterwards. The caller writes their contents.
    """
    strings, file_size = tables.strings, tables.image.source.size
    used = max(tables.sections_end, *(row.end for row in tables.sections if row.has_bytes))
    known = max(used, *(load.end for load in tables.loads))
    if not 0 <= file_size - known <= _ALIGNMENT or any(tables.image.read(known, file_size - known, "end")):
        raise UnusualError("it ends with data of its own, which it may look for from the end")
    if tables.image.kind != facts.ET_DYN:
        raise UnusualError("patchelf could not edit a program at a fixed address after us")
    moves_dynamic = len(tables.entries) >= tables.slots
    if moves_dynamic and any(segment.kind == facts.PT_INTERP for segment in tables.segments):
        raise UnusualError("it is a program with no free dynamic entry")  # its code may use _DYNAMIC
    flags = facts.PF_R | (facts.PF_W if moves_dynamic else 0)  # ld.so writes to the dynamic section

    last = max(tables.loads, key=lambda load: load.address + load.memory_size)
    can_grow = last.end == known and last.file_size == last.memory_size and last.flags & flags == flags
    writes: list[Write] = []
    is_last = last.offset <= strings.offset and strings.end == used
    # The segment may go on with what no section describes, such as program headers that were moved there.
    if can_grow and is_last and known - used <= _ALIGNMENT:
        start = strings.offset
    else:
        start = _aligned(file_size, _ALIGNMENT)
        writes.append((strings.offset, bytes(strings.size)))  # zeros cost nothing in the wheel
        if not can_grow:
            writes += _free_a_program_header(tables)
            last = _add_segment(tables, last, start, flags)

    _place(strings, last, start, strings_size)
    tables.entry(dt.DT_STRTAB).value, tables.entry(dt.DT_STRSZ).value = strings.address, strings.size
    if moves_dynamic:
        size = (len(tables.entries) + 1) * tables.entry_size
        _place(tables.dynamic, last, _aligned(strings.end, _ALIGNMENT), size)
        segment = tables.dynamic_segment
        segment.offset, segment.file_size, segment.memory_size = tables.dynamic.offset, size, size
        segment.address = segment.physical_address = tables.dynamic.address
    if max(last.end, last.address + last.memory_size) >= 1 << tables.image.target.bits - 1:
        raise UnusualError("it has no address space left")
    return writes


def _place(section: SectionRow, load: SegmentRow, offset: int, size: int) -> None:
    section.offset, section.address, section.size = offset, load.address + offset - load.offset, size
    load.file_size = load.memory_size = max(load.end, section.end) - load.offset


def _add_segment(tables: Tables, last: SegmentRow, offset: int, flags: int) -> SegmentRow:
    """On pages of its own, of the largest size that the file was linked for."""
    page = max(_SMALLEST_PAGE, *(load.alignment for load in tables.loads))
    if last is not tables.loads[-1] or page & (page - 1):
        raise UnusualError("its segments are out of order, or oddly aligned")
    address = _aligned(last.address + last.memory_size, page) + offset % page
    segment = SegmentRow(facts.PT_LOAD, flags, offset, address, address, 0, 0, page)
    tables.segments.insert(tables.segments.index(last) + 1, segment)
    return segment


def _free_a_program_header(tables: Tables) -> list[Write]:
    """Slide what follows the program headers into the first gap, at the latest the old string table.

    The headers stay where they are: older kernels tell a program that they are in its first segment,
    and strip puts them back there.
    """
    start = tables.segments_at + len(tables.segments) * tables.segment_size
    end = start
    moved: list[SectionRow] = []
    others = (row for row in tables.sections if row.has_bytes and row is not tables.strings)
    for row in sorted(others, key=lambda row: row.offset):
        if row.end > start and row.offset < end + _SLIDE:
            if row.offset < end or not _can_move(tables, row):
                raise UnusualError(f"{tables.names[row]} is in the way of another program header")
            moved.append(row)
            end = row.end
    first = tables.loads[0]
    is_loaded = first.offset <= tables.segments_at and end + _SLIDE <= first.end
    if not is_loaded or (start < tables.sections_end and tables.sections_at < end + _SLIDE):
        raise UnusualError("there is no room for another program header")
    gap = enumerate(tables.image.read(end, _SLIDE, "header"), end)
    if any(byte not in _FILLERS and not tables.strings.offset <= at < tables.strings.end for at, byte in gap):
        raise UnusualError("what follows its program headers belongs to no section")

    for segment in tables.segments:
        if segment.kind == _PT_PHDR:
            segment.file_size = segment.memory_size = (len(tables.segments) + 1) * tables.segment_size
        elif segment is not first and segment.file_size and segment.offset < end + _SLIDE:
            is_movable = segment.kind in (facts.PT_INTERP, facts.PT_NOTE, _PT_GNU_PROPERTY)
            if not is_movable or segment.offset < start or segment.end > end:
                raise UnusualError("a segment is in the way of another program header")
            segment.offset += _SLIDE
            segment.address += _SLIDE
            segment.physical_address += _SLIDE
    for row in moved:
        row.offset += _SLIDE
        row.address += _SLIDE
        if row.kind in _TAG_OF_TABLE:
            tables.entry(_TAG_OF_TABLE[row.kind]).value = row.address
    return [(start, bytes(_SLIDE) + tables.image.read(start, end - start, "leading tables"))]


def _can_move(tables: Tables, row: SectionRow) -> bool:
    if not row.flags & facts.SHF_ALLOC or _SLIDE % max(row.alignment, 1):
        return False
    if row.kind in _TAG_OF_TABLE:
        return tables.entry(_TAG_OF_TABLE[row.kind]).value == row.address
    if row.kind == _SHT_NOTE:
        return tables.names[row] in _MOVABLE_NOTES
    return tables.names[row] == ".interp"


def _aligned(number: int, alignment: int) -> int:
    return number + -number % alignment
