"""`manywheel build`: build one wheel of the matrix."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable

from manywheel.cli import env, output
from manywheel.cli.arguments import add_options, option_reader
from manywheel.errors import ManywheelError
from manywheel.findings import Finding
from manywheel.options.build import BuildSettings

_EXAMPLES = """\
examples:
  manywheel build py3.12-cpu-x86_64
  manywheel build py3.12-cu130-x86_64 --version v2.14.0-rc2
  manywheel repair dist/*.whl --build py3.12-cu130-x86_64
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    env.add_build_arguments(parser)
    add_options(parser, BuildSettings)


def run(arguments: argparse.Namespace) -> int:
    """Build the wheel, and print its path."""
    from manywheel.builder.job import BuildOptions
    from manywheel.pipeline import steps

    reader = option_reader(arguments)
    config = reader.required_config
    build, stamp = env.chosen_build(arguments, config)
    options = reader.read(BuildOptions, build.lane, stamp=stamp, version=arguments.version)
    try:
        report = steps.build(config, build, options)
    except ManywheelError as problem:
        _annotate(problem.findings)
        raise
    _annotate(report.findings)
    output.print_findings(finding for finding in report.findings if not _is_annotated(finding))
    if arguments.json:
        output.print_json("build", 0, **report.to_json())
    else:
        output.say(str(report.wheel))
    return 0


def _is_annotated(finding: Finding) -> bool:
    from manywheel.builder.compiler_cache import MISSING

    return finding.code == MISSING


def _annotate(findings: Iterable[Finding]) -> None:
    """Show a missing compiler cache on the GitHub run's page, since otherwise the build only looks slow.

    This does not test GITHUB_ACTIONS, which is not set inside the build's container.
    """
    for finding in filter(_is_annotated, findings):
        print(f"::{finding.severity}::{finding.cause}; {finding.fix}", file=sys.stderr)
