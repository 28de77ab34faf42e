"""Reading back the program headers after an edit of our own. The loader goes by these alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from manywheel.elf import facts
from manywheel.elf.facts import ElfFile, Segment

_PT_PHDR, _PT_GNU_PROPERTY = 6, 0x6474E553
_FOLLOW_A_SECTION = (facts.PT_INTERP, facts.PT_NOTE, _PT_GNU_PROPERTY)
_SMALLEST_PAGE = 0x1000


def segment_surprises(old: ElfFile, new: ElfFile, moves: Mapping[int, int]) -> Iterator[str]:
    """`moves` gives each loaded section's new address by its old one."""
    was, now = ([s for s in elf.segments if s.kind != facts.PT_LOAD] for elf in (old, new))
    others_agree = len(was) == len(now) and all(
        _is_as_planned(before, after, new, moves) for before, after in zip(was, now, strict=True)
    )
    if not others_agree or not _loads_agree(old, new):
        yield "its program headers changed"
    for before, after in zip(old.sections, new.sections, strict=False):
        if before != after and not _load_holding(new, after.address, after.size):
            yield f"a part of {after.name} is not loaded"


def _is_as_planned(was: Segment, now: Segment, new: ElfFile, moves: Mapping[int, int]) -> bool:
    if was.kind == facts.PT_GNU_STACK:  # whether it is executable is checked with the other facts
        return now._replace(flags=now.flags | facts.PF_X) == was._replace(flags=was.flags | facts.PF_X)
    if was.kind == _PT_PHDR and now != was:
        size = len(new.segments) * (56 if new.target.bits == 64 else 32)
        return now == was._replace(file_size=size, memory_size=size)
    address = moves.get(was.address, was.address)
    if was.kind in _FOLLOW_A_SECTION:
        return now == was._replace(address=address, offset=was.offset + address - was.address)
    if was.kind == facts.PT_DYNAMIC and address != was.address:
        load = _load_holding(new, address, now.file_size)
        if not load or not load.flags & facts.PF_W:  # ld.so writes to it
            return False
        offset, size = load.offset + address - load.address, now.file_size
        return now == was._replace(address=address, offset=offset, file_size=size, memory_size=size)
    return now == was


def _loads_agree(old: ElfFile, new: ElfFile) -> bool:
    """One without zeros at its end may grow, or one may follow the rest on pages of its own."""
    if len(new.loads) < len(old.loads):
        return False
    top = max(load.address + load.memory_size for load in old.loads)
    for was, now in zip(old.loads, new.loads, strict=False):
        may_grow = was.address + was.file_size == top
        size = max(was.file_size, now.file_size)
        if now != (was._replace(file_size=size, memory_size=size) if may_grow else was):
            return False
    page = max(_SMALLEST_PAGE, *(load.alignment for load in old.loads))
    return all(
        load.address // page * page >= top and load.flags & (facts.PF_R | facts.PF_X) == facts.PF_R
        for load in new.loads[len(old.loads) :]
    )


def _load_holding(elf: ElfFile, address: int, size: int) -> Segment | None:
    return next((s for s in elf.loads if s.address <= address <= s.address + s.file_size - size), None)
