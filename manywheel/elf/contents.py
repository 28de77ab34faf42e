"""Read the few parts of a binary, beyond its tables, that show what it will do when it runs."""

from __future__ import annotations

import contextlib
import re

from manywheel import limits
from manywheel.elf import model
from manywheel.elf.image import ByteSource, DamagedElfError, Image
from manywheel.elf.model import ElfFile
from manywheel.text import decode

LARGEST_CONSTANTS = 16 << 20  # searching more would take longer than all the rest of a check
_CONSTRUCTOR_BYTES, _LONGEST_NAME = 48, 64
_END_OF_SONAME = re.compile(rb"\.so\.\d[\d.]{0,20}(?=\0)")  # a search for the start of a name is far slower
_CHUNK = 1 << 20
# xgetbv, or `mov eax, 1` or `mov eax, 7` shortly before cpuid. The two bytes of cpuid alone are too common.
_TESTS_THE_PROCESSOR = re.compile(rb"\x0f\x01\xd0|\xb8[\x01\x07]\0\0\0.{0,24}\x0f\xa2", re.DOTALL)
# What the constructor in the compilers' crtfastmath.o does.
_FLUSHES_SUBNORMALS = {
    # stmxcsr; or ..., 0x8040; ldmxcsr
    model.EM_X86_64: re.compile(
        rb"\x0f\xae[\x5c\x5d].{1,16}\x40\x80\x00\x00.{0,12}\x0f\xae[\x54\x55]", re.DOTALL
    ),
    # mov x0, 1 << 24; msr fpcr, x0
    model.EM_AARCH64: re.compile(rb"\x00\x20\xa0[\x52\xd2]\x00\x44\x1b\xd5"),
}


def constants(source: ByteSource, elf: ElfFile) -> bytes:
    """Return the section that has a binary's strings, or nothing if it is over `LARGEST_CONSTANTS`."""
    offset, size = elf.section_spans.get(".rodata", (0, 0))
    return source.read(offset, size) if size <= LARGEST_CONSTANTS and offset < source.size else b""


def sonames_in(strings: bytes) -> set[str]:
    """Return those of a binary's constants that are the versioned file name of a library, and no more."""
    ends = (found.end() for found in _END_OF_SONAME.finditer(strings))
    names = (strings[max(0, end - _LONGEST_NAME) : end].rpartition(b"\0")[2] for end in ends)
    return {decode(name) for name in names if name.startswith(b"lib")}


def flushes_subnormals(source: ByteSource, elf: ElfFile) -> bool:
    """Tell whether a library was linked with -ffast-math's start-up code, which sets the processor's mode."""
    pattern = _FLUSHES_SUBNORMALS.get(elf.target.machine)
    array = next((section for section in elf.sections if section.name == ".init_array"), None)
    if not pattern or not array or array.size <= 8:  # every library has the compiler's own constructor
        return False
    image = Image(source)
    image.segments = elf.segments
    with contextlib.suppress(DamagedElfError):
        # The compiler links that code last.
        address = _pointer_at(image, elf, array.address + array.size - 8)
        return bool(pattern.search(source.read(image.offset_of(address, "constructor"), _CONSTRUCTOR_BYTES)))
    return False


def may_test_the_processor(source: ByteSource, elf: ElfFile) -> bool:
    """Tell whether x86 code asks which instructions the processor has, itself or through the C library."""
    if any("cpu_feature" in symbol.name or "cpuinfo" in symbol.name for symbol in elf.imports):
        return True
    for load in (load for load in elf.loads if load.flags & model.PF_X):
        for offset in range(load.offset, load.offset + load.file_size, _CHUNK):
            if _TESTS_THE_PROCESSOR.search(source.read(offset, _CHUNK + _CONSTRUCTOR_BYTES)):
                return True
    return False


def _pointer_at(image: Image, elf: ElfFile, address: int) -> int:
    """Return a pointer into the library itself. Some linkers store it only in its relocation."""
    ((stored,),) = image.table("Q", image.offset_of(address, "pointer"), 1, "pointer")
    offset, size = elf.section_spans.get(".rela.dyn", (0, 0))
    if stored or size > limits.value("elf-table-size"):
        return int(stored)
    row, wanted = image.layout("QQQ"), image.layout("Q").pack(address)
    step = row.size << 14
    for start in range(offset, offset + size, step):
        rows = image.read(start, min(step, offset + size - start), "relocations")
        at = rows.find(wanted)
        while at >= 0 and at % row.size:
            at = rows.find(wanted, at + 1)
        if 0 <= at <= len(rows) - row.size:
            return int(row.unpack_from(rows, at)[2])
    return 0
