"""The options of `manywheel build`, and of `manywheel catalog update`, which decides what is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from manywheel.options.kinds import (
    MEMORY,
    REQUIREMENTS,
    SWITCH,
    ConfigSettings,
    Kind,
    PathText,
    PathValue,
    unless_empty,
)
from manywheel.options.table import OptionTable, option


@dataclass(frozen=True)
class BuildSettings(OptionTable):
    """The options of `manywheel build`. The subclass BuildOptions adds the version to give the wheel."""

    SECTION = "build"

    outdir: Path = option(
        PathValue("DIR"), Path("dist"), short="-o", key=None, help="the folder for the wheel"
    )
    python: str | None = option(
        PathText("EXE", unless_empty),
        key=None,
        variable="MANYWHEEL_PYTHON",
        help="the Python to build with",
        default_help="a Python of the version in the build's name",
    )
    no_isolation: bool = option(
        SWITCH, False, key=None, help="build in the chosen Python's existing environment, and install nothing"
    )
    requires: tuple[str, ...] = option(
        REQUIREMENTS, (), flag=None, help="build requirements to install besides those in pyproject.toml"
    )
    config_settings: Mapping[str, str | list[str]] = option(
        ConfigSettings(), {}, flag=None, help="settings for the build backend, as with `pip wheel -C`"
    )
    early_checks: bool = option(
        SWITCH,
        True,
        flag=None,
        help="stop a GPU build at its start if it is set to compile no kernels, or to miss a declared GPU",
    )
    prune_archs: bool = option(
        SWITCH,
        False,
        flag=None,
        help="drop a setuptools extension's own -gencode flags that no GPU in `cuda_arch` needs",
    )
    sccache: bool = option(
        SWITCH, True, flag=None, help="compile through sccache, so that a lane's Pythons share their objects"
    )
    memory_per_job: str | None = option(
        MEMORY,
        flag=None,
        help="the memory to allow for each compiler that runs at once, unless `MAX_JOBS` is set",
        default_help="4GB for a GPU lane, otherwise 2GB",
    )


@dataclass(frozen=True)
class CatalogOptions(OptionTable):
    """The options of `manywheel catalog update`. They are about one call, so none has a config key."""

    pypi_index: str | None = option(
        Kind("URL", unless_empty),
        help="the index to read in PyPI's place",
        default_help="pip's `index-url`, else PyPI",
    )
    pypi_only: bool = option(
        SWITCH,
        False,
        help="do not read PyTorch's own index, and assume that a new release has the variants of the last",
    )
    dry_run: bool = option(SWITCH, False, help="show what would change, but write nothing")
