"""A command's options from its three sources: flags beat variables, and variables beat the config file."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from manywheel.catalog.runtimes import Catalog
    from manywheel.config import Config

DEFAULT_CONFIG = Path("ci/manywheel.yml")


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=f"default: {DEFAULT_CONFIG}, if it exists"
    )


def optional_config(arguments: argparse.Namespace) -> Config | None:
    if arguments.config is None and not DEFAULT_CONFIG.exists():
        return None
    from manywheel import config  # YAML is slow to import

    return config.load(arguments.config or DEFAULT_CONFIG)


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
