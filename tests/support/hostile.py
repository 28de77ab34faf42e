"""Wheels and binaries that no honest tool writes, and a way to run manywheel on them under caps."""

import resource
import struct
import zipfile
from pathlib import Path

from manywheel.elf import dynamic as dt
from manywheel.elf.image import BytesSource
from manywheel.elf.model import ARCHITECTURES
from manywheel.elf.read import read_elf
from manywheel.elf.synthesize import Function, tiny_library
from manywheel.wheel.zip.directory import (
    CENTRAL_HEADER,
    CENTRAL_MAGIC,
    DEFLATED,
    END,
    END64,
    END64_LOCATOR,
    END64_LOCATOR_MAGIC,
    END64_MAGIC,
    END_MAGIC,
    LOCAL_HEADER,
    MAX_16,
    MAX_32,
    ZIP64_EXTRA,
)
from tests.support.project import ARCH
from tests.support.tools import manywheel

TARGET = next(target for target, name in ARCHITECTURES.items() if name == ARCH)
_MEMORY_CAP = 500 << 20
_CPU_SECONDS_CAP = 15


def capped(*arguments, **options):
    """The caps are far above an honest small wheel's needs, and far below what a bomb asks for."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS_CAP, _CPU_SECONDS_CAP))

    threads = ["--jobs", "1"] if arguments[0] in ("repair", "check") else []  # each reserves address space
    return manywheel(*arguments, *threads, preexec_fn=cap, **options)


def library(soname, needs=(), rpath="", functions=()):
    """Written without a compiler, so that any bytes can be a name."""
    names = [(dt.DT_SONAME, soname), *((dt.DT_NEEDED, need) for need in needs)]
    names += [(dt.DT_RPATH, rpath)] if rpath else []
    return tiny_library(TARGET, 0, names, [Function(name) for name in functions], bytes(8))


def span(content, section):
    return read_elf(BytesSource(bytes(content))).section_spans[section]


def append(wheel, members):
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return wheel


def redeclare(wheel, name, **fields):
    """Change what the ZIP directory says of a member, as in file_size=1."""
    with zipfile.ZipFile(wheel, "a") as archive:
        for field, value in fields.items():
            setattr(archive.getinfo(name), field, value)
        archive.comment = b""  # makes zipfile write the directory again
    return wheel


def sparse_zip(path: Path, sizes):
    """A true directory over a hole. `sizes` gives each member's unpacked and stored size by name."""
    directory, offset = b"", 0
    for name, (size, stored) in sizes.items():
        extra = struct.pack("<HH3Q", ZIP64_EXTRA, 24, size, stored, offset)
        fields = (45, 45, 0, DEFLATED, 0, 0, MAX_32, MAX_32, len(name), len(extra), 0, 0, 0, 0)
        directory += CENTRAL_HEADER.pack(CENTRAL_MAGIC, *fields, MAX_32) + name.encode() + extra
        offset += LOCAL_HEADER.size + len(name) + stored
    with path.open("wb") as file:
        file.seek(offset)
        file.write(directory + zip_end(len(sizes), offset, len(directory)))
    return path


def zip_end(count, start, size):
    return (
        END64.pack(END64_MAGIC, END64.size - 12, 45, 45, 0, 0, count, count, size, start)
        + END64_LOCATOR.pack(END64_LOCATOR_MAGIC, 0, start + size, 1)
        + END.pack(END_MAGIC, 0, 0, MAX_16, MAX_16, MAX_32, MAX_32, 0)
    )
