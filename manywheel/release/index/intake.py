"""The wheels that were handed to `publish`: where each belongs, and what the index will say about it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from manywheel.archive.reader import ZipReader
from manywheel.archive.wheelname import WheelName
from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.inventory import Identity, read_identity
from manywheel.release.index.layout import (
    NIGHTLY,
    TEST,
    UNLABELLED_VARIANT,
    Place,
    require_variant,
    version_of,
)
from manywheel.release.index.manifest import File
from manywheel.release.index.stored import time_text
from manywheel.release.index.stores.base import file_sha256


@dataclass(frozen=True)
class Wheel:
    path: Path
    identity: Identity
    metadata: bytes
    place: Place
    file: File


def take_in(paths: Sequence[Path], channel: str, variant: str, now: datetime) -> list[Wheel]:
    wheels: dict[tuple[Place, str], Wheel] = {}
    mistakes: list[Finding] = []
    for path in dict.fromkeys(paths):
        try:
            wheel = _read(path, channel, variant, now)
        except InputError as problem:
            mistakes += (
                replace(f, file=": ".join(filter(None, (str(path), f.file)))) for f in problem.findings
            )
            continue
        first = wheels.setdefault((wheel.place, path.name), wheel)
        if first.file.sha256 != wheel.file.sha256:
            cause = f"has the name of {first.path}, but other content"
            mistakes.append(error("name-taken", cause, file=str(path), fix="publish only one of them"))
    if mistakes:
        raise InputError(*mistakes)
    return list(wheels.values())


def as_variant(file_name: str, variant: str) -> WheelName:
    """The name that a matrix would expect, had the label said what --variant does."""
    name = WheelName.parse(file_name)
    return replace(name, version=f"{name.version.partition('+')[0]}+{variant}")


def _read(path: Path, channel: str, variant: str, now: datetime) -> Wheel:
    with ZipReader(path) as reader:
        identity = read_identity(reader)
        metadata = reader.read(next(m for m in reader.members if m.name == f"{identity.dist_info}/METADATA"))
        size = reader.size
    version = version_of(identity.name.version)
    place = Place(
        channel or (NIGHTLY if version.is_devrelease else TEST),
        require_variant(variant or version.local or UNLABELLED_VARIANT),
        canonicalize_name(identity.name.distribution),
    )
    requires_python = identity.metadata.first("Requires-Python")
    metadata_sha256 = hashlib.sha256(metadata).hexdigest()
    file = File(path.name, file_sha256(path), size, requires_python, metadata_sha256, time_text(now))
    return Wheel(path, identity, metadata, place, file)
