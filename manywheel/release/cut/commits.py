"""Writing a planned commit, through an index of its own. Until a ref names it, it changes nothing."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from manywheel.findings import Finding, error
from manywheel.release.cut.git import Git
from manywheel.release.cut.model import Branch
from manywheel.release.cut.tree import FileChange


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
