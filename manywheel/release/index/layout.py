"""Where things are in an index: `[nightly/|test/]VARIANT/PROJECT/`."""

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
    channel: str
    variant: str
    project: str

    @property
    def root(self) -> str:
        """What an installer is given as its index."""
        return f"{channel_folder(self.channel)}{self.variant}/"

    @property
    def folder(self) -> str:
        return f"{self.root}{self.project}/"


class Candidate(NamedTuple):
    """One attempt at a version: the wheels of every variant that share a public version and a build tag."""

    version: Version
    build: str

    @classmethod
    def of(cls, version: str, build: str) -> Candidate:
        return cls(version_of(version.partition("+")[0]), build)

    @property
    def rank(self) -> tuple[int, str]:
        """How installers order build tags: 10 outranks 9, and any outranks none."""
        number = re.match(r"\d+", self.build)
        return (int(number[0]), self.build[number.end() :]) if number else (-1, "")

    def __str__(self) -> str:
        return f"{self.version}-{self.build}" if self.build else str(self.version)


def channel_folder(channel: str) -> str:
    return "" if channel == RELEASE else f"{channel}/"


def is_variant_folder(name: str) -> bool:
    is_taken = name in (TEST, NIGHTLY, HTML_PAGE, JSON_PAGE)
    return bool(re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name)) and not is_taken


def require_variant(name: str, file: str = "") -> str:
    if not is_variant_folder(name):
        raise InputError.of(
            "bad-variant",
            f"{name!r} cannot name a variant",
            file=file,
            fix="pass --variant with lower-case letters, digits and dots; test and nightly are channels",
        )
    return name


def parse_version(text: str) -> Version:
    """A version as a user types it; the `v` of a tag is allowed."""
    try:
        return Version(text)
    except InvalidVersion:
        raise InputError.of("usage", f"{text!r} is not a version such as 2.14.0") from None
