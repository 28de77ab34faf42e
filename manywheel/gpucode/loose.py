"""Read GPU code that is a file of its own, which a package loads at run time.

Such a file is a cubin, an AMD code object (.hsaco or .co), a CUDA fat binary or a HIP offload bundle.
"""

from __future__ import annotations

import re

from manywheel.elf.image import MAGIC, ByteSource, DamagedElfError, Image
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


def read_loose_code(source: ByteSource) -> DeviceCode | None:
    """Return the code in an ELF file or one that starts with one of MAGICS, or None if it has none."""
    start = source.read(0, min(source.size, len(MAGIC)))
    try:
        if start == MAGIC:
            return _from_elf(Image(source), source)
        if start == FATBIN_SIGNATURE[: len(start)]:
            return DeviceCode((run(read_container(0, source.size), source)[0],), is_loose=True)
        return DeviceCode(bundles=(run(read_bundle(0, source.size), source)[0],), is_loose=True)
    except (UnreadableError, DamagedElfError):
        return None


def _from_elf(image: Image, source: ByteSource) -> DeviceCode | None:
    if image.target.machine == _NVIDIA:
        is_new = source.read(_ABI_VERSION_AT, 1)[0] >= _NEW_CUBIN_ABI
        arch = (image.flags >> 8 if is_new else image.flags) & 0xFF
        is_specific = image.flags & (0x8 if is_new else 0x800)
        entry = Entry("cubin", arch, "a" if is_specific else "", source.size)
        return DeviceCode((Container(0, (entry,)),), is_loose=True)
    sections = image.read_sections() if image.target.machine == _AMD else ()
    for note in (section for section in sections if section.name == ".note"):
        size = min(note.size, _END_OF_NOTE)
        if found := _AMD_TARGET.search(image.read(note.offset + note.size - size, size, "its note")):
            return DeviceCode(
                bundles=(Bundle(0, (CodeObject(found[1].decode(), source.size),)),), is_loose=True
            )
    return None
