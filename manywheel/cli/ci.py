"""`manywheel ci`: the steps that the generated workflows run between the public commands.

The workflows install the version of manywheel that generated them, so the steps may change in any release.
Only `plan` must stay compatible, because it checks that the two versions match.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, option_reader
from manywheel.cli.github_actions import report, set_output
from manywheel.config.model import ON_THE_RUNNER
from manywheel.errors import FaultError, InputError, ManywheelError
from manywheel.findings import note
from manywheel.options.build import BuildSettings

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.matrix import Matrix
    from manywheel.pipeline.lane import LaneRunner
    from manywheel.pipeline.machines import Outcome

_PYPI_FOLDER = Path("pypi")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the sub-commands and their arguments."""
    add_config_flag(parser)
    steps = parser.add_subparsers(metavar="STEP", required=True)

    step = steps.add_parser("plan", help="decide the run's version, channel and builds")
    step.add_argument("--version", default="", help="`nightly`, or a released version to add builds to")
    step.add_argument("--only", default="", metavar="GLOBS", help="plan only the builds whose names match")
    step.set_defaults(step=_plan)

    step = steps.add_parser("build", help="build, repair and check one wheel here, or prove the sdist")
    step.add_argument("build_name", metavar="BUILD")
    step.add_argument("folder", type=Path)
    step.add_argument("--sdist", action="store_true", help="make the sdist, and build this wheel from it")
    step.set_defaults(step=_build)

    step = steps.add_parser("test", help="test the wheel in a folder, in the lane's test image")
    step.add_argument("build_name", metavar="BUILD")
    step.add_argument("folder", type=Path)
    step.add_argument("--here", action="store_true", help="start no container, because the job is in one")
    step.add_argument("--require-device", action="store_true")
    step.set_defaults(step=_test)

    step = steps.add_parser("probe", help="report the builds whose Python or toolkit is missing here")
    step.add_argument("build_names", nargs="+", metavar="BUILD")
    step.set_defaults(step=_probe)

    step = steps.add_parser("hook", help="run one of the config's hooks")
    step.add_argument("name")
    step.add_argument("build_name", metavar="BUILD")
    step.set_defaults(step=_hook)

    step = steps.add_parser(
        "collect",
        help="check that the jobs of one lane, such as cu130-x86_64, passed and built the wheels in $PLAN",
    )
    step.add_argument("lane")
    step.add_argument("folder", type=Path)
    step.set_defaults(step=_collect)

    steps.add_parser(
        "verify", help="check that every planned lane passed, from the job results in $NEEDS"
    ).set_defaults(step=_verify)

    step = steps.add_parser("publish", help="publish, promote or prune, according to $PLAN")
    step.add_argument("folder", type=Path)
    step.add_argument("--lane")
    step.set_defaults(step=_publish)

    step = steps.add_parser("await", help="wait until an index lists a file")
    step.add_argument("index")
    step.add_argument("glob")
    step.add_argument("--timeout", type=float, default=1200, metavar="SECONDS")
    step.set_defaults(step=_await)


def run(arguments: argparse.Namespace) -> int:
    """Run the chosen step."""
    from manywheel import matrix

    if arguments.json:
        raise InputError.of(
            "usage", "`manywheel ci` has no --json; its steps write their results to GITHUB_OUTPUT"
        )
    config = option_reader(arguments).required_config
    exit_code: int = arguments.step(arguments, config, matrix.plan(config))
    return exit_code


def _plan(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.pipeline.plan import plan_run

    only = arguments.only.replace(",", " ").split()
    plan = plan_run(config, matrix, os.environ, arguments.version.strip(), only)
    tag = f", build tag {plan.build_tag}" if plan.build_tag else ""
    output.say(f"version {plan.version}{tag}; publishing: {plan.action}")
    output.print_table([(name, " ".join(lane["pythons"])) for name, lane in plan.lanes.items()], indent="  ")
    set_output("plan", plan.dumps())
    return 0


def _build(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.builder.job import SDIST

    build = matrix.build_named(arguments.build_name)
    if arguments.sdist:
        return _run_lane(config, lambda runner: runner.make_sdist(build, arguments.folder), SDIST)
    return _run_lane(config, lambda runner: runner.make_wheel(build, arguments.folder), build.name)


def _test(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    group, python = matrix.group_named(arguments.build_name)
    wheels, on_device = sorted(arguments.folder.glob("*.whl")), arguments.require_device
    if len(wheels) != 1:
        raise FaultError.of("wheel-missing", f"has {len(wheels)} wheels, not one", file=str(arguments.folder))
    return _run_lane(
        config,
        lambda runner: runner.test(group, python, wheels[0], on_device=on_device),
        arguments.build_name,
        ["--require-device"] * on_device,
        here=arguments.here,
    )


def _run_lane(
    config: Config,
    work: Callable[[LaneRunner], Outcome],
    name: str,
    flags: Sequence[str] = (),
    here: bool = True,
) -> int:
    """Run steps that `manywheel run` runs too. If they fail, print the command that repeats them."""
    from manywheel.matrix import stamp
    from manywheel.pipeline.lane import LaneRunner, command_to_reproduce
    from manywheel.pipeline.machines import machines

    chosen = stamp.choose(config, None, None, os.environ)
    engine = os.environ.get("MANYWHEEL_ENGINE")
    with (
        output.meter(quiet=False) as progress,
        machines(engine, "set `preflight_image: none` on the target", progress) as places,
    ):
        progress.start_wheel(name)
        image = ON_THE_RUNNER if here else None
        outcome = work(LaneRunner(config, places, progress, image, stamp=chosen, in_workflow=True))
    output.print_findings(outcome.unprinted)
    if outcome.exit_code:
        command = command_to_reproduce(config, name, chosen, *flags)
        output.say(f"To repeat this job on your own machine, run: {command}", sys.stderr)
        report(name, "FAILED", [note("reproduce", f"to repeat this job, run: {command}")], [])
    return outcome.exit_code


def _probe(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.builder.job import require_tools
    from manywheel.environments import pythons

    python = option_reader(arguments).read(BuildSettings).python
    for name in arguments.build_names:
        try:
            build = matrix.build_named(name.removeprefix("test:"))
            if not name.startswith("test:"):
                require_tools(build, python)
            elif not any(map(pythons.search, build.serves)):
                pythons.find(build.python)
        except ManywheelError as problem:
            output.print_findings(replace(f, cause=str(f), file=name) for f in problem.findings)
    return 0


def _hook(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.builder.workspace import run_hook

    group, _ = matrix.group_named(arguments.build_name)
    own = {"MANYWHEEL_BUILD": arguments.build_name, "MANYWHEEL_VARIANT": group.variant}
    variables = {**os.environ, **config.cache_variables("test"), **own}
    run_hook(config, arguments.name, variables, option_reader(arguments).source_copy)
    return 0


def _collect(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.pipeline.plan import RunPlan
    from manywheel.pipeline.verify import parse_needs, verify_lane

    plan, needs = RunPlan.loads(os.environ.get("PLAN", "")), parse_needs(os.environ.get("NEEDS", ""))
    lane = next(
        (lane for lane in matrix.lanes if lane.name == arguments.lane and lane.name in plan.lanes), None
    )
    if lane is None:
        raise InputError.of("usage", f"the plan has no lane {arguments.lane}")
    proven = verify_lane(plan, lane, needs, arguments.folder)
    output.say(f"{lane.name}: passed for Python {', '.join(proven)}")
    set_output("proven", " ".join(proven))
    return 0


def _verify(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.pipeline.verify import parse_needs, verify_run

    outcome = verify_run(config, matrix, parse_needs(os.environ.get("NEEDS", "")))
    table = [("LANE", "RESULT", "WHEELS", "DEVICE TEST"), *outcome.lanes]
    output.print_table(table)
    output.print_findings(outcome.findings)
    report(config.project, "INCOMPLETE" if outcome.findings else "complete", outcome.findings, table)
    set_output("installs", json.dumps(outcome.installs))
    return FaultError.exit_code if outcome.findings else 0


def _publish(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.cli import main
    from manywheel.pipeline.plan import RunPlan, publish_commands, wheels_for_pypi
    from manywheel.repair.relabel import relabel

    plan = RunPlan.loads(os.environ.get("PLAN", ""))
    for command in publish_commands(config, matrix, plan, arguments.folder, arguments.lane):
        output.say(f"+ manywheel {shlex.join(command)}")
        if exit_code := main([*command, f"--config={config.path}"]):
            return exit_code
    if plan.pypi:
        for wheel in wheels_for_pypi(config, matrix, arguments.folder):
            output.say(str(relabel(wheel, _PYPI_FOLDER, plan.version, build_tag="")))
    set_output("done", "true")
    return 0


def _await(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.pipeline.plan import wait_for_wheel

    wait_for_wheel(arguments.index, config.project, arguments.glob, arguments.timeout)
    return 0
