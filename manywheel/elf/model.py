"""`ElfFile`, which describes a parsed ELF file, and the constants of the ELF format."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7
PT_GNU_STACK, PT_GNU_PROPERTY = 0x6474E551, 0x6474E553
FOLLOW_A_SECTION = (PT_INTERP, PT_NOTE, PT_GNU_PROPERTY)  # segments that an edit may move with their section
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_HASH = 1, 2, 3, 5
SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 6, 7, 8, 11
SHT_GNU_HASH, SHT_VERDEF, SHT_VERNEED, SHT_VERSYM = 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
EM_386, EM_PPC64, EM_S390, EM_ARM = 3, 21, 22, 40
EM_X86_64, EM_AARCH64, EM_RISCV, EM_LOONGARCH = 62, 183, 243, 258
SMALLEST_PAGE, LARGEST_PAGE = 0x1000, 0x10000  # the range of page sizes on the supported architectures
PLACEHOLDER = ".manywheel."  # and a number: the name of a section that an edit adds, as elf/room.py explains
_IRREGULAR_TRIPLETS = {
    "i686": "i386-linux-gnu",
    "ppc64le": "powerpc64le-linux-gnu",
    "armv7l": "arm-linux-gnueabihf",
}
_EXECUTABLE_STACK_BY_DEFAULT = (EM_386, EM_X86_64, EM_S390, EM_ARM)
_LEADING_TABLES = (".dynstr", ".dynsym", ".hash", ".gnu.hash")
_DATA_KINDS = (SHT_PROGBITS, 14, 15, 16)  # and the arrays of constructors and destructors
_MUSL = re.compile(r"libc\.so|libc\.musl-.*|(.*/)?ld-musl-.*")
_GLIBC = re.compile(r"lib[cm]\.so\.6|libpthread\.so\.0|(.*/)?(ld-linux.*|ld64\.so\.[12])")


class ElfTarget(NamedTuple):
    """The CPU that an ELF file is for. The loader uses a library only if its target equals the program's."""

    machine: int
    bits: int
    little_endian: bool


ARCHITECTURES = {
    ElfTarget(EM_X86_64, 64, True): "x86_64",
    ElfTarget(EM_AARCH64, 64, True): "aarch64",
    ElfTarget(EM_S390, 64, False): "s390x",
    ElfTarget(EM_PPC64, 64, True): "ppc64le",
    ElfTarget(EM_PPC64, 64, False): "ppc64",
    ElfTarget(EM_386, 32, True): "i686",
    ElfTarget(EM_ARM, 32, True): "armv7l",
    ElfTarget(EM_RISCV, 64, True): "riscv64",
    ElfTarget(EM_LOONGARCH, 64, True): "loongarch64",
}


class Segment(NamedTuple):
    """One program header."""

    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    """One section header."""

    name: str
    kind: int
    flags: int
    address: int
    offset: int
    size: int


class Import(NamedTuple):
    """An undefined symbol, which another file must define. Only a versioned symbol has a `library`."""

    name: str
    version: str
    library: str
    weak: bool


@dataclass(frozen=True, eq=False)
class ElfFile:
    """The headers, dynamic section and symbols of a shared library or program."""

    target: ElfTarget
    flags: int
    segments: tuple[Segment, ...]
    sections: tuple[Section, ...]
    interpreter: str = ""
    is_program: bool = False
    build_id: bytes = b""
    trailer_size: int = 0  # bytes appended after the ELF data, as in a self-extracting program
    isa_level: int = 1  # the N of x86-64-vN that the file's GNU property note requires
    isa_level_used: int = 1  # the highest level whose instructions the assembler saw, if it took note
    needed: tuple[str, ...] = ()  # DT_NEEDED, and the targets of a filter library, which load in the same way
    auxiliary: tuple[str, ...] = ()  # those of `needed` that the loader can do without
    soname: str = ""
    rpath: tuple[str, ...] | None = None
    runpath: tuple[str, ...] | None = None
    has_packed_relocations: bool = False
    has_static_tls: bool = False  # it uses the initial-exec model for thread-local storage
    version_needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    version_definitions: tuple[str, ...] = ()
    imports: tuple[Import, ...] = ()
    python_modules: tuple[str, ...] = ()  # the X of each PyInit_X that it defines
    exports: Set[str] | None = None  # NAME and NAME@VERSION; read only with symbols="all"
    symbol_fingerprint: int | None = None  # read only with symbols="fingerprint"

    @property
    def architecture(self) -> str:
        """The architecture as wheel tags spell it, such as x86_64."""
        return ARCHITECTURES[self.target]

    @property
    def search_path(self) -> tuple[str, ...]:
        """The folders that the loader searches: the RUNPATH if there is one, and otherwise the RPATH."""
        return self.runpath if self.runpath is not None else self.rpath or ()

    @property
    def libc(self) -> str | None:
        """The C library that the file links, "glibc" or "musl", or None if it links neither."""
        names = (self.interpreter, *self.needed)
        if any(map(_MUSL.fullmatch, names)):
            return "musl"
        return "glibc" if any(map(_GLIBC.fullmatch, names)) else None

    @property
    def is_part_of_libc(self) -> bool:
        """Whether the file is one of glibc's own libraries, or musl itself."""
        is_glibc = any(version.startswith("GLIBC_") for version in self.version_definitions)
        return (is_glibc and not self.soname.startswith("libgcc")) or bool(_MUSL.fullmatch(self.soname))

    @property
    def is_dynamic(self) -> bool:
        """Whether the file has a dynamic section, which a plain static program lacks."""
        return any(segment.kind == PT_DYNAMIC for segment in self.segments)

    @property
    def has_executable_stack(self) -> bool:
        """Whether loading the file makes the stack executable, by PT_GNU_STACK or by the CPU's default."""
        for segment in self.segments:
            if segment.kind == PT_GNU_STACK:
                return bool(segment.flags & PF_X)
        return self.target.machine in _EXECUTABLE_STACK_BY_DEFAULT

    @property
    def loads(self) -> list[Segment]:
        """The PT_LOAD segments."""
        return [segment for segment in self.segments if segment.kind == PT_LOAD]

    @property
    def misaligned_loads(self) -> list[Segment]:
        """The PT_LOAD segments whose address and offset differ modulo their alignment.

        glibc before 2.35 refuses to load a file that has one.
        """
        return [load for load in self.loads if (load.address - load.offset) % max(load.alignment, 1)]

    @property
    def section_spans(self) -> dict[str, tuple[int, int]]:
        """The file offset and size of each section, by name, except those like .bss that take no space."""
        return {s.name: (s.offset, s.size) for s in self.sections if s.kind != SHT_NOBITS}

    @property
    def is_stripped(self) -> bool:
        """Whether the file has neither a static symbol table nor debug sections."""
        return not any(s.kind == SHT_SYMTAB or s.name.startswith(".debug_") for s in self.sections)

    @property
    def was_rearranged(self) -> bool:
        """Whether tables were moved behind the code, into a segment that strip may then misplace.

        patchelf does that. A segment that starts with a section of data, such as a placeholder, is safe.
        """
        code = next((section.address for section in self.sections if section.name == ".text"), None)
        moved = [s.address for s in self.sections if s.name in _LEADING_TABLES and code and s.address > code]
        data = {s.address for s in self.sections if s.kind in _DATA_KINDS and s.name != ".interp"}
        unsafe = [load for load in self.loads if load.address not in data]
        return any(0 <= address - load.address < load.file_size for address in moved for load in unsafe)

    @property
    def opens_libraries(self) -> bool:
        """Whether the file calls dlopen or dlmopen."""
        return any(symbol.name in ("dlopen", "dlmopen") for symbol in self.imports)

    @functools.cached_property
    def unversioned_imports(self) -> frozenset[str]:
        """The names of the symbols that must be defined, and that name no library."""
        return frozenset(name for name, version, _, weak in self.imports if not (version or weak))

    def defines(self, *names: str) -> bool:
        """Tell whether the file exports any of these symbols. Its exports must have been read."""
        return self.exports is not None and not self.exports.isdisjoint(names)


def triplet_of(architecture: str) -> str:
    """Return Debian's multiarch name for a wheel architecture: powerpc64le-linux-gnu for ppc64le."""
    return _IRREGULAR_TRIPLETS.get(architecture, f"{architecture}-linux-gnu")
