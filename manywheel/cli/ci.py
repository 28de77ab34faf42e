"""`manywheel ci`: the steps that the generated workflows run between the public commands.

The workflows install the version of manywheel that generated them, so the steps may change in any release.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import ci_release, output
from manywheel.cli.arguments import add_config_flag, option_reader
from manywheel.cli.github_actions import report, set_output
from manywheel.config.model import ON_THE_RUNNER
from manywheel.errors import FaultError, InputError, ManywheelError
from manywheel.findings import note
from manywheel.options.build import BuildSettings
from manywheel.source import WORK_FOLDER

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.matrix import Matrix
    from manywheel.pipeline.lane import LaneRunner
    from manywheel.pipeline.machines import Outcome

_SHOWN_IN_THE_SUMMARY = ("kernels-include-python", "cache-unusable", "out-of-memory")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the sub-commands and their arguments."""
    add_config_flag(parser)
    steps = parser.add_subparsers(metavar="STEP", required=True)

    step = steps.add_parser("plan", help="decide the run's version, channel and builds")
    step.add_argument("--version", default="", help="`nightly`, or a released version to add builds to")
    step.add_argument("--only", default="", metavar="GLOBS", help="plan only the builds whose names match")
    step.add_argument("--allow-other-source", action="store_true", help="add builds from a changed source")
    step.set_defaults(step=ci_release.plan)

    for name, run_step, summary in (
        ("build", _build, "build, repair and check the wheels of one job, such as py3.12+3.13-cpu-x86_64"),
        ("sdist", _sdist, "make the sdist, and build one wheel from it"),
        ("test", _test, "test the wheels in a folder with each Python of one job"),
    ):
        step = steps.add_parser(name, help=summary)
        step.add_argument("job", metavar="BUILD")
        step.add_argument("folder", type=Path)
        step.add_argument("--here", action="store_true", help="start no container, because the job is in one")
        step.set_defaults(step=run_step)
    step.add_argument("--require-device", action="store_true")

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

    step = steps.add_parser(
        "gather", help="check other platforms' wheels, and give them the version in $PLAN"
    )
    step.add_argument("found", type=Path)
    step.add_argument("folder", type=Path)
    step.set_defaults(step=ci_release.gather)

    step = steps.add_parser("publish", help="publish, promote or prune, according to $PLAN")
    step.add_argument("folder", type=Path)
    step.add_argument("--lane")
    step.add_argument("--push", action="store_true", help="also push the pages of a github:// index")
    step.set_defaults(step=ci_release.publish)

    step = steps.add_parser("await", help="wait until an index lists a file")
    step.add_argument("index")
    step.add_argument("glob")
    step.add_argument("--timeout", type=float, default=1200, metavar="SECONDS")
    step.set_defaults(step=ci_release.wait)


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


def _build(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.matrix.jobs import jobs_of, names_in
    from manywheel.options.workflows import WorkflowBuildOptions
    from manywheel.pipeline.build_job import BuildJob, is_out_of_time

    builds = list(dict.fromkeys(map(matrix.build_named, names_in(arguments.job))))
    options = option_reader(arguments).read(WorkflowBuildOptions, builds[0].lane)
    number = os.environ.get("GITHUB_JOB", "").removeprefix("build-")  # the jobs are build, build-2 and so on
    continuation = int(number) - 1 if number.isdigit() else 0
    handover = Path(os.environ.get("RUNNER_TEMP") or WORK_FOLDER, "unfinished/handover.tar")
    has_other_jobs = len(jobs_of(config, builds[0].lane).builds) > 1
    if continuation and has_other_jobs and not handover.exists():  # this job runs for the sake of those
        output.say(f"{arguments.job} was finished by an earlier job")
        set_output("elsewhere", "true")
        return 0
    with _lane_runner(config, arguments) as runner:
        job = BuildJob(runner, builds, options, arguments.folder, handover, continuation)
        job.run(os.environ)
    rows = [("BUILD", "RESULT", "COMPILER CACHE")]
    for name, outcome in job.outcomes.items():
        result = "FAILED" if name in job.failures else "unfinished" if is_out_of_time(outcome) else "built"
        rows.append((name, result, str(outcome.cache or "")))
        _explain(runner, name, replace(outcome, exit_code=int(name in job.failures)))
    problems = [job.problem] if job.problem else []
    verdict = "FAILED" if job.exit_code else "continues in the next job" if job.is_unfinished else "built"
    output.print_table(rows)
    output.print_findings(problems)
    output.say(f"{arguments.job}: {verdict}")
    advice = (f for each in job.outcomes.values() for f in each.findings if f.code in _SHOWN_IN_THE_SUMMARY)
    report(arguments.job, verdict, [*problems, *dict.fromkeys(advice)], rows)
    if job.has_cached_more or continuation:
        job.trim_cache(matrix)
        set_output("cached", "true")
    if job.is_unfinished and not job.exit_code:
        set_output("unfinished", f"build-{continuation + 2}")
        set_output("elsewhere", "true")  # the user's `after_build` steps wait for that job
    elif not job.exit_code:
        set_output("finished", "true")
    return job.exit_code


def _sdist(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.matrix.model import SDIST
    from manywheel.pipeline.lane import FINISHED

    with _lane_runner(config, arguments) as runner:
        runner.progress.start_wheel(SDIST)
        outcome = runner.make_sdist(matrix.build_named(arguments.job))
    if not outcome.exit_code:
        shutil.copytree(WORK_FOLDER / SDIST / FINISHED, arguments.folder, dirs_exist_ok=True)
    return _explain(runner, SDIST, outcome)


def _test(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    from manywheel.matrix import Lane
    from manywheel.matrix.jobs import names_in
    from manywheel.wheel.filename import WheelName

    on_device, exit_codes = arguments.require_device, [0]
    with _lane_runner(config, arguments) as runner:
        for name in names_in(arguments.job):
            group, python = matrix.group_named(name)
            build = (group if isinstance(group, Lane) else group.wheels).build_for(python)
            wheels = [w for w in arguments.folder.glob("*.whl") if build.accepts(WheelName.parse(w.name))]
            if len(wheels) != 1:
                cause = f"has {len(wheels)} wheels of {build.name}, not one"
                raise FaultError.of("wheel-missing", cause, file=str(arguments.folder))
            runner.progress.start_wheel(name)
            outcome = runner.test(group, python, wheels[0], on_device=on_device)
            exit_codes.append(_explain(runner, name, outcome, *["--require-device"] * on_device))
    return output.worst(exit_codes)


@contextlib.contextmanager
def _lane_runner(config: Config, arguments: argparse.Namespace) -> Iterator[LaneRunner]:
    """Provide the runner of the steps that `manywheel run` runs too."""
    from manywheel.matrix import stamp
    from manywheel.pipeline.lane import LaneRunner
    from manywheel.pipeline.machines import machines

    chosen, image = stamp.choose(config, None, None, os.environ), ON_THE_RUNNER if arguments.here else None
    key = "preflight_image" if arguments.step is _test else "image"
    with (
        output.meter(quiet=False) as progress,
        machines(os.environ.get("MANYWHEEL_ENGINE"), f"set `{key}: none` on the target", progress) as places,
    ):
        yield LaneRunner(config, places, progress, image, stamp=chosen, in_workflow=True)


def _explain(runner: LaneRunner, name: str, outcome: Outcome, *flags: str) -> int:
    """Print a build's or test's findings, and if it failed, the command that repeats it. Return its code."""
    from manywheel.pipeline.lane import command_to_reproduce

    output.print_findings(outcome.unprinted)
    if outcome.exit_code:
        command = command_to_reproduce(runner.config, name, runner.stamp, *flags)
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
