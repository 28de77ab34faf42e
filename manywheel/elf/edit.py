"""Edit a binary's SONAME, DT_NEEDED entries, RPATH and stack flag with a few small writes.

A new name overwrites the old one if it fits and no other name shares those bytes (linkers let one string be
the tail of another). Otherwise it is appended to the string table, which moves to the end of the file.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.image import ByteSource, DamagedElfError, encode_name, string_at
from manywheel.elf.room import make_room
from manywheel.elf.tables import DynamicEntry, SectionRow, Tables, UnsupportedLayoutError, Write

# The dynamic tags whose value is an offset in the string table.
# The last four are DT_CONFIG, DEPAUDIT, AUDIT and USED.
NAME_TAGS = (
    *dt.LIBRARY_TAGS, dt.DT_SONAME, dt.DT_RPATH, dt.DT_RUNPATH,
    0x6FFFFEFA, 0x6FFFFEFB, 0x6FFFFEFC, 0x7FFFFFFE,
)  # fmt: skip
_LIBRARY_AT = 4  # the offset of vn_file in a Verneed record
_MOST_VERSION_RECORDS = 0x10000


class Changes(NamedTuple):
    """The edits to make to one binary."""

    soname: str
    replace_needed: Mapping[str, str]
    remove_needed: Collection[str]
    rpath: str | None  # replaces both RPATH and RUNPATH; empty removes them
    clear_execstack: bool


def plan_writes(source: ByteSource, changes: Changes) -> list[Write] | None:
    """Return the writes that make the changes, or None if the file's layout needs patchelf."""
    try:
        return _NameEditor(Tables(source)).apply(changes)
    except (UnsupportedLayoutError, DamagedElfError, struct.error):
        return None


class _NameEditor:
    """Works out the writes for one file."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._strings = tables.image.read(tables.strings.offset, tables.strings.size, "string table")
        self._verneed = self._table(dt.DT_VERNEED, model.SHT_VERNEED)
        self._libraries: dict[int, DynamicEntry] = {}  # each vn_file field, by its offset in that table
        self._records_left = _MOST_VERSION_RECORDS
        self._fixed_names = self._read_fixed_names()

    def apply(self, changes: Changes) -> list[Write]:
        tables = self._tables
        if changes.clear_execstack:
            stacks = [segment for segment in tables.segments if segment.kind == model.PT_GNU_STACK]
            if len(stacks) != 1:
                raise UnsupportedLayoutError("it does not have exactly one PT_GNU_STACK header")
            stacks[0].flags &= ~model.PF_X
        before = {entry.value for entry in self._named()}
        wanted = {entry: name for entry, name in self._rename(changes) if not self._is_called(entry, name)}
        kept = {entry.value for entry in self._named() if entry not in wanted}
        free = {at: length for at in sorted(before - kept) if (length := self._unshared_length(at, kept))}

        inside, added = self._place(wanted, free)
        writes = []
        if added or len(tables.entries) >= tables.slots:
            writes = make_room(tables, len(self._strings) + len(added))
            writes.append((tables.strings.offset, self._strings))
        writes += [(tables.strings.offset + at, text) for at, text in [*inside, (len(self._strings), added)]]
        if self._verneed:
            word = tables.image.layout("I")
            changed = {at: entry for at, entry in self._libraries.items() if entry in wanted}
            writes += [(self._verneed.offset + at, word.pack(entry.value)) for at, entry in changed.items()]
        return writes + tables.writes()

    def _rename(self, changes: Changes) -> Iterator[tuple[DynamicEntry, str]]:
        """Add and remove dynamic entries, and yield each entry that gets a new name, with that name."""
        tables = self._tables
        for entry in [*tables.entries_of(*dt.LIBRARY_TAGS), *self._libraries.values()]:
            name = string_at(self._strings, entry.value)
            if name in changes.remove_needed:
                if entry not in tables.entries:
                    raise UnsupportedLayoutError("it needs a version from a library that is to be dropped")
                tables.entries.remove(entry)
            elif name in changes.replace_needed:
                yield entry, changes.replace_needed[name]
        if changes.soname:
            yield self._only(dt.DT_SONAME), changes.soname
        if changes.rpath:
            yield self._only(dt.DT_RPATH, dt.DT_RUNPATH), changes.rpath
        elif changes.rpath is not None:
            for entry in tables.entries_of(dt.DT_RPATH, dt.DT_RUNPATH):
                tables.entries.remove(entry)

    def _only(self, tag: int, *rivals: int) -> DynamicEntry:
        """Return the one entry with `tag`, creating it if needed.

        Duplicates are removed. An entry whose tag is in `rivals` counts as a duplicate, or is given `tag`.
        """
        entries = self._tables.entries
        found = self._tables.entries_of(tag, *rivals)
        if not found:
            entries.append(DynamicEntry(tag, -1))
            return entries[-1]
        for entry in found[:-1]:
            entries.remove(entry)
        found[-1].tag = tag
        return found[-1]

    def _place(self, wanted: Mapping[DynamicEntry, str], free: dict[int, int]) -> tuple[list[Write], bytes]:
        """Point each entry at its new name.

        Return the writes inside the string table, and the bytes to append.
        """
        # Unused names are zeroed, so that an old RPATH does not leak the build folder.
        inside = [(at, bytes(length)) for at, length in free.items()]
        added = b""
        places: dict[bytes, int] = {}
        for entry, name in wanted.items():
            text = encode_name(name)
            if text not in places and len(text) <= free.get(entry.value, -1):
                del free[entry.value]
                places[text] = entry.value
                inside.append((entry.value, text))
            elif text not in places:
                places[text] = len(self._strings) + len(added)
                added += text + b"\0"
            entry.value = places[text]
        return inside, added

    def _is_called(self, entry: DynamicEntry, name: str) -> bool:
        return entry.value >= 0 and string_at(self._strings, entry.value) == name

    def _named(self) -> list[DynamicEntry]:
        return [*self._tables.entries_of(*NAME_TAGS), *self._libraries.values()]

    def _unshared_length(self, at: int, kept: set[int]) -> int:
        """Return the length of the string at `at`, or 0 if another name shares any of its bytes."""
        end = self._strings.find(0, at)
        if at < 1 or end < 0 or self._strings[at - 1]:
            return 0
        span = range(at, end)
        return len(span) if kept.isdisjoint(span) and self._fixed_names.isdisjoint(span) else 0

    def _read_fixed_names(self) -> set[int]:
        """Return the string table offset of every symbol name and version name."""
        tables, image = self._tables, self._tables.image
        symbols, definitions = tables.symbols, self._table(dt.DT_VERDEF, model.SHT_VERDEF)
        known = (symbols, definitions, self._verneed, tables.dynamic)
        index = tables.sections.index(tables.strings)
        if index and any(row.link == index and row not in known for row in tables.sections[1:]):
            raise UnsupportedLayoutError("a table of an unknown kind uses its string table")
        names = set(dt.name_column(image, image.read(symbols.offset, symbols.size, "symbol table")))
        if self._verneed:
            for at, (_, _, library, first, _) in self._chain(self._verneed, "HHIII", 0):
                self._libraries[at + _LIBRARY_AT] = DynamicEntry(dt.DT_NEEDED, library)
                names.update(row[3] for _, row in self._chain(self._verneed, "IHHII", at + first))
        if definitions:
            for at, row in self._chain(definitions, "HHHHIII", 0):
                names.update(name for _, (name, _) in self._chain(definitions, "II", at + row[5]))
        return names

    def _table(self, tag: int, kind: int) -> SectionRow | None:
        tables = self._tables
        return tables.section_at(tables.entry(tag).value, kind) if tables.entries_of(tag) else None

    def _chain(self, section: SectionRow, fields: str, at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the offset and fields of each record in a linked list. The last field leads to the next."""
        while at < section.size and self._records_left:
            self._records_left -= 1
            row = self._tables.image.table(fields, section.offset + at, 1, "version table")[0]
            yield at, row
            if not row[-1]:
                return
            at += row[-1]
        raise UnsupportedLayoutError("a version table runs past its end")
