"""The layout of an index, in which a project's files are in `[nightly/|test/]VARIANT/PROJECT/`."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from manywheel.errors import InputError

RELEASE, TEST, NIGHTLY = CHANNELS = ("release", "test", "nightly")
UNLABELLED_VARIANT = "cpu"
HTML_PAGE, JSON_PAGE, MANIFEST = "index.html", "index.json", "manifest.json"
METADATA_SUFFIX = ".metadata"

version_of = functools.cache(Version)  # thousands of files share a few versions


class Place(NamedTuple):
    """One project's folder in one channel and variant of the index."""

    channel: str
    variant: str
    project: str

    @property
    def root(self) -> str:
        """The path of the variant's folder, which installers take as their index URL."""
        return f"{channel_folder(self.channel)}{self.variant}/"

    @property
    def folder(self) -> str:
        """The path of the project's folder."""
        return f"{self.root}{self.project}/"


class Candidate(NamedTuple):
    """A release candidate: the wheels, of all variants, that share a public version and a build tag."""

    version: Version
    build: str

    @classmethod
    def of(cls, version: str, build: str) -> Candidate:
        """Return the candidate for a wheel's version and build tag, ignoring the local version label."""
        return cls(version_of(version.partition("+")[0]), build)

    @property
    def rank(self) -> tuple[int, str]:
        """The sort key that installers use for build tags: 10 is above 9, and any tag is above none."""
        number = re.match(r"\d+", self.build)
        return (int(number[0]), self.build[number.end() :]) if number else (-1, "")

    def __str__(self) -> str:
        return f"{self.version}-{self.build}" if self.build else str(self.version)


def channel_folder(channel: str) -> str:
    """Return a channel's path prefix, which is empty for the release channel."""
    return "" if channel == RELEASE else f"{channel}/"


def is_variant_folder(name: str) -> bool:
    """Tell whether a name is safe as a variant's folder, and is not taken by a channel or a page."""
    is_taken = name in (TEST, NIGHTLY, HTML_PAGE, JSON_PAGE)
    return bool(re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name)) and not is_taken


def require_variant(name: str, file: str = "") -> str:
    """Return `name`, or raise an error if it cannot be a variant's folder."""
    if not is_variant_folder(name):
        raise InputError.of(
            "bad-variant",
            f"{name!r} is not a valid variant name",
            file=file,
            fix="pass --variant with lower-case letters, digits and dots; `test` and `nightly` are reserved",
        )
    return name


def parse_version(text: str) -> Version:
    """Parse a version that the user typed. A leading `v`, as in a git tag, is allowed."""
    try:
        return Version(text)
    except InvalidVersion:
        raise InputError.of("usage", f"{text!r} is not a version such as 2.14.0") from None
