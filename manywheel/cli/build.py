"""`manywheel build`: build one wheel of the matrix, or the source distribution."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import sys
from collections.abc import Iterable

from manywheel.cli import env, output
from manywheel.cli.arguments import add_options, option_reader
from manywheel.errors import InputError, ManywheelError
from manywheel.findings import Finding
from manywheel.options.build import BuildSettings
from manywheel.pipeline.option_reader import OptionReader

_EXAMPLES = """\
examples:
  manywheel build py3.12-cpu-x86_64
  manywheel build py3.12-cu130-x86_64 --version v2.14.0-rc2
  manywheel build sdist --prove
  manywheel repair dist/*.whl --build py3.12-cu130-x86_64
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    env.add_build_arguments(parser)
    add_options(parser, BuildSettings)
    add = parser.add_argument_group("if BUILD is `sdist`").add_argument
    add(
        "--prove",
        action="store_true",
        help="also build a wheel from the sdist, and fail if that does not work",
    )
    summary = "use this build's Python, torch and toolkit; default: the cheapest that this machine can build"
    add("--with", dest="prover", metavar="BUILD", help=summary)


def run(arguments: argparse.Namespace) -> int:
    """Build the wheel or the sdist, and print its path."""
    from manywheel.builder.job import BuildOptions
    from manywheel.matrix.model import SDIST
    from manywheel.pipeline import steps

    reader = option_reader(arguments)
    config = reader.required_config
    is_sdist = arguments.build == SDIST
    if not is_sdist and (arguments.prove or arguments.prover):
        raise InputError.of("usage", "--prove and --with are only for `manywheel build sdist`")
    name = (arguments.prover or _build_for_sdist(reader)) if is_sdist else arguments.build
    build, stamp = env.chosen_build(name, arguments, config)
    ignored = build.lane.options(config, "check").get("ignore")
    options = reader.read(
        BuildOptions,
        build.lane,
        stamp=stamp,
        version=arguments.version,
        source_copy=reader.source_copy,
        ignored_codes=[item.partition(":")[0] for item in ignored] if isinstance(ignored, tuple) else [],
    )
    try:
        if is_sdist:
            report = steps.build_sdist(config, build, options, prove=arguments.prove)
        else:
            report = steps.build(config, build, options, reader.for_build(build.name).repair)
    except ManywheelError as problem:
        _annotate(problem.findings)
        raise
    _annotate(report.findings)
    output.print_findings(report.findings)
    if report.cache:
        output.say(f"compiler cache: {report.cache}", sys.stderr)
    if arguments.json:
        output.print_json("build", 0, **report.to_json())
    else:
        output.say(str(report.wheel))
    return 0


def _build_for_sdist(reader: OptionReader) -> str:
    """Return the name of the cheapest build that this machine has the tools for."""
    from manywheel import matrix
    from manywheel.builder.job import require_tools

    planned, python = matrix.plan(reader.required_config), reader.read(BuildSettings).python
    builds = planned.builds_for_sdist(platform.machine()) or planned.builds
    for build in builds:
        with contextlib.suppress(ManywheelError):
            require_tools(build, python)
            return build.name
    return builds[0].name  # building it will say what is missing


def _annotate(findings: Iterable[Finding]) -> None:
    """Show a missing compiler cache on the GitHub run's page, since otherwise the build only looks slow."""
    from manywheel.builder.compiler_cache import MISSING

    for finding in findings:
        if finding.code == MISSING and os.environ.get("GITHUB_ACTIONS"):
            print(f"::{finding.severity}::{finding.cause}; {finding.fix}", file=sys.stderr)
