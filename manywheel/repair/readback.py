"""Trusting no edit: a binary after its edit must differ from before in the planned way alone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from manywheel.archive.codec import zlib
from manywheel.archive.patched import windows
from manywheel.elf.facts import (
    SHF_ALLOC,
    SHT_PROGBITS,
    ElfFile,
    Section,
)
from manywheel.elf.image import ByteSource, DamagedElfError, Image
from manywheel.elf.reader import Symbols, read_elf
from manywheel.errors import FaultError
from manywheel.repair.plan import BinaryEdit

_FIX = "no wheel was written; please report this, with the file, and try another --patcher"

# An editor may move these tables, but has no reason to change them. By section type: RELA, HASH, REL, the
# three arrays of initialisers and finalisers, RELR and GNU_HASH.
_SAME_ANYWHERE = (4, 5, 9, 14, 15, 16, 19, 0x6FFFFFF6)


@dataclass(frozen=True)
class Snapshot:
    elf: ElfFile
    contents: dict[tuple[str, int | None], int]  # each section's CRC, by its name and any fixed address

    @classmethod
    def of(cls, source: ByteSource, member: str) -> Snapshot:
        with blaming_the_edit(member):
            elf, image = read_back(source, "fingerprint")
            contents: dict[tuple[str, int | None], int] = {}
            for section in elf.sections:
                is_table = section.kind in _SAME_ANYWHERE and section.flags & SHF_ALLOC and section.size
                if is_table or stays_put(section):
                    crc = crc_of(source, start_of(image, section), section.size)
                    contents[section.name, None if is_table else section.address] = crc
            return cls(elf, contents)


def read_back(source: ByteSource, symbols: Symbols) -> tuple[ElfFile, Image]:
    elf = read_elf(source, symbols=symbols)
    if elf is None:
        raise DamagedElfError("it is no longer an ELF file")
    image = Image(source)
    image.segments = elf.segments
    return elf, image


@contextlib.contextmanager
def blaming_the_edit(member: str) -> Iterator[None]:
    try:
        yield
    except DamagedElfError as damage:
        raise FaultError.of("bad-edit", f"the edit damaged it: {damage}", file=member, fix=_FIX) from None


def stays_put(section: Section) -> bool:
    is_content = section.kind == SHT_PROGBITS and section.flags & SHF_ALLOC and section.size
    return bool(is_content) and section.name != ".interp"


def start_of(image: Image, section: Section) -> int:
    """Found through the program headers, as the loader will."""
    start = image.offset_of(section.address, f"section {section.name}")
    if start + section.size > image.source.size:
        raise DamagedElfError(f"the file ends before its section {section.name} does")
    return start


def crc_of(source: ByteSource, start: int, size: int) -> int:
    crc = 0
    for window in windows(source, start, start + size):
        crc = zlib.crc32(window, crc)
    return crc


def confirm(before: Snapshot, after: Snapshot, edit: BinaryEdit, member: str) -> None:
    problems = list(surprises(before.elf, after.elf, edit))
    if changed := [
        name for (name, address), was in before.contents.items() if after.contents.get((name, address)) != was
    ]:
        problems.append(f"the contents of {', '.join(changed)} changed")
    refuse(problems, member)


def refuse(problems: list[str], member: str) -> None:
    if problems:
        raise FaultError.of("bad-edit", "the edit went wrong: " + "; ".join(problems), file=member, fix=_FIX)


def surprises(old: ElfFile, new: ElfFile, edit: BinaryEdit) -> Iterator[str]:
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
