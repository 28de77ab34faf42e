"""The steps of `manywheel ci` that plan a run, gather its files and publish them."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import option_reader
from manywheel.cli.github_actions import report, set_output
from manywheel.cli.publish import open_site
from manywheel.errors import ManywheelError

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.matrix import Matrix
    from manywheel.pipeline.plan import RunPlan

_PYPI_FOLDER = Path("pypi")
_say_why_waiting = partial(output.say, stream=sys.stderr)


def plan(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    """Plan the run, and stop it if PyPI or GitHub would refuse its result."""
    from manywheel.pipeline.plan import plan_run
    from manywheel.pipeline.publishing import ask_hosts

    version, only = arguments.version.strip(), arguments.only.replace(",", " ").split()
    try:
        run = plan_run(config, matrix, os.environ, version, only, arguments.allow_other_source)
        run, findings = ask_hosts(config, matrix, run, os.environ)
    except ManywheelError as problem:
        report(config.project, "cannot start", problem.findings, [])
        raise
    tag = f", build tag {run.build_tag}" if run.build_tag else ""
    output.say(f"version {run.version}{tag}; publishing: {run.action}")
    output.print_table([(name, " ".join(lane["pythons"])) for name, lane in run.lanes.items()], indent="  ")
    if not run.lanes and run.action == "none":
        output.say("nothing is built: see `workflows.skip_paths` and `pull_request` in the config")
    output.print_findings(findings)
    if findings:
        report(config.project, "planned", findings, [])
    set_output("plan", run.dumps())
    return 0


def gather(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    """Take in the files that the user's own workflow has built."""
    from manywheel.pipeline import publishing

    options = option_reader(arguments).check_before_publish(None)
    for path in publishing.gather(config, _the_plan(), arguments.found, arguments.folder, options):
        output.say(str(path))
    return 0


def publish(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    """Check the files for every outlet, and only then publish them: to the index, then to the GitHub release.

    The files for PyPI are left in a folder, for a job of its own.
    """
    from manywheel.pipeline import publishing
    from manywheel.release import pypi
    from manywheel.release.attach import Attachments
    from manywheel.release.index.stores.pages_branch import push_changes

    run, attachments = _the_plan(), None
    commands = publishing.publish_commands(config, matrix, run, arguments.folder, arguments.lane)
    if run.action == "promote" and run.has_outlets:
        _download_candidate(arguments, config, matrix, run)
    files = publishing.files_in(arguments.folder)
    if run.pypi_names:
        output.print_findings(
            pypi.prepare(config, matrix, files, run.version, _PYPI_FOLDER, adds=bool(run.only))
        )
        for path in publishing.files_in(_PYPI_FOLDER):
            output.say(f"ready for PyPI: {path.name}")
    if run.has_outlets and config.publishing.attach:
        releases = publishing.own_releases(os.environ, _say_why_waiting)
        (attachments := Attachments(config, matrix, files, releases, run.tag)).check()

    change_index = partial(_run_commands, commands, config)
    if arguments.push and commands:
        releases = publishing.index_releases(config, _say_why_waiting)
        exit_code = push_changes(publishing.pages_checkout(config), config.publishing, releases, change_index)
    else:
        exit_code = change_index()
    if exit_code:
        return exit_code
    for name in attachments.upload() if attachments and run.is_release else ():
        output.say(f"attached to {run.tag}: {name}")
    if run.pypi and publishing.files_in(_PYPI_FOLDER):
        set_output("pypi", "true")
    set_output("done", "true")
    return 0


def wait(arguments: argparse.Namespace, config: Config, matrix: Matrix) -> int:
    """Wait until the index lists a file."""
    from manywheel.pipeline.publishing import wait_for_wheel

    wait_for_wheel(arguments.index, config.project, arguments.glob, arguments.timeout)
    return 0


def _the_plan() -> RunPlan:
    from manywheel.pipeline.plan import RunPlan

    return RunPlan.loads(os.environ.get("PLAN", ""))


def _run_commands(commands: list[list[str]], config: Config) -> int:
    from manywheel.cli import main

    for command in commands:
        output.say(f"+ manywheel {shlex.join(command)}")
        if exit_code := main([*command, f"--config={config.path}"]):
            return exit_code
    return 0


def _download_candidate(arguments: argparse.Namespace, config: Config, matrix: Matrix, run: RunPlan) -> None:
    """Fetch those files of the candidate that go to PyPI or to the GitHub release."""
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    from manywheel.options.release import IndexOptions
    from manywheel.pipeline.option_reader import OptionReader
    from manywheel.pipeline.publishing import pages_checkout
    from manywheel.release.index.promote import PromoteOptions, download, promote
    from manywheel.release.pypi import name_on_pypi

    pages = str(pages_checkout(config)) if config.destination_kind == "github" else None
    reader = OptionReader({"config": config.path, "pages": pages}, os.environ)
    site = open_site(reader.read(IndexOptions), config)
    options = PromoteOptions(
        dry_run=True, candidate=run.candidate, commit=run.commit, allow_fewer=True, matrix=matrix
    )
    planned = promote(site, canonicalize_name(config.project), Version(run.version), options)
    with output.meter(quiet=False) as progress:
        attaches = bool(config.publishing.attach)
        download(
            site,
            planned,
            arguments.folder,
            lambda _, file: attaches or bool(name_on_pypi(config, matrix, file.name)),
            progress,
        )
