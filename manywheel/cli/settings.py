"""The flags that choose a config, and a build of its matrix."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.options import merge

if TYPE_CHECKING:
    from manywheel.config import Config


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    summary = f"default: ${merge.CONFIG_VARIABLE}, else {merge.DEFAULT_CONFIG}"
    parser.add_argument("--config", type=Path, metavar="FILE", help=summary)


def add_build_flag(parser: argparse.ArgumentParser) -> None:
    summary = "take the platform, GPUs, Python and options of this build of the matrix"
    parser.add_argument("--build", dest="as_build", metavar="BUILD", help=summary)


def required_config(arguments: argparse.Namespace) -> Config:
    return merge.required_config(arguments.config)


def optional_config(arguments: argparse.Namespace) -> Config | None:
    """With --build, this also fills in the flags that the build implies."""
    if getattr(arguments, "as_build", None):
        from manywheel.cli.as_build import narrowed

        return narrowed(required_config(arguments), arguments)
    return merge.optional_config(arguments.config)
