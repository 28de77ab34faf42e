"""Read the wheels given to `publish`, and work out where each one goes and what the manifest records."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.catalog import variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH
from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.matrix import Matrix
from manywheel.release.index.manifest import (
    NIGHTLY,
    TEST,
    UNLABELLED_VARIANT,
    File,
    InstallSources,
    Place,
    require_variant,
    time_text,
    version_of,
)
from manywheel.release.index.summary import architecture_of
from manywheel.text import without_credentials
from manywheel.versions import applies
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import file_sha256
from manywheel.wheel.scan import Identity, read_identity, requirements
from manywheel.wheel.zip.reader import ZipReader


@dataclass(frozen=True)
class IncomingWheel:
    """A local wheel that is about to be published, with its folder in the index and its manifest entry."""

    path: Path
    identity: Identity
    metadata: bytes
    place: Place
    file: File


def read_wheels(
    paths: Sequence[Path], channel: str, variant: str, now: datetime, matrix: Matrix | None
) -> list[IncomingWheel]:
    """Read the wheels, dropping duplicates, and raise one error that lists every unreadable one.

    An empty `channel` is taken from each wheel's version. An empty `variant` is that of the build in the
    matrix that writes such a wheel, or else the wheel's label.
    """
    wheels: dict[tuple[Place, str], IncomingWheel] = {}
    mistakes: list[Finding] = []
    for path in dict.fromkeys(paths):
        try:
            wheel = _read(path, channel, variant, now, matrix)
        except InputError as problem:
            mistakes += (
                replace(f, file=": ".join(filter(None, (str(path), f.file)))) for f in problem.findings
            )
            continue
        first = wheels.setdefault((wheel.place, path.name), wheel)
        if first.file.sha256 != wheel.file.sha256:
            cause = f"has the same name as {first.path}, but different content"
            mistakes.append(error("name-taken", cause, file=str(path), fix="publish only one of them"))
    if mistakes:
        raise InputError(*mistakes)
    return list(wheels.values())


def install_sources(wheel: IncomingWheel, catalog: Catalog) -> InstallSources:
    """Return the indexes, besides the installer's default, that hold a wheel's requirements."""
    name = wheel.identity.name
    variant = variants.parse(wheel.place.variant) or variants.parse(wheel.file.version.local or "")
    required = [r for r in requirements(wheel.identity.metadata) if _is_always_installed(r, name)]
    if not variant or not required:
        return InstallSources()
    names = {canonicalize_name(requirement.name) for requirement in required} - {TORCH}
    runtime_indexes = [without_credentials(index) for index in variant.indexes(names, catalog)]
    torch = [r for r in required if canonicalize_name(r.name) == TORCH and not r.url]
    if not torch:
        return InstallSources(tuple(runtime_indexes))
    index = without_credentials(variant.torch_index(catalog))
    if variant.toolkit.index and not runtime_indexes:  # torch itself requires that runtime
        runtime_indexes = [variant.toolkit.index]
    # Development versions of torch are in its nightly index.
    if any(".dev" in bound.version and bound.operator != "<" for r in torch for bound in r.specifier):
        index = re.sub(rf"(/{NIGHTLY})?(/{re.escape(variant.torch_base)}/?)$", rf"/{NIGHTLY}\2", index)
    return InstallSources((index, *runtime_indexes), tuple(map(str, torch)), index)


def _read(path: Path, channel: str, variant: str, now: datetime, matrix: Matrix | None) -> IncomingWheel:
    with ZipReader(path) as reader:
        identity = read_identity(reader)
        metadata = reader.read(next(m for m in reader.members if m.name == f"{identity.dist_info}/METADATA"))
        size = reader.size
    version = version_of(identity.name.version)
    variant = variant or (matrix.variant_of(identity.name) if matrix else "")
    place = Place(
        channel or (NIGHTLY if version.is_devrelease else TEST),
        require_variant(variant or version.local or UNLABELLED_VARIANT),
        canonicalize_name(identity.name.distribution),
    )
    requires_python = identity.metadata.first("Requires-Python")
    metadata_sha256 = hashlib.sha256(metadata).hexdigest()
    file = File(path.name, file_sha256(path).hex(), size, requires_python, metadata_sha256, time_text(now))
    return IncomingWheel(path, identity, metadata, place, file)


def _is_always_installed(requirement: Requirement, name: WheelName) -> bool:
    """Tell whether a requirement applies without any extra.

    Other markers are left to the installer, because one install command covers every wheel of a version.
    """
    is_conditional = requirement.marker is not None and "extra" in str(requirement.marker)
    return not is_conditional or applies(requirement, architecture_of(name.platforms[0]), name.cpython)
