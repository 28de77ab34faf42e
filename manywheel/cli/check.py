"""`manywheel check`: report what will break for a wheel's users."""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import github_actions, output
from manywheel.cli.arguments import add_config_and_build_flags, add_options, option_reader
from manywheel.cli.output import meter
from manywheel.options.check import CheckOptions
from manywheel.text import count, size_text

if TYPE_CHECKING:
    from manywheel.check.job import CheckReport
    from manywheel.check.rules.gpu import GpuRow

_EXAMPLES = """\
examples:
  manywheel check wheelhouse/*.whl
  manywheel check dist --pypi --strict
  manywheel check wheelhouse/*cu130*.whl --cuda-arch "8.0;9.0" --python .venv/bin/python
  manywheel check dist/*.whl --ignore 'build-path:mypackage/tests/*'
"""
_LARGEST_FILES_SHOWN = 5
_SMALLEST_SIZE_SHOWN = 100_000


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "wheels", nargs="+", type=Path, metavar="PATH", help="wheels, sdists, or folders of them"
    )
    add_options(parser, CheckOptions)
    add_config_and_build_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    """Check each wheel, and print its findings."""
    from manywheel.check.job import check_wheels, exit_code_for, expand_folders, unmatched_patterns
    from manywheel.threads import share_one_heap

    share_one_heap()
    options = option_reader(arguments).check()
    files, skipped = expand_folders(arguments.wheels)
    reports = []
    with meter(arguments.quiet) as progress:
        for report in check_wheels(files, options, progress):
            reports.append(report)
            _show(report, arguments.json)
            github_actions.report(report.input.name, _verdict(report), report.findings, _gpu_table(report))
    unused = [*unmatched_patterns(reports, options), *skipped]
    output.print_findings(unused)
    exit_code = output.worst([*(report.exit_code for report in reports), exit_code_for(unused, options)])
    if arguments.json:
        wheels = [report.to_json() for report in reports]
        output.print_json(
            "check", exit_code, findings=[finding.to_json() for finding in unused], wheels=wheels
        )
    return exit_code


def _show(report: CheckReport, findings_only: bool) -> None:
    if report.weight and not findings_only:
        weight = report.weight
        binaries = f"{report.binaries}" + (f", compatible with {report.best_tag}" if report.best_tag else "")
        if report.identity and not report.identity.name.is_for("linux"):
            binaries = "not examined, since they are not for Linux"
        rows = [("binaries", binaries)] if report.identity else []
        rows.append(("size", f"{size_text(weight.size)}, {size_text(weight.unpacked_size)} unpacked"))
        largest = [
            member
            for member in weight.largest[:_LARGEST_FILES_SHOWN]
            if member.compressed_size > _SMALLEST_SIZE_SHOWN
        ]
        rows += [("", f"{size_text(member.compressed_size):>9}  {member.name}") for member in largest]
        savings = {flag: size for flag, size in weight.savings.items() if size > _SMALLEST_SIZE_SHOWN}
        rows += [
            ("could save", f"{size_text(size)} unpacked, with repair {flag}")
            for flag, size in savings.items()
        ]
        output.say(str(report.input))
        output.print_table(rows, indent="  ")
        output.print_table(_gpu_table(report), indent="  ")
    output.print_findings(report.findings, report.input.name, errors_first=True)
    if not findings_only:
        output.say(f"{report.input}: {_verdict(report)}")


def _verdict(report: CheckReport) -> str:
    if report.weight is None:
        return "not checked"
    severities = Counter(finding.severity for finding in report.findings)
    counts = [count(severities[kind], kind) for kind in ("error", "warning") if severities[kind]]
    counts += [f"{len(report.ignored)} ignored"] if report.ignored else []
    return ("check FAILED" if report.exit_code else "check passed") + (
        f" ({', '.join(counts)})" if counts else ""
    )


def _gpu_table(report: CheckReport) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        (
            row.coverage.gpu,
            _support(row).replace("PTX", "SPIR-V") if row.runtime == "xpu" else _support(row),
            size_text(row.size) if row.size else "",
            "yes" if row.declared else "",
        )
        for row in report.gpus
    ]
    return [("GPU", "SUPPORT", "CODE", "DECLARED"), *rows] if rows else []


def _support(row: GpuRow) -> str:
    """Describe how a GPU is supported, with counts if the wheel's compiled units differ."""
    counts = sorted(row.coverage.counts.items(), reverse=True)
    if len(counts) < 2:
        return row.coverage.by_all.label
    return ", ".join(f"{level.label} in {count}" for level, count in counts) + " compiled units"
