"""Turn a repaired wheel back into one that needs a repair."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import re
import zipfile
from pathlib import Path

_LINUX_TAG = re.compile(r"(?:many|musl)linux(?:\d+|_\d+_\d+)_(\w+)")


def unrepair(wheel: Path, libraries: Path, destination: Path) -> Path:
    """Move the bundled libraries to `libraries`, and write the rest with a plain `linux` tag."""
    start, _, platforms = wheel.stem.rpartition("-")
    tag = _LINUX_TAG.match(platforms)
    assert tag, f"{wheel.name} is not for Linux"
    platform = f"linux_{tag[1]}"
    output = destination / f"{start}-{platform}.whl"
    libraries.mkdir()
    record = io.StringIO()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(output, "w") as target:
        record_name = next(n for n in source.namelist() if re.fullmatch(r"[^/]+\.dist-info/RECORD", n))
        for member in source.infolist():
            if member.is_dir() or member.filename == record_name:
                continue
            content = source.read(member)
            folder, _, name = member.filename.partition("/")
            if folder.endswith(".libs"):
                (libraries / name).write_bytes(content)
                continue
            if folder.endswith(".dist-info") and name == "WHEEL":
                lines = re.sub(r"(?m)^(Tag: .*-)\w+", rf"\g<1>{platform}", content.decode()).splitlines()
                content = "\n".join([*dict.fromkeys(lines), ""]).encode()
            target.writestr(member, content, compresslevel=1)
            csv.writer(record).writerow([member.filename, _digest(content), len(content)])
        target.writestr(record_name, f"{record.getvalue()}{record_name},,\n")
    return output


def _digest(content: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
