"""Work out the version and build tag (the "stamp") for every wheel of a run, from a flag or a Git ref."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from manywheel.config import Config, version_file
from manywheel.errors import FaultError, InputError
from manywheel.repository import ask_git
from manywheel.source import source_root

VERSION_VARIABLE = "MANYWHEEL_VERSION"
BUILD_TAG_VARIABLE = "MANYWHEEL_BUILD_TAG"
_CANDIDATE = re.compile(r"(.+)-rc\.?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Stamp:
    """The version and the build tag that all wheels of one run get."""

    version: str = ""  # without a local version label; if empty, the project's own version is used
    build_tag: str = ""

    @property
    def channel(self) -> str:
        """The channel to publish to: nightly for a dev version, else test. Empty if there is no version."""
        if not self.version:
            return ""
        return "nightly" if Version(self.version).is_devrelease else "test"

    @property
    def is_final(self) -> bool:
        """Whether this is a final release, and not a release candidate or another pre-release."""
        return bool(self.version) and not self.build_tag and not Version(self.version).is_prerelease


class Tag(NamedTuple):
    """A Git tag, and the commit that it names."""

    name: str
    commit: str


def parse(text: str) -> Stamp:
    """Parse a version or a Git tag. The tag v2.14.0-rc2 means version 2.14.0 with the build tag 2."""
    name = text.strip().removeprefix("refs/tags/")
    candidate = _CANDIDATE.fullmatch(name.partition("+")[0])
    try:
        version = Version(candidate[1] if candidate else name)
    except ValueError:
        fix = "write a version such as 2.14.0 or 2.15.0.dev20261001, or a tag such as v2.14.0-rc2"
        raise InputError.of("bad-version", f"`{text}` is not a version", fix=fix) from None
    return Stamp(version.public, str(int(candidate[2])) if candidate else "")


def choose(config: Config, version: str | None, ref: str | None, variables: Mapping[str, str]) -> Stamp:
    """Return the stamp from --version, --ref, MANYWHEEL_VERSION or GITHUB_REF, whichever is set first."""
    if version is not None:
        return parse(version) if version.strip() else Stamp()
    if not ref and variables.get(VERSION_VARIABLE):
        stamp = parse(variables[VERSION_VARIABLE])
        return Stamp(stamp.version, variables.get(BUILD_TAG_VARIABLE) or stamp.build_tag)
    ref = ref or variables.get("GITHUB_REF")
    return for_ref(config, ref) if ref else Stamp()


def is_version_tag(ref: str) -> bool:
    """Tell whether a Git ref is a tag that names a version, such as v1.2.0 or 1.2.0-rc1."""
    return bool(re.match(r"(refs/tags/)?(v\d|\d+\.\d)", ref))


def for_ref(config: Config, ref: str) -> Stamp:
    """Return the version and build tag for a Git ref.

    A version tag gives its own version, which must agree with the project's source. Any other ref gives
    today's dev version of the next release.
    """
    root = source_root(config)
    path = version_file.locate(config, root)
    stated = version_file.read(path) if path else None
    if not is_version_tag(ref) and not stated and config.upstream and is_version_tag(config.upstream.ref):
        stated = Version(parse(config.upstream.ref).version)
    if not is_version_tag(ref):
        today = datetime.now(timezone.utc)
        # An upstream project's tags say nothing about what this repository has released.
        released = tags() if config.upstream and stated else tags(root)
        return Stamp(f"{_next_release(stated, released)}.dev{today:%Y%m%d}")
    stamp = parse(ref)
    if stated and Version(stated.base_version) != Version(Version(stamp.version).base_version):
        cause = f"has version {stated}, but the tag is for {stamp.version}"
        fix = (
            "correct the version in this file, and tag the new commit; "
            f"if you are adding builds to an existing release, branch from v{stamp.version}"
        )
        raise FaultError.of("version-mismatch", cause, file=str(path), fix=fix)
    return stamp


def release_tag(ref: str) -> str:
    """Return the tag of the release that a version's tag is, or is a candidate for: v1.2.0 for v1.2.0-rc1."""
    name = ref.removeprefix("refs/tags/")
    return candidate[1] if (candidate := _CANDIDATE.fullmatch(name)) else name


def tags(root: Path = Path()) -> dict[Stamp, Tag]:
    """Return the repository's version tags, by the version and build tag that each stands for."""
    form = "--format=%(refname) %(objectname) %(*objectname)"
    found: dict[Stamp, Tag] = {}
    for line in (ask_git(root, "for-each-ref", form, "refs/tags") or "").splitlines():
        name, *objects = line.split()
        with contextlib.suppress(InputError):
            found |= (
                {parse(name): Tag(name.removeprefix("refs/tags/"), objects[-1])}
                if is_version_tag(name)
                else {}
            )
    return found


def _next_release(stated: Version | None, tagged: Iterable[Stamp]) -> str:
    """Return the project's version, with its patch number raised past every release that has been tagged.

    1.0.dev1 sorts before 1.0, so a nightly of a version that is already released would never be installed.
    """
    released = {Version(Version(stamp.version).base_version) for stamp in tagged if stamp.is_final}
    version = Version(stated.base_version) if stated else max(released, default=Version("0.0.1"))
    while version in released:
        version = Version(f"{version.epoch}!{version.major}.{version.minor}.{version.micro + 1}")
    return str(version)
