"""`manywheel status`"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output, settings
from manywheel.errors import InputError

if TYPE_CHECKING:
    from manywheel.release.status import StatusOptions, StatusReport

_EXAMPLES = """\
examples:
  manywheel status
  manywheel status --repo example/saxpy --index https://wheels.example/whl --format csv
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("--repo", default="", metavar="OWNER/REPO", help="default: GITHUB_REPOSITORY, else the git remote")
    add("--workflow", default="wheels.yml", metavar="FILE", help="default: wheels.yml")
    add("--branch", default="", help="read this branch's runs instead of the nightly ones")
    add("--event", default="", help="read this event's runs instead of the nightly ones, such as push")
    add("--runs", type=_run_count, default=14, metavar="N", help="how many runs to look back; default: 14")
    add("--index", metavar="URL_OR_DEST", help="where the nightlies are; default: `publish` in the config")
    add("--pages", type=Path, metavar="DIR", help="for a github:// index: a checkout of its pages")
    add("--project", metavar="NAME", help="the project in that index; default: the config's")
    add(
        "--stale-after",
        type=_days,
        default=3.0,
        metavar="DAYS",
        help="how old a variant's newest nightly may be; default: 3",
    )
    add("--format", choices=("text", "csv", "json"), help="default: text")
    settings.add_config_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    from manywheel.release.github import GitHub
    from manywheel.release.status import status
    from manywheel.release.status.report import to_csv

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

    from manywheel import matrix
    from manywheel.release.status import StatusOptions
    from manywheel.release.status.history import PULL_REQUEST_EVENTS
    from manywheel.release.status.job import repository_name

    if arguments.event.startswith(PULL_REQUEST_EVENTS):
        cause = "runs of pull requests test different changes, so they form no streak"
        raise InputError.of("usage", cause, fix="choose another --event, such as push or schedule")
    config = settings.optional_config(arguments)
    publish = {key: str(value) for key, value in (config.publish if config else {}).items()}
    index = arguments.index or publish.get("url") or publish.get("to", "")
    project = arguments.project or (config and config.project) or ""
    if index and not project:
        raise InputError.of("usage", "the project to look for in the index is unknown", fix="pass --project")
    is_configs = config and canonicalize_name(project) == canonicalize_name(config.project)
    promises = is_configs and config and config.targets and index
    return StatusOptions(
        repository_name(arguments.repo, (config and config.release.remote) or "origin"),
        workflow=Path(arguments.workflow).name,
        branch=arguments.branch,
        event=arguments.event,
        runs=arguments.runs,
        index=index,
        pages=arguments.pages or (Path(publish["pages"]) if "pages" in publish else None),
        project=project,
        expected_variants=tuple(lane.variant for lane in matrix.plan(config).lanes)
        if config and promises
        else (),
        stale_after=arguments.stale_after,
    )


def _run_count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 1000):  # the API lists no more for one filter
        raise argparse.ArgumentTypeError(f"`{text}` is not a number from 1 to 1000")
    return int(text)


def _days(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) <= 36500):
        raise argparse.ArgumentTypeError(f"`{text}` is not a number of days, such as 3 or 1.5")
    return float(text)


def _print_jobs(report: StatusReport) -> None:
    if not report.runs:  # a finding says why, and "0 jobs failing" would read as good news
        output.say(f"{report.repository} {report.workflow}: no run was read")
        return
    rows = report.job_rows
    failing = [row for row in rows if row["state"] == "failing"]
    output.say(
        f"{report.repository} {report.workflow}, last {output.count(report.runs, 'run')}: "
        f"{len(failing)} of {output.count(len(rows), 'job')} failing"
    )
    if failing:
        table = [("JOB", "STREAK", "COMMIT", "DATE", "PULL REQUEST", "TITLE")]
        for row in failing:
            length = f"{row['streak']}{'' if row['commit'] else '+'}"
            table.append(
                (row["name"], length, row["commit"][:10], row["date"][:10], row["pull_request"], row["title"])
            )
        output.print_table(table, indent="  ")
        output.say("Their newest failures:")
        output.print_table([(row["name"], row["log"]) for row in failing], indent="  ")
    if undecided := [(row["name"], row["latest"]) for row in rows if row["state"] == "no-result"]:
        output.say("Neither passed nor failed in these runs:")
        output.print_table(undecided, indent="  ")


def _print_variants(report: StatusReport) -> None:
    if rows := report.variant_rows:
        stale = sum(row["state"] == "stale" for row in rows)
        output.say()
        output.say(f"Nightlies: {stale} of {output.count(len(rows), 'variant')} stale")
        table = [("VARIANT", "STATE", "NEWEST", "AGE")]
        for row in rows:
            age = "" if row["age_days"] is None else f"{row['age_days']} days"
            table.append((row["name"], row["state"], row["version"] or "none", age))
        output.print_table(table, indent="  ")
