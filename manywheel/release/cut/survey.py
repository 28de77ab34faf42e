"""Which of a cut's branches exist, here or on the remote, and whether they are this cut's."""

from __future__ import annotations

from manywheel.findings import Finding, error
from manywheel.release.cut import marks
from manywheel.release.cut.git import Git
from manywheel.release.cut.numbering import Series
from manywheel.release.cut.remote import Remote


class Survey:
    """Whatever stands in the way is added to `conflicts`."""

    def __init__(self, git: Git, remote: Remote, series: Series) -> None:
        self._git = git
        self._series = series
        self.remote = remote
        self.local = git.branches("refs/heads/")
        self.conflicts: list[Finding] = []

    def release(self) -> marks.Mark | None:
        name = self._series.release_branch
        found = {label: self._mark(label, tip, marks.RELEASE) for label, tip in self._tips(name).items()}
        cuts = set(filter(None, found.values()))
        if len(cuts) > 1:
            fix = "to keep the remote's, delete this clone's branches of the cut, and fetch"
            self._refuse(f"{' and '.join(found)} are two different cuts", fix)
        return min(cuts, key=lambda mark: mark.commit, default=None)

    def check_origin(self, base: str) -> None:
        for label, tip in self._tips(self._series.origin_branch).items():
            if tip != base:
                fix = f"delete it, or cut from there with --base {label}"
                self._refuse(f"{label} is at {tip[:12]}, but this cut is from {base[:12]}", fix)

    def unfinished_bump(self, name: str, base: str) -> str:
        """The commit, if an attempt that got no further has already made it."""
        commit = ""
        for label, tip in self._tips(name).items():
            if mark := self._mark(label, tip, marks.BUMP):
                commit = mark.commit
                if mark.base != base:
                    fix = f"delete it, or finish that cut with --base {mark.base[:12]}"
                    self._refuse(f"{label} follows a cut from {mark.base[:12]}, not from {base[:12]}", fix)
        return commit

    def check_room_for(self, name: str) -> None:
        """git cannot have both `release` and `release/2.14`."""
        for prefix, branches in (("", self.local), (f"{self.remote.name}/", self.remote.branches)):
            for other in branches:
                if name.startswith(f"{other}/") or other.startswith(f"{name}/"):
                    self._refuse(
                        f"git cannot make {name} beside the branch {prefix}{other}", "rename that branch"
                    )

    def _tips(self, name: str) -> dict[str, str]:
        tips = {name: self.local.get(name, ""), f"{self.remote.name}/{name}": self.remote.tip(name)}
        return {label: tip for label, tip in tips.items() if tip}

    def _mark(self, label: str, tip: str, trailer: str) -> marks.Mark | None:
        mark = marks.find(self._git, tip, trailer, self._series)
        if not mark and self._git.is_shallow:
            cause = f"{label} exists, and this shallow clone does not show that a cut made it"
            self._refuse(cause, "run `git fetch --unshallow`, then this again")
        elif not mark:
            fix = "rename or delete it; if the remote's is already gone, run `git fetch --prune`"
            self._refuse(f"{label} exists, and was not made by a cut of {self._series}", fix)
        return mark

    def _refuse(self, cause: str, fix: str) -> None:
        self.conflicts.append(error("cut-conflict", cause, fix=fix))
