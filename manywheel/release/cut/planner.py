"""Plan a branch cut: choose the base commit, check existing branches, and prepare the new commits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel import config
from manywheel.config.model import Release
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.options.common import default_config
from manywheel.release.cut.edits import apply_edits
from manywheel.release.cut.pins import LaneGpus, compare_gpus, pins_of, resolve_pins, unpinned_warnings
from manywheel.release.cut.plan import (
    BUMP_TRAILER,
    RELEASE_TRAILER,
    Branch,
    CutCommit,
    CutOptions,
    CutPlan,
    Series,
    bump_message,
    bumped_version,
    find_cut_commit,
    first_release,
    release_message,
)
from manywheel.release.cut.project import CommittedProject, StatedVersion, Tree
from manywheel.release.git import Git, Remote

DEFAULT_REMOTE = "origin"


def plan(git: Git, options: CutOptions) -> CutPlan:
    """Plan a cut without changing any ref. If the cut was made earlier, plan only what is left to push."""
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
    """Plan a cut whose release branch does not exist yet."""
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
        bump, left_behind = _bump_branch(base.project(), stated, series, following)
        branches.append(Branch(following.bump_branch, made) if made else bump)
        findings += left_behind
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
    """Plan a cut whose release branch already exists.

    The release branch is created last, so the other branches were created too, though they may have been
    deleted since.
    """
    series, findings = options.series, []
    existing.check_origin(done.base)
    if options.base and base.commit != done.base:
        findings.append(_different_base(base, series, done))
    if errors := [*existing.conflicts, *(finding for finding in findings if finding.severity == "error")]:
        raise FaultError(*errors)
    if options.resolve or options.next not in (None, done.following):
        findings.append(note("cut-done", "--resolve and --next have no effect: the cut is already done"))
    branches = [Branch(series.origin_branch, done.base)]
    if done.following and (bump := _unmerged_bump(base, existing, series, done.following)):
        branches.append(bump)
    branches.append(Branch(series.release_branch, done.commit))
    return CutPlan(series, done.base, base.remote, tuple(branches), findings=tuple(findings))


def _different_base(base: _BaseCommit, series: Series, done: CutCommit) -> Finding:
    """Report that --base is not the commit that the earlier cut started from.

    This is only a note if the base has moved forward, as main does between two runs of the same command.
    """
    cause = f"{series} was cut from {done.base[:12]}, and {base.name} is at {base.commit[:12]}"
    is_later = base.git.attempt("merge-base", "--is-ancestor", done.base, base.commit).returncode == 0
    if is_later or base.git.is_shallow:
        return note("cut-done", cause)
    return error("cut-conflict", cause, fix="to cut again, first delete the branches of the earlier cut")


def _unmerged_bump(
    base: _BaseCommit, existing: _ExistingBranches, series: Series, following: Series
) -> Branch | None:
    """Return the bump branch, or None if it is gone or merged, so that a push does not recreate it."""
    name = following.bump_branch
    if name in existing.remote.branches:
        return Branch(name, existing.remote.branches[name])
    found = (
        find_cut_commit(base.git, existing.local[name], BUMP_TRAILER, series)
        if name in existing.local
        else None
    )
    if found is None:
        return None
    is_checked_out = base.git.ask("rev-parse", "--symbolic-full-name", base.name) == f"refs/heads/{name}"
    stated = None if is_checked_out else base.project().version()
    return None if stated and Series.of(stated.text) >= following else Branch(name, found.commit)


@dataclass(frozen=True)
class _BaseCommit:
    """The commit that the release is cut from."""

    git: Git
    name: str
    commit: str
    remote: str
    config_path: Path  # relative to the repository's root

    @property
    def shown(self) -> str:
        """The name for messages, in which HEAD is replaced by the current branch."""
        branch = self.name == "HEAD" and self.git.ask("symbolic-ref", "--quiet", "--short", "HEAD")
        return branch or self.name

    def project(self) -> CommittedProject:
        """Return a fresh view of the project at this commit, with no changes made."""
        return CommittedProject(Tree(self.git, self.commit), self.config_path)

    def warnings(self, project: CommittedProject) -> Iterator[Finding]:
        """Warn about signs that this is not the commit that the user meant to cut."""
        here, committed = self.git.root / self.config_path, project.config_text
        if here.is_file() and (committed is None or here.read_bytes().splitlines() != committed.splitlines()):
            state = "is not in" if committed is None else "differs from the copy in"
            cause = f"{state} {self.name}; the cut reads the base commit, not the work tree"
            yield warning(
                "cut-config-differs",
                cause,
                file=str(self.config_path),
                fix="commit it to the branch that you cut from",
            )
        if self.git.ask("rev-list", "--max-count=1", f"{self.commit}..{self.name}@{{upstream}}", "--"):
            yield warning("cut-base-behind", f"{self.name} is behind its upstream branch", fix="pull first")
        unpushed = self.git.text(
            "rev-list", "--max-count=1", self.commit, "--not", f"--remotes={self.remote}", "--"
        )
        if unpushed and self.git.branches(f"refs/remotes/{self.remote}/"):
            yield warning("cut-base-unpushed", f"{self.name} has commits that are not on {self.remote}")
        elif self.name == "HEAD" and (trunk := self._default_branch_lacking_base()):
            cause = f"the base is {self.shown}, which is not part of {trunk}"
            yield warning("cut-base-off-trunk", cause, fix="name the commit that you mean with --base")

    def _default_branch_lacking_base(self) -> str:
        """Return the remote's default branch if the base is known not to be part of it."""
        trunk = self.git.ask("symbolic-ref", "--quiet", "--short", f"refs/remotes/{self.remote}/HEAD")
        if not trunk or self.git.is_shallow:
            return ""
        return trunk if self.git.ask("rev-list", "--max-count=1", f"{trunk}..{self.commit}", "--") else ""


def _choose_base(git: Git, options: CutOptions) -> _BaseCommit:
    """Find the base commit that --base or the config names, or else HEAD."""
    config_path = (
        _relative_to_repository(git.root, options.config) if options.config else default_config(git.root)
    )
    wanted = _release_settings(git, config_path, options)
    name, remote = options.base or wanted.base or "HEAD", options.remote or wanted.remote or DEFAULT_REMOTE
    # Try the remote's branch too, because a CI clone has only the local branch that it checked out.
    for candidate in (name, f"{remote}/{name}") if name != "HEAD" else (name,):
        if commit := git.commit(candidate):
            return _BaseCommit(git, candidate, commit, remote, config_path)
    raise InputError.of("cut-base", f"`{name}` is not a commit in this clone", fix="fetch it, or pass --base")


def _release_settings(git: Git, config_path: Path, options: CutOptions) -> Release:
    """Read the config's `release` section from --base if it is given, or else from the work tree."""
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
    """Compares a cut's branches with those that exist locally and on the remote.

    Each check adds its errors to `conflicts`, so that all of them are reported together.
    """

    def __init__(self, git: Git, remote: Remote, series: Series) -> None:
        self._git = git
        self._series = series
        self.remote = remote
        self.local = git.branches("refs/heads/")
        self.conflicts: list[Finding] = []

    def release(self) -> CutCommit | None:
        """Return the commit that started the release branch, if that branch exists."""
        name = self._series.release_branch
        found = {
            label: self._cut_commit(label, tip, RELEASE_TRAILER) for label, tip in self._tips(name).items()
        }
        cuts = set(filter(None, found.values()))
        if len(cuts) > 1:
            fix = "to keep the remote's cut, delete the cut's local branches and fetch"
            self._refuse(f"{' and '.join(found)} are two different cuts", fix)
        return min(cuts, key=lambda cut: cut.commit, default=None)

    def check_origin(self, base: str) -> None:
        """Check that the orig/release branch, if it exists, points at `base`."""
        for label, tip in self._tips(self._series.origin_branch).items():
            if tip != base:
                fix = f"delete that branch, or cut from its commit with --base {label}"
                self._refuse(f"{label} is at {tip[:12]}, but this cut is from {base[:12]}", fix)

    def unfinished_bump(self, name: str, base: str) -> str:
        """Return the version bump commit that an interrupted cut left behind, or an empty string."""
        commit = ""
        for label, tip in self._tips(name).items():
            if found := self._cut_commit(label, tip, BUMP_TRAILER):
                commit = found.commit
                if found.base != base:
                    fix = f"delete that branch, or finish the earlier cut with --base {found.base[:12]}"
                    self._refuse(
                        f"{label} belongs to a cut from {found.base[:12]}, not from {base[:12]}", fix
                    )
        return commit

    def check_room_for(self, name: str) -> None:
        """Check that no branch blocks this name: git cannot have both `release` and `release/2.14`."""
        for prefix, branches in (("", self.local), (f"{self.remote.name}/", self.remote.branches)):
            for other in branches:
                if name.startswith(f"{other}/") or other.startswith(f"{name}/"):
                    self._refuse(
                        f"git cannot create {name} while the branch {prefix}{other} exists",
                        "rename the existing branch",
                    )

    def _tips(self, name: str) -> dict[str, str]:
        tips = {name: self.local.get(name, ""), f"{self.remote.name}/{name}": self.remote.tip(name)}
        return {label: tip for label, tip in tips.items() if tip}

    def _cut_commit(self, label: str, tip: str, trailer: str) -> CutCommit | None:
        found = find_cut_commit(self._git, tip, trailer, self._series)
        if not found and self._git.is_shallow:
            cause = f"{label} exists, but this clone is too shallow to tell whether a cut made it"
            self._refuse(cause, "run `git fetch --unshallow`, then try again")
        elif not found:
            fix = (
                "rename or delete that branch; if it is already gone from the remote, run `git fetch --prune`"
            )
            self._refuse(f"{label} exists, and was not made by a cut of {self._series}", fix)
        return found

    def _refuse(self, cause: str, fix: str) -> None:
        self.conflicts.append(error("cut-conflict", cause, fix=fix))


@dataclass(frozen=True)
class _ReleaseCommit:
    """The planned release branch, with its GPU comparison and its findings."""

    branch: Branch
    gpus: tuple[LaneGpus, ...]
    findings: tuple[Finding, ...]


def _bump_branch(
    project: CommittedProject, stated: StatedVersion, series: Series, following: Series
) -> tuple[Branch, list[Finding]]:
    """Plan the branch that moves main to the next version, and warn about files that it leaves at the old."""
    version = bumped_version(stated.text, following)
    findings = project.set_version(version)
    return Branch(following.bump_branch, "", bump_message(series, version), project.tree.changes()), findings


def _release_commit(
    project: CommittedProject, series: Series, following: Series | None, resolve: bool
) -> _ReleaseCommit:
    """Plan the release branch: apply the edits, set the version, write pins and regenerate workflows."""
    nightly_lanes, stated = project.lanes(), project.version()
    findings = [*_version_findings(stated, series), *apply_edits(project.tree, project.config(), series)]
    if has_errors(findings):
        raise FaultError(*findings)
    try:
        loaded, lanes, edited = project.config(), project.lanes(), project.version()
    except InputError as problem:
        broken = error("edit-breaks-config", "`release.edits` leaves the config or the version file unusable")
        raise FaultError(broken, *problem.findings) from problem
    version = first_release(stated.text if stated else "0", series)
    if edited:
        project.set_version(version)  # the bump branch has reported any copies
    if lanes:
        pins = pins_of(lanes)
        pins = resolve_pins(pins, loaded, lanes) if resolve else pins
        project.write_text(project.pins_path, pins.dumps())
        findings += [*unpinned_warnings(pins, loaded, resolve), *project.regenerate_workflows()]
    # Read the lanes again with the pins applied, as the release's builds will.
    gpus = compare_gpus(nightly_lanes, project.lanes(), version)
    findings += (finding for lane in gpus for finding in lane.findings())
    message = release_message(series, following)
    return _ReleaseCommit(
        Branch(series.release_branch, "", message, project.tree.changes()), gpus, tuple(findings)
    )


def _version_findings(stated: StatedVersion | None, series: Series) -> Iterator[Finding]:
    """Compare the version at the base commit with the series that is being cut."""
    if stated is None:
        cause = "found no file that states the version, so the cut changes no version number"
        yield note("cut-no-version", cause, fix="if there is one, name it in `release.version_file`")
    elif Series.of(stated.text) > series:
        cause = f"the base is at version {stated.text}, which is already past {series}"
        fix = f"cut {Series.of(stated.text)}, or pass an earlier commit as --base"
        yield error("cut-version", cause, file=stated.name, fix=fix)
    elif Series.of(stated.text) < series:
        cause = f"the base is at version {stated.text}, so the release jumps ahead to {series}"
        yield warning("cut-version", cause, file=stated.name)
