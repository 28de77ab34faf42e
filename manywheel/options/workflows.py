"""The keys that shape the generated workflows: `workflows`, and a few under `build` and `preflight`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial

from manywheel.options.kinds import (
    SWITCH,
    BadValue,
    Choice,
    Integer,
    Kind,
    Names,
    Number,
    duration,
    git_name,
    image_name,
    integer,
)
from manywheel.options.table import OptionTable, option

MOST_CONTINUATIONS = 20
_OWN_ARTIFACTS = ("wheels-", "unproven-", "unfinished-", "gathered", "sdist", "pypi")
USUAL_BRANCHES = ("main", "master")
DOCUMENTATION = ("docs/**", "doc/**", "**/*.md", "**/*.rst", "mkdocs.yml", ".readthedocs.y*ml")


def _container_image(text: str) -> str:
    if not (image := image_name(text)) or image == "none":
        raise BadValue("a job container needs an image", "name one, or remove this key")
    return image


def _workflow_file(text: str) -> str:
    name = text.removeprefix(".github/workflows/")
    if not re.fullmatch(r"(?!_wheel-lane|_tpu-test)[\w-][\w.-]*\.ya?ml", name, re.ASCII):
        raise BadValue(f"`{text}` is not a file in .github/workflows", "write a name such as release.yml")
    return name


def _artifacts(text: str) -> str:
    fixed_start = re.split(r"[*?\[{!]", text)[0]
    if any(own.startswith(fixed_start) or text.startswith(own) for own in _OWN_ARTIFACTS):
        fix = "give your artifacts a prefix of their own, as in cibw-*"
        raise BadValue(f"`{text}` may match manywheel's own artifacts, such as wheels-LANE", fix)
    return text


@dataclass(frozen=True)
class WorkflowOptions(OptionTable):
    """How the workflows fit into a repository."""

    SECTION = "workflows"

    file: str = option(
        Kind(parse=_workflow_file),
        "",
        flag=None,
        help="the name of the main workflow",
        default_help="wheels.yml, or manywheel.yml beside a wheels.yml of your own",
    )
    branches: tuple[str, ...] = option(
        Names(parse=git_name),
        USUAL_BRANCHES,
        flag=None,
        help="the branches on which a push starts a run, besides `nightly` and `release/**`",
        default_help=", ".join(USUAL_BRANCHES),
    )
    push: str = option(
        Choice("small", "all"),
        "small",
        flag=None,
        help="what such a push builds: the same as a pull request, or the whole matrix",
    )
    skip_paths: tuple[str, ...] = option(
        Names(),
        DOCUMENTATION,
        flag=None,
        help="a push or pull request that changes only these paths builds nothing; `[]` turns that off",
        default_help=", ".join(f"`{glob}`" for glob in DOCUMENTATION),
    )
    job_containers: bool = option(
        SWITCH,
        False,
        flag=None,
        help="give the jobs a `container:` and start none with Docker, as Kubernetes runners demand",
    )
    job_image: str = option(
        Kind("IMAGE", _container_image),
        "",
        flag=None,
        help="with `job_containers`, the image of the jobs that build nothing; it needs git and Python",
        default_help="manylinux_2_28",
    )
    other_wheels: str = option(
        Kind(parse=_workflow_file),
        "",
        flag=None,
        help="a reusable workflow of yours that builds other platforms' wheels for candidates and releases",
    )
    other_artifacts: str = option(
        Kind(parse=_artifacts),
        "cibw-*",
        flag=None,
        help="a glob for the artifacts that this workflow uploads",
    )


@dataclass(frozen=True)
class WorkflowBuildOptions(OptionTable):
    """How a lane's builds are spread over jobs, and which of them start with a cache."""

    SECTION = "build"

    job_per_python: bool | None = option(
        SWITCH,
        flag=None,
        help="in the workflows, build each Python in a job of its own; for kernels that include Python.h",
        default_help="false, unless `sccache` is off or a hook needs it",
    )
    continuations: int | None = option(
        Integer("N", partial(integer, least=0, most=MOST_CONTINUATIONS)),
        flag=None,
        help=f"how many more jobs may continue a build that nears the time limit, up to {MOST_CONTINUATIONS}",
        default_help="3, or one for each further Python if that is more; 0 without a cache",
    )
    stop_after: float | None = option(
        Number("MINUTES", partial(duration, unit="minutes")),
        flag=None,
        help="the minutes of building after which a job stops and hands over, if its `timeout` is later",
        default_help="shortly before the target's `timeout`",
    )
    cache_in_releases: bool = option(
        SWITCH, False, flag=None, help="let a tag's builds use the compiler cache of earlier runs"
    )


@dataclass(frozen=True)
class WorkflowPreflightOptions(OptionTable):
    """How a lane's preflights are spread over jobs."""

    SECTION = "preflight"

    job_per_python: bool | None = option(
        SWITCH,
        flag=None,
        help="in the workflows, test each Python in a job of its own; for a long test suite",
        default_help="false, unless a hook needs it",
    )
