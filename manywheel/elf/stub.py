"""A library whose every function returns one error code, to stand in for an absent driver."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping

from manywheel.elf import dynamic as dt
from manywheel.elf import facts
from manywheel.elf.facts import Target
from manywheel.elf.writer import Function, tiny_library

# The machine code of `return number;`
_RETURN: Mapping[int, Callable[[int], bytes]] = {
    # mov eax, number; ret
    facts.EM_X86_64: lambda number: b"\xb8" + struct.pack("<I", number) + b"\xc3",
    # movz w0, low half; movk w0, high half, lsl 16; ret
    facts.EM_AARCH64: lambda number: struct.pack(
        "<III", 0x52800000 | (number & 0xFFFF) << 5, 0x72A00000 | (number >> 16) << 5, 0xD65F03C0
    ),
}


def can_stub(target: Target) -> bool:
    return target.machine in _RETURN


def stub_library(soname: str, functions: Iterable[Function], error_code: int, target: Target) -> bytes:
    code = _RETURN[target.machine](error_code)
    return tiny_library(target, 0, [(dt.DT_SONAME, soname)], sorted(set(functions)), code)
