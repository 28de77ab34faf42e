"""Read the dynamic section and the tables that it points to: names, symbol versions and symbols."""

from __future__ import annotations

import itertools
import operator
import sys
from array import array
from collections.abc import Iterable, Iterator, Set
from functools import cached_property
from typing import Any, NamedTuple

from manywheel import limits
from manywheel.elf.image import DamagedElfError, Image, check_names, encode_name, string_at, strings_at
from manywheel.elf.model import EM_S390, PT_INTERP, SHT_DYNSYM, Import, Section, Segment

DT_NULL, DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT = 0, 1, 4, 5, 6, 10, 11
DT_SONAME, DT_RPATH, DT_RUNPATH, DT_FLAGS, DT_RELR = 14, 15, 29, 30, 36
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
        size, info_at, section_at = (24, 4, 6) if self._image.is_64 else (16, 12, 14)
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
            self._numbers("H", symbols)[section_at // 2 :: size // 2],
            self._numbers("H", self._table(DT_VERSYM, 2 * count, "version table")),
        )

    def _table(self, tag: int, size: int, what: str) -> bytes:
        return self._image.read(self._offset(tag, what), size, what) if tag in self.tags else bytes(size)

    def _numbers(self, code: str, content: bytes) -> array[int]:
        numbers = array(code, content)
        if self._image.target.little_endian != (sys.byteorder == "little"):
            numbers.byteswap()
        return numbers

    def _symbol_count(self, entry_size: int) -> int:
        start = self.tags[DT_SYMTAB]
        for section in self._sections:
            if section.kind == SHT_DYNSYM and section.address == start:
                return section.size // entry_size
        if DT_HASH in self.tags:
            fields = "WW" if self._image.target.machine == EM_S390 else "II"  # s390x alone has 8-byte words
            return int(self._image.table(fields, self._offset(DT_HASH, "hash table"), 1, "hash table")[0][1])
        if DT_GNU_HASH in self.tags and (count := self._count_from_gnu_hash()):
            return count
        # Nothing is exported, so no hash table covers the symbols: they reach to the next table.
        tables = (self.tags.get(tag, 0) for tag in (DT_STRTAB, DT_VERSYM, DT_VERNEED, DT_GNU_HASH))
        return (min((address for address in tables if address > start), default=start) - start) // entry_size

    def _count_from_gnu_hash(self) -> int:
        at = self._offset(DT_GNU_HASH, "hash table")
        bucket_count, first_hashed, bloom_words, _ = self._image.table("IIII", at, 1, "hash table")[0]
        buckets_at = at + 16 + bloom_words * self._image.layout("W").size
        last = max(
            self._numbers("I", self._image.read(buckets_at, 4 * bucket_count, "hash table")), default=0
        )
        if not last or last < first_hashed:
            return 0
        chains_at = buckets_at + 4 * (bucket_count - first_hashed)
        while True:  # to the end of the last chain, which an odd word marks
            at = chains_at + 4 * last
            count = max(1, min(1024, (self._image.source.size - at) // 4))
            for word in self._numbers("I", self._image.read(at, 4 * count, "hash table")):
                last += 1
                if word & 1:
                    return last
            limits.enforce("elf-symbols", last, at_least=True)


def name_column(image: Image, symbols: bytes) -> array[int]:
    """Return the string table offset of each symbol's name."""
    words = array("I", symbols[: len(symbols) // 4 * 4])
    if image.target.little_endian != (sys.byteorder == "little"):
        words.byteswap()
    return words[:: 6 if image.is_64 else 4]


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

    @cached_property
    def _names(self) -> set[bytes]:
        """The exported names. They stay bytes and avoid Python loops for speed: libtorch has 70,000."""
        strings, symbols, versions = self._tables
        is_global = symbols.infos.translate(_IS_NOT_LOCAL)
        is_exported = list(map(operator.mul, symbols.sections, is_global))
        starts = list(itertools.compress(symbols.names, is_exported))
        ends = map(strings.find, itertools.repeat(0), starts)
        names = map(strings.__getitem__, map(slice, starts, ends))
        if not versions:
            return set(names)
        suffixes = {index: encode_name(f"@{version}") for index, version in versions.items()}
        found = set()
        for name, index in zip(names, itertools.compress(symbols.versions, is_exported), strict=True):
            if suffix := suffixes.get(index & _VERSION_INDEX):
                found.add(name + suffix)
            # A reference without a version binds to the default one, or to the oldest.
            if not index & _VERSION_HIDDEN or index & _VERSION_INDEX <= 2:
                found.add(name)
        return found

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and encode_name(name) in self._names

    def isdisjoint(self, other: Iterable[Any]) -> bool:
        """Look for a few names. One that is not in the string table is ruled out without collecting any."""
        return not any(encode_name(f"{name}\0") in self._tables[0] and name in self for name in other)

    def __iter__(self) -> Iterator[str]:
        return (string_at(name + b"\0", 0) for name in self._names)

    def __len__(self) -> int:
        return len(self._names)
