"""A tiny library that stands in for a symbolic link, which a wheel cannot hold.

It has no code. It answers to one name and needs the real library under another, so whichever name a
process asks for, one copy is mapped, and `dlsym` on the alias finds the real library's symbols.
"""

from __future__ import annotations

import itertools
import struct

from manywheel.elf import dynamic as dt
from manywheel.elf import facts
from manywheel.elf.facts import Target

_PAGE = 0x10000  # the largest page size of any supported machine
_SHT_GNU_HASH = 0x6FFFFFF6
_SECTION_NAMES = ("", ".dynsym", ".gnu.hash", ".dynstr", ".dynamic", ".shstrtab")


def alias_library(name: str, real_name: str, search_path: str, target: Target, flags: int = 0) -> bytes:
    """`flags` are the real library's e_flags, which carry the float ABI on some machines."""
    is_64 = target.bits == 64

    def pack(fields: str, *values: int) -> bytes:
        return struct.pack("><"[target.little_endian] + fields.replace("W", "IQ"[is_64]), *values)

    def segment(kind: int, offset: int, size: int, alignment: int) -> bytes:
        access = facts.PF_R | facts.PF_W
        if is_64:
            return pack("IIWWWWWW", kind, access, offset, offset, offset, size, size, alignment)
        return pack("IWWWWWIW", kind, offset, offset, offset, size, size, access, alignment)

    word = target.bits // 8
    header_size, segment_size, section_size, symbol_size = (64, 56, 64, 24) if is_64 else (52, 32, 40, 16)
    strings, string_at = _string_table(("", real_name, name, search_path))
    section_names, section_name_at = _string_table(_SECTION_NAMES)
    symbols = bytes(symbol_size)
    empty_hash = pack("IIIIWI", 1, 1, 1, 0, 0, 0)
    dynamic_size = 9 * 2 * word
    sizes = [len(symbols), len(empty_hash), len(strings), dynamic_size, len(section_names)]
    offsets = list(itertools.accumulate(map(_padded, sizes), initial=_padded(header_size + 3 * segment_size)))
    symbols_at, hash_at, strings_at, dynamic_at, section_names_at, sections_at = offsets

    dynamic = pack(
        "W" * 18,
        *(dt.DT_NEEDED, string_at[1], dt.DT_SONAME, string_at[2], dt.DT_RPATH, string_at[3]),
        *(dt.DT_GNU_HASH, hash_at, dt.DT_STRTAB, strings_at, dt.DT_SYMTAB, symbols_at),
        *(dt.DT_STRSZ, len(strings), dt.DT_SYMENT, symbol_size, dt.DT_NULL, 0),
    )
    sections = bytes(section_size)
    kinds = [  # type, flags, linked section, info, entry size
        (facts.SHT_DYNSYM, facts.SHF_ALLOC, 3, 1, symbol_size),
        (_SHT_GNU_HASH, facts.SHF_ALLOC, 1, 0, 0),
        (facts.SHT_STRTAB, facts.SHF_ALLOC, 0, 0, 0),
        (facts.SHT_DYNAMIC, facts.SHF_ALLOC | facts.SHF_WRITE, 3, 0, 2 * word),
        (facts.SHT_STRTAB, 0, 0, 0, 0),
    ]
    for name_at, at, size, (kind, access, link, info, entry) in zip(
        section_name_at[1:], offsets, sizes, kinds, strict=False
    ):
        sections += pack(
            "IIWWWWIIWW", name_at, kind, access, at if access else 0, at, size, link, info, word, entry
        )

    headers = (b"\x7fELF" + bytes([1 + is_64, 2 - target.little_endian, 1])).ljust(16, b"\0")
    headers += pack("HHIWWWI", facts.ET_DYN, target.machine, 1, 0, header_size, sections_at, flags)
    headers += pack(
        "6H", header_size, segment_size, 3, section_size, len(_SECTION_NAMES), len(_SECTION_NAMES) - 1
    )
    headers += segment(facts.PT_LOAD, 0, section_names_at, _PAGE)
    headers += segment(facts.PT_DYNAMIC, dynamic_at, dynamic_size, word)
    headers += segment(facts.PT_GNU_STACK, 0, 0, 16)
    parts = (headers, symbols, empty_hash, strings, dynamic, section_names, sections)
    return b"".join(part.ljust(_padded(len(part)), b"\0") for part in parts)


def _string_table(texts: tuple[str, ...]) -> tuple[bytes, list[int]]:
    encoded = [text.encode("utf-8", "surrogateescape") + b"\0" for text in texts]
    return b"".join(encoded), list(itertools.accumulate(map(len, encoded[:-1]), initial=0))


def _padded(size: int) -> int:
    return (size + 7) & ~7
