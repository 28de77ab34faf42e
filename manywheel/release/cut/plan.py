"""The options of a branch cut, and the plan that is made from them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from manywheel.findings import Finding
from manywheel.release.cut.pins import LaneGpus
from manywheel.release.cut.project import FileChange
from manywheel.release.cut.series import Series


@dataclass(frozen=True)
class CutOptions:
    """The options of `manywheel release cut`."""

    series: Series
    next: Series | None = None
    base: str = ""
    remote: str = ""
    config: Path | None = None
    resolve: bool = False
    dry_run: bool = False
    push: bool = False


@dataclass(frozen=True)
class Branch:
    """One branch of a cut: its commit, and whether this run creates it and pushes it."""

    name: str
    commit: str = ""  # empty until the commit that `message` and `changes` describe is written
    message: str = ""
    changes: tuple[FileChange, ...] = ()
    create: bool = False
    push: bool = False

    @property
    def ref(self) -> str:
        """The full name of the branch's ref."""
        return f"refs/heads/{self.name}"

    @property
    def diff(self) -> list[str]:
        """The lines of the diff between the base commit and this branch."""
        return [line for change in self.changes for line in change.diff()]

    def to_json(self) -> dict[str, object]:
        """Return the branch as `--json` prints it."""
        return {
            "name": self.name,
            "commit": self.commit or None,
            "create": self.create,
            "push": self.push,
            "files": [change.shown for change in self.changes],
            "diff": "".join(f"{line}\n" for line in self.diff),
        }


@dataclass(frozen=True)
class CutPlan:
    """Everything that a cut will do or has done, with the warnings found while planning it."""

    series: Series
    base: str
    remote: str
    branches: tuple[Branch, ...]  # the release branch is last
    gpus: tuple[LaneGpus, ...] = ()
    findings: tuple[Finding, ...] = ()
    base_name: str = ""  # empty if an earlier run made the cut
    is_on_remote: bool = False  # whether the release branch was already pushed before this run

    @property
    def already_done(self) -> bool:
        """Whether an earlier run made this cut."""
        return not self.branches[-1].create

    def to_json(self) -> dict[str, object]:
        """Return the plan as `--json` prints it."""
        return {
            "series": str(self.series),
            "base": self.base,
            "remote": self.remote,
            "already_done": self.already_done,
            "already_pushed": self.is_on_remote,
            "branches": [branch.to_json() for branch in self.branches],
            "gpus": [lane.to_json() for lane in self.gpus],
            "findings": [finding.to_json() for finding in self.findings],
        }
