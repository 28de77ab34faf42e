"""Choosing the commit to cut from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manywheel import config
from manywheel.config.model import Release
from manywheel.errors import InputError
from manywheel.findings import Finding, warning
from manywheel.release.cut.git import Git
from manywheel.release.cut.model import Options
from manywheel.release.cut.project import Project
from manywheel.release.cut.tree import Tree

DEFAULT_REMOTE = "origin"


@dataclass(frozen=True)
class Base:
    git: Git
    name: str
    commit: str
    remote: str
    config_path: Path  # from the repository's root

    @property
    def shown(self) -> str:
        """HEAD goes by the name of its branch."""
        branch = self.name == "HEAD" and self.git.ask("symbolic-ref", "--quiet", "--short", "HEAD")
        return branch or self.name

    def project(self) -> Project:
        """With no changes planned yet."""
        return Project(Tree(self.git, self.commit), self.config_path)

    def doubts(self, project: Project) -> Iterator[Finding]:
        """Signs that this is not what the user meant to cut."""
        here, committed = self.git.root / self.config_path, project.config_text
        if here.is_file() and (committed is None or here.read_bytes().splitlines() != committed.splitlines()):
            has = "has no such file" if committed is None else "has a different one"
            cause = f"{self.name} {has}, and the cut goes by {self.name}, not by the work tree"
            yield warning(
                "cut-config-differs", cause, file=str(self.config_path), fix="commit it to the base"
            )
        if self.git.ask("rev-list", "--max-count=1", f"{self.commit}..{self.name}@{{upstream}}", "--"):
            yield warning("cut-base-behind", f"{self.name} is behind its upstream branch", fix="pull first")
        unpushed = self.git.text(
            "rev-list", "--max-count=1", self.commit, "--not", f"--remotes={self.remote}", "--"
        )
        if unpushed and self.git.branches(f"refs/remotes/{self.remote}/"):
            yield warning("cut-base-unpushed", f"{self.name} has commits that no branch of {self.remote} has")
        elif self.name == "HEAD" and (trunk := self._trunk_without_it()):
            cause = f"the base is {self.shown}, which is not part of {trunk}"
            yield warning("cut-base-off-trunk", cause, fix="name the commit that you mean with --base")

    def _trunk_without_it(self) -> str:
        """The remote's default branch, if this clone knows it and can tell that it lacks the base."""
        trunk = self.git.ask("symbolic-ref", "--quiet", "--short", f"refs/remotes/{self.remote}/HEAD")
        if not trunk or self.git.is_shallow:
            return ""
        return trunk if self.git.ask("rev-list", "--max-count=1", f"{trunk}..{self.commit}", "--") else ""


def choose_base(git: Git, options: Options) -> Base:
    config_path = _inside(git.root, options.config) if options.config else config.DEFAULT_PATH
    wanted = _settings(git, config_path, options)
    name, remote = options.base or wanted.base or "HEAD", options.remote or wanted.remote or DEFAULT_REMOTE
    # A clone made by CI has no local branch but the one it checked out.
    for candidate in (name, f"{remote}/{name}") if name != "HEAD" else (name,):
        if commit := git.commit(candidate):
            return Base(git, candidate, commit, remote, config_path)
    raise InputError.of("cut-base", f"`{name}` is not a commit in this clone", fix="fetch it, or pass --base")


def _settings(git: Git, config_path: Path, options: Options) -> Release:
    """The base's own config cannot say which commit the base is, so only then is the work tree's read."""
    if commit := options.base and git.commit(options.base):
        return Project(Tree(git, commit), config_path).config().release
    if (git.root / config_path).is_file():
        return config.load(git.root / config_path).release
    head = git.commit("HEAD")
    return Project(Tree(git, head), config_path).config().release if head else Release()


def _inside(root: Path, path: Path) -> Path:
    located = path.parent.resolve() / path.name
    if not located.is_relative_to(root.resolve()):
        cause = "is outside the repository, and a cut reads its config from the base commit"
        raise InputError.of("cut-config", cause, file=str(path), fix="commit it to the repository")
    return located.relative_to(root.resolve())
