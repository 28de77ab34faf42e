"""Holding what a run's jobs did against what its plan promised."""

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
from manywheel.pipeline.plan import RunPlan
from manywheel.wheel.filename import WheelName
from manywheel.workflows.render import job_id

Needs = Mapping[str, Mapping[str, Any]]


class LaneResult(NamedTuple):
    lane: str
    result: str
    wheels: str
    device_test: str


@dataclass(frozen=True)
class RunResult:
    lanes: tuple[LaneResult, ...]
    installs: tuple[Mapping[str, object], ...]  # a job for each lane that reaches the index
    findings: tuple[Finding, ...]


def parse_needs(text: str) -> Needs:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as problem:
        raise InputError.of("usage", "NEEDS must hold toJSON(needs)") from problem


def verify_lane(run: RunPlan, lane: Lane, needs: Needs, folder: Path) -> list[str]:
    """The Pythons of the lane's wheels, once its jobs have passed and each wheel is the promised one."""
    required = ["build", "preflight"]
    if lane.device_runner:
        required.append(lane.accelerator.test_job)
    findings = [f for job in required for f in _unless_passed(job, needs)]
    builds = run.narrowed(lane).builds
    left = [WheelName.parse(path.name) for path in sorted(folder.glob("*.whl"))]
    for build in builds:
        is_stamped = [
            w for w in left if (w.version, w.build) == (f"{run.version}+{lane.variant}", run.build_tag)
        ]
        if wheel := next(filter(build.accepts, is_stamped), None):
            left.remove(wheel)
        else:
            findings.append(
                error("wheel-missing", f"no wheel of version {run.version} came from {build.name}")
            )
    findings += [error("unexpected-wheel", "is no build of this lane", file=str(wheel)) for wheel in left]
    if findings:
        raise FaultError(*findings)
    return [build.python for build in builds]


def verify_run(config: Config, matrix: Matrix, needs: Needs) -> RunResult:
    if problems := list(_unless_passed("plan", needs)):
        raise FaultError(*problems)
    run = RunPlan.loads(_output("plan", "plan", needs))
    groups: list[Lane | DeviceTest] = [*matrix.lanes, *matrix.tests]
    rows, proven_lanes, findings = [], [], []
    for group in (group for group in groups if group.name in run.lanes):
        promised, proven = (
            run.lanes[group.name]["builds"],
            _output(job_id(group.name), "proven", needs).split(),
        )
        faults = list(_unless_passed(job_id(group.name), needs))
        if missing := [group.combination(python).name for python in promised if python not in proven]:
            faults.append(error("wheel-missing", f"no proven wheel came from {', '.join(missing)}"))
        if isinstance(group, Lane) and not faults:
            proven_lanes.append(run.narrowed(group))
        findings += faults
        count = f"{len(promised) - len(missing)} of {len(promised)}" if promised else ""
        rows.append(
            LaneResult(group.name, "FAILED" if faults else "passed", count, _device_test(group, faults))
        )
    if run.action == "promote":
        proven_lanes = list(matrix.lanes)
    installs = [_install(config, run, lane) for lane in proven_lanes if "url" in config.publish]
    return RunResult(tuple(rows), tuple(installs), tuple(findings))


def _output(job: str, name: str, needs: Needs) -> str:
    """A job that did not run may have null for its outputs."""
    return str((needs.get(job, {}).get("outputs") or {}).get(name) or "")


def _unless_passed(job: str, needs: Needs) -> Iterator[Finding]:
    result = needs.get(job, {}).get("result") or "absent"
    if result != "success":
        yield error("job-not-passed", f"the job {job} was to pass, but its result is: {result}")


def _device_test(group: Lane | DeviceTest, faults: list[Finding]) -> str:
    if not group.accelerator.has_device:
        return ""
    runner = group.device_runner if isinstance(group, Lane) else group.runner
    return "not run" if not runner else "see the lane" if faults else "passed"


def _install(config: Config, run: RunPlan, lane: Lane) -> Mapping[str, object]:
    python, arch = lane.pythons[0], lanes.load().architectures[lane.arch]
    channel = [] if run.channel == "release" else [run.channel]
    version = f"{run.version}+{lane.variant}"
    return {
        "build": lane.combination(python).name,
        "python": python,
        "runner": lane.runner,
        "image": arch.preflight_image,
        "emulate": arch.docker_platform if lane.emulated else "",
        "large": lane.accelerator.has_device,
        "index": "/".join([str(config.publish["url"]).rstrip("/"), *channel, lane.variant]),
        "requirement": f"{config.project}=={version}",
        "file": "-".join(filter(None, ["*", version, run.build_tag, f"*_{lane.arch}*.whl"])),
    }
