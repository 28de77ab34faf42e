"""A new name must not change what installers get from a wheel that is published."""

from __future__ import annotations

from collections.abc import Iterator

from manywheel.archive.wheelname import WheelName
from manywheel.findings import Finding, error
from manywheel.release.index.layout import RELEASE, Candidate
from manywheel.release.index.manifest import File, Manifest


def rivalries(manifest: Manifest, new: File) -> Iterator[Finding]:
    """With the published wheels that offer the same version to the same machines."""
    version, tags = new.version, set(WheelName.parse(new.name).tags)
    for old in manifest.of_version(new.candidate.version):
        if old.version != version or tags.isdisjoint(WheelName.parse(old.name).tags):
            continue
        if old.candidate == new.candidate:
            cause = f"installers cannot tell it from {old.name}, and a published file is never replaced"
            yield error("name-taken", cause, file=new.name, fix="build it under a new version or build tag")
        elif manifest.place.channel == RELEASE and not gives_way(old, new.candidate):
            yield already_released(old.candidate, new.candidate, new.name)


def gives_way(released: File, successor: Candidate) -> bool:
    """Yanking is not enough: for a pinned version, uv takes the highest build tag even if it is yanked."""
    return released.yanked is not None and released.candidate.rank < successor.rank


def already_released(released: Candidate, wanted: Candidate, file: str = "") -> Finding:
    cause = f"{released.version} is already released from the candidate {released}, not from {wanted}"
    fix = "make a patch release, or yank that one and release a higher build tag"
    return error("already-released", cause, file=file, fix=fix)
