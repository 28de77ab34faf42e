"""Write tiny shared libraries without a compiler: aliases for other libraries, and stubs for GPU drivers."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.image import encode_name
from manywheel.elf.model import ElfTarget

_DT_VERDEFNUM = 0x6FFFFFFD
_GLOBAL_FUNCTION = 0x12
_VERDEF_SIZE, _VERDAUX_SIZE = 20, 8

# The machine code of `return number;`
_RETURN: Mapping[int, Callable[[int], bytes]] = {
    # mov eax, number; ret
    model.EM_X86_64: lambda number: b"\xb8" + struct.pack("<I", number) + b"\xc3",
    # movz w0, low half; movk w0, high half, lsl 16; ret
    model.EM_AARCH64: lambda number: struct.pack(
        "<III", 0x52800000 | (number & 0xFFFF) << 5, 0x72A00000 | (number >> 16) << 5, 0xD65F03C0
    ),
}


# The machine code of `write(2, text, size);`, for a text that follows the `return` after this code.
_PRINT: Mapping[int, Callable[[int], bytes]] = {
    # mov eax, 1; mov edi, 2; lea rsi, [rip + 13]; mov edx, size; syscall
    model.EM_X86_64: lambda size: struct.pack(
        "<BIBI3sIBI2s", 0xB8, 1, 0xBF, 2, b"\x48\x8d\x35", 13, 0xBA, size, b"\x0f\x05"
    ),
    # mov x0, 2; adr x1, 28; mov x2, size; mov x8, 64; svc 0
    model.EM_AARCH64: lambda size: struct.pack(
        "<5I", 0xD2800040, 0x100000E1, 0xD2800002 | size << 5, 0xD2800808, 0xD4000001
    ),
}


class Function(NamedTuple):
    """A function for a generated library to export, with its symbol version if it has one."""

    name: str
    version: str = ""
    start: int = 0  # where it begins in the library's code


def alias_library(name: str, real_name: str, search_path: str, target: ElfTarget, flags: int = 0) -> bytes:
    """Return a library called `name` that only loads `real_name`, to take the place of a symlink.

    A wheel cannot hold symlinks. With an alias, a process maps one copy of the real library whichever name it
    asks for, and `dlsym` on the alias finds the real symbols. `flags` are the real library's e_flags, which
    carry the float ABI on some architectures.
    """
    names = [(dt.DT_NEEDED, real_name), (dt.DT_SONAME, name), (dt.DT_RPATH, search_path)]
    return tiny_library(target, flags, names)


def stub_library(
    soname: str, functions: Iterable[Function], error_code: int, target: ElfTarget, watched: str = ""
) -> bytes:
    """Return a library in which every function returns `error_code`, to stand in for a missing driver.

    The function that is called `watched` first prints `call_notice(watched)` to stderr.
    """
    text = call_notice(watched).encode()
    printing = _PRINT[target.machine](len(text))
    placed = (f if f.name == watched else f._replace(start=len(printing)) for f in sorted(set(functions)))
    code = printing + _RETURN[target.machine](error_code) + text
    return tiny_library(target, 0, [(dt.DT_SONAME, soname)], list(placed), code)


def call_notice(function: str) -> str:
    """Return the line that a stub prints when its watched function is called."""
    return f"{function} was called in manywheel's stub of the driver\n"


def can_stub(target: ElfTarget) -> bool:
    """Return whether `stub_library` supports this CPU."""
    return target.machine in _RETURN


def tiny_library(
    target: ElfTarget,
    flags: int,
    names: Sequence[tuple[int, str]],
    functions: Sequence[Function] = (),
    code: bytes = b"",
) -> bytes:
    """Return a shared library whose functions all lie in the machine code `code`.

    `names` holds the dynamic entries that have a string value, and must include DT_SONAME.
    """
    return _LibraryWriter(target, names, functions, code).write(flags)


class _SectionHeader(NamedTuple):
    kind: int
    flags: int
    link: str = ""
    info: int = 0
    entry_size: int = 0


class _LibraryWriter:
    def __init__(
        self, target: ElfTarget, names: Sequence[tuple[int, str]], functions: Sequence[Function], code: bytes
    ) -> None:
        self._target, self._names, self._functions, self._code = target, names, functions, code
        self._is_64 = target.bits == 64
        self._word = target.bits // 8
        self._symbol_size = 24 if self._is_64 else 16
        versions = sorted({function.version for function in functions} - {""})
        self._versions = [dict(names)[dt.DT_SONAME], *versions] if versions else []
        texts = [*(text for _, text in names), *(function.name for function in functions), *versions]
        self._strings, self._string_at = _string_table(texts)

        read = model.SHF_ALLOC
        self._sections = {
            ".dynsym": _SectionHeader(model.SHT_DYNSYM, read, ".dynstr", 1, self._symbol_size),
            ".gnu.hash": _SectionHeader(model.SHT_GNU_HASH, read, ".dynsym"),
            ".dynstr": _SectionHeader(model.SHT_STRTAB, read),
        }
        if versions:
            self._sections[".gnu.version"] = _SectionHeader(model.SHT_VERSYM, read, ".dynsym", 0, 2)
            self._sections[".gnu.version_d"] = _SectionHeader(
                model.SHT_VERDEF, read, ".dynstr", len(self._versions)
            )
        self._sections[".dynamic"] = _SectionHeader(
            model.SHT_DYNAMIC, read | model.SHF_WRITE, ".dynstr", 0, 2 * self._word
        )
        if code:
            self._sections[".text"] = _SectionHeader(model.SHT_PROGBITS, read | model.SHF_EXECINSTR)
        self._sections[".shstrtab"] = _SectionHeader(model.SHT_STRTAB, 0)
        self._index = {name: at for at, name in enumerate(["", *self._sections])}
        self._section_names, self._section_name_at = _string_table(list(self._sections))

    def write(self, flags: int) -> bytes:
        header_size, segment_size, section_size = (64, 56, 64) if self._is_64 else (52, 32, 40)
        segment_count = 4 if self._code else 3
        # No size depends on an address, so a first pass without addresses gives the layout.
        size = {name: len(part) for name, part in self._contents(dict.fromkeys(self._sections, 0)).items()}
        start = _padded(header_size + segment_count * segment_size)
        *offsets, table_at = itertools.accumulate(map(_padded, size.values()), initial=start)
        offset = dict(zip(size, offsets, strict=True))
        data_end = offset[".dynamic"] + size[".dynamic"]
        address = {**offset, ".shstrtab": 0}
        if self._code:  # on a page of its own, so that no page is both writable and executable
            address[".text"] += (data_end // model.LARGEST_PAGE + 1) * model.LARGEST_PAGE

        little_endian, count = self._target.little_endian, len(self._index)
        headers = (b"\x7fELF" + bytes([1 + self._is_64, 2 - little_endian, 1])).ljust(16, b"\0")
        headers += self._pack("HHIWWW", model.ET_DYN, self._target.machine, 1, 0, header_size, table_at)
        headers += self._pack(
            "I6H", flags, header_size, segment_size, segment_count, section_size, count, count - 1
        )
        place = {name: (offset[name], address[name], size[name]) for name in size}
        headers += self._segment(model.PT_LOAD, 0, 0, data_end, model.LARGEST_PAGE)
        if self._code:
            headers += self._segment(
                model.PT_LOAD, *place[".text"], model.LARGEST_PAGE, model.PF_R | model.PF_X
            )
        headers += self._segment(model.PT_DYNAMIC, *place[".dynamic"], self._word)
        headers += self._segment(model.PT_GNU_STACK, 0, 0, 0, 16)

        table = bytes(section_size)
        for name, section in self._sections.items():
            table += self._pack("IIW", self._section_name_at[name], section.kind, section.flags)
            table += self._pack("WWW", address[name], offset[name], size[name])
            table += self._pack(
                "IIWW", self._index[section.link], section.info, self._word, section.entry_size
            )
        parts = (headers, *self._contents(address).values(), table)
        return b"".join(part.ljust(_padded(len(part)), b"\0") for part in parts)

    def _contents(self, address: dict[str, int]) -> dict[str, bytes]:
        numbers = {"": 1} | {version: at for at, version in enumerate(self._versions[1:], 2)}
        version_of_each = [0, *(numbers[function.version] for function in self._functions)]
        contents = {
            ".dynsym": self._symbols(address.get(".text", 0)),
            ".gnu.hash": self._hash_table(),
            ".dynstr": self._strings,
            ".gnu.version": self._pack(f"{len(version_of_each)}H", *version_of_each),
            ".gnu.version_d": self._version_definitions(),
            ".dynamic": self._dynamic(address),
            ".text": self._code,
            ".shstrtab": self._section_names,
        }
        return {name: contents[name] for name in self._sections}

    def _dynamic(self, address: dict[str, int]) -> bytes:
        entries = [(tag, self._string_at[text]) for tag, text in self._names]
        entries += [(dt.DT_GNU_HASH, address[".gnu.hash"]), (dt.DT_STRTAB, address[".dynstr"])]
        entries += [(dt.DT_SYMTAB, address[".dynsym"]), (dt.DT_STRSZ, len(self._strings))]
        entries += [(dt.DT_SYMENT, self._symbol_size)]
        if self._versions:
            entries += [(dt.DT_VERSYM, address[".gnu.version"]), (dt.DT_VERDEF, address[".gnu.version_d"])]
            entries += [(_DT_VERDEFNUM, len(self._versions))]
        return b"".join(self._pack("WW", *entry) for entry in (*entries, (dt.DT_NULL, 0)))

    def _symbols(self, code_address: int) -> bytes:
        table = bytes(self._symbol_size)
        for function in self._functions:
            kind = self._pack("BBH", _GLOBAL_FUNCTION, 0, self._index[".text"])
            span = self._pack("WW", code_address + function.start, len(self._code) - function.start)
            table += self._pack("I", self._string_at[function.name])
            table += kind + span if self._is_64 else span + kind
        return table

    def _hash_table(self) -> bytes:
        """Return a GNU hash table with one bucket, and a Bloom filter that lets every name through."""
        chain = [_gnu_hash(function.name) & ~1 for function in self._functions]
        if not chain:
            return self._pack("IIIIWI", 1, 1, 1, 0, 0, 0)
        chain[-1] |= 1
        return self._pack(f"IIIIWI{len(chain)}I", 1, 1, 1, 0, (1 << self._target.bits) - 1, 1, *chain)

    def _version_definitions(self) -> bytes:
        table = b""
        for number, name in enumerate(self._versions, 1):
            to_next = _VERDEF_SIZE + _VERDAUX_SIZE if number < len(self._versions) else 0
            table += self._pack("HHHHIII", 1, number == 1, number, 1, _elf_hash(name), _VERDEF_SIZE, to_next)
            table += self._pack("II", self._string_at[name], 0)
        return table

    def _segment(
        self, kind: int, at: int, address: int, size: int, align: int, access: int = model.PF_R | model.PF_W
    ) -> bytes:
        if self._is_64:
            return self._pack("IIWWWWWW", kind, access, at, address, address, size, size, align)
        return self._pack("IWWWWWIW", kind, at, address, address, size, size, access, align)

    def _pack(self, fields: str, *values: int) -> bytes:
        order = "><"[self._target.little_endian]
        return struct.pack(order + fields.replace("W", "IQ"[self._is_64]), *values)


def _string_table(texts: Sequence[str]) -> tuple[bytes, dict[str, int]]:
    encoded = {text: encode_name(text) + b"\0" for text in ("", *texts)}
    offsets = itertools.accumulate(map(len, encoded.values()), initial=0)
    return b"".join(encoded.values()), dict(zip(encoded, offsets, strict=False))


def _gnu_hash(name: str) -> int:
    return functools.reduce(lambda value, byte: (value * 33 + byte) & 0xFFFFFFFF, encode_name(name), 5381)


def _elf_hash(name: str) -> int:
    value = 0
    for byte in encode_name(name):
        value = (value << 4) + byte
        value = (value ^ ((value & 0xF0000000) >> 24)) & 0x0FFFFFFF
    return value


def _padded(size: int) -> int:
    return (size + 7) & ~7
