"""The options that choose a config file and a build of its matrix, before any other option is read."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from manywheel.options.kinds import Choice, Kind, PathValue, unless_empty
from manywheel.options.table import OptionTable, option

DEFAULT_CONFIG = Path("ci/manywheel.yml")
SOURCE_COPY_VARIABLE = "MANYWHEEL_SOURCE_COPY"


def default_config(root: Path = Path()) -> Path:
    """Return the default config's path below `root`. It ends in .yaml if only that spelling exists."""
    other = DEFAULT_CONFIG.with_suffix(".yaml")
    return other if (root / other).exists() and not (root / DEFAULT_CONFIG).exists() else DEFAULT_CONFIG


def engine_option() -> Any:
    """Declare --engine, for the commands that start containers."""
    return option(
        Choice("docker", "podman"),
        key=None,
        variable="MANYWHEEL_ENGINE",
        help="the container engine",
        default_help="the first of the two that works",
    )


@dataclass(frozen=True)
class ConfigChoice(OptionTable):
    """Which config file to read, and which of its builds to take options from."""

    config: Path | None = option(
        PathValue("FILE"),
        variable="MANYWHEEL_CONFIG",
        help="the config file",
        default_help=str(DEFAULT_CONFIG),
    )
    as_build: str | None = option(
        Kind("BUILD", unless_empty),
        flag="--build",
        help="use this build's platform tag, GPUs, Python and options; `manywheel matrix` lists the builds",
    )
    # `run` and the workflows copy the source once, and name the copy here for each command that they start.
    source_copy: Path | None = option(
        PathValue("DIR"), flag=None, variable=SOURCE_COPY_VARIABLE, help="a copy of the repository to work in"
    )
