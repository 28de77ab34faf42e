"""Listing and hashing the files of this machine that go into a wheel."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path


def files_below(folder: Path) -> Iterator[Path]:
    """In a fixed order, through links, but never round a loop of them."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif path.is_dir() and not any(path.samefile(parent) for parent in path.absolute().parents):
            yield from files_below(path)


def file_sha256(path: str | Path) -> bytes:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while window := file.read(1 << 20):
            digest.update(window)
    return digest.digest()
