"""An ELF file's headers and dynamic entries as rows that can be changed and written back."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from manywheel.elf import dynamic as dt
from manywheel.elf import facts
from manywheel.elf.image import ByteSource, Image

Write = tuple[int, bytes]  # an offset and what goes there; of two that overlap, the later counts

_FILE_HEADER, _SECTION_HEADER, _DYNAMIC_ENTRY = "HHIWWWIHHHHHH", "IIWWWWIIWW", "WW"
_SEGMENT_COUNT = 9  # e_phnum's place among the file header's fields
_MOST_SEGMENTS = 0xFF00


class UnusualError(Exception):
    """The file is not laid out in a way for which an edit is known to be safe."""


@dataclass(eq=False)
class SegmentRow:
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
        return self.offset + self.file_size


@dataclass(eq=False)
class SectionRow:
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
        return self.offset + self.size

    @property
    def has_bytes(self) -> bool:
        return self.size > 0 and self.kind not in (0, facts.SHT_NOBITS)


@dataclass(eq=False)
class Entry:
    tag: int
    value: int


class Tables:
    """Only for a file whose sections tell the same story as its segments, as a linker leaves them."""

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
            raise UnusualError("it has no section table, or too many segments")
        self._old_sections = image.table(_SECTION_HEADER, self.sections_at, len(named), "section table")
        self.sections = [SectionRow(*row) for row in self._old_sections]
        self.sections_end = self.sections_at + len(named) * image.layout(_SECTION_HEADER).size
        self.names = {row: section.name for row, section in zip(self.sections, named, strict=True)}

        dynamics = [segment for segment in self.segments if segment.kind == facts.PT_DYNAMIC]
        if len(dynamics) != 1:
            raise UnusualError("it does not have exactly one dynamic segment")
        self.dynamic_segment = dynamics[0]
        self.dynamic = self.section_at(self.dynamic_segment.address, facts.SHT_DYNAMIC)
        self.slots = min(self.dynamic.size, self.dynamic_segment.file_size) // self.entry_size
        entries = image.table(_DYNAMIC_ENTRY, self.dynamic.offset, self.slots, "dynamic section")
        self.entries = [Entry(*row) for row in itertools.takewhile(lambda row: row[0] != dt.DT_NULL, entries)]
        self._old_entry_count = len(self.entries)
        self.strings = self.section_at(self.entry(dt.DT_STRTAB).value, facts.SHT_STRTAB)
        if self.strings.size != self.entry(dt.DT_STRSZ).value or len(self.entries) == self.slots:
            raise UnusualError("its dynamic section disagrees with its section table")

    @property
    def loads(self) -> list[SegmentRow]:
        return [segment for segment in self.segments if segment.kind == facts.PT_LOAD]

    def entries_of(self, *tags: int) -> list[Entry]:
        return [entry for entry in self.entries if entry.tag in tags]

    def entry(self, tag: int) -> Entry:
        if len(found := self.entries_of(tag)) != 1:
            raise UnusualError(f"it has {len(found)} dynamic entries of tag {tag:#x}")
        return found[0]

    def section_at(self, address: int, kind: int) -> SectionRow:
        for row in self.sections:
            is_there = row.address == address and row.kind == kind and row.flags & facts.SHF_ALLOC
            if is_there and row.offset == self.image.offset_of(address, "table"):
                return row
        raise UnusualError(f"no section describes the table at {address:#x}")

    def writes(self) -> list[Write]:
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
