"""Hold an ELF file's headers as editable rows, and make room for a longer string table.

Code and data never move. The string table goes to the end of the file, in a new segment if necessary.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.image import ByteSource, Image

Write = tuple[int, bytes]  # an offset and the bytes to put there; where two overlap, the later wins

_FILE_HEADER, _SECTION_HEADER, _DYNAMIC_ENTRY = "HHIWWWIHHHHHH", "IIWWWWIIWW", "WW"
_SEGMENT_COUNT = 9  # the index of e_phnum among the file header's fields
_MOST_SEGMENTS = 0xFF00

_SLIDE = 64  # room for one program header, and a multiple of every table's alignment
_ALIGNMENT = 16
_FILLERS = b"\0XZ"  # patchelf leaves letters where a section was
# The tables that can be moved, by section type, each with the dynamic tag that holds its address.
_TAG_OF_TABLE = {
    model.SHT_HASH: dt.DT_HASH,
    model.SHT_DYNSYM: dt.DT_SYMTAB,
    model.SHT_GNU_HASH: dt.DT_GNU_HASH,
    model.SHT_VERDEF: dt.DT_VERDEF,
    model.SHT_VERNEED: dt.DT_VERNEED,
    model.SHT_VERSYM: dt.DT_VERSYM,
}
# Other notes may hold offsets, or be found by the program's own code.
_MOVABLE_NOTES = (".note.gnu.build-id", ".note.gnu.property", ".note.ABI-tag", ".note.package")


class UnsupportedLayoutError(Exception):
    """The file's layout is not one that we know how to edit safely, so patchelf has to do it."""


@dataclass(eq=False)
class SegmentRow:
    """An editable program header."""

    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int

    @property
    def end(self) -> int:
        """The file offset just after the segment."""
        return self.offset + self.file_size


@dataclass(eq=False)
class SectionRow:
    """An editable section header."""

    name_at: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def end(self) -> int:
        """The file offset just after the section."""
        return self.offset + self.size

    @property
    def has_bytes(self) -> bool:
        """Whether the section takes space in the file."""
        return self.size > 0 and self.kind not in (0, model.SHT_NOBITS)


@dataclass(eq=False)
class DynamicEntry:
    """An editable entry of the dynamic section."""

    tag: int
    value: int


class Tables:
    """The editable headers and dynamic entries of one file.

    The file's sections must agree with its segments, as they do in a linker's output.
    """

    def __init__(self, source: ByteSource) -> None:
        self.image = image = Image(source)
        self._header = list(image.table(_FILE_HEADER, 16, 1, "header")[0])
        self.segments_at, self.sections_at = self._header[4:6]
        # A 32-bit row has its flags after the sizes.
        self._segment_fields = "IIQQQQQQ" if image.is_64 else "IIIIIIII"
        self._columns = (0, 1, 2, 3, 4, 5, 6, 7) if image.is_64 else (0, 6, 1, 2, 3, 4, 5, 7)
        self.segment_size = image.layout(self._segment_fields).size
        self.entry_size = image.layout(_DYNAMIC_ENTRY).size
        rows = image.table(self._segment_fields, self.segments_at, len(image.read_segments()), "segments")
        self.segments = [SegmentRow(*(row[column] for column in self._columns)) for row in rows]

        named = image.read_sections()
        if not named or len(rows) > _MOST_SEGMENTS:
            raise UnsupportedLayoutError("it has no section table, or too many segments")
        self._old_sections = image.table(_SECTION_HEADER, self.sections_at, len(named), "section table")
        self.sections = [SectionRow(*row) for row in self._old_sections]
        self.sections_end = self.sections_at + len(named) * image.layout(_SECTION_HEADER).size
        self.names = {row: section.name for row, section in zip(self.sections, named, strict=True)}

        dynamics = [segment for segment in self.segments if segment.kind == model.PT_DYNAMIC]
        if len(dynamics) != 1:
            raise UnsupportedLayoutError("it does not have exactly one dynamic segment")
        self.dynamic_segment = dynamics[0]
        self.dynamic = self.section_at(self.dynamic_segment.address, model.SHT_DYNAMIC)
        self.slots = min(self.dynamic.size, self.dynamic_segment.file_size) // self.entry_size
        entries = image.table(_DYNAMIC_ENTRY, self.dynamic.offset, self.slots, "dynamic section")
        self.entries = [
            DynamicEntry(*row) for row in itertools.takewhile(lambda row: row[0] != dt.DT_NULL, entries)
        ]
        self._old_entry_count = len(self.entries)
        self.strings = self.section_at(self.entry(dt.DT_STRTAB).value, model.SHT_STRTAB)
        if self.strings.size != self.entry(dt.DT_STRSZ).value or len(self.entries) == self.slots:
            raise UnsupportedLayoutError("its dynamic section disagrees with its section table")

    @property
    def loads(self) -> list[SegmentRow]:
        """The PT_LOAD segments."""
        return [segment for segment in self.segments if segment.kind == model.PT_LOAD]

    def entries_of(self, *tags: int) -> list[DynamicEntry]:
        """Return the dynamic entries that have any of these tags."""
        return [entry for entry in self.entries if entry.tag in tags]

    def entry(self, tag: int) -> DynamicEntry:
        """Return the dynamic entry with this tag. There must be exactly one."""
        if len(found := self.entries_of(tag)) != 1:
            raise UnsupportedLayoutError(f"it has {len(found)} dynamic entries of tag {tag:#x}")
        return found[0]

    def section_at(self, address: int, kind: int) -> SectionRow:
        """Return the section of this type that is loaded at this address."""
        for row in self.sections:
            is_there = row.address == address and row.kind == kind and row.flags & model.SHF_ALLOC
            if is_there and row.offset == self.image.offset_of(address, "table"):
                return row
        raise UnsupportedLayoutError(f"no section describes the table at {address:#x}")

    def writes(self) -> list[Write]:
        """Return the writes that store the edited rows in the file."""
        layout = self.image.layout
        self._header[_SEGMENT_COUNT] = len(self.segments)
        segments = b"".join(map(self._packed_segment, self.segments))
        entries = b"".join(layout(_DYNAMIC_ENTRY).pack(entry.tag, entry.value) for entry in self.entries)
        used = max(self._old_entry_count, len(self.entries)) + 1
        writes = [
            (16, layout(_FILE_HEADER).pack(*self._header)),
            (self.segments_at, segments),
            (self.dynamic.offset, entries.ljust(used * self.entry_size, b"\0")),
        ]
        section = layout(_SECTION_HEADER)
        for index, (row, old) in enumerate(zip(self.sections, self._old_sections, strict=True)):
            if (new := tuple(vars(row).values())) != old:
                writes.append((self.sections_at + index * section.size, section.pack(*new)))
        return writes

    def _packed_segment(self, segment: SegmentRow) -> bytes:
        by_column = sorted(zip(self._columns, vars(segment).values(), strict=True))
        return self.image.layout(self._segment_fields).pack(*(value for _, value in by_column))


def make_room(tables: Tables, strings_size: int) -> list[Write]:
    """Grow the string table to `strings_size`, and give the dynamic section a slot for each entry.

    This updates the rows with the new positions. It returns the writes that zero the old string table and
    move other tables aside. The caller writes the new string table and dynamic section.
    """
    strings, file_size = tables.strings, tables.image.source.size
    used = max(tables.sections_end, *(row.end for row in tables.sections if row.has_bytes))
    known = max(used, *(load.end for load in tables.loads))
    if not 0 <= file_size - known <= _ALIGNMENT or any(tables.image.read(known, file_size - known, "end")):
        raise UnsupportedLayoutError("it has appended data, which it may expect at the end of the file")
    if tables.image.kind != model.ET_DYN:
        raise UnsupportedLayoutError("patchelf could not edit a non-PIE program once we had grown it")
    moves_dynamic = len(tables.entries) >= tables.slots
    if moves_dynamic and any(segment.kind == model.PT_INTERP for segment in tables.segments):
        # A program's code may refer to _DYNAMIC, so its dynamic section cannot move.
        raise UnsupportedLayoutError("it is a program with no free dynamic entry")
    flags = model.PF_R | (model.PF_W if moves_dynamic else 0)  # ld.so writes to the dynamic section

    last = max(tables.loads, key=lambda load: load.address + load.memory_size)
    can_grow = last.end == known and last.file_size == last.memory_size and last.flags & flags == flags
    writes: list[Write] = []
    is_last = last.offset <= strings.offset and strings.end == used
    # The segment may end with bytes that no section describes, such as program headers that were moved there.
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
        raise UnsupportedLayoutError("it has no address space left")
    return writes


def _place(section: SectionRow, load: SegmentRow, offset: int, size: int) -> None:
    section.offset, section.address, section.size = offset, load.address + offset - load.offset, size
    load.file_size = load.memory_size = max(load.end, section.end) - load.offset


def _add_segment(tables: Tables, last: SegmentRow, offset: int, flags: int) -> SegmentRow:
    """Add a PT_LOAD that starts on a new page, of the largest page size that the file was linked for."""
    page = max(model.SMALLEST_PAGE, *(load.alignment for load in tables.loads))
    if last is not tables.loads[-1] or page & (page - 1):
        raise UnsupportedLayoutError("its segments are out of order, or oddly aligned")
    address = _aligned(last.address + last.memory_size, page) + offset % page
    segment = SegmentRow(model.PT_LOAD, flags, offset, address, address, 0, 0, page)
    tables.segments.insert(tables.segments.index(last) + 1, segment)
    return segment


def _free_a_program_header(tables: Tables) -> list[Write]:
    """Make room for one more program header, by sliding the tables after the headers into the first gap.

    If there is no earlier gap, the space of the old string table is used. The program headers cannot move:
    older kernels assume that they are in a program's first segment, and strip puts them back there.
    """
    start = tables.segments_at + len(tables.segments) * tables.segment_size
    end = start
    moved: list[SectionRow] = []
    others = (row for row in tables.sections if row.has_bytes and row is not tables.strings)
    for row in sorted(others, key=lambda row: row.offset):
        if row.end > start and row.offset < end + _SLIDE:
            if row.offset < end or not _can_move(tables, row):
                raise UnsupportedLayoutError(f"{tables.names[row]} is in the way of another program header")
            moved.append(row)
            end = row.end
    first = tables.loads[0]
    is_loaded = first.offset <= tables.segments_at and end + _SLIDE <= first.end
    if not is_loaded or (start < tables.sections_end and tables.sections_at < end + _SLIDE):
        raise UnsupportedLayoutError("there is no room for another program header")
    gap = enumerate(tables.image.read(end, _SLIDE, "header"), end)
    if any(byte not in _FILLERS and not tables.strings.offset <= at < tables.strings.end for at, byte in gap):
        raise UnsupportedLayoutError("what follows its program headers belongs to no section")

    for segment in tables.segments:
        if segment.kind == model.PT_PHDR:
            segment.file_size = segment.memory_size = (len(tables.segments) + 1) * tables.segment_size
        elif segment is not first and segment.file_size and segment.offset < end + _SLIDE:
            is_movable = segment.kind in (model.PT_INTERP, model.PT_NOTE, model.PT_GNU_PROPERTY)
            if not is_movable or segment.offset < start or segment.end > end:
                raise UnsupportedLayoutError("a segment is in the way of another program header")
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
    if not row.flags & model.SHF_ALLOC or _SLIDE % max(row.alignment, 1):
        return False
    if row.kind in _TAG_OF_TABLE:
        return tables.entry(_TAG_OF_TABLE[row.kind]).value == row.address
    if row.kind == model.SHT_NOTE:
        return tables.names[row] in _MOVABLE_NOTES
    return tables.names[row] == ".interp"


def _aligned(number: int, alignment: int) -> int:
    return number + -number % alignment
