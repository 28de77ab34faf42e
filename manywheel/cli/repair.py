"""`manywheel repair`: bundle a wheel's libraries and set its platform tag."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_and_build_flags, add_options, option_reader
from manywheel.cli.output import meter
from manywheel.options.repair import RepairOptions
from manywheel.text import count, size_text

if TYPE_CHECKING:
    from manywheel.repair.job import RepairReport
    from manywheel.repair.plan import BinaryEdit

_EXAMPLES = """\
examples:
  manywheel repair dist/*.whl
  manywheel repair dist/*.whl --plat manylinux_2_28_x86_64 -w wheelhouse
  manywheel repair dist/*.whl --include libnuma.so --preflight
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL", help="the wheels to repair")
    add_options(parser, RepairOptions)
    add_config_and_build_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    """Repair each wheel, and print what was done."""
    from manywheel.pipeline.steps import repair
    from manywheel.threads import share_one_heap

    share_one_heap()
    reader = option_reader(arguments)
    options = reader.repair()
    preflight = reader.preflight_after(options)
    output.print_findings(reader.overridden_by_build())
    results = []
    with meter(arguments.quiet) as progress:
        for result in repair(arguments.wheels, options, preflight=preflight, progress=progress):
            results.append(result)
            _show(result.repair, arguments.json)
            if result.preflight:
                from manywheel.cli import preflight as preflight_command

                preflight_command.show(result.preflight, arguments.json)
    exit_code = output.worst(result.exit_code for result in results)
    if arguments.json:
        output.print_json("repair", exit_code, dry_run=options.dry_run, wheels=[r.to_json() for r in results])
    return exit_code


def _show(report: RepairReport, findings_only: bool) -> None:
    output.print_findings(report.findings, report.input.name)
    plan = report.plan
    if findings_only:
        return
    if plan is None:
        output.say(f"{report.input}: not repaired")
        return
    rows = [
        ("bundled", f"{library.name} as {library.destination}: {library.reason}") for library in plan.bundled
    ]
    groups: dict[str, list[str]] = {}
    for library in plan.linked:
        groups.setdefault(library.reason, []).append(library.name)
    rows += [("linked", f"{', '.join(names)}: {reason}") for reason, names in groups.items()]
    if report.size is None:
        rows += [("edit", f"{name}: {_describe(edit)}") for name, edit in report.edits.items()]
    elif report.edits:
        rows.append(("edited", count(len(report.edits), "binary", "binaries")))
    rows += [("requires", requirement) for requirement in plan.requirements]
    rows += [("preload", module) for module in plan.preloads]
    if plan.trim and plan.trim.files:
        savings = (("PTX", plan.trim.ptx_bytes), ("code for other GPUs", plan.trim.pruned_bytes))
        removed = " and ".join(f"{size_text(size)} of {what}" for what, size in savings if size)
        lost = (
            f"no longer runs on {', '.join(plan.trim.lost_gpus)}"
            if plan.trim.lost_gpus
            else "it still runs on the same GPUs"
        )
        rows.append(("trimmed", f"{removed}; {lost}"))
    rows.append(("tag", ", ".join(plan.name.platforms)))
    if report.size is not None:
        rows.append(("size", f"{size_text(report.size)}, from {size_text(report.input_size or 0)}"))
    output.say(f"{'would write' if report.size is None else 'wrote'} {report.output}")
    output.print_table(rows, indent="  ")


def _describe(edit: BinaryEdit) -> str:
    steps = [f"soname {edit.soname}"] if edit.soname else []
    steps += [f"{old} -> {new}" for old, new in edit.replace_needed.items()]
    steps += [f"drop {name}" for name in edit.remove_needed]
    if edit.rpath is not None:
        steps.append(f"RPATH {':'.join(edit.rpath)}" if edit.rpath else "no RPATH")
    switches = {"no executable stack": edit.clear_execstack, "strip": edit.strip, "trim GPU code": edit.trim}
    steps += [step for step, wanted in switches.items() if wanted]
    return "; ".join(steps)
