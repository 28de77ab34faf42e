"""Bounds-checked access to an ELF file's bytes and headers, and the byte sources that it can read from."""

from __future__ import annotations

import functools
import itertools
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from manywheel import limits
from manywheel.elf.model import PT_INTERP, PT_LOAD, SHT_NOBITS, SMALLEST_PAGE, ElfTarget, Section, Segment

MAGIC = b"\x7fELF"
_MOST_PADDING = 1 << 16
_MOST_SECTIONS = 1 << 18  # only object files come near it
_MOST_SHARING = 16
_LONGEST_NOTES = 1 << 16
_SECTION_INDEX_ESCAPE = 0xFFFF

_struct = functools.cache(struct.Struct)


class DamagedElfError(Exception):
    """An ELF file is malformed. The message omits the file's name, which the caller adds."""


class ByteSource(Protocol):
    """Anything that can be read at any offset: a file, bytes in memory or a compressed member."""

    size: int

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end."""


class FileSource:
    """A file on disk as a `ByteSource`.

    It does not use mmap, which would make a huge library count towards this process's memory use.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.size = os.fstat(self._descriptor).st_size

    def __enter__(self) -> FileSource:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end of the file."""
        return os.pread(self._descriptor, size, offset)


class BytesSource:
    """Bytes in memory as a `ByteSource`."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.size = len(content)

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end."""
        return self._content[offset : offset + size]


class Note(NamedTuple):
    """One entry of a note section, such as the build ID."""

    owner: bytes
    kind: int
    content: bytes


class Image:
    """An ELF file's parsed header, with methods that read its other tables.

    Each `what` argument names the part being read, for the message of a DamagedElfError.
    """

    def __init__(self, source: ByteSource) -> None:
        self.source = source
        word_class, byte_order = self.read(0, 16, "header")[4:6]
        if word_class not in (1, 2) or byte_order not in (1, 2):
            raise DamagedElfError("its header gives no valid word size or byte order")
        self.is_64 = word_class == 2
        self._order = "<" if byte_order == 1 else ">"
        (
            self.kind, machine, _, _, self._segments_at, self._sections_at, self.flags, _,
            self._segment_size, self._segment_count,
            self._section_size, self._section_count, self.names_index,
        ) = self.table("HHIWWWIHHHHHH", 16, 1, "header")[0]  # fmt: skip
        self.target = ElfTarget(machine, 64 if self.is_64 else 32, byte_order == 1)
        self.segments: tuple[Segment, ...] = ()

    def layout(self, fields: str) -> struct.Struct:
        """Return a struct in this file's byte order. In `fields`, W is a word of 32 or 64 bits."""
        return _struct(self._order + fields.replace("W", "Q" if self.is_64 else "I"))

    def read(self, offset: int, size: int, what: str) -> bytes:
        """Return exactly `size` bytes from `offset`."""
        if offset + size > self.source.size:
            raise DamagedElfError(f"the file is cut off before the end of its {what}")
        if size < 0 or offset < 0:
            raise DamagedElfError(f"its {what} has an impossible size")
        limits.enforce("elf-table-size", size)
        return self.source.read(offset, size)

    def table(self, fields: str, offset: int, count: int, what: str) -> list[tuple[Any, ...]]:
        """Unpack `count` rows from `offset`. `fields` is as for `layout`."""
        row = self.layout(fields)
        return list(row.iter_unpack(self.read(offset, row.size * count, what)))

    def offset_of(self, address: int, what: str) -> int:
        """Convert a virtual address to a file offset. `segments` must have been filled in."""
        for segment in reversed(self.segments):  # a later mapping covers an earlier one
            if segment.kind == PT_LOAD and 0 <= address - segment.address < segment.file_size:
                return segment.offset + address - segment.address
        # The loader maps whole pages, and clears the rest of the last one only if the segment has a .bss.
        for load in reversed(self.segments):
            end = load.address + load.file_size
            is_all_file = load.kind == PT_LOAD and load.file_size == load.memory_size > 0
            if is_all_file and end <= address < end + -end % SMALLEST_PAGE:
                return load.offset + address - load.address
        raise DamagedElfError(f"its {what} lies outside every loaded segment")

    def read_segments(self) -> tuple[Segment, ...]:
        """Read the program headers into `segments`, and return them."""
        fields = "IIQQQQQQ" if self.is_64 else "IIIIIIII"
        if self._segment_count and self._segment_size != self.layout(fields).size:
            raise DamagedElfError("its program headers have the wrong size")
        rows = self.table(fields, self._segments_at, self._segment_count, "program header table")
        order = (0, 1, 2, 3, 5, 6, 7) if self.is_64 else (0, 6, 1, 2, 4, 5, 7)
        self.segments = tuple(Segment(*(row[column] for column in order)) for row in rows)
        return self.segments

    @property
    def header_spans(self) -> list[tuple[int, int]]:
        """The start and end in the file of the file header, and of the program headers."""
        end = self._segments_at + self._segment_count * self._segment_size
        return [(0, 64 if self.is_64 else 52), (self._segments_at, end)]

    def notes(self, offset: int, size: int, alignment: int) -> list[Note]:
        """Read the notes in a section or a segment. One that is unusually large gives none."""
        header, step = self.layout("III"), 8 if alignment == 8 else 4
        content = self.source.read(min(offset, self.source.size), size) if size <= _LONGEST_NOTES else b""
        found, at = [], 0
        while at + header.size <= len(content):
            name_size, size, kind = header.unpack_from(content, at)
            name_at = at + header.size
            start = aligned(name_at + name_size, step)
            at = aligned(start + size, step)
            found.append(
                Note(
                    content[name_at : name_at + name_size].rstrip(b"\0"), kind, content[start : start + size]
                )
            )
        return found

    def trailer_size(self, sections: Sequence[Section]) -> int:
        """Return the size of any data appended after the parts that the headers describe.

        A short run of zeros is padding, and gives 0. So does the end of a library without a section table,
        since only a program looks for data there.
        """
        if not sections and not any(segment.kind == PT_INTERP for segment in self.segments):
            return 0
        ends = [part.offset + part.size for part in sections if part.kind != SHT_NOBITS]
        ends += [segment.offset + segment.file_size for segment in self.segments]
        ends += [self._sections_at + len(sections) * self._section_size] if sections else []
        size = self.source.size - max(ends)
        is_data = size > _MOST_PADDING or (size > 0 and any(self.source.read(self.source.size - size, size)))
        return size if is_data else 0

    def read_sections(self) -> tuple[Section, ...]:
        """Return the section headers, or () if they are missing or damaged: the loader does not need them."""
        fields = "IIWWWWIIWW"
        if not self._sections_at or self._section_size != self.layout(fields).size:
            return ()
        try:
            first = self.table(fields, self._sections_at, 1, "section table")[0]
            count = self._section_count or first[5]
            if count > _MOST_SECTIONS:
                return ()
            rows = self.table(fields, self._sections_at, count, "section table")
            if self.names_index == _SECTION_INDEX_ESCAPE:
                self.names_index = first[6]
            names_row = rows[self.names_index]
            names = self.read(names_row[4], names_row[5], "section names")
            name_offsets, *columns = zip(*rows, strict=True)
            check_names(names, name_offsets)
            return tuple(map(Section, strings_at(names, name_offsets), *columns[:5]))
        except (DamagedElfError, IndexError):
            return ()


def string_at(table: bytes, offset: int) -> str:
    """Return the name at an offset in a string table.

    A name that is not UTF-8 keeps its bytes as surrogates, so that `encode_name` writes it back unchanged.
    """
    end = table.find(0, offset)
    if end < 0:
        raise DamagedElfError("a name lies outside its string table")
    return table[offset:end].decode("utf-8", "surrogateescape")


def strings_at(table: bytes, offsets: Sequence[int]) -> list[str]:
    """Return the names at offsets that `check_names` has accepted, much faster than `string_at` for each."""
    ends = map(table.find, itertools.repeat(0), offsets)
    joined = b"\0".join(map(table.__getitem__, map(slice, offsets, ends)))
    return joined.decode("utf-8", "surrogateescape").split("\0") if offsets else []


def encode_name(name: str) -> bytes:
    """Return the bytes that stand for a name in a string table. This is the inverse of `string_at`."""
    return name.encode("utf-8", "surrogateescape")


def check_names(table: bytes, offsets: Sequence[int]) -> None:
    """Reject name offsets that lie outside a string table, or that overlap too much.

    Linkers let a few names share bytes. If all shared one long name, reading them would take quadratic time.
    """
    if offsets and max(offsets) > table.rfind(0):
        raise DamagedElfError("a name lies outside its string table")
    room = _MOST_SHARING * len(table) + (1 << 20)
    # If every stretch of `step` bytes holds a name's end, no name is twice that long, and all of them fit.
    step = room // (2 * len(offsets) + 1)
    if step and all(table.find(0, at, at + step) >= 0 for at in range(0, len(table), step)):
        return
    for at in range(0, len(offsets), 256):
        starts = offsets[at : at + 256]
        room -= sum(map(table.find, itertools.repeat(0), starts)) - sum(starts)
        if room < 0:
            raise DamagedElfError("its names overlap far more than in any linker's output")


def aligned(number: int, alignment: int) -> int:
    """Round a number up to a multiple of `alignment`. In a header, 0 means the same as 1."""
    return number + -number % max(alignment, 1)
