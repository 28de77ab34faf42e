"""Release series, their branches' names, and the versions that a cut writes."""

from __future__ import annotations

import re
from typing import NamedTuple

from packaging.version import Version

from manywheel.errors import InputError
from manywheel.release.cut.git import Git
from manywheel.versions import is_release

_NUMBER = r"(0|[1-9][0-9]{0,8})"
_PARTS = re.compile(r"(?P<epoch>\d+!)?(?P<numbers>\d+(?:\.\d+)*)(?P<suffix>[^+]*)(?P<label>\+.*)?")
RELEASE_TRAILER, BUMP_TRAILER, _NEXT_TRAILER = "Release-Cut", "Follows-Cut", "Next-Series"


class Series(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Series:
        if found := re.fullmatch(rf"{_NUMBER}\.{_NUMBER}", text):
            return cls(int(found[1]), int(found[2]))
        near = re.match(r"\D*0*([0-9]+)\.0*([0-9]+)", text)
        fix = (
            f"write {near[1]}.{near[2]}; its patch releases are tags on the same branch"
            if near
            else "write X.Y"
        )
        raise InputError.of("usage", f"`{text}` is not a release series, such as 2.14", fix=fix)

    @classmethod
    def of(cls, version: str) -> Series:
        parsed = Version(version)
        return cls(parsed.major, parsed.minor)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def following(self) -> Series:
        return Series(self.major, self.minor + 1)

    @property
    def release_branch(self) -> str:
        return f"release/{self}"

    @property
    def origin_branch(self) -> str:
        return f"orig/release/{self}"

    @property
    def bump_branch(self) -> str:
        """The branch that moves main to this series."""
        return f"bump/{self}"


def first_release(current: str, series: Series) -> str:
    """X.Y.0, unless that would be a step back: 2.14.1.dev3 gives 2.14.1."""
    version = Version(current)
    first = f"{f'{version.epoch}!' if version.epoch else ''}{series}.0"
    if Version(version.public) <= Version(first):
        return first
    return version.base_version + (f".post{version.post}" if version.is_postrelease else "")


def bumped_version(current: str, series: Series) -> str:
    """The first version of `series`, spelled as `current` is: 2.14.1.dev3 gives 2.15.0.dev0."""
    parts = _PARTS.fullmatch(current)
    assert parts, "a valid version that starts with a digit"
    zeros = ".0" * (parts["numbers"].count(".") - 1)
    suffix = "" if is_release(current) else re.sub(r"\d+", "0", parts["suffix"])
    return f"{parts['epoch'] or ''}{series}{zeros}{suffix}{parts['label'] or ''}"


class CutCommit(NamedTuple):
    commit: str
    base: str
    following: Series | None


def release_message(series: Series, following: Series | None) -> str:
    body = f"These changes are for {series.release_branch} only. Do not merge them back."
    trailers = f"{RELEASE_TRAILER}: {series}\n" + (f"{_NEXT_TRAILER}: {following}\n" if following else "")
    return f"Cut release {series}\n\n{body}\n\n{trailers}"


def bump_message(series: Series, version: str) -> str:
    body = f"Version {series} is now developed on {series.release_branch}."
    return f"Move on to version {version}\n\n{body}\n\n{BUMP_TRAILER}: {series}\n"


def find_cut_commit(git: Git, tip: str, trailer: str, series: Series) -> CutCommit | None:
    """The commit with that trailer, among `tip` and its ancestors."""
    pattern = f"^{trailer}: {series.major}[.]{series.minor}$"
    commit = git.text("rev-list", "--max-count=1", "--basic-regexp", f"--grep={pattern}", tip, "--")
    # The raw object names its parent even where a shallow clone ends.
    header, _, message = git.text("cat-file", "commit", commit).partition("\n\n") if commit else ("", "", "")
    parent = re.search(r"^parent (\w+)$", header, re.MULTILINE)
    following = re.search(rf"^{_NEXT_TRAILER}: ([0-9]+\.[0-9]+)$", message, re.MULTILINE)
    return CutCommit(commit, parent[1], Series.of(following[1]) if following else None) if parent else None
