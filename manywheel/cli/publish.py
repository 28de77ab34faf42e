"""`manywheel publish`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import release_index, settings
from manywheel.cli.output import meter
from manywheel.options.merge import for_check

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.matrix import Build
    from manywheel.options.check import CheckOptions

_EXAMPLES = """\
examples:
  manywheel publish wheelhouse/*.whl --to /srv/whl
  manywheel publish wheelhouse/*.whl --to s3://bucket/whl --only 'py*-cu130-x86_64'
  manywheel publish wheelhouse/*.whl --to github://owner/repo --pages gh-pages
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("wheels", nargs="+", type=Path, metavar="WHEEL", help="one wheel file or several")
    release_index.add_index_flags(parser)
    add("--channel", choices=release_index.CHANNELS, help="default: nightly for a dev version, else test")
    add("--variant", help="default: the wheel's local label, or cpu if it has none")
    add("--only", action="append", metavar="GLOB", help="expect only the builds with these names")
    add = parser.add_argument_group("passed on to check").add_argument
    add("--max-size", metavar="SIZE", help="refuse a wheel that is larger, as in 850MB")
    add("--exclude", action="append", metavar="GLOB", help="a library that users are meant to supply")
    add("--ignore", action="append", metavar="CODE[:GLOB]", help="drop these findings, for these files")
    add("--python", metavar="EXE", help="the environment that holds the wheels' requirements")
    add("--sysroot", metavar="DIR", help="the root of another architecture's libraries")


def run(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.layout import require_variant
    from manywheel.release.index.publish import PublishOptions, publish

    config = settings.optional_config(arguments)
    options = PublishOptions(
        channel=arguments.channel or "",
        variant="" if arguments.variant is None else require_variant(arguments.variant),
        matrix=release_index.matrix_of(config),
        only=tuple(arguments.only or ()),
        check_options=partial(_check_options, arguments, config),
        dry_run=arguments.dry_run,
    )
    site = release_index.open_site(arguments, config)
    with meter(arguments.quiet) as progress:
        plan = publish(site, arguments.wheels, options, progress)
    return release_index.report("publish", arguments, site, plan)


def _check_options(arguments: argparse.Namespace, config: Config | None, build: Build | None) -> CheckOptions:
    """Those of `check --build`, so that a wheel which passed there passes here."""
    if config and build:
        repair, check = (build.lane.options(config, name) for name in ("repair", "check"))
        config = replace(config, repair=repair, check={**check, **build.check_options})
    return for_check(config and replace(config, check={**config.check, **config.publish}), vars(arguments))
