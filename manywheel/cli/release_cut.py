"""`manywheel release cut`"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel.cli import output
from manywheel.options.merge import CONFIG_VARIABLE, DEFAULT_CONFIG, config_path

if TYPE_CHECKING:
    from manywheel.release.cut import Branch, CutOptions, CutPlan


def add_command(commands: argparse._SubParsersAction[Any]) -> None:
    summary = "make release/X.Y and the branches that go with it, all or none"
    parser = commands.add_parser("cut", help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    add = parser.add_argument
    add("series", metavar="X.Y", help="the release series, such as 2.14")
    add("--base", default="", metavar="REF", help="the commit to cut from; default: the config's, else HEAD")
    add("--next", metavar="X.Y", help="the series that main moves on to; default: the next minor one")
    add("--remote", default="", metavar="NAME", help="default: the config's, else origin")
    add("--resolve", action="store_true", help="pin images by digest and requirements to exact versions")
    add("--dry-run", action="store_true", help="print the full diff, and change nothing")
    add("--push", action="store_true", help="push all the branches, or none")
    default = f"${CONFIG_VARIABLE}, else {DEFAULT_CONFIG}"
    add("--config", type=Path, metavar="FILE", help=f"read from the base commit; default: {default}")
    parser.set_defaults(run_release=run)


def run(arguments: argparse.Namespace) -> int:
    from manywheel.release.cut import CutOptions, cut
    from manywheel.release.cut.series import Series

    names_config = arguments.config or os.environ.get(CONFIG_VARIABLE)
    options = CutOptions(
        Series.parse(arguments.series),
        next=None if arguments.next is None else Series.parse(arguments.next),
        base=arguments.base,
        remote=arguments.remote,
        config=config_path(arguments.config) if names_config else None,
        resolve=arguments.resolve,
        dry_run=arguments.dry_run,
        push=arguments.push,
    )
    plan = cut(options)
    if arguments.json:
        output.print_json("release", 0, action="cut", dry_run=options.dry_run, **plan.to_json())
    else:
        if options.dry_run:
            _print_diffs(plan)
        _print_gpus(plan)
        _print_branches(plan, options)
    output.print_findings(plan.findings)
    return 0


def _print_diffs(plan: CutPlan) -> None:
    for branch in plan.branches:
        if branch.message:
            output.say(f"{branch.name}: {branch.message.splitlines()[0]}")
            for line in branch.diff:
                output.say(line)
            output.say()


def _print_gpus(plan: CutPlan) -> None:
    rows = []
    for lane in plan.gpus:
        lost = [*lane.lost, *(["future ones"] if lane.loses_future_gpus else [])]
        rows.append((lane.lane, ";".join(lane.nightly), ";".join(lane.release), ", ".join(lost) or "none"))
    if rows:
        output.print_table([("CUDA LANE", "NIGHTLY", "RELEASE", "GPUS LOST"), *rows])
        output.say()


def _print_branches(plan: CutPlan, options: CutOptions) -> None:
    series, base = plan.series, plan.base[:12]
    if plan.already_done:
        output.say(f"The cut of {series} is already done, from {base}:")
    else:
        output.say(f"{'Would cut' if options.dry_run else 'Cut'} {series} from {base} ({plan.base_name}):")
    rows = [(b.name, b.commit[:12], _state(b, plan, options), _files(b)) for b in plan.branches]
    output.print_table(rows, indent="  ")
    if options.dry_run:
        output.say("This was a dry run: nothing has changed.")
    if advice := _next_step(plan, options):
        output.say(advice)


def _next_step(plan: CutPlan, options: CutOptions) -> str:
    if plan.is_on_remote:
        return ""
    if plan.already_done and not options.push:
        return f"It is not on {plan.remote}, as of the last fetch. To send it, run this again with --push."
    if options.dry_run:
        return ""
    if not options.push:
        return "Nothing was pushed. Look at the branches, then run this again with --push."
    merges = "".join(f"merge {bump.name}, and " for bump in plan.branches[1:-1])
    return f"Next, {merges}tag the first candidate on {plan.series.release_branch}."


def _state(branch: Branch, plan: CutPlan, options: CutOptions) -> str:
    create, push = ("would create", "would push") if options.dry_run else ("created", "pushed")
    states = [create] if branch.create else []
    if options.push:
        states.append(f"{push} to {plan.remote}" if branch.push else f"already on {plan.remote}")
    return ", ".join(states)


def _files(branch: Branch) -> str:
    return f"({output.count(len(branch.changes), 'file')})" if branch.message else ""
