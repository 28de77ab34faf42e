"""Trusting no edit: a binary after its edit must differ from before in the planned way alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manywheel.archive.codec import zlib
from manywheel.elf.facts import SHF_ALLOC, SHT_PROGBITS, ElfFile, Section
from manywheel.elf.image import DamagedElfError, FileSource, Image
from manywheel.elf.reader import read_elf
from manywheel.errors import FaultError
from manywheel.repair.plan import BinaryEdit

_WINDOW = 1 << 20
_FIX = "no wheel was written; please report this, with the file and the output of `patchelf --version`"


@dataclass(frozen=True)
class Snapshot:
    elf: ElfFile
    contents: dict[tuple[str, int], int]  # the CRC of the code and data at each section's address

    @classmethod
    def of(cls, path: Path, member: str) -> Snapshot:
        with FileSource(path) as source:
            try:
                elf = read_elf(source, symbols="fingerprint")
                if elf is None:
                    raise DamagedElfError("it is no longer an ELF file")
                image = Image(source)
                image.read_segments()
                return cls(elf, {(s.name, s.address): _crc(image, s) for s in elf.sections if _stays_put(s)})
            except DamagedElfError as damage:
                raise FaultError.of(
                    "bad-edit", f"the edit damaged it: {damage}", file=member, fix=_FIX
                ) from None


def _stays_put(section: Section) -> bool:
    is_content = section.kind == SHT_PROGBITS and section.flags & SHF_ALLOC and section.size
    return bool(is_content) and section.name != ".interp"


def _crc(image: Image, section: Section) -> int:
    """Read through the program headers, as the loader will."""
    start = image.offset_of(section.address, f"section {section.name}")
    crc = 0
    for at in range(start, start + section.size, _WINDOW):
        crc = zlib.crc32(
            image.read(at, min(_WINDOW, start + section.size - at), f"section {section.name}"), crc
        )
    return crc


def confirm(before: Snapshot, after: Snapshot, edit: BinaryEdit, member: str) -> None:
    problems = list(_surprises(before.elf, after.elf, edit))
    if changed := [
        name for (name, address), crc in before.contents.items() if after.contents.get((name, address)) != crc
    ]:
        problems.append(f"the contents of {', '.join(changed)} changed")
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
