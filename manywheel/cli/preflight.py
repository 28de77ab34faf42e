"""`manywheel preflight`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel.cli import output, settings
from manywheel.cli.meter import meter

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.preflight.options import PreflightOptions
    from manywheel.preflight.report import PreflightReport

_EXAMPLES = """\
examples:
  manywheel preflight wheelhouse/*.whl
  manywheel preflight wheelhouse/*cp313*.whl --python python3.13 --import mypackage.ops
"""
_VERDICTS = {0: "passed", 1: "FAILED", 2: "not tested", 3: "not tested"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("wheels", nargs="+", type=Path, metavar="WHEEL")
    add("--python", metavar="EXE", help="the interpreter to test with; default: one that fits the wheel")
    add("--import", dest="imports", action="append", metavar="MODULE", help="default: the top-level packages")
    add("--timeout", type=float, metavar="SECONDS", help="for each import; default: 120")
    add("--allow", action="append", metavar="GLOB", help="a library that users are meant to supply")
    add("-q", "--quiet", action="store_true", help="show no progress")
    settings.add_config_flag(parser)

    add = parser.add_argument_group("installing").add_argument
    add("--installer", metavar="pip|uv", help="default: pip")
    add("-i", "--index-url", metavar="URL")
    add("--extra-index-url", action="append", metavar="URL")
    add("-f", "--find-links", action="append", metavar="URL_OR_DIR")
    add("--no-index", action="store_true", default=None)
    add("--pre", action="store_true", default=None, help="allow pre-releases of dependencies")


def options_from(config: Config | None, flags: Mapping[str, Any]) -> PreflightOptions:
    from manywheel.preflight.options import PreflightOptions

    section = dict(config.preflight) if config else {}
    section["imports"] = section.pop("import", None)
    if config:  # what repair leaves to the user's machine is not borrowed
        listed: list[Any] = [section.get("allow", ()), config.repair.get("exclude", ())]
        section["allow"] = (*listed[0], *listed[1])
    return PreflightOptions(
        catalog=settings.catalog_of(config), **settings.merged(PreflightOptions, section, flags)
    )


def run(arguments: argparse.Namespace) -> int:
    from manywheel import api

    options = options_from(settings.optional_config(arguments), vars(arguments))
    reports = []
    with meter(arguments.quiet) as progress:
        for report in api.preflight(arguments.wheels, options, progress=progress):
            reports.append(report)
            show(report, arguments.json)
    exit_code = output.worst(report.exit_code for report in reports)
    if arguments.json:
        output.print_json("preflight", exit_code, wheels=[report.to_json() for report in reports])
    return exit_code


def show(report: PreflightReport, findings_only: bool) -> None:
    if not findings_only:
        rows = [
            ("import", run.module, f"{run.seconds:.1f} s" if run.passed else "failed")
            for run in report.imports
        ]
        rows += [(library.origin, library.shown_path, library.distribution) for library in report.libraries]
        output.print_table(rows, indent="  ")
    output.print_findings(report.findings, report.input.name)
    if not findings_only:
        output.say(f"{report.input}: preflight {_VERDICTS[report.exit_code]}")
