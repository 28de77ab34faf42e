"""Creating all of a cut's refs in one transaction, and clearing up after one whose git was killed.

Such a git leaves lock files, which block the next attempt. A journal tells those from another program's:
it names the refs, and is itself locked for as long as we, or the git that we started, are alive.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.release.cut.git import Git, failure, parse_refs
from manywheel.release.cut.plan import Branch
from manywheel.release.cut.project import FileChange

_JOURNAL = "manywheel-cut"
_CUT_REF = re.compile(r"refs/heads/(?:orig/release|release|bump)/\d+\.\d+")


def recover(git: Git) -> None:
    """Also waits for the git of a cut that was killed to finish."""
    path = _journal_path(git)
    if path.exists():
        with _journal(git, path):
            pass


def create(git: Git, branches: Sequence[Branch]) -> None:
    # Without its closing `commit`, input that was cut short changes nothing.
    commands = ["start", *(f"create {branch.ref} {branch.commit}" for branch in branches), "commit", ""]
    with _journal(git, _journal_path(git)) as journal:
        journal.writelines(f"{branch.ref}\n" for branch in branches)
        journal.flush()
        arguments = ("update-ref", "-m", "manywheel release cut", "--stdin")
        done = git.attempt(*arguments, stdin="\n".join(commands).encode(), holding=[journal.fileno()])
        if done.returncode < 0:
            _remove_locks(git, journal)
    if done.returncode:
        raise failure("update-ref", done, "run the same command again")


def _journal_path(git: Git) -> Path:
    return git.root / git.text("rev-parse", "--git-common-dir") / _JOURNAL


@contextlib.contextmanager
def _journal(git: Git, path: Path) -> Iterator[TextIO]:
    with path.open("a+", encoding="utf-8", errors="replace") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        _remove_locks(git, journal)
        yield journal
        journal.truncate(0)  # another cut may be waiting, with this file open
        path.unlink(missing_ok=True)


def _remove_locks(git: Git, journal: TextIO) -> None:
    journal.seek(0)
    for ref in journal.read().split():
        # The lock of a ref that exists is gone, since git renames the one into the other.
        if _CUT_REF.fullmatch(ref) and not git.commit(ref):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                git.path(f"{ref}.lock").unlink()
    journal.truncate(0)


# The remote's branches, and the one push.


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


# Writing a planned commit, through an index of its own. Until a ref names it, it changes nothing.


def missing_identity(git: Git) -> Finding | None:
    if git.ask("var", "GIT_AUTHOR_IDENT") and git.ask("var", "GIT_COMMITTER_IDENT"):
        return None
    fix = "set `git config user.name` and `git config user.email`"
    return error("git-identity", "git does not know whose name to put on the cut's commits", fix=fix)


def write(git: Git, base: str, branch: Branch) -> str:
    with tempfile.TemporaryDirectory(prefix="manywheel-") as folder:
        private = git.with_variables(GIT_INDEX_FILE=os.path.join(folder, "index"))
        private.run("read-tree", base)
        entries = _index_entries(git, branch.changes, Path(folder), absent="0" * len(base))
        private.run("update-index", "-z", "--index-info", stdin=b"".join(entries))
        tree = private.text("write-tree", "--missing-ok")  # a partial clone lacks most files
    # Unlike `git commit`, the plumbing does not heed this setting itself.
    signing = ["-S"] if git.ask("config", "--type=bool", "commit.gpgSign") == "true" else []
    return git.text("commit-tree", *signing, "-p", base, tree, stdin=branch.message.encode())


def _index_entries(git: Git, changes: Sequence[FileChange], folder: Path, absent: str) -> Iterator[bytes]:
    files = {change.path: folder / str(at) for at, change in enumerate(changes) if change.new is not None}
    for change in changes:
        if change.new is not None:
            files[change.path].write_bytes(change.new)
    paths = b"".join(os.fsencode(file) + b"\n" for file in files.values())
    hashes = git.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
    blobs = dict(zip(files, hashes, strict=True))
    for change in changes:
        entry = f"0 {absent}" if change.new is None else f"{change.mode} {blobs[change.path]}"
        yield os.fsencode(f"{entry}\t{change.path}\0")
