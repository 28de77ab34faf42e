"""Make room for a longer string table and more dynamic entries, in a way that later tools keep working.

Code and data keep their addresses. The tables that grow go to the end of the last segment, which must then be
the last thing in the file. That is usually a new segment. If there is no room for its program header, the
existing last segment is brought to the end of the file instead.

strip and objcopy lay a file out again from its sections, and misplace a segment that has none. patchelf moves
tables away, but never a section of plain data. So each segment that gets a table also gets a placeholder,
which is such a section, and another one marks the place that a table has left.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.image import aligned
from manywheel.elf.tables import SectionRow, SegmentRow, Tables, UnsupportedLayoutError, Write

_WIDEST_ALIGNMENT = 64  # of a table that may move
_ALIGNMENT = 16  # of what is added; a smaller gap counts as padding
_PLACEHOLDER_SIZE = 16
_SPARE_ENTRIES = 4  # so that the next edit need not move the dynamic section again
_MOST_UNLOADED = 64 << 10  # bytes of sections such as .comment that are moved to stay behind the last segment
_LARGEST_TO_MOVE = 32 << 20  # bytes of a segment, with its .bss
_FILLERS = b"\0XZ"  # patchelf leaves letters where a section was
_OWNERS_OF_MOVABLE_NOTES = {b"GNU", b"Go", b"FDO"}  # code refers to other notes, such as Qt's
_SYMBOLS_AT_ONCE = 1 << 15


def make_room(tables: Tables, strings_size: int) -> list[Write]:
    """Grow the string table to `strings_size`, and give the dynamic section a slot for each entry.

    This updates the rows with the new positions. It returns the writes that clear old places and move the
    other tables. The caller writes the string table and the dynamic section.
    """
    return _Mover(tables).make_room(strings_size)


class _Mover:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._image = tables.image
        self._before = {row: replace(row) for row in tables.sections}
        self._moves_dynamic = len(tables.entries) >= tables.slots
        # The tables that go to the last segment. The string table is last, so that it can grow in place.
        self._leaving = [*[tables.dynamic] * self._moves_dynamic, tables.strings]
        # Most are zeros over old places, which then cost nothing in the wheel.
        self._writes: list[Write] = []

    def make_room(self, strings_size: int) -> list[Write]:
        tables = self._tables
        start, unloaded = self._unloaded_tail()
        self._writes += [(row.offset, bytes(row.size)) for row in unloaded]
        load, start = self._last_segment(start)
        for row in self._leaving:
            self._vacate(row, start)
        if not any(self._is_fixed_in(load, row) for row in tables.sections):
            start = self._add_placeholder(load, aligned(start, _ALIGNMENT), _PLACEHOLDER_SIZE)
        tables.strings.size = strings_size
        if self._moves_dynamic:
            tables.dynamic.size = (len(tables.entries) + 1 + _SPARE_ENTRIES) * tables.entry_size
        for row in self._leaving:
            start = self._place(row, load, aligned(start, min(row.alignment, _WIDEST_ALIGNMENT)))
        load.file_size = load.memory_size = max(load.end, start) - load.offset
        if max(load.end, load.address + load.memory_size) >= 1 << self._image.target.bits - 1:
            raise UnsupportedLayoutError("it has no address space left")
        self._place_unloaded(unloaded, load.end)
        self._point_at_tables()
        return [*self._writes, *self._moved_contents(), *self._moved_symbols()]

    def _unloaded_tail(self) -> tuple[int, list[SectionRow]]:
        """Find where new bytes can start, and the small sections from there on, which have to make way."""
        tables, size = self._tables, self._image.source.size
        if not tables.has_section_table or tables.has_trailer:
            return size, []
        loaded_end = max(tables.segments_end, *(segment.end for segment in tables.segments))
        rows = [row for row in (*tables.sections, tables.section_table) if row.has_bytes]
        start, room = max(loaded_end, *(row.end for row in rows)), _MOST_UNLOADED + tables.section_table.size
        if start > size:
            raise UnsupportedLayoutError("one of its segments is cut off")
        tail = []
        for row in sorted(rows, key=lambda row: -row.offset):
            is_next = loaded_end <= row.offset and 0 <= start - row.end < _ALIGNMENT
            if not is_next or row.flags & model.SHF_ALLOC or max(row.size, row.alignment) > room:
                break
            start, room = row.offset, room - row.size
            tail.append(row)
        return start, tail[::-1]

    def _last_segment(self, start: int) -> tuple[SegmentRow, int]:
        """Choose or add the segment for the tables, and return it with the offset at which they can start."""
        tables, strings = self._tables, self._tables.strings
        flags = model.PF_R | (model.PF_W if self._moves_dynamic else 0)  # ld.so writes to the dynamic section
        last = max(tables.loads, key=lambda load: load.address + load.memory_size)
        page = max(model.SMALLEST_PAGE, *(load.alignment for load in tables.loads))
        if last is not tables.loads[-1] or page & (page - 1):
            raise UnsupportedLayoutError("its segments are out of order, or oddly aligned")
        is_at_end = 0 <= start - last.end < _ALIGNMENT and last.file_size == last.memory_size
        if not (is_at_end and last.flags & flags == flags):
            if (sliding := self._sections_to_slide()) is not None:
                self._slide(sliding)
                added = self._new_segment(last, aligned(start, _ALIGNMENT), page, flags)
                return added, added.offset
            self._bring_to_the_end(last, start, page, flags)
        ends = [row.end for row in tables.sections if row.has_bytes and last.offset <= row.offset < last.end]
        ends_it = (
            last.offset <= strings.offset and strings.end == max(ends, default=0) > last.end - _ALIGNMENT
        )
        return last, strings.offset if ends_it else last.end

    def _new_segment(self, last: SegmentRow, offset: int, page: int, flags: int) -> SegmentRow:
        """Add a segment that starts on a new page, of the largest size that the file was linked for."""
        tables = self._tables
        symbols = self._before[tables.symbols]
        end = last.address + last.memory_size
        # eu-elflint takes a relocation to reach as far as its symbol is long, so keep that far from them.
        gap = dt.largest_size(self._image, self._image.read(symbols.offset, symbols.size, "symbol table"))
        address = aligned(end + min(gap, end), page) + offset % page
        added = SegmentRow(model.PT_LOAD, flags, offset, address, address, 0, 0, page)
        tables.segments.insert(tables.segments.index(last) + 1, added)
        return added

    def _bring_to_the_end(self, load: SegmentRow, start: int, page: int, flags: int) -> None:
        """Make a segment end the file, with its .bss stored as zeros, so that more can follow in it."""
        tables, old = self._tables, replace(load)
        is_small = load.file_size <= load.memory_size and max(load.memory_size, page) <= _LARGEST_TO_MOVE
        if not (load.offset and is_small) or load.flags & model.PF_X:
            raise UnsupportedLayoutError("it has no room for a new segment, and its last one cannot grow")
        bss = (row for row in tables.sections if row.kind == model.SHT_NOBITS)
        has_bss = any(0 <= row.address - load.address < load.memory_size for row in bss)
        if tables.has_section_table and load.file_size < load.memory_size and not has_bss:
            raise UnsupportedLayoutError("no section says where its .bss is, so strip would overwrite that")
        if not 0 <= start - load.end < _ALIGNMENT:
            load.offset = start + (load.offset - start) % page
        load.file_size, load.flags = load.memory_size, load.flags | flags
        content = self._image.read(old.offset, old.file_size, "last segment")
        # eu-strip puts other sections into the unused end of a segment, and those stay where they are.
        unloaded = (row for row in tables.sections if row.has_bytes and not row.flags & model.SHF_ALLOC)
        if not any(old.offset <= row.offset < old.end for row in unloaded):
            self._writes.append((old.offset, bytes(old.file_size)))
        self._writes.append((load.offset, content.ljust(load.file_size, b"\0")))
        others = [segment for segment in tables.segments if segment is not load and segment.memory_size]
        parts: list[SectionRow | SegmentRow] = [
            *others,
            *(r for r in tables.sections if r.flags & model.SHF_ALLOC),
        ]
        for part in (part for part in parts if 0 <= part.address - load.address <= load.memory_size):
            part.offset = load.offset + part.address - load.address
        # patchelf puts headers in its segment.
        if old.offset <= tables.segments_at < old.end:
            tables.segments_at += load.offset - old.offset
        if old.offset <= tables.section_table.offset < old.end:
            tables.section_table.offset += load.offset - old.offset

    def _vacate(self, row: SectionRow, reused_from: int) -> None:
        """Clear and mark the place that a table leaves."""
        is_dynamic = row is self._tables.dynamic
        if not is_dynamic:  # code that refers to _DYNAMIC still finds the old entries
            self._writes.append((row.offset, bytes(row.size)))
        home = next((load for load in self._tables.loads if load.offset <= row.offset < load.end), None)
        if not home or row.offset >= reused_from:
            return
        if is_dynamic or home is not self._tables.loads[0]:
            self._add_placeholder(home, row.offset, row.size)
        elif self._image.kind == model.ET_EXEC and not self._is_in_use(row.end - 1):
            # patchelf before 0.19 fills a non-PIE program's start up to its first data, even past the end of
            # the segment. One byte stops it, and leaves the gap for another program header.
            self._add_placeholder(home, row.end - 1, 1)

    def _is_in_use(self, offset: int) -> bool:
        return offset < self._tables.segments_end or any(r.offset <= offset < r.end for r in self._staying())

    def _staying(self) -> Iterator[SectionRow]:
        return (row for row in self._tables.sections if row.has_bytes and row not in self._leaving)

    def _is_fixed_in(self, load: SegmentRow, row: SectionRow) -> bool:
        is_data = row.kind == model.SHT_PROGBITS and row.flags & model.SHF_ALLOC and row.size
        return bool(is_data) and self._tables.names[row] != ".interp" and load.offset <= row.offset < load.end

    def _add_placeholder(self, load: SegmentRow, offset: int, size: int) -> int:
        """Add a placeholder if the file has a section table. Return the offset that follows it."""
        if not self._tables.has_section_table:
            return offset
        flags = model.SHF_ALLOC | (model.SHF_WRITE if load.flags & model.PF_W else 0)
        row = SectionRow(0, model.SHT_PROGBITS, flags, 0, 0, size, 0, 0, 1, 0)
        self._tables.add_placeholder(row)
        if offset + size > load.end:
            self._writes.append((offset, bytes(size)))
        return self._place(row, load, offset)

    def _place(self, row: SectionRow, load: SegmentRow, offset: int) -> int:
        row.offset, row.address = offset, load.address + offset - load.offset
        return row.end

    def _place_unloaded(self, tail: list[SectionRow], start: int) -> None:
        """Put the sections that made way behind the last segment, and also the section table and its names.

        Those two may have grown, and patchelf fails on a program in which no section follows the tables.
        """
        tables = self._tables
        index = [tables.section_names, tables.section_table] if tables.has_section_table else []
        for row in dict.fromkeys([*tail, *index]):
            row.offset = aligned(start, min(row.alignment, _MOST_UNLOADED))
            start = row.end

    def _point_at_tables(self) -> None:
        tables = self._tables
        for row, old in self._before.items():
            if row.address != old.address and row.kind in dt.TABLES:
                tables.entry(dt.TABLES[row.kind].tag).value = row.address
        tables.entry(dt.DT_STRSZ).value = tables.strings.size
        if self._moves_dynamic:
            segment, row = tables.dynamic_segment, tables.dynamic
            segment.offset, segment.file_size, segment.memory_size = row.offset, row.size, row.size
            segment.address = segment.physical_address = row.address
            self._writes.append((row.offset, bytes(row.size)))

    def _moved_contents(self) -> Iterator[Write]:
        for row, old in self._before.items():
            is_carried = row.flags & model.SHF_ALLOC and row.address == old.address  # by its segment
            if row.offset != old.offset and not is_carried and row not in self._leaving:
                yield row.offset, self._image.read(old.offset, old.size, "section")

    def _moved_symbols(self) -> Iterator[Write]:
        """Keep static symbols such as _DYNAMIC at their place in a table that has moved."""
        rows = enumerate(self._before.items())
        moves = {index: row.address - old.address for index, (row, old) in rows if row.address != old.address}
        step = _SYMBOLS_AT_ONCE * dt.symbol_size(self._image)
        for row, old in self._before.items():
            for at in range(0, old.size if row.kind == model.SHT_SYMTAB and moves else 0, step):
                symbols = self._image.read(old.offset + at, min(step, old.size - at), "symbol table")
                for offset, value in dt.moved_values(self._image, symbols, moves):
                    yield row.offset + at + offset, value

    def _sections_to_slide(self) -> list[SectionRow] | None:
        """Find the sections that must slide into the first gap, to make room for one more program header.

        Return None if they cannot. The old string table leaves such a gap. The headers cannot move: older
        kernels assume that they are in a program's first segment, and strip puts them back there.
        """
        tables, sliding = self._tables, self._up_to_the_gap()
        if not (all(map(self._can_move, sliding)) and self._is_gap_after(sliding)):
            return None
        start, end = tables.segments_end, sliding[-1].end if sliding else tables.segments_end
        addresses = {row.offset: row.address for row in sliding}
        can_follow = all(
            s.kind in model.FOLLOW_A_SECTION
            and start <= s.offset < s.end <= end
            and addresses.get(s.offset) == s.address
            for s in self._segments_in_the_way(sliding)
        )
        return sliding if can_follow else None

    def _slide(self, sliding: list[SectionRow]) -> None:
        tables, distance = self._tables, self._distance(sliding)
        for segment in self._segments_in_the_way(sliding):
            segment.offset += distance
            segment.address += distance
            segment.physical_address += distance
        for segment in tables.segments:
            if segment.kind == model.PT_PHDR:
                segment.file_size = segment.memory_size = (len(tables.segments) + 1) * tables.segment_size
        for row in sliding:
            self._writes.append((row.offset, bytes(row.size)))
            row.offset += distance
            row.address += distance

    def _distance(self, sliding: list[SectionRow]) -> int:
        """Return how far these sections slide. objcopy complains of any needless gap behind the headers."""
        return aligned(self._tables.segment_size, max((row.alignment for row in sliding), default=1))

    def _segments_in_the_way(self, sliding: list[SectionRow]) -> list[SegmentRow]:
        start = self._tables.segments_end
        end = (sliding[-1].end if sliding else start) + self._distance(sliding)
        others = (s for s in self._tables.segments if s.kind != model.PT_LOAD and s.file_size)
        return [segment for segment in others if start < segment.end and segment.offset < end]

    def _up_to_the_gap(self) -> list[SectionRow]:
        """List the sections between the program headers and the first gap that is wide enough."""
        start = end = self._tables.segments_end
        found: list[SectionRow] = []
        alignment = 1
        for row in sorted(self._staying(), key=lambda row: row.offset):
            if row.end > start and row.offset < end + aligned(self._tables.segment_size, alignment):
                found.append(row)
                end, alignment = row.end, max(alignment, row.alignment)
        return found

    def _is_gap_after(self, sliding: list[SectionRow]) -> bool:
        """Tell whether the bytes that these sections would slide over are loaded and free."""
        tables = self._tables
        start, size = sliding[-1].end if sliding else tables.segments_end, self._distance(sliding)
        if not any(load.offset <= tables.segments_at and start + size <= load.end for load in tables.loads):
            return False
        for row in (tables.section_table, tables.dynamic):
            if row.offset < start + size and tables.segments_end < row.end:
                return False
        gap = enumerate(self._image.read(start, size, "header"), start)
        return all(byte in _FILLERS or any(r.offset <= at < r.end for r in self._leaving) for at, byte in gap)

    def _can_move(self, row: SectionRow) -> bool:
        tables = self._tables
        is_loaded = row.flags & model.SHF_ALLOC and row.offset >= tables.segments_end
        if not is_loaded or _WIDEST_ALIGNMENT % max(row.alignment, 1):
            return False
        if row.offset != self._image.offset_of(row.address, "section"):
            return False
        if row.kind in dt.TABLES:
            return [entry.value for entry in tables.entries_of(dt.TABLES[row.kind].tag)] == [row.address]
        if row.kind == model.SHT_NOTE:
            notes = self._image.notes(row.offset, row.size, 4)  # mold's segment says 8, whatever it holds
            return bool(notes) and {note.owner for note in notes} <= _OWNERS_OF_MOVABLE_NOTES
        return tables.names[row] == ".interp"
