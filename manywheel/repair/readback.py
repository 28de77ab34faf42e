"""Trusting no edit: a binary after its edit must differ from before in the planned way alone."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from manywheel.archive.codec import zlib
from manywheel.archive.patched import Patched, windows
from manywheel.elf import dynamic as dt
from manywheel.elf.facts import (
    PT_DYNAMIC,
    SHF_ALLOC,
    SHT_DYNAMIC,
    SHT_NOBITS,
    SHT_PROGBITS,
    SHT_STRTAB,
    ElfFile,
    Section,
)
from manywheel.elf.image import ByteSource, DamagedElfError, Image
from manywheel.elf.reader import read_elf
from manywheel.errors import FaultError
from manywheel.repair.plan import BinaryEdit

_HOLD_NAMES = (SHT_STRTAB, SHT_DYNAMIC, 0x6FFFFFFE)  # the last is the table of needed versions
_ABOUT_NAMES = (dt.DT_NEEDED, dt.DT_SONAME, dt.DT_RPATH, dt.DT_RUNPATH, dt.DT_STRSZ)
_POINT_TO_TABLES = (
    dt.DT_STRTAB, dt.DT_SYMTAB, dt.DT_HASH, dt.DT_GNU_HASH, dt.DT_VERSYM, dt.DT_VERDEF, dt.DT_VERNEED,
)  # fmt: skip
_FIX = "no wheel was written; please report this, with the file, and try another --patcher"


Measure = Callable[[ByteSource, int, int], object]  # stands for the bytes at an offset, of a size


@dataclass(frozen=True)
class Snapshot:
    elf: ElfFile
    contents: dict[tuple[str, int], object]  # a measure of the code and data at each section's address

    @classmethod
    def of(cls, source: ByteSource, member: str, measure: Measure | None = None) -> Snapshot:
        with _blaming_the_edit(member):
            elf = read_elf(source, symbols="fingerprint")
            if elf is None:
                raise DamagedElfError("it is no longer an ELF file")
            image = _loaded(source)
            contents = {
                (section.name, section.address): (measure or _crc)(
                    source, _start(image, section), section.size
                )
                for section in filter(_stays_put, elf.sections)
            }
            return cls(elf, contents)


def confirm_patch(original: ByteSource, patched: Patched, edit: BinaryEdit, member: str) -> ElfFile:
    """`confirm` without reading all: bytes that stay put, and that no change touches, are equal."""

    def place(source: ByteSource, start: int, size: int) -> tuple[int, int] | None:
        return None if source is patched and patched.difference.touches(start, size) else (start, size)

    before, after = Snapshot.of(original, member, place), Snapshot.of(patched, member, place)
    confirm(before, after, edit, member)
    with _blaming_the_edit(member):
        _refuse(list(_lost_tables(_loaded(original), before.elf, patched, after.elf)), member)
    return after.elf


def _lost_tables(old_image: Image, old: ElfFile, patched: Patched, new: ElfFile) -> Iterator[str]:
    """A table may move, if its bytes and the dynamic entry that points to it go along."""
    image = _loaded(patched)
    moves = {}
    for was, section in zip(old.sections, new.sections, strict=True):
        if was.flags & SHF_ALLOC and was.size and was.kind != SHT_NOBITS:
            moves[was.address] = section.address
            old_start, start = _start(old_image, was), _start(image, section)
            is_untouched = start == old_start and not patched.difference.touches(start, was.size)
            if start != section.offset or not (
                is_untouched
                or was.kind in _HOLD_NAMES
                or _crc(old_image.source, old_start, was.size) == _crc(patched, start, section.size)
            ):
                yield f"the contents of {was.name} changed"
    expected = [
        (tag, moves.get(value, value) if tag in _POINT_TO_TABLES else value)
        for tag, value in _settings(old_image)
    ]
    if expected != _settings(image):
        yield "its other dynamic entries changed"
    if (old.build_id, old.isa_level) != (new.build_id, new.isa_level):
        yield "its notes changed"


def _settings(image: Image) -> list[tuple[int, int]]:
    """The dynamic entries that are not about names."""
    segment = next(segment for segment in image.segments if segment.kind == PT_DYNAMIC)
    at = image.offset_of(segment.address, "dynamic section")
    rows = image.table("WW", at, segment.file_size // image.layout("WW").size, "dynamic section")
    entries = itertools.takewhile(lambda row: row[0] != dt.DT_NULL, rows)
    return [(tag, value) for tag, value in entries if tag not in _ABOUT_NAMES]


@contextlib.contextmanager
def _blaming_the_edit(member: str) -> Iterator[None]:
    try:
        yield
    except DamagedElfError as damage:
        raise FaultError.of("bad-edit", f"the edit damaged it: {damage}", file=member, fix=_FIX) from None


def _loaded(source: ByteSource) -> Image:
    image = Image(source)
    image.read_segments()
    return image


def _stays_put(section: Section) -> bool:
    is_content = section.kind == SHT_PROGBITS and section.flags & SHF_ALLOC and section.size
    return bool(is_content) and section.name != ".interp"


def _start(image: Image, section: Section) -> int:
    """Found through the program headers, as the loader will."""
    start = image.offset_of(section.address, f"section {section.name}")
    if start + section.size > image.source.size:
        raise DamagedElfError(f"the file ends before its section {section.name} does")
    return start


def _crc(source: ByteSource, start: int, size: int) -> int:
    crc = 0
    for window in windows(source, start, start + size):
        crc = zlib.crc32(window, crc)
    return crc


def confirm(before: Snapshot, after: Snapshot, edit: BinaryEdit, member: str) -> None:
    problems = list(_surprises(before.elf, after.elf, edit))
    if changed := [
        name for (name, address), was in before.contents.items() if after.contents.get((name, address)) != was
    ]:
        problems.append(f"the contents of {', '.join(changed)} changed")
    _refuse(problems, member)


def _refuse(problems: list[str], member: str) -> None:
    if problems:
        raise FaultError.of("bad-edit", "the edit went wrong: " + "; ".join(problems), file=member, fix=_FIX)


def _surprises(old: ElfFile, new: ElfFile, edit: BinaryEdit) -> Iterator[str]:
    paths = (old.rpath, old.runpath) if edit.rpath is None else (edit.rpath or None, None)
    versions = {
        edit.replace_needed.get(library, library): names for library, names in old.version_needs.items()
    }
    for what, expected, found in (
        ("list of needed libraries", edit.needed_after(old), new.needed),
        ("soname", edit.soname or old.soname, new.soname),
        ("RPATH and RUNPATH", paths, (new.rpath, new.runpath)),
        ("list of needed versions", versions, dict(new.version_needs)),
        ("interpreter", old.interpreter, new.interpreter),
        ("executable stack", old.has_executable_stack and not edit.clear_execstack, new.has_executable_stack),
        ("stripped state", old.is_stripped or edit.strip, new.is_stripped),
    ):
        if expected != found:
            yield f"its {what} should be {expected!r}, but is {found!r}"
    if old.symbol_fingerprint != new.symbol_fingerprint:
        yield "its symbols changed"
    if len(new.misaligned_loads) > len(old.misaligned_loads):
        yield "a segment's offset and address no longer agree"
    if min(load.alignment for load in new.loads) < min(0x10000, *(load.alignment for load in old.loads)):
        yield "a segment is aligned to smaller pages than before"
