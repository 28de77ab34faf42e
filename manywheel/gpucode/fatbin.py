"""Parse the headers of CUDA fat binaries.

NVIDIA does not document them, so anything unexpected is rejected.
"""

from __future__ import annotations

import struct

from manywheel.gpucode.model import Container, Entry, EntryKind
from manywheel.gpucode.parsing import Steps, UnreadableError, unpack

SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, header size
CONTAINER_HEADER = struct.Struct("<8sQ")  # signature, size of the entries

_ENTRY_HEADER = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS: dict[int, EntryKind] = {1: "ptx", 2: "cubin"}
_VARIANT_FLAGS = {0x100000: "a", 0x200000: "f"}
_ALIGNMENT = 8
_PLAUSIBLE_ARCHS = range(10, 1000)
_MOST_ENTRIES = 4096


def read_container(offset: int, end: int) -> Steps[tuple[Container, int]]:
    """Parse the container at `offset`, and return it with the offset at which it ends."""
    signature, size = yield from unpack(CONTAINER_HEADER, offset, end)
    if signature != SIGNATURE:
        raise UnreadableError(f"byte {offset} does not start a container of a known version")
    at = offset + CONTAINER_HEADER.size
    container_end = at + size
    if container_end > end:
        raise UnreadableError(f"the container at byte {offset} runs past the end of the section")
    entries: list[Entry] = []
    while at < container_end:
        if len(entries) == _MOST_ENTRIES:
            raise UnreadableError(f"the container at byte {offset} has an impossible number of entries")
        entries.append((yield from _read_entry(at, container_end)))
        at += entries[-1].size
    return Container(offset, tuple(entries)), container_end


def _read_entry(offset: int, end: int) -> Steps[Entry]:
    kind_number, header_size, payload_size, arch, flags = yield from unpack(_ENTRY_HEADER, offset, end)
    size = header_size + payload_size
    if header_size < _ENTRY_HEADER.size or size % _ALIGNMENT or offset + size > end:
        raise UnreadableError(f"the entry at byte {offset} has an impossible size")
    kind = _KINDS.get(kind_number, "other")
    variant = "".join(letter for flag, letter in _VARIANT_FLAGS.items() if flags & flag)
    if kind != "other" and (arch not in _PLAUSIBLE_ARCHS or len(variant) > 1):
        raise UnreadableError(f"the entry at byte {offset} has an unknown kind of architecture")
    return Entry(kind, arch, variant, size)
