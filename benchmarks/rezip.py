"""Repair torch the way PyTorch's own script does: unpack, add libgomp, run patchelf, and zip it all again."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile


def add_libgomp(root: Path) -> None:
    """Copy the compiler's libgomp into the unpacked wheel."""
    found = subprocess.check_output(["cc", "-print-file-name=libgomp.so.1"], text=True)
    shutil.copy(found.strip(), root / "torch/lib/libgomp.so.1")


def set_rpaths(root: Path) -> None:
    """Set the RPATH of each of torch's libraries with patchelf."""
    for pattern, rpath in (("torch/*.so*", "$ORIGIN:$ORIGIN/lib"), ("torch/lib/*.so*", "$ORIGIN")):
        for library in root.glob(pattern):
            subprocess.run(["patchelf", "--set-rpath", rpath, library], check=True)


def write_metadata(root: Path) -> None:
    """Change the tag in WHEEL, and write RECORD again."""
    (info,) = root.glob("*.dist-info")
    (info / "WHEEL").write_text(retag((info / "WHEEL").read_text()))
    rows = [(f"{info.name}/RECORD", "", "")]
    for file in files_in(root):
        if file != info / "RECORD":
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).decode().rstrip("=")
            rows.append((str(file.relative_to(root)), f"sha256={digest}", str(file.stat().st_size)))
    with (info / "RECORD").open("w", newline="") as record:
        csv.writer(record).writerows(rows)


def retag(text: str) -> str:
    """Replace the plain `linux` tag in a file name or a WHEEL file."""
    return text.replace("-linux_", "-manylinux_2_28_")  # like PyTorch's script, it does not check the tag


def files_in(root: Path) -> list[Path]:
    """Return every file below a folder, sorted."""
    return sorted(path for path in root.rglob("*") if path.is_file())


def repair(wheel: Path, output: Path) -> None:
    """Write the repaired wheel into the folder `output`."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        with ZipFile(wheel) as archive:
            for member in archive.infolist():
                os.chmod(archive.extract(member, root), member.external_attr >> 16 & 0o777 or 0o644)
        add_libgomp(root)
        set_rpaths(root)
        write_metadata(root)
        with ZipFile(output / retag(wheel.name), "w", ZIP_DEFLATED) as archive:
            for file in files_in(root):
                archive.write(file, file.relative_to(root))


if __name__ == "__main__":
    repair(Path(sys.argv[1]), Path(sys.argv[2]))
