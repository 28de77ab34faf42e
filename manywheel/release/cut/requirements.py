"""Find the exact version that a requirement resolves to today, on a PEP 503 or PEP 691 package index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from manywheel.http import Client
from manywheel.matrix import Build
from manywheel.release.simple_index import FileLink, read_metadata, read_project
from manywheel.wheel.filename import tags_fit_python


class IndexFile(NamedTuple):
    """A wheel or sdist that an index lists."""

    version: Version  # without its local label, which can differ between CPUs
    tags: frozenset[Tag]  # empty for an sdist
    link: FileLink


def is_fixed(requirement: Requirement) -> bool:
    """Tell whether a requirement names one exact version or a URL."""
    exact = (one.operator in ("==", "===") and not one.version.endswith("*") for one in requirement.specifier)
    return bool(requirement.url) or any(exact)


def pinned_to(requirement: Requirement, version: Version) -> str:
    """Return the requirement with `==version` in place of its specifier, keeping extras and markers."""
    pinned = Requirement(str(requirement))
    pinned.specifier = SpecifierSet(f"=={version}")
    return str(pinned)


def newest(client: Client, index: str, requirement: Requirement, builds: Sequence[Build]) -> IndexFile | None:
    """Return a file of the highest matching version that every build can install, or None."""
    links = read_project(client, index, requirement.name).links
    files = [file for link in links if not link.is_yanked and (file := _index_file(link))]
    usable = {
        version: fitting
        for version in {file.version for file in files}
        if (fitting := _installable_by_all([file for file in files if file.version == version], builds))
    }
    best = max(requirement.specifier.filter(usable), default=None)
    return None if best is None else usable[best]


def dependencies(client: Client, file: IndexFile) -> list[Requirement] | None:
    """Return a file's requirements, or None if the index does not provide its metadata (PEP 658)."""
    if not file.link.has_metadata:
        return None
    try:
        return list(map(Requirement, read_metadata(client, file.link).values("Requires-Dist")))
    except InvalidRequirement:
        return None


def _installable_by_all(files: Sequence[IndexFile], builds: Sequence[Build]) -> IndexFile | None:
    """Return a file of this version if every build can install the version, and otherwise None."""
    if not any(file.tags for file in files):  # there is only an sdist, as with ROCm's meta package
        return files[0]
    found = [next((o for o in files if any(_suits(tag, build) for tag in o.tags)), None) for build in builds]
    return found[0] if all(found) else None


def _suits(tag: Tag, build: Build) -> bool:
    on_linux = tag.platform.startswith(("linux_", "manylinux")) and tag.platform.endswith(
        f"_{build.lane.arch}"
    )
    return (on_linux or tag.platform == "any") and tags_fit_python(tag.interpreter, tag.abi, build.python)


def _index_file(link: FileLink) -> IndexFile | None:
    if not (version := link.version):
        return None
    tags = parse_wheel_filename(link.name)[3] if link.name.endswith(".whl") else frozenset()
    return IndexFile(Version(version.public), tags, link)
