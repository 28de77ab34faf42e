"""Describe a branch cut: its options, its release series such as 2.14, and the plan that is made from them.

The series gives the branch names, versions and commit messages. The messages end in git trailers, which let
any clone recognise an earlier cut.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from manywheel.errors import InputError
from manywheel.findings import Finding
from manywheel.release.cut.pins import LaneGpus
from manywheel.release.cut.project import FileChange
from manywheel.release.git import Git
from manywheel.versions import is_release

_NUMBER = r"(0|[1-9][0-9]{0,8})"
_PARTS = re.compile(r"(?P<epoch>\d+!)?(?P<numbers>\d+(?:\.\d+)*)(?P<suffix>[^+]*)(?P<label>\+.*)?")
RELEASE_TRAILER, BUMP_TRAILER, _NEXT_TRAILER = "Release-Cut", "Follows-Cut", "Next-Series"


@dataclass(frozen=True)
class CutOptions:
    """The options of `manywheel release cut`."""

    series: Series
    next: Series | None = None
    base: str = ""
    remote: str = ""
    config: Path | None = None
    resolve: bool = False
    dry_run: bool = False
    push: bool = False


@dataclass(frozen=True)
class Branch:
    """One branch of a cut: its commit, and whether this run creates it and pushes it."""

    name: str
    commit: str = ""  # empty until the commit that `message` and `changes` describe is written
    message: str = ""
    changes: tuple[FileChange, ...] = ()
    create: bool = False
    push: bool = False

    @property
    def ref(self) -> str:
        """The full name of the branch's ref."""
        return f"refs/heads/{self.name}"

    @property
    def diff(self) -> list[str]:
        """The lines of the diff between the base commit and this branch."""
        return [line for change in self.changes for line in change.diff()]

    def to_json(self) -> dict[str, object]:
        """Return the branch as `--json` prints it."""
        return {
            "name": self.name,
            "commit": self.commit or None,
            "create": self.create,
            "push": self.push,
            "files": [change.shown for change in self.changes],
            "diff": "".join(f"{line}\n" for line in self.diff),
        }


@dataclass(frozen=True)
class CutPlan:
    """Everything that a cut will do or has done, with the warnings found while planning it."""

    series: Series
    base: str
    remote: str
    branches: tuple[Branch, ...]  # the release branch is last
    gpus: tuple[LaneGpus, ...] = ()
    findings: tuple[Finding, ...] = ()
    base_name: str = ""  # empty if an earlier run made the cut
    is_on_remote: bool = False  # whether the release branch was already pushed before this run

    @property
    def already_done(self) -> bool:
        """Whether an earlier run made this cut."""
        return not self.branches[-1].create

    def to_json(self) -> dict[str, object]:
        """Return the plan as `--json` prints it."""
        return {
            "series": str(self.series),
            "base": self.base,
            "remote": self.remote,
            "already_done": self.already_done,
            "already_pushed": self.is_on_remote,
            "branches": [branch.to_json() for branch in self.branches],
            "gpus": [lane.to_json() for lane in self.gpus],
            "findings": [finding.to_json() for finding in self.findings],
        }


class Series(NamedTuple):
    """A release series: the MAJOR.MINOR that a release shares with its patch releases."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Series:
        """Parse a series that the user typed, such as `2.14`."""
        if found := re.fullmatch(rf"{_NUMBER}\.{_NUMBER}", text):
            return cls(int(found[1]), int(found[2]))
        near = re.match(r"\D*0*([0-9]+)\.0*([0-9]+)", text)
        fix = (
            f"write {near[1]}.{near[2]}; its patch releases are tags on the same branch"
            if near
            else "write MAJOR.MINOR"
        )
        raise InputError.of("usage", f"`{text}` is not a release series, such as 2.14", fix=fix)

    @classmethod
    def of(cls, version: str) -> Series:
        """Return the series that a version belongs to."""
        parsed = Version(version)
        return cls(parsed.major, parsed.minor)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def following(self) -> Series:
        """The next minor series."""
        return Series(self.major, self.minor + 1)

    @property
    def release_branch(self) -> str:
        """The branch on which this series is released."""
        return f"release/{self}"

    @property
    def origin_branch(self) -> str:
        """The branch that marks the commit from which this series was cut."""
        return f"orig/release/{self}"

    @property
    def bump_branch(self) -> str:
        """The branch that, once merged, moves main's version to this series."""
        return f"bump/{self}"


def first_release(current: str, series: Series) -> str:
    """Return the version to write on the release branch.

    This is X.Y.0, unless the current version is already past that: 2.14.1.dev3 gives 2.14.1.
    """
    version = Version(current)
    first = f"{f'{version.epoch}!' if version.epoch else ''}{series}.0"
    if Version(version.public) <= Version(first):
        return first
    return version.base_version + (f".post{version.post}" if version.is_postrelease else "")


def bumped_version(current: str, series: Series) -> str:
    """Return the first version of `series` in the style of `current`: 2.14.1.dev3 gives 2.15.0.dev0."""
    parts = _PARTS.fullmatch(current)
    assert parts, "a valid version that starts with a digit"
    zeros = ".0" * (parts["numbers"].count(".") - 1)
    suffix = "" if is_release(current) else re.sub(r"\d+", "0", parts["suffix"])
    return f"{parts['epoch'] or ''}{series}{zeros}{suffix}{parts['label'] or ''}"


class CutCommit(NamedTuple):
    """A commit made by an earlier cut, with its parent and the series that main moved on to."""

    commit: str
    base: str
    following: Series | None


def release_message(series: Series, following: Series | None) -> str:
    """Return the message of the commit that starts the release branch."""
    body = f"These changes are for {series.release_branch} only. Do not merge them back."
    trailers = f"{RELEASE_TRAILER}: {series}\n" + (f"{_NEXT_TRAILER}: {following}\n" if following else "")
    return f"Cut release {series}\n\n{body}\n\n{trailers}"


def bump_message(series: Series, version: str) -> str:
    """Return the message of the commit that moves main to the next version."""
    body = f"Version {series} is now developed on {series.release_branch}."
    return f"Move on to version {version}\n\n{body}\n\n{BUMP_TRAILER}: {series}\n"


def find_cut_commit(git: Git, tip: str, trailer: str, series: Series) -> CutCommit | None:
    """Find the commit that has this trailer for `series`, among `tip` and its ancestors."""
    pattern = f"^{trailer}: {series.major}[.]{series.minor}$"
    commit = git.text("rev-list", "--max-count=1", "--basic-regexp", f"--grep={pattern}", tip, "--")
    # Read the raw commit object, which names its parent even at the boundary of a shallow clone.
    header, _, message = git.text("cat-file", "commit", commit).partition("\n\n") if commit else ("", "", "")
    parent = re.search(r"^parent (\w+)$", header, re.MULTILINE)
    following = re.search(rf"^{_NEXT_TRAILER}: ([0-9]+\.[0-9]+)$", message, re.MULTILINE)
    return CutCommit(commit, parent[1], Series.of(following[1]) if following else None) if parent else None
