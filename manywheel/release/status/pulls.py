"""The pull request that brought a commit."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from manywheel.release.github import GitHub


@dataclass(frozen=True)
class PullRequest:
    url: str
    title: str


def pull_request_of(github: GitHub, repository: str, commit: str, subject: str) -> PullRequest | None:
    # The listing also has open pull requests that merely contain the commit.
    merged = [
        pull for pull in github.pages(f"/repos/{repository}/commits/{commit}/pulls") if pull.get("merged_at")
    ]
    exact = [pull for pull in merged if pull.get("merge_commit_sha") == commit]
    pull: Any = min(exact or merged, key=lambda pull: str(pull["merged_at"]), default=None)
    # A merge bot pushes the commit and closes the pull request; only the subject then links the two.
    if not pull and (number := re.search(r"\(#([0-9]+)\)$", subject.strip())):
        pull = github.call("GET", f"/repos/{repository}/pulls/{number[1]}", allow=[404])
    if not isinstance(pull, dict):
        return None
    return PullRequest(str(pull.get("html_url") or ""), str(pull.get("title") or ""))
