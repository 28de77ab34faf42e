"""Ask git about the repository that a command runs in. Without git or a repository, nothing is known."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from manywheel import process

# git sets these for its hooks. They would send a git command to the user's repository, wherever it runs.
_GIT_LOCATION = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE"),
)
REPOSITORY_NAME = r"[A-Za-z0-9_-]+/(?!\.\.?$)[A-Za-z0-9_.-]+?"
_REMOTE = re.compile(
    rf"(?:[a-z+]+://(?:[^/]*@)?(?P<host>[^/:]+)(?::\d+)?/|(?:[^@/]*@)?(?P<ssh_host>[^/:]+):/?)"
    rf"(?P<name>{REPOSITORY_NAME})(?:\.git)?/?"
)
PUBLIC_HOSTS = ("github.com", "www.github.com", "ssh.github.com")


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Return what a git command prints, or None if it fails or git is not installed."""
    if not shutil.which("git"):
        return None
    done = process.capture(["git", "-C", folder, *arguments], without_git_location(os.environ), os.fsdecode)
    return None if done.returncode else done.stdout


def without_git_location(variables: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which git works on the repository that it finds from its folder."""
    return {name: value for name, value in variables.items() if name not in _GIT_LOCATION}


def default_branch(root: Path, *, or_current: bool = False) -> str:
    """Return the default branch of a clone's remote, or an empty string if git does not know it.

    With `or_current`, the current branch counts in a repository that has neither main nor master.
    """
    if not (root / ".git").exists():
        return ""
    found = ask_git(root, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    if not found and or_current and not ask_git(root, "for-each-ref", "refs/**/main", "refs/**/master"):
        found = ask_git(root, "branch", "--show-current")
    return (found or "").strip().removeprefix("refs/remotes/origin/")


def remote_repository(root: Path, remote: str) -> tuple[str, str] | None:
    """Return the host and the OWNER/REPO of a git remote, or None if there is no such remote.

    Both are empty if its URL has another form. The URL itself is never returned, since it may hold a token.
    """
    if not (url := ask_git(root, "remote", "get-url", "--", remote)):
        return None
    found = _REMOTE.fullmatch(url.strip())
    return ((found["host"] or found["ssh_host"]).lower(), found["name"]) if found else ("", "")
