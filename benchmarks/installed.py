"""Zipping an installed distribution back into the wheel that its build left: tagged `linux`, with no RPATHs.

It uses manywheel's own writer, which is quick on many cores and needs no other tool.
"""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from benchmarks.steps import InputError
from manywheel.elf.edit import Changes, plan_writes
from manywheel.elf.image import MAGIC, BytesSource, FileSource
from manywheel.threads import usable_cores
from manywheel.wheel.metadata import format_record
from manywheel.wheel.zip.directory import dos_timestamp
from manywheel.wheel.zip.splice import Patched, Source, windows
from manywheel.wheel.zip.writer import DEFAULT_LEVEL, Packed, Packer, Tally, ZipWriter

_NOT_FROM_THE_WHEEL = re.compile(
    r"\.\./.*|.*\.pyc|.*\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url.json)"
)
_NO_RPATH = Changes(soname="", replace_needed={}, remove_needed=(), rpath="", clear_execstack=False)


def raw_wheel_of(name: str, folder: Path) -> Path:
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        raise InputError(f"{name} is not installed") from None
    paths = {str(file): Path(str(file.locate())) for file in distribution.files or ()}
    tags = re.findall(r"(?m)^Tag: (\S+)-\S+$", distribution.read_text("WHEEL") or "")
    wheel_file = next((member for member in paths if re.fullmatch(r"[^/]+\.dist-info/WHEEL", member)), None)
    if not (tags and wheel_file):
        raise InputError(f"{name} was not installed from a wheel")
    info, tag = wheel_file.partition("/")[0], f"{tags[0]}-linux_{platform.machine()}"
    wheel = folder / f"{info.removesuffix('.dist-info')}-{tag}.whl"
    del paths[wheel_file]

    with wheel.open("wb") as file, Packer(DEFAULT_LEVEL, usable_cores()) as packer:
        writer = ZipWriter(file)

        def add(member: str, source: Source, permissions: int = 0o644) -> tuple[str, bytes, int]:
            tally = Tally()
            compressed = packer.compress(tally.over(windows(source)))
            packed = Packed(packer.method, source.size, compressed, lambda: tally.crc)
            writer.add(member, packed, permissions, dos_timestamp(0))
            return member, tally.sha256, source.size

        rows = [add(*member) for member in _members(paths)]
        text = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
        rows.append(add(wheel_file, BytesSource(text.encode())))
        add(f"{info}/RECORD", BytesSource(format_record(rows, f"{info}/RECORD")))
        writer.finish()
    return wheel


def _members(paths: dict[str, Path]) -> Iterator[tuple[str, Source, int]]:
    for member, path in paths.items():
        if path.is_file() and not _NOT_FROM_THE_WHEEL.fullmatch(member):
            with FileSource(path) as source:
                writes = plan_writes(source, _NO_RPATH) if source.read(0, len(MAGIC)) == MAGIC else None
                yield member, Patched(source, writes or []), path.stat().st_mode & 0o777
