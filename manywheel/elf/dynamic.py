"""Read the dynamic section and the tables that it points to: names, symbol versions and symbols."""

from __future__ import annotations

import bisect
import itertools
import operator
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any, NamedTuple

from manywheel import limits
from manywheel.elf import model
from manywheel.elf.image import (
    DamagedElfError,
    Image,
    aligned,
    check_names,
    encode_name,
    string_at,
    strings_at,
)
from manywheel.elf.model import EM_S390, PT_INTERP, SHT_DYNSYM, Import, Section, Segment

DT_NULL, DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT = 0, 1, 4, 5, 6, 10, 11
DT_SONAME, DT_RPATH, DT_RUNPATH, DT_FLAGS, DT_RELR = 14, 15, 29, 30, 36
DT_RELA, DT_REL, DT_JMPREL = 7, 17, 23
DT_AUXILIARY, DT_FILTER = 0x7FFFFFFD, 0x7FFFFFFF
LIBRARY_TAGS = (DT_NEEDED, DT_AUXILIARY, DT_FILTER)  # each names a library that is loaded with this file
DT_GNU_HASH, DT_VERSYM, DT_FLAGS_1, DT_VERDEF, DT_VERNEED = (
    0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE,
)  # fmt: skip
DF_STATIC_TLS, DF_1_PIE = 0x10, 0x08000000
_VERSION_INDEX, _VERSION_HIDDEN = 0x7FFF, 0x8000
_MOST_ENTRIES = 1 << 16
_LONGEST_VERSION = 600  # int() may refuse the numbers in a longer version name
_LARGEST_VERSION_TABLE = 2 << 20  # enough for every possible version index
_STB_LOCAL, _STB_WEAK = 0, 2
_IS_NOT_LOCAL = bytes(info >> 4 != _STB_LOCAL for info in range(256))  # by the st_info byte
_MODULE_ENTRY_POINTS = (b"PyInit_", b"PyModExport_")


class Table(NamedTuple):
    """A table that the loader finds through the dynamic section alone, and that can therefore be moved."""

    name: str
    tag: int


TABLES = {  # by section type
    model.SHT_STRTAB: Table(".dynstr", DT_STRTAB),
    model.SHT_DYNSYM: Table(".dynsym", DT_SYMTAB),
    model.SHT_HASH: Table(".hash", DT_HASH),
    model.SHT_GNU_HASH: Table(".gnu.hash", DT_GNU_HASH),
    model.SHT_VERSYM: Table(".gnu.version", DT_VERSYM),
    model.SHT_VERDEF: Table(".gnu.version_d", DT_VERDEF),
    model.SHT_VERNEED: Table(".gnu.version_r", DT_VERNEED),
}


class Dynamic:
    """A file's dynamic section. The tables that it points to are read on first use."""

    def __init__(self, image: Image, segment: Segment, sections: tuple[Section, ...]) -> None:
        self._image = image
        self._sections = sections
        self._version_tables: dict[int, int] = {}
        self._has_interpreter = any(segment.kind == PT_INTERP for segment in image.segments)
        count = min(segment.file_size // image.layout("WW").size, _MOST_ENTRIES)
        rows = image.table(
            "WW", image.offset_of(segment.address, "dynamic section"), count, "dynamic section"
        )
        self._entries = list(itertools.takewhile(lambda row: row[0] != DT_NULL, rows))
        if len(self._entries) == _MOST_ENTRIES:
            raise DamagedElfError("its dynamic section has no end marker")
        self.tags: dict[int, int] = dict(self._entries)  # if a tag repeats, the last wins, as in ld.so
        if DT_STRTAB not in self.tags or DT_STRSZ not in self.tags:
            raise DamagedElfError("its dynamic section names no string table")
        self._strings = image.read(
            self._offset(DT_STRTAB, "string table"), self.tags[DT_STRSZ], "string table"
        )

    def names(self, *tags: int) -> tuple[str, ...]:
        """Return the string of each entry with one of these tags, such as DT_NEEDED."""
        return self._texts([value for kind, value in self._entries if kind in tags])

    def path(self, tag: int) -> tuple[str, ...] | None:
        """Return the folders in DT_RPATH or DT_RUNPATH, or None if the file lacks that tag."""
        if tag not in self.tags:
            return None
        text = string_at(self._strings, self.tags[tag])
        return tuple(text.split(":")) if text else ()

    @cached_property
    def needed_versions(self) -> dict[int, tuple[str, str]]:
        """The name and library of each symbol version that the file requires, by version index."""
        names: dict[int, int] = {}
        libraries = []
        for at, (_, _, library, first, _) in self._chain(DT_VERNEED, "HHIII"):
            for _, (_, _, index, name, _) in self._chain(DT_VERNEED, "IHHII", at + first):
                if index & _VERSION_INDEX in names:
                    raise DamagedElfError("its version table repeats an index")
                names[index & _VERSION_INDEX] = name
                libraries.append(library)
        pairs = zip(self._version_names(names), self._texts(libraries), strict=True)
        return dict(zip(names, pairs, strict=True))

    @cached_property
    def defined_versions(self) -> dict[int, str]:
        """The name of each symbol version that the file defines, by version index."""
        names = {
            index: self._version_row(DT_VERDEF, "I", at + first)[0]
            for at, (_, flags, index, _, _, first, _) in self._chain(DT_VERDEF, "HHHHIII")
            if not flags & 1  # the base entry only repeats the soname
        }
        return dict(zip(names, self._version_names(names), strict=True))

    def imports(self) -> tuple[Import, ...]:
        """Return the symbols that other files must define.

        For a program, these include its copy-relocated variables. The program's symbol table defines those,
        but with a symbol version from the library that they are copied from.
        """
        needed, table = self.needed_versions, self._symbols
        rows = list(itertools.compress(itertools.count(), map(operator.not_, table.sections)))
        if self._has_interpreter:
            versioned = itertools.compress(itertools.count(), map(needed.__contains__, table.versions))
            rows += filter(table.sections.__getitem__, versioned)
        rows = [at for at in rows if table.names[at] and _IS_NOT_LOCAL[table.infos[at]]]
        # Built by column for speed: the binaries of torch import 37,000 symbols.
        names = strings_at(self._strings, [table.names[at] for at in rows])
        versions = [needed.get(table.versions[at] & _VERSION_INDEX, ("", "")) for at in rows]
        are_weak = [table.infos[at] >> 4 == _STB_WEAK for at in rows]
        return tuple(map(Import, names, *zip(*versions, strict=True), are_weak)) if rows else ()

    def exports(self) -> Set[str]:
        """Return the symbols that the file defines, as NAME and as NAME@VERSION."""
        return _Exports(self._strings, self._symbols, self.defined_versions)

    def fingerprint(self) -> int:
        """Return a hash that changes if any symbol's name, binding or version does."""
        strings, find, table = self._strings, self._strings.find, self._symbols
        names = b"\0".join([strings[at : find(0, at)] for at in table.names])
        return hash((names, table.infos, table.versions.tobytes()))

    def python_modules(self) -> tuple[str, ...]:
        """Return the names of the extension modules whose entry points the file defines."""
        if not any(prefix in self._strings for prefix in _MODULE_ENTRY_POINTS):
            return ()
        modules = {
            string_at(self._strings, name).partition("_")[2]
            for name, section in zip(self._symbols.names, self._symbols.sections, strict=True)
            if section and self._strings.startswith(_MODULE_ENTRY_POINTS, name)
        }
        return tuple(sorted(modules))

    def table_sizes(self) -> dict[int, int]:
        """Measure each of the TABLES that the file has, by section type, without the section table."""
        count, has = len(self._symbols.names), self.tags.__contains__
        sizes = {
            model.SHT_STRTAB: len(self._strings),
            model.SHT_DYNSYM: count * symbol_size(self._image),
            model.SHT_HASH: self._hash_table()[1] if has(DT_HASH) else 0,
            model.SHT_GNU_HASH: self._gnu_hash_table()[1] if has(DT_GNU_HASH) else 0,
            model.SHT_VERSYM: 2 * count,
            model.SHT_VERDEF: self._version_table_size(DT_VERDEF, "HHHHIII", "II"),
            model.SHT_VERNEED: self._version_table_size(DT_VERNEED, "HHIII", "IHHII"),
        }
        return {kind: size for kind, size in sizes.items() if has(TABLES[kind].tag)}

    def _version_table_size(self, tag: int, fields: str, inner_fields: str) -> int:
        """Measure a list of records, in which the last field but one leads to a list of further records."""
        size, inner_size = (self._image.layout(each).size for each in (fields, inner_fields))
        ends = (
            max(at + size, inner_at + inner_size)
            for at, row in self._chain(tag, fields)
            for inner_at, _ in self._chain(tag, inner_fields, at + row[-2])
        )
        return max(itertools.islice(ends, _MOST_ENTRIES), default=0)

    def _offset(self, tag: int, what: str) -> int:
        return self._image.offset_of(self.tags[tag], what)

    def _texts(self, offsets: list[int]) -> tuple[str, ...]:
        check_names(self._strings, offsets)
        return tuple(strings_at(self._strings, offsets))

    def _version_names(self, offsets: dict[int, int]) -> tuple[str, ...]:
        names = self._texts(list(offsets.values()))
        if any(len(name) > _LONGEST_VERSION for name in names):
            raise DamagedElfError("a symbol version has an impossibly long name")
        return names

    def _version_row(self, tag: int, fields: str, at: int) -> tuple[Any, ...]:
        """Read one record, `at` bytes into a version table.

        `at` is limited, because in a compressed member each distant read would inflate part of it again.
        """
        if at > _LARGEST_VERSION_TABLE:
            raise DamagedElfError("its symbol version table has no end")
        if tag not in self._version_tables:
            self._version_tables[tag] = self._offset(tag, "version table")
        return self._image.table(fields, self._version_tables[tag] + at, 1, "version table")[0]

    def _chain(self, tag: int, fields: str, at: int = 0) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Yield the offset and fields of each record in a linked list. The last field leads to the next."""
        if tag not in self.tags:
            return
        for _ in range(_VERSION_INDEX):
            row = self._version_row(tag, fields, at)
            yield at, row
            if not row[-1]:
                return
            at += row[-1]
        raise DamagedElfError("its symbol version table has no end")

    @cached_property
    def _symbols(self) -> _SymbolColumns:
        size, info_at = symbol_size(self._image), 4 if self._image.is_64 else 12
        count = self._symbol_count(size) if DT_SYMTAB in self.tags else 0
        if count * size > self._image.source.size:
            raise DamagedElfError("the file is cut off before the end of its symbol table")
        limits.enforce("elf-symbols", count)
        symbols = self._table(DT_SYMTAB, count * size, "symbol table")
        names = name_column(self._image, symbols)
        check_names(self._strings, names)
        return _SymbolColumns(
            names,
            symbols[info_at::size],
            _section_column(self._image, symbols),
            _numbers(self._image, "H", self._table(DT_VERSYM, 2 * count, "version table")),
        )

    def _table(self, tag: int, size: int, what: str) -> bytes:
        return self._image.read(self._offset(tag, what), size, what) if tag in self.tags else bytes(size)

    def _symbol_count(self, entry_size: int) -> int:
        start = self.tags[DT_SYMTAB]
        for section in self._sections:
            if section.kind == SHT_DYNSYM and section.address == start:
                return section.size // entry_size
        if DT_HASH in self.tags:
            return self._hash_table()[0]
        if DT_GNU_HASH in self.tags and (count := self._gnu_hash_table()[0]):
            return count
        # Nothing is exported, so no hash table covers the symbols: they reach to the next table, or a gap.
        tags = (DT_STRTAB, DT_VERSYM, DT_VERNEED, DT_GNU_HASH, DT_RELA, DT_REL, DT_JMPREL)
        ends = [self.tags.get(tag, 0) for tag in tags]
        ends += [s.address + s.file_size for s in self._image.segments if s.kind == model.PT_LOAD]
        size = min((address for address in ends if address > start), default=start) - start
        return (
            aligned(len(self._table(DT_SYMTAB, size, "symbol table").rstrip(b"\0")), entry_size) // entry_size
        )

    def _hash_table(self) -> tuple[int, int]:
        """Return the number of symbols that DT_HASH covers, and the table's size."""
        at = self._offset(DT_HASH, "hash table")
        # s390x alone has 8-byte words, except from lld and mold. The first word is a small number, but not 0.
        is_wide = self._image.target.machine == EM_S390 and not any(self._image.read(at, 4, "hash table"))
        word = "W" if is_wide else "I"
        buckets, count = self._image.table(2 * word, at, 1, "hash table")[0]
        return count, (2 + buckets + count) * self._image.layout(word).size

    def _gnu_hash_table(self) -> tuple[int, int]:
        """Return the number of symbols up to the last that DT_GNU_HASH covers, and the table's size."""
        start = at = self._offset(DT_GNU_HASH, "hash table")
        bucket_count, first_hashed, bloom_words, _ = self._image.table("IIII", at, 1, "hash table")[0]
        buckets_at = at + 16 + bloom_words * self._image.layout("W").size
        last = max(
            _numbers(self._image, "I", self._image.read(buckets_at, 4 * bucket_count, "hash table")),
            default=0,
        )
        if not last or last < first_hashed:
            return 0, buckets_at + 4 * bucket_count - start
        chains_at = buckets_at + 4 * (bucket_count - first_hashed)
        while True:  # to the end of the last chain, which an odd word marks
            at = chains_at + 4 * last
            count = max(1, min(1024, (self._image.source.size - at) // 4))
            for word in _numbers(self._image, "I", self._image.read(at, 4 * count, "hash table")):
                last += 1
                if word & 1:
                    return last, chains_at + 4 * last - start
            limits.enforce("elf-symbols", last, at_least=True)


def symbol_size(image: Image) -> int:
    """Return the size of one row of a symbol table."""
    return 24 if image.is_64 else 16


def name_column(image: Image, symbols: bytes) -> array[int]:
    """Return the string table offset of each symbol's name."""
    return _numbers(image, "I", symbols)[:: symbol_size(image) // 4]


def largest_size(image: Image, symbols: bytes) -> int:
    """Return the size of the largest function or variable in a symbol table."""
    sizes = _numbers(image, "Q", symbols)[2::3] if image.is_64 else _numbers(image, "I", symbols)[2::4]
    return max(sizes, default=0)


def moved_values(image: Image, symbols: bytes, moves: Mapping[int, int]) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the new bytes of each symbol's value that changes when its section moves.

    `moves` gives the distance for each section that moves, by its index.
    """
    word, size = image.layout("W"), symbol_size(image)
    sections = _section_column(image, symbols[: len(symbols) // size * size])
    for row in itertools.compress(itertools.count(), map(moves.__contains__, sections)):
        at = row * size + word.size
        yield at, word.pack((word.unpack_from(symbols, at)[0] + moves[sections[row]]) % (1 << 8 * word.size))


def _section_column(image: Image, symbols: bytes) -> array[int]:
    return _numbers(image, "H", symbols)[3 if image.is_64 else 7 :: symbol_size(image) // 2]


def _numbers(image: Image, code: str, content: bytes) -> array[int]:
    numbers = array(code)
    numbers.frombytes(content[: len(content) // numbers.itemsize * numbers.itemsize])
    if image.target.little_endian != (sys.byteorder == "little"):
        numbers.byteswap()
    return numbers


class _SymbolColumns(NamedTuple):
    """The symbol table by column, since slicing is many times faster than unpacking 100,000 rows."""

    names: array[int]
    infos: bytes
    sections: array[int]
    versions: array[int]


class _Exports(Set[str]):
    """A file's exported names. They are collected on first use, since most are never needed."""

    def __init__(self, strings: bytes, symbols: _SymbolColumns, versions: dict[int, str]) -> None:
        self._tables = strings, symbols, versions

    def _names(self) -> Iterator[bytes]:
        """Yield the exported names. They stay bytes and avoid Python loops for speed: libtorch has 70,000."""
        strings, symbols, versions = self._tables
        is_global = symbols.infos.translate(_IS_NOT_LOCAL)
        is_exported = list(map(operator.mul, symbols.sections, is_global))
        starts = array("I", itertools.compress(symbols.names, is_exported))
        ends = map(strings.find, itertools.repeat(0), starts)
        names = map(strings.__getitem__, map(slice, starts, ends))
        if not versions:
            yield from names
            return
        suffixes = {index: encode_name(f"@{version}") for index, version in versions.items()}
        for name, index in zip(names, itertools.compress(symbols.versions, is_exported), strict=True):
            if suffix := suffixes.get(index & _VERSION_INDEX):
                yield name + suffix
            # A reference without a version binds to the default one, or to the oldest.
            if not index & _VERSION_HIDDEN or index & _VERSION_INDEX <= 2:
                yield name

    @cached_property
    def _hashes(self) -> array[int]:
        """The names' 64-bit hashes in order, which take a twentieth of the memory of a set of the names."""
        return array("q", sorted(map(hash, self._names())))

    def __contains__(self, name: object) -> bool:
        wanted = hash(encode_name(name)) if isinstance(name, str) else -1  # no object's hash is -1
        at = bisect.bisect_left(self._hashes, wanted)
        return at < len(self._hashes) and self._hashes[at] == wanted

    def isdisjoint(self, other: Iterable[Any]) -> bool:
        """Look for a few names. One that is not in the string table is ruled out without collecting any."""
        return not any(encode_name(f"{name}\0") in self._tables[0] and name in self for name in other)

    def __iter__(self) -> Iterator[str]:
        return (string_at(name + b"\0", 0) for name in set(self._names()))

    def __len__(self) -> int:
        return len(set(self._names()))
