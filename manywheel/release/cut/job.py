"""Plan, write the commits, create the refs, push. Only the last two steps are visible to anyone."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from manywheel.errors import FaultError
from manywheel.release.cut import planner, refs
from manywheel.release.cut.git import Git
from manywheel.release.cut.plan import CutOptions, CutPlan


def cut(options: CutOptions, folder: Path = Path()) -> CutPlan:
    """Cut the repository that `folder` is in. Returns the plan, with the commits that were written."""
    git = Git.discover(folder)
    return _preview(git, options) if options.dry_run else _carry_out(git, options)


def _preview(git: Git, options: CutOptions) -> CutPlan:
    with tempfile.TemporaryDirectory(prefix="manywheel-") as objects:
        plan = planner.plan(git.quarantined(Path(objects)), options)
    if not plan.already_done and (problem := refs.missing_identity(git)):
        return replace(plan, findings=(*plan.findings, replace(problem, severity="warning")))
    return plan


def _carry_out(git: Git, options: CutOptions) -> CutPlan:
    refs.recover(git)
    plan = planner.plan(git, options)
    if not plan.already_done:
        if problem := refs.missing_identity(git):
            raise FaultError(problem)
        written = (replace(b, commit=b.commit or refs.write(git, plan.base, b)) for b in plan.branches)
        plan = replace(plan, branches=tuple(written))
        refs.create(git, [branch for branch in plan.branches if branch.create])
    if missing := [branch for branch in plan.branches if branch.push]:
        try:
            refs.push(git, plan.remote, missing)
        except FaultError as problem:  # a rerun finds the cut done, and would never give these warnings
            raise FaultError(*plan.findings, *problem.findings) from problem
    return plan
