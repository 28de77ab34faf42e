"""Hold an ELF file's headers and dynamic entries as editable rows, and turn those back into writes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.image import ByteSource, Image
from manywheel.elf.implied import code_and_data, implied_tables

Write = tuple[int, bytes]  # an offset and the bytes to put there; where two overlap, the later wins

_FILE_HEADER, _SECTION_HEADER, _DYNAMIC_ENTRY = "HHIWWWIHHHHHH", "IIWWWWIIWW", "WW"
# Indexes among the file header's fields: of e_phoff, e_shoff, e_phnum and e_shnum.
_SEGMENTS_AT, _SECTIONS_AT, _SEGMENT_COUNT, _SECTION_COUNT = 4, 5, 9, 11
_MOST_ROWS = 0xFE00  # a little further, the counts no longer fit in the file header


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
        self.segments_at: int = self._header[_SEGMENTS_AT]
        # A 32-bit row has its flags after the sizes.
        self._segment_fields = "IIQQQQQQ" if image.is_64 else "IIIIIIII"
        self._columns = (0, 1, 2, 3, 4, 5, 6, 7) if image.is_64 else (0, 6, 1, 2, 3, 4, 5, 7)
        self.segment_size = image.layout(self._segment_fields).size
        self.entry_size = image.layout(_DYNAMIC_ENTRY).size
        rows = image.table(self._segment_fields, self.segments_at, len(image.read_segments()), "segments")
        self.segments = [SegmentRow(*(row[column] for column in self._columns)) for row in rows]

        named = image.read_sections()
        if max(len(rows), len(named)) > _MOST_ROWS:
            raise UnsupportedLayoutError("it has too many segments or sections")
        self.has_section_table = bool(named)
        self.has_trailer = bool(image.trailer_size(named))
        self._section = image.layout(_SECTION_HEADER)
        at, word = self._header[_SECTIONS_AT], image.layout("W").size
        # The section table is no section, but it takes up space and can move like one.
        size = len(named) * self._section.size
        self.section_table = SectionRow(0, model.SHT_PROGBITS, 0, 0, at, size, 0, 0, word, 0)
        if named:
            rows = image.table(_SECTION_HEADER, at, len(named), "section table")
        else:
            named = (*(tables := implied_tables(image)), *code_and_data(image, tables))
            rows = [(0, *section[1:], 0, 0, word, 0) for section in named]
        self.sections = [SectionRow(*row) for row in rows]
        self.names = {row: section.name for row, section in zip(self.sections, named, strict=True)}
        self._added_names = b""
        if any(row.has_bytes and row.end > source.size for row in self.sections):
            raise UnsupportedLayoutError("one of its sections is cut off")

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
        self.symbols = self.section_at(self.entry(dt.DT_SYMTAB).value, model.SHT_DYNSYM)
        if self.strings.size != self.entry(dt.DT_STRSZ).value or len(self.entries) == self.slots:
            raise UnsupportedLayoutError("its dynamic section disagrees with its section table")

    @property
    def loads(self) -> list[SegmentRow]:
        """The PT_LOAD segments."""
        return [segment for segment in self.segments if segment.kind == model.PT_LOAD]

    @property
    def segments_end(self) -> int:
        """The file offset just after the program headers."""
        return self.segments_at + len(self.segments) * self.segment_size

    @property
    def section_names(self) -> SectionRow:
        """The section that holds the names of all sections."""
        return self.sections[int(self.image.names_index)]

    def add_placeholder(self, row: SectionRow) -> None:
        """Add a section under a name of its own, since patchelf tells sections apart by their names."""
        taken = set(self.names.values())
        names = (f"{model.PLACEHOLDER}{number}" for number in itertools.count(1))
        self.names[row] = next(name for name in names if name not in taken)
        text = f"{self.names[row]}\0".encode()
        row.name_at = self.section_names.size
        self._added_names += text
        self.section_names.size += len(text)
        self.section_table.size += self._section.size
        self.sections.append(row)
        self._header[_SECTION_COUNT] = len(self.sections)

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
        header = self._header
        header[_SEGMENTS_AT], header[_SEGMENT_COUNT] = self.segments_at, len(self.segments)
        header[_SECTIONS_AT] = self.section_table.offset
        segments = b"".join(map(self._packed_segment, self.segments))
        entries = b"".join(layout(_DYNAMIC_ENTRY).pack(entry.tag, entry.value) for entry in self.entries)
        used = max(self._old_entry_count, len(self.entries)) + 1
        writes = [
            (16, layout(_FILE_HEADER).pack(*header)),
            (self.segments_at, segments),
            (self.dynamic.offset, entries.ljust(used * self.entry_size, b"\0")),
        ]
        if self.has_section_table:
            rows = b"".join(self._section.pack(*vars(row).values()) for row in self.sections)
            writes.append((self.section_table.offset, rows))
            writes.append((self.section_names.end - len(self._added_names), self._added_names))
        return writes

    def _packed_segment(self, segment: SegmentRow) -> bytes:
        by_column = sorted(zip(self._columns, vars(segment).values(), strict=True))
        return self.image.layout(self._segment_fields).pack(*(value for _, value in by_column))
