"""Running git's plumbing so that nothing but the named objects and refs changes."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from manywheel import process
from manywheel.errors import FaultError, InputError
from manywheel.text import masked

_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",  # would write part of a private index into the repository
    "core.sparseCheckout=false",
    "index.sparse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
)
_HEADS = "refs/heads/"
_PATTERNS = ("release", "release/*", "orig", "orig/release", "orig/release/*", "bump", "bump/*")
_UNREACHABLE = "nothing has changed: see that you can reach the remote, or cut without --push"


@dataclass(frozen=True)
class Git:
    root: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def discover(cls, folder: Path) -> Git:
        """A bare repository is its own root."""
        here = cls(folder)
        root = here.ask("rev-parse", "--show-toplevel")
        if not root:
            done = here.attempt("rev-parse", "--absolute-git-dir")
            if done.returncode:
                cause = process.with_output("git finds no repository here", _text(done.stderr))
                raise InputError.of("no-repository", cause, fix="run this in a clone of the project")
            root = _text(done.stdout)
        return cls(Path(root))

    def with_variables(self, **variables: str) -> Git:
        return replace(self, variables={**self.variables, **variables})

    def quarantined(self, folder: Path) -> Git:
        """New objects go to `folder`. Even reading makes some, in a partial clone."""
        (folder / "info").mkdir(parents=True)
        (folder / "info/alternates").write_bytes(os.fsencode(self.path("objects")) + b"\n")
        return self.with_variables(GIT_OBJECT_DIRECTORY=str(folder))

    def path(self, name: str) -> Path:
        """A file of the repository's own, also from a linked work tree."""
        return self.root / self.text("rev-parse", "--git-path", name)

    def commit(self, name: str) -> str:
        """Its hash, or nothing if there is no such commit."""
        return self.ask("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def branches(self, prefix: str) -> dict[str, str]:
        """The hash of each ref under `prefix`, by the rest of its name."""
        return _parse_refs(self.text("for-each-ref", "--format=%(objectname) %(refname)", prefix), prefix)

    @property
    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def ask(self, *arguments: str) -> str:
        """The output, or nothing on failure."""
        done = self.attempt(*arguments)
        return "" if done.returncode else _text(done.stdout)

    def text(self, *arguments: str, stdin: bytes = b"", fix: str = "") -> str:
        return _text(self.run(*arguments, stdin=stdin, fix=fix))

    def run(self, *arguments: str, stdin: bytes = b"", fix: str = "") -> bytes:
        done = self.attempt(*arguments, stdin=stdin)
        if done.returncode:
            raise failure(arguments[0], done, fix)
        return done.stdout

    def attempt(
        self, *arguments: str, stdin: bytes = b"", holding: Sequence[int] = ()
    ) -> subprocess.CompletedProcess[bytes]:
        """A git that is `holding` descriptors is spared the signals that reach us or our process group."""
        command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
        try:
            child = subprocess.Popen(
                command,
                cwd=self.root,
                env={**os.environ, **self.variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=holding,
                start_new_session=bool(holding),
            )
        except OSError as problem:
            raise FaultError.of("tool-failed", f"cannot run git: {problem.strerror}") from problem
        with child:
            try:
                out, err = child.communicate(stdin)
            except KeyboardInterrupt:
                if not holding:
                    child.terminate()  # unlike a kill, this lets git remove its lock files
                elif child.stdin:
                    child.stdin.close()
                child.wait()
                raise
        return subprocess.CompletedProcess(command, child.returncode, out, err)


class Remote:
    """Unless it is `live`, it is never contacted, and is known as of the last fetch."""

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


def failure(verb: str, done: subprocess.CompletedProcess[bytes], fix: str) -> FaultError:
    said = masked(done.stderr.decode(errors="backslashreplace"))
    cause = process.with_output(f"git {verb} {process.describe_exit(done.returncode)}", said)
    return FaultError.of("git-failed", cause, fix=fix)


def _parse_refs(listing: str, prefix: str) -> dict[str, str]:
    pairs = (re.split(r"[ \t]", line, maxsplit=1) for line in listing.split("\n") if line)
    return {name.removeprefix(prefix): commit for commit, name in pairs if name.startswith(prefix)}


def _text(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")
