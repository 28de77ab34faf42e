"""A repair in the shape of PyTorch's own script: unpack, add libgomp, run patchelf, zip everything again."""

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
    found = subprocess.check_output(["cc", "-print-file-name=libgomp.so.1"], text=True)
    shutil.copy(found.strip(), root / "torch/lib/libgomp.so.1")


def set_rpaths(root: Path) -> None:
    for pattern, rpath in (("torch/*.so*", "$ORIGIN:$ORIGIN/lib"), ("torch/lib/*.so*", "$ORIGIN")):
        for library in root.glob(pattern):
            subprocess.run(["patchelf", "--set-rpath", rpath, library], check=True)


def write_metadata(root: Path) -> None:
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
    return text.replace("-linux_", "-manylinux_2_28_")  # asserted, never worked out: the script's way


def files_in(root: Path) -> list[Path]:
    return sorted(path for path in root.rglob("*") if path.is_file())


def repair(wheel: Path, output: Path) -> None:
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
