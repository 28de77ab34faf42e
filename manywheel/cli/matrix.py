"""`manywheel matrix`"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output

if TYPE_CHECKING:
    from manywheel.matrix import Matrix


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: ci/manywheel.yml")


def run(arguments: argparse.Namespace) -> int:
    from manywheel import config, matrix

    planned = matrix.plan(config.load(arguments.config or config.DEFAULT_PATH))
    if arguments.json:
        output.print_json("matrix", 0, **planned.to_json())
    else:
        _print(planned)
    output.print_findings(planned.findings)
    return 0


def _print(planned: Matrix) -> None:
    builds = planned.builds
    output.say(f"{planned.project}: {len(builds)} {'wheel' if len(builds) == 1 else 'wheels'}")
    rows = [
        (b.name, b.lane.plat, _runner(b.lane.runner, b.lane.emulated), b.lane.image or "none") for b in builds
    ]
    output.print_table([("BUILD", "PLATFORM", "RUNNER", "IMAGE"), *rows], indent="  ")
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
