"""Run git without hooks or background maintenance, so that only the requested objects and refs change."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from manywheel import process
from manywheel.errors import FaultError, InputError
from manywheel.text import decode, masked

_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",  # would write part of our temporary index into the repository
    "core.sparseCheckout=false",
    "index.sparse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
)
_HEADS = "refs/heads/"
_PATTERNS = ("release", "release/*", "orig", "orig/release", "orig/release/*", "bump", "bump/*")
_UNREACHABLE = "nothing was changed; check that you can reach the remote, or cut without --push"


@dataclass(frozen=True)
class Git:
    """A repository, with the extra environment variables that git commands run with in it."""

    root: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def discover(cls, folder: Path) -> Git:
        """Find the repository that contains `folder`. The root of a bare repository is its git directory."""
        here = cls(folder)
        root = here.ask("rev-parse", "--show-toplevel")
        if not root:
            done = here.attempt("rev-parse", "--absolute-git-dir")
            if done.returncode:
                cause = process.with_output("this folder is not in a git repository", _text(done.stderr))
                raise InputError.of("no-repository", cause, fix="run this in a clone of the project")
            root = _text(done.stdout)
        return cls(Path(root))

    def with_variables(self, **variables: str) -> Git:
        """Return a copy that also sets these environment variables."""
        return replace(self, variables={**self.variables, **variables})

    def quarantined(self, folder: Path) -> Git:
        """Return a copy that writes new objects to `folder` instead of the repository.

        A dry run needs this because, in a partial clone, even reading a file downloads objects.
        """
        (folder / "info").mkdir(parents=True)
        (folder / "info/alternates").write_bytes(os.fsencode(self.path("objects")) + b"\n")
        return self.with_variables(GIT_OBJECT_DIRECTORY=str(folder))

    def path(self, name: str) -> Path:
        """Return the path of a file in the git directory. This also works from a linked work tree."""
        return self.root / self.text("rev-parse", "--git-path", name)

    def commit(self, name: str) -> str:
        """Return the hash of the commit with this name, or an empty string if there is none."""
        return self.ask("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def branches(self, prefix: str) -> dict[str, str]:
        """Map the name of each ref under `prefix`, without that prefix, to its hash."""
        return _parse_refs(self.text("for-each-ref", "--format=%(objectname) %(refname)", prefix), prefix)

    @property
    def is_shallow(self) -> bool:
        """Whether this is a shallow clone."""
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def ask(self, *arguments: str) -> str:
        """Run git and return its output, or an empty string if it fails."""
        done = self.attempt(*arguments)
        return "" if done.returncode else _text(done.stdout)

    def text(self, *arguments: str, stdin: bytes = b"", fix: str = "") -> str:
        """Run git and return its output as text. On failure, raise an error that suggests `fix`."""
        return _text(self.run(*arguments, stdin=stdin, fix=fix))

    def run(self, *arguments: str, stdin: bytes = b"", fix: str = "") -> bytes:
        """Run git and return its output as bytes. On failure, raise an error that suggests `fix`."""
        done = self.attempt(*arguments, stdin=stdin)
        if done.returncode:
            raise failure(arguments[0], done, fix)
        return done.stdout

    def attempt(
        self, *arguments: str, stdin: bytes = b"", pass_fds: Sequence[int] = ()
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git and return the finished process, whatever its exit status.

        With `pass_fds`, git inherits those file descriptors and runs in its own session, so that a signal
        sent to our process group cannot interrupt it halfway.
        """
        command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
        try:
            child = subprocess.Popen(
                command,
                cwd=self.root,
                env={**os.environ, **self.variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=pass_fds,
                start_new_session=bool(pass_fds),
            )
        except OSError as problem:
            raise FaultError.of("tool-failed", f"cannot run git: {problem.strerror}") from problem
        with child:
            try:
                out, err = child.communicate(stdin)
            except KeyboardInterrupt:
                if not pass_fds:
                    child.terminate()  # unlike a kill, this lets git remove its lock files
                elif child.stdin:
                    child.stdin.close()
                child.wait()
                raise
        return subprocess.CompletedProcess(command, child.returncode, out, err)


class Remote:
    """The branches of a git remote.

    If `live` is true, the remote is queried. Otherwise its branches are those of the last fetch.
    """

    def __init__(self, git: Git, name: str, live: bool) -> None:
        self._git = git
        self._address = self._push_address(name) if live else ""
        self.name = name
        if live:
            patterns = (_HEADS + pattern for pattern in _PATTERNS)
            listing = git.text("ls-remote", "--", self._address, *patterns, fix=_UNREACHABLE)
            self.branches = _parse_refs(listing, _HEADS)
        else:
            self.branches = git.branches(f"refs/remotes/{name}/")

    def tip(self, branch: str) -> str:
        """Return a branch's commit, or an empty string. A missing commit is fetched, but no ref moves."""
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
        """Return the remote's name, or its push URL if that differs from its fetch URL."""
        pushes_to = self._git.ask("remote", "get-url", "--push", "--", name)
        if not pushes_to:
            known = ", ".join(self._git.text("remote").split()) or "none"
            raise InputError.of(
                "no-remote",
                "the git remote to push to does not exist",
                fix=f"pass --remote with the name of a remote; this clone has: {known}",
            )
        return name if pushes_to == self._git.ask("remote", "get-url", "--", name) else pushes_to


def failure(verb: str, done: subprocess.CompletedProcess[bytes], fix: str) -> FaultError:
    """Return the error for a failed git command, with git's own message and without credentials."""
    stderr = masked(decode(done.stderr))
    cause = process.with_output(f"git {verb} {process.describe_exit(done.returncode)}", stderr)
    return FaultError.of("git-failed", cause, fix=fix)


def _parse_refs(listing: str, prefix: str) -> dict[str, str]:
    pairs = (re.split(r"[ \t]", line, maxsplit=1) for line in listing.split("\n") if line)
    return {name.removeprefix(prefix): commit for commit, name in pairs if name.startswith(prefix)}


def _text(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")
