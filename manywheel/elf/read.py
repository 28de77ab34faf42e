"""Parse an ELF file into an `ElfFile`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Literal

from manywheel.elf import dynamic as dt
from manywheel.elf import model
from manywheel.elf.image import MAGIC, ByteSource, DamagedElfError, FileSource, Image, aligned, string_at
from manywheel.elf.model import ElfFile, Section, Segment
from manywheel.limits import LimitError

# How much of the symbol table to read: nothing, a hash of it, the undefined symbols, or the exports as well.
Symbols = Literal["none", "fingerprint", "imports", "all"]
_NT_GNU_BUILD_ID, _NT_GNU_PROPERTY = 3, 5
_X86_ISA_NEEDED, _X86_ISA_USED = 0xC0008002, 0xC0010002
_MOST_NOTES = 16


def read_elf_file(path: str | os.PathLike[str], *, symbols: Symbols = "imports") -> ElfFile | None:
    """Parse a file on disk, as `read_elf` does."""
    with FileSource(path) as source:
        try:
            return read_elf(source, symbols=symbols)
        except LimitError as problem:
            raise problem.about(os.fspath(path)) from None


def read_elf(source: ByteSource, *, symbols: Symbols = "imports") -> ElfFile | None:
    """Parse a shared library or program, or raise DamagedElfError.

    Returns None for anything that the Linux loader does not load: other formats, GPU code, object files and
    separate debug information.
    """
    if source.read(0, len(MAGIC)) != MAGIC:
        return None
    image = Image(source)
    if image.kind not in (model.ET_EXEC, model.ET_DYN) or image.target not in model.ARCHITECTURES:
        return None
    sections = image.read_sections()
    if _is_debug_information(sections):
        return None
    segments = image.read_segments()
    elf = ElfFile(image.target, image.flags, segments, sections, is_program=image.kind == model.ET_EXEC)
    if not elf.loads:
        raise DamagedElfError("it has no loadable segment")
    if any(load.file_size and load.offset + load.file_size > source.size for load in elf.loads):
        raise DamagedElfError("the file is cut off inside a loadable segment")
    by_kind = {segment.kind: segment for segment in segments}
    notes = _gnu_notes(image)
    elf = replace(
        elf,
        interpreter=_interpreter(image, by_kind.get(model.PT_INTERP)),
        trailer_size=image.trailer_size(sections),
        build_id=notes.get(_NT_GNU_BUILD_ID, b""),
        isa_level=_isa_level(image, notes.get(_NT_GNU_PROPERTY, b""), _X86_ISA_NEEDED),
        isa_level_used=_isa_level(image, notes.get(_NT_GNU_PROPERTY, b""), _X86_ISA_USED),
    )
    if model.PT_DYNAMIC not in by_kind:
        return elf
    return _with_dynamic(elf, dt.Dynamic(image, by_kind[model.PT_DYNAMIC], sections), symbols)


def _with_dynamic(elf: ElfFile, dynamic: dt.Dynamic, symbols: Symbols) -> ElfFile:
    version_needs: dict[str, list[str]] = {}
    for version, library in dynamic.needed_versions.values():
        version_needs.setdefault(library, []).append(version)
    soname = "".join(dynamic.names(dt.DT_SONAME)[-1:])
    modules = () if symbols == "none" else dynamic.python_modules()
    is_pie = bool(dynamic.tags.get(dt.DT_FLAGS_1, 0) & dt.DF_1_PIE)
    return replace(
        elf,
        # Old linkers do not set DF_1_PIE, and some libraries have an interpreter too.
        is_program=elf.is_program or is_pie or bool(elf.interpreter and not soname and not modules),
        needed=dynamic.names(*dt.LIBRARY_TAGS),
        auxiliary=dynamic.names(dt.DT_AUXILIARY),
        soname=soname,
        rpath=dynamic.path(dt.DT_RPATH),
        runpath=dynamic.path(dt.DT_RUNPATH),
        has_packed_relocations=dt.DT_RELR in dynamic.tags,
        has_static_tls=bool(dynamic.tags.get(dt.DT_FLAGS, 0) & dt.DF_STATIC_TLS),
        version_needs={library: tuple(versions) for library, versions in version_needs.items()},
        version_definitions=tuple(dynamic.defined_versions.values()),
        imports=() if symbols in ("none", "fingerprint") else dynamic.imports(),
        python_modules=modules,
        exports=dynamic.exports() if symbols == "all" else None,
        symbol_fingerprint=dynamic.fingerprint() if symbols == "fingerprint" else None,
    )


def _is_debug_information(sections: tuple[Section, ...]) -> bool:
    return any(s.name in (".dynamic", ".text") and s.kind == model.SHT_NOBITS for s in sections)


def _interpreter(image: Image, segment: Segment | None) -> str:
    if segment is None:
        return ""
    return string_at(image.read(segment.offset, segment.file_size, "interpreter name") + b"\0", 0)


def _gnu_notes(image: Image) -> dict[int, bytes]:
    """Return the content of each GNU note, by its type."""
    segments = [segment for segment in image.segments if segment.kind == model.PT_NOTE][:_MOST_NOTES]
    notes = (note for s in segments for note in image.notes(s.offset, s.file_size, s.alignment))
    return {note.kind: note.content for note in notes if note.owner == b"GNU"}


def _isa_level(image: Image, properties: bytes, wanted_key: int) -> int:
    """Return the N of the highest x86-64-vN in one of the GNU properties, or 1 if it names none."""
    header = image.layout("II")
    at = 0
    while image.target.machine == model.EM_X86_64 and at + header.size <= len(properties):
        key, size = header.unpack_from(properties, at)
        at += header.size
        if key == wanted_key:
            return max(1, int.from_bytes(properties[at : at + size], "little").bit_length())
        at = aligned(at + size, 8)
    return 1
