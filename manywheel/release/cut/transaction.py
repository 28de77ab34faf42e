"""Creating all of a cut's refs in one transaction, and clearing up after one whose git was killed.

Such a git leaves lock files, which block the next attempt. A journal tells those from another program's:
it names the refs, and is itself locked for as long as we, or the git that we started, are alive.
"""

from __future__ import annotations

import contextlib
import fcntl
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from manywheel.release.cut.git import Git, failure
from manywheel.release.cut.model import Branch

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
