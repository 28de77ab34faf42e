"""Read the files given to `publish`, and work out where each one goes and what the manifest records."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.catalog import variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH, Variant
from manywheel.check.sdist import read_sdist
from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.matrix import Matrix
from manywheel.options.release import PublishSettings
from manywheel.release.index.documents import time_text
from manywheel.release.index.manifest import (
    NIGHTLY,
    TEST,
    File,
    InstallSources,
    Place,
    is_built_elsewhere,
    require_variant,
    stored_file,
    variant_of_label,
)
from manywheel.release.index.summary import architecture_of
from manywheel.text import without_credentials
from manywheel.versions import applies, is_for_an_extra
from manywheel.wheel.filename import SDIST_SUFFIX, WheelName
from manywheel.wheel.metadata import file_sha256
from manywheel.wheel.scan import Identity, read_identity, requirements
from manywheel.wheel.zip.reader import ZipReader


@dataclass(frozen=True)
class IncomingFile:
    """A local wheel or sdist that is about to be published, with its folder and its manifest entry."""

    path: Path
    identity: Identity | None  # None for an sdist
    metadata: bytes  # empty for an sdist, whose PKG-INFO need not hold for the wheel that is built from it
    place: Place
    file: File


def read_files(paths: Sequence[Path], options: PublishSettings, matrix: Matrix | None) -> list[IncomingFile]:
    """Read the files, dropping duplicates, and raise one error that lists every unreadable one."""
    files: dict[tuple[Place, str], IncomingFile] = {}
    mistakes: list[Finding] = []
    for path in dict.fromkeys(paths):
        try:
            incoming = read_file(path, options, matrix)
        except InputError as problem:
            mistakes += (
                replace(f, file=": ".join(filter(None, (str(path), f.file)))) for f in problem.findings
            )
            continue
        first = files.setdefault((incoming.place, path.name), incoming)
        if first.file.sha256 != incoming.file.sha256:
            cause = f"has the same name as {first.path}, but different content"
            mistakes.append(error("name-taken", cause, file=str(path), fix="publish only one of them"))
    if mistakes:
        raise InputError(*mistakes)
    return list(files.values())


def read_file(path: Path, options: PublishSettings, matrix: Matrix | None) -> IncomingFile:
    """Read one file.

    Unless the options say otherwise, its channel follows from its version, and its variant is that of the
    build in the matrix that writes such a wheel, or else its label.
    """
    identity, metadata = None, b""
    if path.is_dir():
        raise InputError.of("unreadable-input", "has no wheel and no sdist", fix="name the right folder")
    if path.name.endswith(SDIST_SUFFIX):
        headers = read_sdist(path).metadata
    else:
        with ZipReader(path) as reader:
            identity = read_identity(reader)
            member = next(m for m in reader.members if m.name == f"{identity.dist_info}/METADATA")
            headers, metadata = identity.metadata, reader.read(member)
    if identity and identity.name.variant_label:
        cause = "has a variant label (PEP 825), and this index cannot yet tell installers what that means"
        raise InputError.of("bad-file-name", cause, fix="publish a wheel without one")
    if not (named := stored_file(path.name)):
        raise InputError.of("bad-file-name", f"is not named like an sdist, as NAME-VERSION{SDIST_SUFFIX}")
    file = named._replace(
        sha256=file_sha256(path).hex(),
        size=path.stat().st_size,
        requires_python=headers.first("Requires-Python"),
        metadata_sha256=hashlib.sha256(metadata).hexdigest() if metadata else "",
        uploaded=time_text(options.now),
        build_tag="" if named.candidate.build else options.candidate,
    )
    if options.candidate not in ("", file.candidate.build):
        cause = (
            f"has the build tag {file.candidate.build}, so it is no part of the candidate {options.candidate}"
        )
        raise InputError.of("usage", cause, fix="leave it out, or correct --candidate")
    channel = options.channel or (NIGHTLY if file.version.is_devrelease else TEST)
    variant = require_variant(options.variant or variant_of(file, channel, matrix))
    return IncomingFile(path, identity, metadata, Place(channel, variant, file.project), file)


def variant_of(file: File, channel: str, matrix: Matrix | None) -> str:
    """Return the variant of the lane that writes such a file, or else the one that its label names."""
    label = file.version.local or ""
    if not matrix:
        built = ""
    elif is_built_elsewhere(file):
        built = next((lane.variant for lane in matrix.lanes if label and lane.label == label), "")
    else:
        built = matrix.variant_of(file.wheel_name)
    return built or variant_of_label(label, channel)


def with_candidates(
    files: Sequence[IncomingFile], published_tags: Callable[[IncomingFile], set[str]]
) -> list[IncomingFile]:
    """Put each sdist and other platform's wheel that has no build tag into the candidate that it came with.

    `published_tags` gives the build tags that a file's version already has in its channel.
    """
    tags: dict[object, set[str]] = {}
    for each in files:
        candidate = each.file.candidate
        tags.setdefault((each.place.project, candidate.version), set()).update(
            filter(None, [candidate.build])
        )

    of_linux_wheels = {each.file.candidate.build for each in files if not is_built_elsewhere(each.file)}

    def placed(incoming: IncomingFile) -> IncomingFile:
        file = incoming.file
        known = (
            published_tags(incoming) if file.build_tag and file.build_tag not in of_linux_wheels else set()
        )
        if known and file.build_tag not in known:
            cause = (
                f"{file.candidate.version} has no candidate {file.build_tag}, only {', '.join(sorted(known))}"
            )
            fix = "correct --candidate, or publish that candidate's Linux wheels first"
            raise InputError.of("usage", cause, file=file.name, fix=fix)
        if file.candidate.build or not is_built_elsewhere(file):
            return incoming
        given = tags[incoming.place.project, file.candidate.version]
        if len(given) == 1:
            return replace(incoming, file=file._replace(build_tag=min(given)))
        if possible := given or (incoming.place.channel == TEST and published_tags(incoming)):
            cause = f"has no build tag, so it is unclear whether it belongs to the candidate {max(possible)}"
            raise InputError.of("usage", cause, file=file.name, fix="name its candidate with --candidate N")
        return incoming

    return list(map(placed, files))


def decides_sources(incoming: IncomingFile, recorded: Container[str]) -> bool:
    """Tell whether a file decides its release's install commands. A Linux wheel wins over other wheels."""
    return bool(incoming.identity) and not (
        is_built_elsewhere(incoming.file) and incoming.file.release in recorded
    )


def install_sources(wheel: IncomingFile, catalog: Catalog, built_as: Variant | None) -> InstallSources:
    """Return the indexes, besides the installer's default, that hold a wheel's requirements.

    `built_as` is the variant of the wheel's lane, which knows more about its torch than a label can say.
    """
    if not wheel.identity:
        return InstallSources()
    name = wheel.identity.name
    variant = (
        built_as or variants.parse(wheel.place.variant) or variants.parse(wheel.file.version.local or "")
    )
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


def _is_always_installed(requirement: Requirement, name: WheelName) -> bool:
    """Tell whether a requirement applies without any extra.

    Other markers are left to the installer, because one install command covers every wheel of a version.
    """
    return not is_for_an_extra(requirement) or applies(
        requirement, architecture_of(name.platforms[0]), name.cpython
    )
