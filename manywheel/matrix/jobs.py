"""Lay out the workflows: each lane's jobs, their containers, and what they compile."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from manywheel.catalog import lanes
from manywheel.config import Config
from manywheel.config.model import ON_THE_RUNNER
from manywheel.matrix.lanes import glibc_minor, hosted_architecture
from manywheel.matrix.model import Lane, Matrix, python_order
from manywheel.text import decode

TEMPLATE_FOLDER = "workflows_src"
HOOKS_FILE = "hooks.j2"
SEPARATOR = "+"  # between the Pythons of one job, as in py3.12+3.13-cpu-x86_64
_FEWEST_CONTINUATIONS = 3
OLDEST_GLIBC_FOR_ACTIONS = 28  # what the Node.js needs that runs actions inside a job container
_ABOUT_ONE_PYTHON = re.compile(r"matrix\W+python|MANYWHEEL_(BUILD|PYTHON|CONTAINER)\b")


class LaneJobs(NamedTuple):
    """A lane's jobs. Each is given by its Pythons, such as 3.12+3.13."""

    builds: Sequence[str]
    preflights: Sequence[str]
    continuations: int  # how many more jobs may continue one of `builds`


def jobs_of(config: Config, lane: Lane, root: Path = Path()) -> LaneJobs:
    """Return a lane's jobs: as a rule, one that builds for every Python, and one that tests with each.

    A hook that was written for a job with one Python keeps such a job. That is any Actions step around the
    build or the test, and a script that would run a second time on a machine which it has already changed.
    """
    build, preflight = (lane.options(config, section) for section in ("build", "preflight"))
    file = root / TEMPLATE_FOLDER / HOOKS_FILE
    steps = decode(file.read_bytes()) if file.is_file() else ""
    in_one_container, is_cached = _runs_in_one_container(lane), uses_cache(config, lane)

    def needs_a_job_each(hooks: Sequence[str], shares_a_machine: bool) -> bool:
        has_steps = _ABOUT_ONE_PYTHON.search(steps) or any(hook in steps for hook in hooks)
        return bool(has_steps or (shares_a_machine and config.hooks.keys() & hooks))

    in_job_container = bool(job_containers(config, lane).build)
    splits_builds = needs_a_job_each(("before_build", "after_build"), in_job_container or not lane.image)
    splits_builds |= not is_cached
    splits_tests = needs_a_job_each(
        ("before_test",), in_job_container or in_one_container or lane.preflight_image == ON_THE_RUNNER
    )
    pythons = sorted((each.python for each in lane.builds), key=python_order)
    builds = _grouped(pythons, build.get("job_per_python", splits_builds))
    # Pythons that share a job have at least as much time in all as they would have had apart.
    usual = max(_FEWEST_CONTINUATIONS, len(pythons) - len(builds)) if is_cached else 0
    continuations = 0 if in_one_container else build.get("continuations", usual)
    assert isinstance(continuations, int)
    return LaneJobs(
        builds, _grouped(lane.pythons, preflight.get("job_per_python", splits_tests)), continuations
    )


def uses_cache(config: Config, lane: Lane) -> bool:
    """Tell whether a lane's jobs keep a compiler cache. sccache has no wheel for s390x."""
    return bool(lane.options(config, "build").get("sccache", True)) and not _runs_in_one_container(lane)


class JobContainers(NamedTuple):
    """The images for `container:` in a lane's jobs. They are empty if the jobs start their own."""

    build: str = ""
    test: str = ""


def job_containers(config: Config, lane: Lane) -> JobContainers:
    """Return a lane's job containers. Only a runner of one's own gets any, and only if asked to."""
    catalog = lanes.load()
    if (
        not config.workflows.get("job_containers")
        or hosted_architecture(lane.runner)
        or _runs_in_one_container(lane)
    ):
        return JobContainers()
    named = "" if lane.preflight_image == ON_THE_RUNNER else lane.preflight_image
    glibc = max(glibc_minor(lane.plat) or 0, OLDEST_GLIBC_FOR_ACTIONS)
    return JobContainers(lane.image, named or catalog.oldest_image_with(glibc, lane.arch) or lane.image)


def plain_job_container(config: Config, runner: Sequence[str]) -> str:
    """Return the image for `container:` in a job that builds nothing, or "" if its runner demands none."""
    if not (config.workflows.get("job_containers") and runner) or hosted_architecture(runner):
        return ""
    catalog = lanes.load()
    return config.workflow_options.job_image or catalog.oldest_image_with(
        OLDEST_GLIBC_FOR_ACTIONS, catalog.default_arch
    )


def compilations(config: Config, matrix: Matrix) -> int:
    """Count how often a whole run compiles the project, apart from the files that depend on Python."""
    return config.sdist + sum(
        len(jobs_of(config, lane).builds if uses_cache(config, lane) else lane.builds)
        for lane in matrix.lanes
    )


def names_in(job: str) -> list[str]:
    """Return the names of the builds or tests in a job such as py3.12+3.13-cpu-x86_64."""
    pythons, _, lane = job.removeprefix("py").partition("-")
    return [f"py{python}-{lane}" for python in pythons.split(SEPARATOR)]


def _runs_in_one_container(lane: Lane) -> bool:
    """Tell whether the lane's architecture lacks setup-python, so that a whole job runs in a container."""
    return bool(lanes.load().architectures[lane.arch].preflight_image)


def _grouped(pythons: Sequence[str], is_split: object) -> list[str]:
    return list(pythons) if is_split else [SEPARATOR.join(pythons)]
