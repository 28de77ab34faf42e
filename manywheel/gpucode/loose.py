"""Read GPU code that is a file of its own, which a package loads at run time.

Such a file is a cubin, an AMD code object (.hsaco or .co), a CUDA fat binary or a HIP offload bundle.
"""

from __future__ import annotations

import re

from manywheel.elf.image import ByteSource
from manywheel.elf.model import ElfFile
from manywheel.gpucode.headers import (
    COMPRESSED_MAGIC,
    FATBIN_SIGNATURE,
    PLAIN_MAGIC,
    TARGET,
    UnreadableError,
    read_bundle,
    read_container,
    run,
)
from manywheel.gpucode.model import Bundle, CodeObject, Container, DeviceCode, Entry

MAGICS = (FATBIN_SIGNATURE, PLAIN_MAGIC, COMPRESSED_MAGIC)
_NVIDIA, _AMD = 190, 224  # values of e_machine
_ABI_VERSION_AT, _NEW_CUBIN_ABI = 8, 8
_END_OF_NOTE = 4096  # the keys of AMD's metadata are sorted, so the target follows the kernels
_AMD_TARGET = re.compile(rb"amdhsa\.target.{1,3}?amdgcn-amd-amdhsa--(" + TARGET + rb")", re.DOTALL)


def read_loose_code(source: ByteSource, elf: ElfFile | None) -> DeviceCode | None:
    """Return the code in an ELF file for a GPU, or in a file that starts with one of MAGICS, or else None."""
    if elf and elf.target.machine == _NVIDIA:
        is_new = source.read(_ABI_VERSION_AT, 1)[0] >= _NEW_CUBIN_ABI
        arch, is_specific = (
            (elf.flags >> 8 & 0xFF, elf.flags & 0x8) if is_new else (elf.flags & 0xFF, elf.flags & 0x800)
        )
        entry = Entry("cubin", arch, "a" if is_specific else "", source.size)
        return DeviceCode((Container(0, (entry,)),), is_loose=True)
    if elf and elf.target.machine == _AMD:
        offset, size = elf.section_spans.get(".note", (0, 0))
        start = max(offset, offset + size - _END_OF_NOTE)
        found = (
            _AMD_TARGET.search(source.read(start, offset + size - start))
            if offset + size <= source.size
            else None
        )
        code = found and CodeObject(found[1].decode(), source.size)
        return DeviceCode(bundles=(Bundle(0, (code,)),), is_loose=True) if code else None
    if elf:
        return None
    try:
        if source.read(0, min(source.size, len(FATBIN_SIGNATURE))) == FATBIN_SIGNATURE:
            return DeviceCode((run(read_container(0, source.size), source)[0],), is_loose=True)
        return DeviceCode(bundles=(run(read_bundle(0, source.size), source)[0],), is_loose=True)
    except UnreadableError:  # it is other data that starts in the same way
        return None
