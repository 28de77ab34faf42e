"""Check that a CI run did everything in its plan, since GitHub shows a run with skipped jobs as green.

A lane is the group of jobs that builds and tests one variant on one architecture, for each Python version.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from manywheel.catalog import lanes
from manywheel.config import Config
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error
from manywheel.matrix import DeviceTest, Lane, Matrix
from manywheel.matrix.jobs import job_containers
from manywheel.matrix.model import SDIST
from manywheel.pipeline.plan import RunPlan
from manywheel.wheel.filename import WheelName
from manywheel.workflows.render import job_id

Needs = Mapping[str, Mapping[str, Any]]  # GitHub's `needs` context: each job's result and outputs


class LaneResult(NamedTuple):
    """One lane's row in the summary table of a run."""

    lane: str
    result: str
    wheels: str
    device_test: str


@dataclass(frozen=True)
class RunResult:
    """The result of each lane, and an error for each job or wheel that is missing."""

    lanes: tuple[LaneResult, ...]
    installs: tuple[Mapping[str, object], ...]  # a job for each lane, to install its wheel from the index
    findings: tuple[Finding, ...]


def parse_needs(text: str) -> Needs:
    """Parse the JSON of GitHub's `needs` context."""
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as problem:
        raise InputError.of("usage", "the variable NEEDS must be set to toJSON(needs)") from problem


def verify_lane(run: RunPlan, lane: Lane, needs: Needs, folder: Path) -> list[str]:
    """Check that a lane's jobs passed, and that `folder` holds one wheel for each build and no others.

    Return the Python version of each build.
    """
    required = ["build", "preflight"]
    if lane.device_runner:
        required.append(lane.accelerator.test_job)
    findings = [f for job in required for f in _require_success(job, needs)]
    builds = run.narrowed(lane).builds
    unmatched = [WheelName.parse(path.name) for path in sorted(folder.glob("*.whl"))]
    for build in builds:
        of_this_run = [
            w for w in unmatched if (w.version, w.build) == (lane.labelled(run.version), run.build_tag)
        ]
        if wheel := next(filter(build.accepts, of_this_run), None):
            unmatched.remove(wheel)
        else:
            findings.append(
                error("wheel-missing", f"{build.name} produced no wheel of version {run.version}")
            )
    findings += [
        error("unexpected-wheel", "matches none of the builds that this job expects", file=str(wheel))
        for wheel in unmatched
    ]
    if findings:
        raise FaultError(*findings)
    return [build.python for build in builds]


def verify_run(config: Config, matrix: Matrix, needs: Needs) -> RunResult:
    """Compare every lane's result with the run's plan, which is the output of the job `plan`."""
    if problems := list(_require_success("plan", needs)):
        raise FaultError(*problems)
    run = RunPlan.loads(_output("plan", "plan", needs))
    groups: list[Lane | DeviceTest] = [*matrix.lanes, *matrix.tests]
    rows, passed_lanes, findings = [], [], []
    for group in (group for group in groups if group.name in run.lanes):
        planned = run.lanes[group.name]["builds"]
        tested = _output(job_id(group.name), "proven", needs).split()
        errors = list(_require_success(job_id(group.name), needs))
        if missing := [group.combination(python).name for python in planned if python not in tested]:
            errors.append(error("wheel-missing", f"{', '.join(missing)} produced no wheel that passed"))
        if isinstance(group, Lane) and not errors:
            passed_lanes.append(run.narrowed(group))
        findings += errors
        count = f"{len(planned) - len(missing)} of {len(planned)}" if planned else ""
        rows.append(
            LaneResult(
                group.name, "FAILED" if errors else "passed", count, _device_test_result(group, errors)
            )
        )
    others = {SDIST: run.sdist, "other-wheels": run.other_wheels, "gather": run.other_wheels}
    for job in (job for job, is_planned in {**others, "pypi-login": run.pypi_login}.items() if is_planned):
        errors = list(_require_success(job, needs))
        findings += errors
        rows.append(LaneResult(job, "FAILED" if errors else "passed", "", ""))
    if run.action == "promote":
        passed_lanes = list(matrix.lanes)
    installs = [_install_job(config, run, lane) for lane in passed_lanes if "url" in config.publish]
    return RunResult(tuple(rows), tuple(installs), tuple(findings))


def _output(job: str, name: str, needs: Needs) -> str:
    """Return one output of a job, or an empty string. A job that did not run may have null outputs."""
    return str((needs.get(job, {}).get("outputs") or {}).get(name) or "")


def _require_success(job: str, needs: Needs) -> Iterator[Finding]:
    result = needs.get(job, {}).get("result") or "absent"
    if result != "success":
        yield error("job-not-passed", f"the job {job} did not succeed; its result is: {result}")


def _device_test_result(group: Lane | DeviceTest, errors: list[Finding]) -> str:
    if not group.accelerator.has_device:
        return ""
    runner = group.device_runner if isinstance(group, Lane) else group.runner
    return "not run" if not runner else "see the lane" if errors else "passed"


def _install_job(config: Config, run: RunPlan, lane: Lane) -> Mapping[str, object]:
    """Return the settings of the job that installs one of a lane's wheels from the published index."""
    python, arch = lane.pythons[0], lanes.load().architectures[lane.arch]
    version, container = lane.labelled(run.version), job_containers(config, lane).test
    return {
        "build": lane.combination(python).name,
        "python": python,
        "runner": lane.runner,
        # Where torch comes with the image, the wheel can be imported nowhere else.
        "image": lane.image if lane.torch_in_image and not container else arch.preflight_image,
        "container": container,
        "emulate": arch.docker_platform if lane.emulated else "",
        "large": lane.accelerator.has_device,
        "index": lane.index_url(str(config.publish["url"]), run.channel),
        "requirement": f"{config.project}=={version}",
        "file": "-".join(filter(None, ["*", version, run.build_tag, f"*_{lane.arch}*.whl"])),
    }
