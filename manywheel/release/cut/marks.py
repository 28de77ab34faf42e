"""The messages of a cut's commits. Their trailers let any clone recognise the cut later."""

from __future__ import annotations

import re
from typing import NamedTuple

from manywheel.release.cut.git import Git
from manywheel.release.cut.numbering import Series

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
