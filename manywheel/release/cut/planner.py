"""Deciding all that a cut will do, before any of it is done."""

from __future__ import annotations

from dataclasses import replace

from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, note
from manywheel.release.cut import contents, marks
from manywheel.release.cut.base import Base, choose_base
from manywheel.release.cut.git import Git
from manywheel.release.cut.model import Branch, Options, Plan
from manywheel.release.cut.numbering import Series
from manywheel.release.cut.remote import Remote
from manywheel.release.cut.survey import Survey


def plan(git: Git, options: Options) -> Plan:
    if options.next and options.next <= options.series:
        raise InputError.of("usage", f"--next {options.next} does not come after {options.series}")
    base = choose_base(git, options)
    survey = Survey(git, Remote(git, base.remote, live=options.push), options.series)
    done = survey.release()
    planned = _rerun(base, survey, options, done) if done else _first_run(base, survey, options)
    branches = (
        replace(b, push=options.push and b.name not in survey.remote.branches) for b in planned.branches
    )
    is_on_remote = options.series.release_branch in survey.remote.branches
    return replace(planned, branches=tuple(branches), is_on_remote=is_on_remote)


def _first_run(base: Base, survey: Survey, options: Options) -> Plan:
    series, following, project = options.series, options.next or options.series.following, base.project()
    if options.config and project.config_text is None:
        raise InputError.of(
            "cut-config", f"is not in {base.name}", file=str(base.config_path), fix="commit it"
        )
    findings = list(base.doubts(project))
    survey.check_origin(base.commit)
    branches = [Branch(series.origin_branch, base.commit)]
    if stated := project.version():
        made = survey.unfinished_bump(following.bump_branch, base.commit)
        branches.append(
            Branch(following.bump_branch, made)
            if made
            else contents.bump(base.project(), stated, series, following)
        )
    for name in (series.release_branch, *(branch.name for branch in branches)):
        survey.check_room_for(name)
    try:
        resolve = options.resolve and not survey.conflicts
        release = contents.release(project, series, following if stated else None, resolve)
    except FaultError as problem:
        raise FaultError(*findings, *survey.conflicts, *problem.findings) from problem
    if survey.conflicts:
        raise FaultError(*survey.conflicts)
    wanted = tuple(replace(b, create=b.name not in survey.local) for b in (*branches, release.branch))
    findings += release.findings
    return Plan(series, base.commit, base.remote, wanted, release.gpus, tuple(findings), base.shown)


def _rerun(base: Base, survey: Survey, options: Options, done: marks.Mark) -> Plan:
    """The release branch is the last that a cut makes, so the others were made, though they may be gone."""
    series, findings = options.series, []
    survey.check_origin(done.base)
    if options.base and base.commit != done.base:
        findings.append(_other_base(base, series, done))
    if refusals := [*survey.conflicts, *(finding for finding in findings if finding.severity == "error")]:
        raise FaultError(*refusals)
    if options.resolve or options.next not in (None, done.following):
        findings.append(note("cut-done", "--resolve and --next do not change a cut that is done"))
    branches = [Branch(series.origin_branch, done.base)]
    if done.following and (bump := _open_bump(base, survey, series, done.following)):
        branches.append(bump)
    branches.append(Branch(series.release_branch, done.commit))
    return Plan(series, done.base, base.remote, tuple(branches), findings=tuple(findings))


def _other_base(base: Base, series: Series, done: marks.Mark) -> Finding:
    """The same command, run after main has moved on, still means the same cut."""
    cause = f"{series} was cut from {done.base[:12]}, and {base.name} is at {base.commit[:12]}"
    is_later = base.git.attempt("merge-base", "--is-ancestor", done.base, base.commit).returncode == 0
    if is_later or base.git.is_shallow:
        return note("cut-done", cause)
    return error("cut-conflict", cause, fix="to cut again, first delete the branches of that cut")


def _open_bump(base: Base, survey: Survey, series: Series, following: Series) -> Branch | None:
    """Once it is merged and deleted on the remote, a push must not bring it back."""
    name = following.bump_branch
    if name in survey.remote.branches:
        return Branch(name, survey.remote.branches[name])
    mark = marks.find(base.git, survey.local[name], marks.BUMP, series) if name in survey.local else None
    if mark is None:
        return None
    is_checked_out = base.git.ask("rev-parse", "--symbolic-full-name", base.name) == f"refs/heads/{name}"
    stated = None if is_checked_out else base.project().version()
    return None if stated and Series.of(stated.text) >= following else Branch(name, mark.commit)
