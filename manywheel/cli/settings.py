"""A command's options from its three sources: flags beat variables, and variables beat the config file."""

from __future__ import annotations

import argparse
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from manywheel.catalog.runtimes import Catalog
    from manywheel.config import Config

DEFAULT_CONFIG = Path("ci/manywheel.yml")
CONFIG_VARIABLE = "MANYWHEEL_CONFIG"


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    summary = f"default: ${CONFIG_VARIABLE}, else {DEFAULT_CONFIG}"
    parser.add_argument("--config", type=Path, metavar="FILE", help=summary)


def add_build_flag(parser: argparse.ArgumentParser) -> None:
    summary = "take the platform, GPUs, Python and options of this build of the matrix"
    parser.add_argument("--build", dest="as_build", metavar="BUILD", help=summary)


def config_path(arguments: argparse.Namespace) -> Path:
    return Path(arguments.config or os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG)


def required_config(arguments: argparse.Namespace) -> Config:
    from manywheel import config  # YAML is slow to import

    return config.load(config_path(arguments))


def optional_config(arguments: argparse.Namespace) -> Config | None:
    """With --build, this also fills in the flags that the build implies."""
    if getattr(arguments, "as_build", None):
        from manywheel.cli.as_build import narrowed

        return narrowed(required_config(arguments), arguments)
    is_named = arguments.config or os.environ.get(CONFIG_VARIABLE)
    return required_config(arguments) if is_named or DEFAULT_CONFIG.exists() else None


def catalog_of(config: Config | None) -> Catalog:
    from manywheel.catalog import runtimes

    return runtimes.load(config.runtimes if config else None)


def merged(options_class: Any, *sources: Mapping[str, Any]) -> dict[str, Any]:
    """The values for a dataclass's fields; a later source beats an earlier one, and None means unset."""
    names = {field.name for field in dataclasses.fields(options_class)}
    given = {key: value for source in sources for key, value in source.items() if value is not None}
    return {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in given.items()
        if key in names
    }
