"""What a cut is asked to do, and what it will do."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from manywheel.findings import Finding
from manywheel.release.cut.git import Git
from manywheel.release.cut.pins import LaneGpus
from manywheel.release.cut.project import FileChange
from manywheel.release.cut.series import Series


@dataclass(frozen=True)
class CutOptions:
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
    name: str
    commit: str = ""  # empty until the commit that `message` and `changes` describe is written
    message: str = ""
    changes: tuple[FileChange, ...] = ()
    create: bool = False
    push: bool = False

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    @property
    def diff(self) -> list[str]:
        return [line for change in self.changes for line in change.diff()]

    def to_json(self) -> dict[str, object]:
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
    series: Series
    base: str
    remote: str
    branches: tuple[Branch, ...]  # the release branch is last
    gpus: tuple[LaneGpus, ...] = ()
    findings: tuple[Finding, ...] = ()
    base_name: str = ""  # unknown for a cut that is already done
    is_on_remote: bool = False  # before this run

    @property
    def already_done(self) -> bool:
        return not self.branches[-1].create

    def to_json(self) -> dict[str, object]:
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


# The messages of a cut's commits. Their trailers let any clone recognise the cut later.


RELEASE, BUMP, _NEXT = "Release-Cut", "Follows-Cut", "Next-Series"


class Mark(NamedTuple):
    commit: str
    base: str
    following: Series | None


def release_message(series: Series, following: Series | None) -> str:
    body = f"These changes are for {series.release_branch} only. Do not merge them back."
    trailers = f"{RELEASE}: {series}\n" + (f"{_NEXT}: {following}\n" if following else "")
    return f"Cut release {series}\n\n{body}\n\n{trailers}"


def bump_message(series: Series, version: str) -> str:
    body = f"Version {series} is now developed on {series.release_branch}."
    return f"Move on to version {version}\n\n{body}\n\n{BUMP}: {series}\n"


def find(git: Git, tip: str, trailer: str, series: Series) -> Mark | None:
    """The commit with that trailer, among `tip` and its ancestors."""
    pattern = f"^{trailer}: {series.major}[.]{series.minor}$"
    commit = git.text("rev-list", "--max-count=1", "--basic-regexp", f"--grep={pattern}", tip, "--")
    # The raw object names its parent even where a shallow clone ends.
    header, _, message = git.text("cat-file", "commit", commit).partition("\n\n") if commit else ("", "", "")
    parent = re.search(r"^parent (\w+)$", header, re.MULTILINE)
    following = re.search(rf"^{_NEXT}: ([0-9]+\.[0-9]+)$", message, re.MULTILINE)
    return Mark(commit, parent[1], Series.of(following[1]) if following else None) if parent else None
