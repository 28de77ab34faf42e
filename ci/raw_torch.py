"""Turn a published torch wheel back into what its build left: the input to the tests and benchmarks.

None of manywheel's code is used here, so a fault in it cannot hide in its own test input.
"""

from __future__ import annotations

import base64
import copy
import csv
import fcntl
import hashlib
import io
import os
import re
import shutil
import struct
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from ci.fetch_inputs import CACHE, TORCH_CPU, TORCH_CUDA

PUBLISHED = {"cpu": TORCH_CPU.expect, "cu130": TORCH_CUDA.expect}
BUNDLED_LIBRARY = "torch/lib/libgomp.so.1"
PATCHELF = Path(sysconfig.get_path("scripts"), "patchelf")
_CHUNK = 1 << 20


def cached_raw_wheel(source: Path, variant: str, cache: Path = CACHE / "raw") -> Path:
    """The raw form of `source`, made again only when it or this file changes. Safe to call in parallel."""
    facts = source.stat()
    recipe = f"{source.name} {facts.st_size} {facts.st_mtime_ns}".encode() + Path(__file__).read_bytes()
    stem, platform = source.stem.rsplit("-", 1)
    arch = re.sub(r"^manylinux(_\d+_\d+|\d+)_", "", platform.split(".")[0])
    wheel = cache / variant / hashlib.sha256(recipe).hexdigest()[:12] / f"{stem}-linux_{arch}.whl"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{variant}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not wheel.exists():
            shutil.rmtree(cache / variant, ignore_errors=True)
            wheel.parent.mkdir(parents=True)
            partial = wheel.with_suffix(".partial")
            _write_raw_wheel(source, partial, f"linux_{arch}", remove_rpaths=variant != "cpu")
            partial.rename(wheel)
    return wheel


def _write_raw_wheel(source: Path, target: Path, platform: str, *, remove_rpaths: bool) -> None:
    with ZipFile(source) as old, ZipFile(target, "w") as new, tempfile.TemporaryDirectory() as scratch:
        old.getinfo(BUNDLED_LIBRARY)  # without it there would be nothing to repair
        (record,) = (info for info in old.infolist() if re.fullmatch(r"[^/]+-info/RECORD", info.filename))
        rows = []
        for info in old.infolist():
            if info is record or info.filename == BUNDLED_LIBRARY:
                continue
            file = Path(scratch, "member")
            with old.open(info) as member, file.open("wb") as unpacked:
                shutil.copyfileobj(member, unpacked, _CHUNK)
            if info.filename == record.filename.replace("/RECORD", "/WHEEL"):
                file.write_text(_retag(file.read_text(), platform))
                _compress(file, info, new)
            elif remove_rpaths and _has_rpath(file):
                subprocess.run([PATCHELF, "--remove-rpath", file], check=True)
                _compress(file, info, new)
            else:
                _copy_compressed(source, info, new)
            if not info.is_dir():
                rows.append((info.filename, record_hash(file), str(file.stat().st_size)))
            file.unlink()
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*rows, (record.filename, "", "")])
        new.writestr(_entry_like(record), text.getvalue())


def record_hash(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK):
            digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")


def _retag(metadata: str, platform: str) -> str:
    lines = re.sub(r"(?m)^(Tag: .*-).*$", rf"\g<1>{platform}", metadata).splitlines(keepends=True)
    return "".join(dict.fromkeys(lines))  # several manylinux tags become one


def _has_rpath(file: Path) -> bool:
    with file.open("rb") as stream:
        if stream.read(4) != b"\x7fELF":
            return False
        segments = (each for each in ELFFile(stream).iter_segments() if isinstance(each, DynamicSegment))
        return any(
            tag["d_tag"] in ("DT_RPATH", "DT_RUNPATH") for each in segments for tag in each.iter_tags()
        )


def _entry_like(info: ZipInfo) -> ZipInfo:
    entry = copy.copy(info)
    entry.extra = b""  # may hold the old ZIP64 offsets
    entry.flag_bits &= ~0x08  # sizes go in the header, not after the data
    return entry


def _compress(file: Path, info: ZipInfo, archive: ZipFile) -> None:
    with file.open("rb") as plain, archive.open(_entry_like(info), "w") as member:
        shutil.copyfileobj(plain, member, _CHUNK)


def _copy_compressed(source: Path, info: ZipInfo, archive: ZipFile) -> None:
    """zipfile cannot add a member that is already compressed, so write it and update zipfile's books."""
    assert archive.fp is not None
    entry = _entry_like(info)
    entry.header_offset = archive.fp.tell()
    archive.fp.write(entry.FileHeader())
    with source.open("rb") as stream:
        stream.seek(info.header_offset + 26)
        stream.seek(sum(struct.unpack("<HH", stream.read(4))), os.SEEK_CUR)  # past the name and extra field
        for offset in range(0, info.compress_size, _CHUNK):
            archive.fp.write(stream.read(min(_CHUNK, info.compress_size - offset)))
    archive.filelist.append(entry)
    archive.NameToInfo[entry.filename] = entry
    archive.start_dir = archive.fp.tell()
