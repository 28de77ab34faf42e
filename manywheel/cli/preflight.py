"""`manywheel preflight`: install and import a wheel in a clean environment."""

from __future__ import annotations

import argparse
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_and_build_flags, add_options, option_reader
from manywheel.cli.output import meter
from manywheel.options.preflight import PreflightOptions
from manywheel.text import count

if TYPE_CHECKING:
    from manywheel.preflight.imports import ImportResult
    from manywheel.preflight.job import PreflightReport
    from manywheel.preflight.origins import LoadedLibrary
    from manywheel.preflight.project_tests import ProjectTests
    from manywheel.preflight.system import SystemInfo

_EXAMPLES = """\
examples:
  manywheel preflight wheelhouse/*.whl
  manywheel preflight wheelhouse/*cp313*.whl --python python3.13 --import mypackage.ops
  manywheel preflight wheelhouse/*.whl --image python:3.12-slim
  manywheel preflight wheelhouse/*s390x.whl --sysroot sysroots/s390x
  manywheel preflight --installed torch --smoke torch --require-device
"""
_VERDICTS = {0: "passed", 1: "FAILED", 2: "not tested", 3: "not tested"}
_IMPORTS_LISTED, _LIBRARIES_LISTED = 8, 3
_COMMAND_WIDTH = 60
_ALWAYS_LISTED = ("borrowed", "stub")
Row = tuple[str, str, str]


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    summary = "the wheels to test; with --installed or --from-index, also the name of a distribution"
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help=summary)
    add_options(parser, PreflightOptions)
    add_config_and_build_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    """Install and import each wheel, and print the results."""
    from manywheel.pipeline import steps

    reader = option_reader(arguments)
    options = reader.preflight()
    if options.image:
        from manywheel.pipeline.in_image import preflight_in_image

        flags = [f"--{name}" for name in ("json", "quiet", "verbose") if getattr(arguments, name)]
        with meter(arguments.quiet) as progress:
            return preflight_in_image(arguments.wheels, options, reader, flags, progress=progress)
    reports = []
    with meter(arguments.quiet) as progress:
        for report in steps.preflight(arguments.wheels, options, progress=progress):
            reports.append(report)
            show(report, arguments.json, arguments.verbose)
    exit_code = output.worst(report.exit_code for report in reports)
    if arguments.json:
        output.print_json("preflight", exit_code, wheels=[report.to_json() for report in reports])
    return exit_code


def show(report: PreflightReport, findings_only: bool, verbose: bool = False) -> None:
    """Print one wheel's report. With `findings_only`, as under --json, print nothing to stdout."""
    if not findings_only:
        for index in report.indexes:
            output.say(f"  also looked for dependencies in {index}")
        rows = [*_import_rows(report.imports, verbose), *_library_rows(report.libraries, verbose)]
        for check in report.smoke:
            took = f" in {check.seconds:.1f} s" if check.status == "passed" else ""
            rows.append(("smoke", check.name, check.status + took))
        rows += [_tests_row(report.tests)] if report.tests else []
        output.print_table(rows, indent="  ")
    output.print_findings(report.findings, report.input.name)
    if not findings_only:
        not_run = sum(check.status == "not run" for check in report.smoke)
        caveat = f"; {count(not_run, 'smoke check')} not run" if not_run else ""
        output.say(f"{report.input}: preflight {_VERDICTS[report.exit_code]}{caveat}")
        if system := report.system:
            with_devices = verbose or report.is_about_devices or system.runtime_wheels
            output.print_table(
                [*_system_rows(system), *(_device_rows(system) if with_devices else ())], indent="  "
            )


def _import_rows(imports: Sequence[ImportResult], verbose: bool) -> Iterator[Row]:
    plain = [run for run in imports if run.passed and not run.stubs]
    summarized = [] if verbose or len(plain) <= _IMPORTS_LISTED + 1 else plain[_IMPORTS_LISTED:]
    for run in imports:
        if run not in summarized:
            is_untested = run.failure and run.failure.code == "import-not-tested"
            remarks = [f"{run.seconds:.1f} s" if run.passed else "not tested" if is_untested else "failed"]
            remarks += [f"after {module}" for module in run.assumed]
            remarks += ["with a stub driver"] * bool(run.stubs) + ["split sites"] * run.split_sites
            yield "import", run.module, ", ".join(remarks)
    if summarized:
        yield "import", f"{len(summarized)} more", f"{sum(run.seconds for run in summarized):.1f} s"


def _library_rows(libraries: Sequence[LoadedLibrary], verbose: bool) -> Iterator[Row]:
    groups: dict[tuple[str, str], list[str]] = {}
    for library in libraries:
        groups.setdefault((library.origin, library.distribution or library.borrower), []).append(
            library.shown_path
        )
    for (origin, distribution), paths in groups.items():
        if verbose or origin in _ALWAYS_LISTED or len(paths) <= _LIBRARIES_LISTED:
            yield from ((origin, path, distribution) for path in paths)
        else:
            yield origin, f"{len(paths)} libraries", distribution


def _tests_row(tests: ProjectTests) -> Row:
    first, *rest = tests.command.splitlines()
    command = first[:_COMMAND_WIDTH] + (" ..." if rest or len(first) > _COMMAND_WIDTH else "")
    how = f": {tests.detail}" if tests.status == "not run" else f" in {tests.seconds:.1f} s"
    return "tests", command, tests.status + how


def _system_rows(system: SystemInfo) -> list[tuple[str, str]]:
    machine = system.machine + (f" under {system.emulator}" if system.emulator else "")
    return [
        ("OS", f"{system.os or 'unknown'}, Linux {system.kernel}, {machine}"),
        ("glibc", system.glibc or "none"),
        ("Python", system.python),
    ]


def _device_rows(system: SystemInfo) -> list[tuple[str, str]]:
    gpus = (name if number == 1 else f"{number} x {name}" for name, number in Counter(system.gpus).items())
    wheels = ", ".join(f"{name}=={version}" for name, version in system.runtime_wheels.items())
    lines = textwrap.wrap(wheels or "none", 100, break_on_hyphens=False)
    return [
        ("driver", system.driver or "none found"),
        ("GPUs", ", ".join(gpus) or "none found"),
        *(("" if at else "runtimes", line) for at, line in enumerate(lines)),
    ]
