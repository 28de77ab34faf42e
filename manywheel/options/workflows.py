"""The keys under `build` and `preflight` that shape the generated workflows' jobs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from manywheel.options.kinds import SWITCH, Integer, Number, duration, integer
from manywheel.options.table import OptionTable, option

MOST_CONTINUATIONS = 20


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
