"""Carry out a branch cut: plan it, write its commits, create its branches and push them.

Writing a commit changes nothing that a user can see, and all branches are created in one git transaction. If
git is killed during that transaction, it leaves lock files that would block the next attempt. A journal file
lists the refs being created, so that the next run removes only those locks, and never another program's.
The journal stays locked for as long as this process, or the git process that it started, is alive.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from manywheel.errors import FaultError
from manywheel.findings import Finding, error
from manywheel.release.cut import planner
from manywheel.release.cut.plan import Branch, CutOptions, CutPlan
from manywheel.release.cut.project import FileChange
from manywheel.release.git import Git, failure

_JOURNAL = "manywheel-cut"
_CUT_REF = re.compile(r"refs/heads/(?:orig/release|release|bump)/\d+\.\d+")


def cut(options: CutOptions, folder: Path = Path()) -> CutPlan:
    """Cut a release in the repository that contains `folder`, and return the plan with its commit hashes."""
    git = Git.discover(folder)
    return _preview(git, options) if options.dry_run else _carry_out(git, options)


def _preview(git: Git, options: CutOptions) -> CutPlan:
    """Plan the cut without adding any object to the repository."""
    with tempfile.TemporaryDirectory(prefix="manywheel-") as objects:
        plan = planner.plan(git.quarantined(Path(objects)), options)
    if not plan.already_done and (problem := _missing_identity(git)):
        return replace(plan, findings=(*plan.findings, replace(problem, severity="warning")))
    return plan


def _carry_out(git: Git, options: CutOptions) -> CutPlan:
    _recover(git)
    plan = planner.plan(git, options)
    if not plan.already_done:
        if problem := _missing_identity(git):
            raise FaultError(problem)
        written = (replace(b, commit=b.commit or _write_commit(git, plan.base, b)) for b in plan.branches)
        plan = replace(plan, branches=tuple(written))
        _create_refs(git, [branch for branch in plan.branches if branch.create])
    if missing := [branch for branch in plan.branches if branch.push]:
        try:
            _push(git, plan.remote, missing)
        except FaultError as problem:  # report the warnings now: a rerun skips planning and would omit them
            raise FaultError(*plan.findings, *problem.findings) from problem
    return plan


def _missing_identity(git: Git) -> Finding | None:
    """Return an error if git has no author or committer name to put on a commit."""
    if git.ask("var", "GIT_AUTHOR_IDENT") and git.ask("var", "GIT_COMMITTER_IDENT"):
        return None
    fix = "set `git config user.name` and `git config user.email`"
    return error("git-identity", "git has no author name or email for the cut's commits", fix=fix)


def _write_commit(git: Git, base: str, branch: Branch) -> str:
    """Write a branch's commit through a temporary index, leaving the user's index and work tree alone."""
    with tempfile.TemporaryDirectory(prefix="manywheel-") as folder:
        private = git.with_variables(GIT_INDEX_FILE=os.path.join(folder, "index"))
        private.run("read-tree", base)
        entries = _index_entries(git, branch.changes, Path(folder), absent="0" * len(base))
        private.run("update-index", "-z", "--index-info", stdin=b"".join(entries))
        tree = private.text("write-tree", "--missing-ok")  # a partial clone lacks most files
    # Unlike `git commit`, `git commit-tree` ignores this setting.
    signing = ["-S"] if git.ask("config", "--type=bool", "commit.gpgSign") == "true" else []
    return git.text("commit-tree", *signing, "-p", base, tree, stdin=branch.message.encode())


def _index_entries(git: Git, changes: Sequence[FileChange], folder: Path, absent: str) -> Iterator[bytes]:
    """Store the changed files as blobs, and yield the input for `git update-index --index-info`."""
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


def _create_refs(git: Git, branches: Sequence[Branch]) -> None:
    """Create all of the branches in one transaction."""
    # If this input is truncated, git never sees the final `commit` and creates no ref.
    commands = ["start", *(f"create {branch.ref} {branch.commit}" for branch in branches), "commit", ""]
    with _journal(git, _journal_path(git)) as journal:
        journal.writelines(f"{branch.ref}\n" for branch in branches)
        journal.flush()
        arguments = ("update-ref", "-m", "manywheel release cut", "--stdin")
        done = git.attempt(*arguments, stdin="\n".join(commands).encode(), pass_fds=[journal.fileno()])
        if done.returncode < 0:
            _remove_locks(git, journal)
    if done.returncode:
        raise failure("update-ref", done, "run the same command again")


def _push(git: Git, remote: str, branches: Sequence[Branch]) -> None:
    """Push the cut's commits atomically, without any commits added to the local branches since."""
    options = ("--atomic", "--no-follow-tags", "--recurse-submodules=no")
    fix = "the branches exist in this clone; fix what stopped the push, then run the same command again"
    git.run(
        "push", *options, "--", remote, *(f"{branch.commit}:{branch.ref}" for branch in branches), fix=fix
    )


def _recover(git: Git) -> None:
    """Remove the lock files left by a cut that was killed, after waiting for its git process to exit."""
    path = _journal_path(git)
    if path.exists():
        with _journal(git, path):
            pass


def _journal_path(git: Git) -> Path:
    return git.root / git.text("rev-parse", "--git-common-dir") / _JOURNAL


@contextlib.contextmanager
def _journal(git: Git, path: Path) -> Iterator[TextIO]:
    """Lock and open the journal, and delete it once the block has succeeded."""
    with path.open("a+", encoding="utf-8") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        _remove_locks(git, journal)
        yield journal
        journal.truncate(0)  # another cut may be waiting, with this file open
        path.unlink(missing_ok=True)


def _remove_locks(git: Git, journal: TextIO) -> None:
    """Remove the lock files of the refs that the journal lists."""
    journal.seek(0)
    for ref in journal.read().split():
        # git creates a ref by renaming its lock file, so only a missing ref can have a stale lock.
        if _CUT_REF.fullmatch(ref) and not git.commit(ref):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                git.path(f"{ref}.lock").unlink()
    journal.truncate(0)
