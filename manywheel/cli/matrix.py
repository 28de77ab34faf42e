"""`manywheel matrix`: list the builds that the config describes."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, option_reader
from manywheel.text import count

if TYPE_CHECKING:
    from manywheel.matrix import Matrix


_EXAMPLES = """\
examples:
  manywheel matrix
  manywheel matrix --only '*-cu130-*' --json
  manywheel matrix --format test-infra --channel test --arch x86_64
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("--pull-request", action="store_true", help="list only the builds that a pull request runs")
    add("--only", action="append", metavar="GLOB", help="list only the builds whose names match")
    add(
        "--format",
        choices=("text", "json", "test-infra"),
        help="the output format; test-infra is the format that torchvision's CI reads; default: text",
    )
    add(
        "--channel",
        choices=("nightly", "test", "release"),
        default="nightly",
        help="the channel, for --format test-infra; default: nightly",
    )
    add("--arch", help="list only the builds for this CPU architecture")
    add("--schema", action="store_true", help="print the config's JSON Schema instead")
    add_config_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the chosen builds, or the config's schema."""
    from manywheel import matrix
    from manywheel.config import schema
    from manywheel.matrix import jobs, pytorch_format, selection

    if arguments.schema:
        print(schema.dumps(), end="")
        return 0
    config = option_reader(arguments).required_config
    planned = matrix.plan(config)
    if arguments.only:
        planned = selection.by_name(planned, arguments.only)
    if arguments.arch:
        planned = selection.by_name(planned, [f"*-{arguments.arch}"])
    if arguments.pull_request:
        planned = selection.for_pull_request(planned, config)
    compilations = jobs.compilations(config, planned)
    if arguments.format == "test-infra":
        print(json.dumps({"include": pytorch_format.rows(planned, config, arguments.channel)}))
    elif arguments.json or arguments.format == "json":
        output.print_json("matrix", 0, **planned.to_json(), compilations=compilations)
    else:
        _print(planned, compilations)
    output.print_findings(planned.findings)
    return 0


def _print(planned: Matrix, compilations: int) -> None:
    builds = planned.builds
    output.say(f"{planned.project}: {count(len(builds), 'wheel')}, from {count(compilations, 'compilation')}")
    rows = [
        (b.name, b.lane.plat, _runner(b.lane.runner, b.lane.emulated), b.lane.image or "none") for b in builds
    ]
    output.print_table([("BUILD", "PLATFORM", "RUNNER", "IMAGE"), *rows], indent="  ")
    for lane in (lane for lane in planned.lanes if lane.stable_torches):
        output.say(
            f"  {lane.name} is built with torch {lane.torch}, and tested with {', '.join(lane.torches)}"
        )
    if planned.tests:
        output.say()
        output.say("Test only:")
        for test in planned.tests:
            where = f"on {_runner(test.runner)}" if test.runner else "not run, as it has no runner"
            output.say(f"  {test.name}  the {test.wheels.name} wheels for {', '.join(test.pythons)}: {where}")
    if planned.dropped:
        output.say()
        output.say("Dropped:")
        output.print_table([(item.combination.name, item.reason) for item in planned.dropped], indent="  ")


def _runner(labels: tuple[str, ...], emulated: bool = False) -> str:
    return ", ".join(labels) + (" (QEMU)" if emulated else "")
