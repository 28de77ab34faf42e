"""Deciding all that a cut will do, before any of it is done."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel import config
from manywheel.config.model import Release
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.release.cut.edits import apply_edits
from manywheel.release.cut.git import Git, Remote
from manywheel.release.cut.pins import LaneGpus, compare_gpus, pins_of, resolve_pins, unpinned_warnings
from manywheel.release.cut.plan import Branch, CutOptions, CutPlan
from manywheel.release.cut.project import (
    CommittedProject,
    StatedVersion,
    Tree,
)
from manywheel.release.cut.series import (
    BUMP_TRAILER,
    RELEASE_TRAILER,
    CutCommit,
    Series,
    bump_message,
    bumped_version,
    find_cut_commit,
    first_release,
    release_message,
)

DEFAULT_REMOTE = "origin"


def plan(git: Git, options: CutOptions) -> CutPlan:
    if options.next and options.next <= options.series:
        raise InputError.of("usage", f"--next {options.next} does not come after {options.series}")
    base = _choose_base(git, options)
    existing = _ExistingBranches(git, Remote(git, base.remote, live=options.push), options.series)
    done = existing.release()
    planned = _rerun(base, existing, options, done) if done else _first_run(base, existing, options)
    branches = (
        replace(b, push=options.push and b.name not in existing.remote.branches) for b in planned.branches
    )
    is_on_remote = options.series.release_branch in existing.remote.branches
    return replace(planned, branches=tuple(branches), is_on_remote=is_on_remote)


def _first_run(base: _BaseCommit, existing: _ExistingBranches, options: CutOptions) -> CutPlan:
    series, following, project = options.series, options.next or options.series.following, base.project()
    if options.config and project.config_text is None:
        raise InputError.of(
            "cut-config", f"is not in {base.name}", file=str(base.config_path), fix="commit it"
        )
    findings = list(base.warnings(project))
    existing.check_origin(base.commit)
    branches = [Branch(series.origin_branch, base.commit)]
    if stated := project.version():
        made = existing.unfinished_bump(following.bump_branch, base.commit)
        branches.append(
            Branch(following.bump_branch, made)
            if made
            else _bump_branch(base.project(), stated, series, following)
        )
    for name in (series.release_branch, *(branch.name for branch in branches)):
        existing.check_room_for(name)
    try:
        resolve = options.resolve and not existing.conflicts
        release = _release_commit(project, series, following if stated else None, resolve)
    except FaultError as problem:
        raise FaultError(*findings, *existing.conflicts, *problem.findings) from problem
    if existing.conflicts:
        raise FaultError(*existing.conflicts)
    wanted = tuple(replace(b, create=b.name not in existing.local) for b in (*branches, release.branch))
    findings += release.findings
    return CutPlan(series, base.commit, base.remote, wanted, release.gpus, tuple(findings), base.shown)


def _rerun(base: _BaseCommit, existing: _ExistingBranches, options: CutOptions, done: CutCommit) -> CutPlan:
    """The release branch is the last that a cut makes, so the others were made, though they may be gone."""
    series, findings = options.series, []
    existing.check_origin(done.base)
    if options.base and base.commit != done.base:
        findings.append(_different_base(base, series, done))
    if refusals := [*existing.conflicts, *(finding for finding in findings if finding.severity == "error")]:
        raise FaultError(*refusals)
    if options.resolve or options.next not in (None, done.following):
        findings.append(note("cut-done", "--resolve and --next do not change a cut that is done"))
    branches = [Branch(series.origin_branch, done.base)]
    if done.following and (bump := _unmerged_bump(base, existing, series, done.following)):
        branches.append(bump)
    branches.append(Branch(series.release_branch, done.commit))
    return CutPlan(series, done.base, base.remote, tuple(branches), findings=tuple(findings))


def _different_base(base: _BaseCommit, series: Series, done: CutCommit) -> Finding:
    """The same command, run after main has moved on, still means the same cut."""
    cause = f"{series} was cut from {done.base[:12]}, and {base.name} is at {base.commit[:12]}"
    is_later = base.git.attempt("merge-base", "--is-ancestor", done.base, base.commit).returncode == 0
    if is_later or base.git.is_shallow:
        return note("cut-done", cause)
    return error("cut-conflict", cause, fix="to cut again, first delete the branches of that cut")


def _unmerged_bump(
    base: _BaseCommit, existing: _ExistingBranches, series: Series, following: Series
) -> Branch | None:
    """Once it is merged and deleted on the remote, a push must not bring it back."""
    name = following.bump_branch
    if name in existing.remote.branches:
        return Branch(name, existing.remote.branches[name])
    cut_commit = (
        find_cut_commit(base.git, existing.local[name], BUMP_TRAILER, series)
        if name in existing.local
        else None
    )
    if cut_commit is None:
        return None
    is_checked_out = base.git.ask("rev-parse", "--symbolic-full-name", base.name) == f"refs/heads/{name}"
    stated = None if is_checked_out else base.project().version()
    return None if stated and Series.of(stated.text) >= following else Branch(name, cut_commit.commit)


@dataclass(frozen=True)
class _BaseCommit:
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

    def project(self) -> CommittedProject:
        """With no changes planned yet."""
        return CommittedProject(Tree(self.git, self.commit), self.config_path)

    def warnings(self, project: CommittedProject) -> Iterator[Finding]:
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
        elif self.name == "HEAD" and (trunk := self._default_branch_lacking_base()):
            cause = f"the base is {self.shown}, which is not part of {trunk}"
            yield warning("cut-base-off-trunk", cause, fix="name the commit that you mean with --base")

    def _default_branch_lacking_base(self) -> str:
        """The remote's default branch, if this clone knows it and can tell that it lacks the base."""
        trunk = self.git.ask("symbolic-ref", "--quiet", "--short", f"refs/remotes/{self.remote}/HEAD")
        if not trunk or self.git.is_shallow:
            return ""
        return trunk if self.git.ask("rev-list", "--max-count=1", f"{trunk}..{self.commit}", "--") else ""


def _choose_base(git: Git, options: CutOptions) -> _BaseCommit:
    config_path = _relative_to_repository(git.root, options.config) if options.config else config.DEFAULT_PATH
    wanted = _release_settings(git, config_path, options)
    name, remote = options.base or wanted.base or "HEAD", options.remote or wanted.remote or DEFAULT_REMOTE
    # A clone made by CI has no local branch but the one it checked out.
    for candidate in (name, f"{remote}/{name}") if name != "HEAD" else (name,):
        if commit := git.commit(candidate):
            return _BaseCommit(git, candidate, commit, remote, config_path)
    raise InputError.of("cut-base", f"`{name}` is not a commit in this clone", fix="fetch it, or pass --base")


def _release_settings(git: Git, config_path: Path, options: CutOptions) -> Release:
    """The base's own config cannot say which commit the base is, so only then is the work tree's read."""
    if commit := options.base and git.commit(options.base):
        return CommittedProject(Tree(git, commit), config_path).config().release
    if (git.root / config_path).is_file():
        return config.load(git.root / config_path).release
    head = git.commit("HEAD")
    return CommittedProject(Tree(git, head), config_path).config().release if head else Release()


def _relative_to_repository(root: Path, path: Path) -> Path:
    located = path.parent.resolve() / path.name
    if not located.is_relative_to(root.resolve()):
        cause = "is outside the repository, and a cut reads its config from the base commit"
        raise InputError.of("cut-config", cause, file=str(path), fix="commit it to the repository")
    return located.relative_to(root.resolve())


class _ExistingBranches:
    """Whatever stands in the way is added to `conflicts`."""

    def __init__(self, git: Git, remote: Remote, series: Series) -> None:
        self._git = git
        self._series = series
        self.remote = remote
        self.local = git.branches("refs/heads/")
        self.conflicts: list[Finding] = []

    def release(self) -> CutCommit | None:
        name = self._series.release_branch
        found = {
            label: self._cut_commit(label, tip, RELEASE_TRAILER) for label, tip in self._tips(name).items()
        }
        cuts = set(filter(None, found.values()))
        if len(cuts) > 1:
            fix = "to keep the remote's, delete this clone's branches of the cut, and fetch"
            self._refuse(f"{' and '.join(found)} are two different cuts", fix)
        return min(cuts, key=lambda cut_commit: cut_commit.commit, default=None)

    def check_origin(self, base: str) -> None:
        for label, tip in self._tips(self._series.origin_branch).items():
            if tip != base:
                fix = f"delete it, or cut from there with --base {label}"
                self._refuse(f"{label} is at {tip[:12]}, but this cut is from {base[:12]}", fix)

    def unfinished_bump(self, name: str, base: str) -> str:
        """The commit, if an attempt that got no further has already made it."""
        commit = ""
        for label, tip in self._tips(name).items():
            if cut_commit := self._cut_commit(label, tip, BUMP_TRAILER):
                commit = cut_commit.commit
                if cut_commit.base != base:
                    fix = f"delete it, or finish that cut with --base {cut_commit.base[:12]}"
                    self._refuse(
                        f"{label} follows a cut from {cut_commit.base[:12]}, not from {base[:12]}", fix
                    )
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

    def _cut_commit(self, label: str, tip: str, trailer: str) -> CutCommit | None:
        cut_commit = find_cut_commit(self._git, tip, trailer, self._series)
        if not cut_commit and self._git.is_shallow:
            cause = f"{label} exists, and this shallow clone does not show that a cut made it"
            self._refuse(cause, "run `git fetch --unshallow`, then this again")
        elif not cut_commit:
            fix = "rename or delete it; if the remote's is already gone, run `git fetch --prune`"
            self._refuse(f"{label} exists, and was not made by a cut of {self._series}", fix)
        return cut_commit

    def _refuse(self, cause: str, fix: str) -> None:
        self.conflicts.append(error("cut-conflict", cause, fix=fix))


@dataclass(frozen=True)
class _ReleaseCommit:
    branch: Branch
    gpus: tuple[LaneGpus, ...]
    findings: tuple[Finding, ...]


def _bump_branch(
    project: CommittedProject, stated: StatedVersion, series: Series, following: Series
) -> Branch:
    version = bumped_version(stated.text, following)
    project.set_version(stated, version)
    return Branch(following.bump_branch, "", bump_message(series, version), project.tree.changes())


def _release_commit(
    project: CommittedProject, series: Series, following: Series | None, resolve: bool
) -> _ReleaseCommit:
    nightly_lanes, stated = project.lanes(), project.version()
    findings = [*_version_findings(stated, series), *apply_edits(project.tree, project.config(), series)]
    if has_errors(findings):
        raise FaultError(*findings)
    try:
        loaded, lanes, edited = project.config(), project.lanes(), project.version()
    except InputError as problem:
        broken = error("edit-breaks-config", "the edits leave the config or the version file unusable")
        raise FaultError(broken, *problem.findings) from problem
    version = first_release(stated.text if stated else "0", series)
    if edited:
        project.set_version(edited, version)
    if lanes:
        pins = pins_of(lanes)
        pins = resolve_pins(pins, loaded, lanes) if resolve else pins
        project.write_text(project.pins_path, pins.dumps())
        findings += [*unpinned_warnings(pins, loaded, resolve), *project.regenerate_workflows()]
    # From the pinned config, as the builds of the release will read it.
    gpus = compare_gpus(nightly_lanes, project.lanes(), version)
    findings += (finding for lane in gpus for finding in lane.findings())
    message = release_message(series, following)
    return _ReleaseCommit(
        Branch(series.release_branch, "", message, project.tree.changes()), gpus, tuple(findings)
    )


def _version_findings(stated: StatedVersion | None, series: Series) -> Iterator[Finding]:
    if stated is None:
        cause = "no file states the version, so none is changed and there is no bump branch"
        yield note("cut-no-version", cause, fix="if one does, name it as `version_file` under `release`")
    elif Series.of(stated.text) > series:
        cause = f"the base is at version {stated.text}, which is already past {series}"
        fix = f"cut {Series.of(stated.text)}, or pass an earlier commit as --base"
        yield error("cut-version", cause, file=stated.name, fix=fix)
    elif Series.of(stated.text) < series:
        cause = f"the base is at version {stated.text}, so the release jumps ahead to {series}"
        yield warning("cut-version", cause, file=stated.name)
