"""`manywheel status`: report failing jobs and out-of-date nightlies."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, add_options, option_reader
from manywheel.errors import InputError
from manywheel.options.release import StatusSettings
from manywheel.text import count

if TYPE_CHECKING:
    from manywheel.release.status import StatusOptions, StatusReport

_EXAMPLES = """\
examples:
  manywheel status
  manywheel status --repo example/saxpy --index https://wheels.example/whl --format csv
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    add_options(parser, StatusSettings)
    parser.add_argument("--format", choices=("text", "csv", "json"), help="the output format; default: text")
    add_config_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the state of the workflow's jobs and of the nightlies."""
    from manywheel.release.github import GitHub
    from manywheel.release.status import status
    from manywheel.release.status.job import to_csv

    if arguments.json and arguments.format not in (None, "json"):
        raise InputError.of("usage", f"--json and --format {arguments.format} conflict", fix="drop one")
    github = GitHub.from_environment(on_wait=lambda notice: output.say(notice, sys.stderr))
    report = status(_options(arguments), github)
    if arguments.json or arguments.format == "json":
        output.print_json("status", report.exit_code, **report.to_json())
    elif arguments.format == "csv":
        for line in to_csv(report):
            output.say(line)
    else:
        _print_jobs(report)
        _print_variants(report)
    output.print_findings(report.findings)
    return report.exit_code


def _options(arguments: argparse.Namespace) -> StatusOptions:
    from packaging.utils import canonicalize_name

    from manywheel.config.workflow_files import main_workflow
    from manywheel.release.status import StatusOptions
    from manywheel.release.status.job import repository_name

    reader = option_reader(arguments)
    options, config = reader.read(StatusOptions), reader.config
    is_configs_project = config and canonicalize_name(options.project) == canonicalize_name(config.project)
    matrix = reader.matrix if is_configs_project and options.index else None
    if config and "workflow" not in options.sources:
        options = replace(options, workflow=main_workflow(config, Path()))
    if config and options.pages:
        options = replace(options, pages=options.pages / config.publishing.pages_path)
    return replace(
        options,
        repository=repository_name(options.repository, (config and config.release.remote) or "origin"),
        expected_variants=tuple(lane.variant for lane in matrix.lanes) if matrix else (),
    )


def _print_jobs(report: StatusReport) -> None:
    if not report.runs:  # "0 jobs failing" would look like good news; a finding gives the reason
        output.say(f"{report.repository} {report.workflow}: no run was read")
        return
    rows = report.job_rows
    failing = [row for row in rows if row["state"] == "failing"]
    output.say(
        f"{report.repository} {report.workflow}, last {count(report.runs, 'run')}: "
        f"{len(failing)} of {count(len(rows), 'job')} failing"
    )
    if failing:
        table = [("JOB", "STREAK", "COMMIT", "DATE", "PULL REQUEST", "TITLE")]
        for row in failing:
            length = f"{row['streak']}{'' if row['commit'] else '+'}"
            table.append(
                (row["name"], length, row["commit"][:10], row["date"][:10], row["pull_request"], row["title"])
            )
        output.print_table(table, indent="  ")
        output.say("The log of each job's newest failure:")
        output.print_table([(row["name"], row["log"]) for row in failing], indent="  ")
    if undecided := [(row["name"], row["latest"]) for row in rows if row["state"] == "no-result"]:
        output.say("Jobs that neither passed nor failed in these runs:")
        output.print_table(undecided, indent="  ")


def _print_variants(report: StatusReport) -> None:
    if rows := report.variant_rows:
        stale = sum(row["state"] == "stale" for row in rows)
        output.say()
        output.say(f"Nightlies: {stale} of {count(len(rows), 'variant')} stale")
        table = [("VARIANT", "STATE", "NEWEST", "AGE")]
        for row in rows:
            age = "" if row["age_days"] is None else f"{row['age_days']} days"
            table.append((row["name"], row["state"], row["version"] or "none", age))
        output.print_table(table, indent="  ")
