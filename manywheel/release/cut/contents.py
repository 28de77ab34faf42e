"""What the release commit and the version bump hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.release.cut import freeze, gpus, marks, numbering
from manywheel.release.cut.edits import apply_edits
from manywheel.release.cut.model import Branch
from manywheel.release.cut.numbering import Series
from manywheel.release.cut.project import Project, StatedVersion


@dataclass(frozen=True)
class Release:
    branch: Branch
    gpus: tuple[gpus.LaneGpus, ...]
    findings: tuple[Finding, ...]


def bump(project: Project, stated: StatedVersion, series: Series, following: Series) -> Branch:
    version = numbering.moved_on(stated.text, following)
    project.set_version(stated, version)
    return Branch(following.bump_branch, "", marks.bump_message(series, version), project.tree.changes())


def release(project: Project, series: Series, following: Series | None, resolve: bool) -> Release:
    nightly_lanes, stated = project.lanes(), project.version()
    findings = [*_judge_version(stated, series), *apply_edits(project.tree, project.config(), series)]
    if has_errors(findings):
        raise FaultError(*findings)
    try:
        config, lanes, edited = project.config(), project.lanes(), project.version()
    except InputError as problem:
        broken = error("edit-breaks-config", "the edits leave the config or the version file unusable")
        raise FaultError(broken, *problem.findings) from problem
    version = numbering.first_release(stated.text if stated else "0", series)
    if edited:
        project.set_version(edited, version)
    if lanes:
        pins = freeze.pins_of(lanes)
        pins = freeze.resolved(pins, config, lanes) if resolve else pins
        project.write_text(project.pins_path, pins.dumps())
        findings += [*freeze.still_moving(pins, config, resolve), *project.regenerate_workflows()]
    # From the pinned config, as the builds of the release will read it.
    proof = gpus.compare(nightly_lanes, project.lanes(), version)
    findings += (finding for lane in proof for finding in lane.findings())
    message = marks.release_message(series, following)
    return Release(Branch(series.release_branch, "", message, project.tree.changes()), proof, tuple(findings))


def _judge_version(stated: StatedVersion | None, series: Series) -> Iterator[Finding]:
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
