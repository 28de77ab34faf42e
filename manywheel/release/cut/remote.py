"""The remote's branches, and the one push."""

from __future__ import annotations

from collections.abc import Sequence

from manywheel.errors import InputError
from manywheel.release.cut.git import Git, parse_refs
from manywheel.release.cut.model import Branch

_HEADS = "refs/heads/"
_PATTERNS = ("release", "release/*", "orig", "orig/release", "orig/release/*", "bump", "bump/*")
_UNREACHABLE = "nothing has changed: see that you can reach the remote, or cut without --push"


class Remote:
    """Unless it is `live`, it is never contacted, and is known as of the last fetch."""

    def __init__(self, git: Git, name: str, live: bool) -> None:
        self._git = git
        self._address = self._push_address(name) if live else ""
        self.name = name
        if live:
            patterns = (_HEADS + pattern for pattern in _PATTERNS)
            listing = git.text("ls-remote", "--", self._address, *patterns, fix=_UNREACHABLE)
            self.branches = parse_refs(listing, _HEADS)
        else:
            self.branches = git.branches(f"refs/remotes/{name}/")

    def tip(self, branch: str) -> str:
        """A commit that this clone lacks is fetched, without moving any ref."""
        commit = self.branches.get(branch, "")
        if commit and self._address and not self._git.commit(commit):
            options = (
                "--quiet",
                "--no-tags",
                "--no-prune",
                "--no-write-fetch-head",
                "--no-recurse-submodules",
            )
            self._git.run(
                "fetch", *options, "--refmap=", "--", self._address, _HEADS + branch, fix=_UNREACHABLE
            )
        return commit

    def _push_address(self, name: str) -> str:
        pushes_to = self._git.ask("remote", "get-url", "--push", "--", name)
        if not pushes_to:
            known = ", ".join(self._git.text("remote").split()) or "none"
            raise InputError.of(
                "no-remote",
                "there is no git remote of that name to push to",
                fix=f"pass --remote; this clone has: {known}",
            )
        return name if pushes_to == self._git.ask("remote", "get-url", "--", name) else pushes_to


def push(git: Git, remote: str, branches: Sequence[Branch]) -> None:
    """All or none. Only the cut's own commits go, whatever has been added to the local branches since."""
    options = ("--atomic", "--no-follow-tags", "--recurse-submodules=no")
    fix = "the cut is safe in this clone: remove the cause, then run the same command again"
    git.run(
        "push", *options, "--", remote, *(f"{branch.commit}:{branch.ref}" for branch in branches), fix=fix
    )
