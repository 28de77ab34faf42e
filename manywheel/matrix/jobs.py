"""Decide how the workflows spread a lane's Pythons over jobs, and count the compilations that this costs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from manywheel.catalog import lanes
from manywheel.config import Config
from manywheel.config.model import ON_THE_RUNNER
from manywheel.matrix.model import Lane, Matrix, python_order
from manywheel.text import decode

TEMPLATE_FOLDER = "workflows_src"
HOOKS_FILE = "hooks.j2"
SEPARATOR = "+"  # between the Pythons of one job, as in py3.12+3.13-cpu-x86_64
_USUAL_CONTINUATIONS = 3
_ABOUT_ONE_PYTHON = re.compile(r"matrix\.python|MANYWHEEL_(BUILD|PYTHON|CONTAINER)\b")


class LaneJobs(NamedTuple):
    """A lane's jobs. Each is given by its Pythons, such as 3.12+3.13."""

    builds: Sequence[str]
    preflights: Sequence[str]
    continuations: int  # how many more jobs may continue one of `builds`


def jobs_of(config: Config, lane: Lane, root: Path = Path()) -> LaneJobs:
    """Return a lane's jobs: as a rule, one that builds for every Python, and one that tests with each.

    A hook that was written for a job with one Python keeps such a job. That is an Actions step which names
    the job's Python, or a script that would run a second time on a machine which it has already changed.
    """
    build, preflight = (lane.options(config, section) for section in ("build", "preflight"))
    steps = root / TEMPLATE_FOLDER / HOOKS_FILE
    has_own_steps = steps.is_file() and bool(_ABOUT_ONE_PYTHON.search(decode(steps.read_bytes())))
    in_one_container = bool(lanes.load().architectures[lane.arch].preflight_image)
    is_cached = bool(build.get("sccache", True))
    reruns_build_hook = config.hooks.keys() & {"before_build", "after_build"} and (
        in_one_container or not lane.image
    )
    reruns_test_hook = "before_test" in config.hooks and (
        in_one_container or lane.preflight_image == ON_THE_RUNNER
    )
    continuations = build.get("continuations", _USUAL_CONTINUATIONS if is_cached else 0)
    assert isinstance(continuations, int)
    return LaneJobs(
        _grouped(
            sorted((each.python for each in lane.builds), key=python_order),
            build.get("job_per_python", has_own_steps or reruns_build_hook or not is_cached),
        ),
        _grouped(lane.pythons, preflight.get("job_per_python", has_own_steps or reruns_test_hook)),
        continuations,
    )


def compilations(config: Config, matrix: Matrix) -> int:
    """Count how often a whole run compiles the project, apart from the files that depend on Python."""
    is_cached = {lane.name: lane.options(config, "build").get("sccache", True) for lane in matrix.lanes}
    return config.sdist + sum(
        len(jobs_of(config, lane).builds if is_cached[lane.name] else lane.builds) for lane in matrix.lanes
    )


def names_in(job: str) -> list[str]:
    """Return the names of the builds or tests in a job such as py3.12+3.13-cpu-x86_64."""
    pythons, _, lane = job.removeprefix("py").partition("-")
    return [f"py{python}-{lane}" for python in pythons.split(SEPARATOR)]


def _grouped(pythons: Sequence[str], is_split: object) -> list[str]:
    return list(pythons) if is_split else [SEPARATOR.join(pythons)]
