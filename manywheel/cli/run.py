"""`manywheel run`: build, repair, check and test the matrix on this machine."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, add_options, option_reader
from manywheel.options.run import RunOptions
from manywheel.text import decode, masked, size_text

if TYPE_CHECKING:
    from manywheel.pipeline.run import JobResult

_EXAMPLES = """\
examples:
  manywheel run
  manywheel run 'py3.12-cu130*' --version v1.2.0-rc1
  manywheel run --image none
  manywheel run --dry-run
"""
_LOG_LINES_SHOWN = 40
_LOG_BYTES_READ = 1 << 16
_TRACEBACK_FRAME = re.compile(
    r'^  File ".*\n(    .*\n)*', re.MULTILINE
)  # these would hide the compiler's error
# These errors say that their reason is in the output above them.
_EXPLAINED_BY_THE_LOG = ("build-failed", "hook-failed", "tool-failed")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    summary = "the builds to run, or `sdist`; default: all that this machine can build"
    parser.add_argument("globs", nargs="*", metavar="GLOB", help=summary)
    add_options(parser, RunOptions)
    add_config_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    """Run the matching builds, and end with a table of their results."""
    from manywheel import matrix
    from manywheel.matrix import stamp
    from manywheel.pipeline.lane import LaneRunner
    from manywheel.pipeline.machines import machines
    from manywheel.pipeline.run import JobResult, log_of, plan_jobs, run_jobs

    reader = option_reader(arguments)
    config, options = reader.required_config, reader.read(RunOptions)
    planned = matrix.plan(config)
    output.print_findings(planned.findings)
    chosen = stamp.choose(config, options.version, None, os.environ)
    results = []
    with (
        output.meter(arguments.quiet, named=True) as progress,
        machines(options.engine, "build on this machine with `--image none`", progress) as places,
    ):
        runner = LaneRunner(
            config, places, progress, options.image, options.version, chosen, outputs=[options.wheel_dir]
        )
        jobs = plan_jobs(runner, planned, arguments.globs, options)
        if options.dry_run:
            results = list(map(JobResult, jobs))
        else:
            if not arguments.quiet:
                output.say(f"each build's output goes to {log_of('BUILD')}", sys.stderr)
            try:
                for result in run_jobs(runner, jobs, options):
                    results.append(result)
                    _show_findings(result)
            except KeyboardInterrupt:
                if results and not arguments.json:  # what has finished is kept
                    _show_table(results, options.wheel_dir)
                raise
    exit_code = output.worst([0, *(result.outcome.exit_code for result in results if result.outcome)])
    if arguments.json:
        builds, found = [result.to_json() for result in results], [f.to_json() for f in planned.findings]
        output.print_json("run", exit_code, dry_run=options.dry_run, builds=builds, findings=found)
    elif options.dry_run:
        rows = [
            (job.name, f"skipped: {job.skipped}" if job.skipped else job.image or "this machine")
            for job in jobs
        ]
        output.print_table([("BUILD", "RUNS IN"), *rows])
    else:
        _show_table(results, options.wheel_dir)
    return exit_code


def _show_findings(result: JobResult) -> None:
    findings = result.outcome.findings if result.outcome else ()
    if result.log and result.log.exists() and any(f.code in _EXPLAINED_BY_THE_LOG for f in findings):
        with result.log.open("rb") as log:
            log.seek(max(0, result.log.stat().st_size - _LOG_BYTES_READ))
            text = decode(log.read())
        text = _TRACEBACK_FRAME.sub("", text.rpartition("\nerror[")[0] or text)
        output.say(f"{result.job.name}: the end of {result.log}:", sys.stderr)
        for line in text.splitlines()[-_LOG_LINES_SHOWN:]:
            output.say(f"    {masked(line)}", sys.stderr)
    output.print_findings(findings, result.job.name)


def _show_table(results: Sequence[JobResult], wheel_dir: Path) -> None:
    rows = [("BUILD", "RESULT", "SIZE", "TIME", "CACHE", "LOG")]
    for result in results:
        size = "" if result.size is None else size_text(result.size)
        time = "" if result.seconds is None else "{}:{:02}".format(*divmod(round(result.seconds), 60))
        cache = str((result.outcome and result.outcome.cache) or "")
        log = str(result.log or result.job.skipped)
        rows.append((result.job.name, result.result, size, time, cache, log))
    has_cache = any(row[4] for row in rows[1:])
    output.print_table([row if has_cache else (*row[:4], row[5]) for row in rows])
    totals = ", ".join(f"{n} {word}" for word, n in Counter(result.result for result in results).items())
    has_files = any(result.file for result in results)
    output.say(f"{totals}; what passed is in {wheel_dir}/" if has_files else totals)
