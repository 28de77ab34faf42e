"""`manywheel repair`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel.cli import output, settings
from manywheel.cli import preflight as preflight_command
from manywheel.cli.output import meter
from manywheel.options.merge import folders, for_preflight_after_repair, for_repair
from manywheel.text import size_text

if TYPE_CHECKING:
    from manywheel.repair.plan import BinaryEdit
    from manywheel.repair.report import RepairReport

_EXAMPLES = """\
examples:
  manywheel repair dist/*.whl
  manywheel repair dist/*.whl --plat manylinux_2_28_x86_64 -w wheelhouse
  manywheel repair dist/*.whl --include libnuma.so --preflight
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    repeatable: dict[str, Any] = {"action": "append"}

    add = parser.add_argument
    add("wheels", nargs="+", type=Path, metavar="WHEEL", help="one wheel file or several")
    add("-w", "--wheel-dir", type=Path, metavar="DIR", help="where to write; default: wheelhouse")
    add("--dry-run", **switch, help="print the plan and write nothing")
    add("--preflight", **switch, help="then install the result and import it with nothing set")
    add("--python", metavar="EXE", help="the environment that holds provider wheels, and runs --preflight")
    add("-j", "--jobs", type=int, metavar="N", help="threads; default: all usable cores")
    settings.add_config_flag(parser)
    settings.add_build_flag(parser)

    add = parser.add_argument_group("platform tag").add_argument
    add("--plat", metavar="TAG", help="the tag to meet, such as manylinux_2_28_x86_64; default: the best")
    add("--only-plat", **switch, help="add no better tag than --plat")
    add("--no-update-tags", **switch, help="keep the tags that the wheel has")
    add("--disable-isa-ext-check", **switch, help="allow code for x86-64-v2 and above")
    add("--allow-pure-python-wheel", **switch, help="pass a wheel with no binaries through")

    add = parser.add_argument_group("libraries").add_argument
    add("--exclude", **repeatable, metavar="GLOB", help="leave this library to the user's machine")
    add(
        "--include",
        **repeatable,
        metavar="NAME_OR_PATH[=DEST]",
        help="also ship this library, file or folder",
    )
    add("--keep-name", **repeatable, metavar="GLOB", help="bundle this library under its own name")
    add("--rename", **repeatable, metavar="GLOB", help="bundle this library under a hashed name")
    add("--keep-copies", **switch, help="leave a library's second names as full copies, to link against")
    add("--lib-dir", metavar="PATH", help="the wheel's folder for bundled libraries; default: NAME.libs")
    add("-L", "--lib-sdir", metavar="SUFFIX", help="bundle into NAME followed by this")
    add("--ldpaths", type=folders, metavar="DIR:DIR", help="search these instead of the system's folders")
    add("--sysroot", metavar="DIR", help="the root of another architecture's libraries")
    add("--strip", **switch, help="remove symbol tables and debug information")
    add("--clear-execstack", **switch, help="stop libraries from asking for an executable stack")
    add("--patcher", metavar="auto|patchelf|none", help="what edits binaries; none makes any edit an error")

    add = parser.add_argument_group("other wheels and GPUs").add_argument
    add("--provider", **repeatable, metavar="DIST", help="take libraries from this installed distribution")
    add(
        "--runtime",
        metavar="auto|link|bundle|bundle-all",
        help="depend on a GPU runtime's wheels, or ship it",
    )
    add("--cuda-arch", **repeatable, metavar="LIST", help='the NVIDIA GPUs that it promises, as in "8.0;9.0"')
    add(
        "--rocm-arch",
        **repeatable,
        metavar="LIST",
        help='the AMD GPUs that it promises, as in "gfx90a;gfx942"',
    )
    add("--ptx", metavar="auto|keep|strip", help="auto strips releases, unless a promised GPU needs it")
    add("--prune-archs", **switch, help="drop CUDA code that no promised GPU can run")

    add = parser.add_argument_group("metadata and archive").add_argument
    add("--local-version", metavar="LABEL", help="set the +LABEL of the version; '' removes it")
    add("--build-tag", metavar="N", help="set the build tag; '' removes it")
    add("--require", **repeatable, metavar="SPEC", help="add this requirement")
    add("--drop-require", **repeatable, metavar="NAME", help="remove the requirements on this project")
    add("--max-size", metavar="SIZE", help="fail if a wheel would be larger, as in 850MB")
    add("-z", "--zip-compression-level", type=int, metavar="0-9", help="compress every member again")


def run(arguments: argparse.Namespace) -> int:
    from manywheel.pipeline.steps import repair
    from manywheel.threads import share_one_heap

    share_one_heap()
    config = settings.optional_config(arguments)
    options = for_repair(config, vars(arguments))
    preflight = for_preflight_after_repair(config, vars(arguments))
    results = []
    with meter(arguments.quiet) as progress:
        for result in repair(arguments.wheels, options, preflight=preflight, progress=progress):
            results.append(result)
            _show(result.repair, arguments.json)
            if result.preflight:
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
        rows.append(("edited", output.count(len(report.edits), "binary", "binaries")))
    rows += [("requires", requirement) for requirement in plan.requirements]
    rows += [("preload", module) for module in plan.preloads]
    if plan.trim and plan.trim.files:
        savings = (("PTX", plan.trim.ptx_bytes), ("code for other GPUs", plan.trim.pruned_bytes))
        removed = " and ".join(f"{size_text(size)} of {what}" for what, size in savings if size)
        lost = (
            f"no longer served: {', '.join(plan.trim.lost_gpus)}" if plan.trim.lost_gpus else "no GPU is lost"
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
