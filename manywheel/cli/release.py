"""`manywheel release cut`, `promote`, `yank`, `prune` and `rebuild`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, add_nested_json_flag, add_options, option_reader
from manywheel.cli.output import meter
from manywheel.cli.publish import open_site, print_result
from manywheel.options.release import IndexChange, IndexOptions, PromoteSettings, PruneOptions, YankOptions
from manywheel.text import count

if TYPE_CHECKING:
    from manywheel.pipeline.option_reader import OptionReader
    from manywheel.release.cut import Branch, CutOptions, CutPlan
    from manywheel.release.index.site import Site

_EXAMPLES = {
    "cut": ("2.14 --dry-run", "2.14 --push"),
    "promote": ("2.14.0 --to s3://bucket/whl",),
    "yank": ('2.14.0 --reason "wrong results on sm_90"',),
    "prune": ("--keep-days 30 --dry-run",),
    "rebuild": ("--to github://owner/repo --pages gh-pages",),
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the sub-commands and their arguments."""
    parser.epilog = _examples(*_EXAMPLES)
    commands = parser.add_subparsers(dest="release_command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, run: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        subparser: argparse.ArgumentParser = commands.add_parser(
            name,
            help=summary,
            description=output.sentence(summary),
            epilog=_examples(name),
            formatter_class=parser.formatter_class,
        )
        subparser.set_defaults(run_release=run)
        return subparser

    _add_cut_arguments(
        command(
            "cut",
            "create the branch release/X.Y and its companion branches; if one fails, none is created",
            _cut,
        )
    )
    promote = command(
        "promote",
        "copy the newest release candidate, unchanged, from the test channel to the release channel",
        _promote,
    )
    promote.add_argument("version", metavar="VERSION", help="the version to release, as in 2.14.0 or v2.14.0")
    yank = command("yank", "make installers skip a version, unless a user pins it", _yank)
    yank.add_argument("version", metavar="VERSION", help="the version to yank, as in 2.14.0")
    prune = command("prune", "remove old nightlies from an index", _prune)
    rebuild = command("rebuild", "list files that an index stores, but has no manifest for", _rebuild)
    tables = {promote: PromoteSettings, yank: YankOptions, prune: PruneOptions, rebuild: IndexChange}
    for subparser, table in tables.items():
        add_options(subparser, table)
        add_options(subparser, IndexOptions)
    for subparser in commands.choices.values():
        add_config_flag(subparser)
        add_nested_json_flag(subparser)


def run(arguments: argparse.Namespace) -> int:
    """Run the chosen sub-command."""
    exit_code: int = arguments.run_release(arguments)
    return exit_code


def _examples(*names: str) -> str:
    lines = (f"  manywheel release {name} {rest}\n" for name in names for rest in _EXAMPLES[name])
    return "".join(["examples:\n", *lines])


def _promote(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.manifest import parse_version
    from manywheel.release.index.promote import PromoteOptions, promote

    version = parse_version(arguments.version)
    reader = option_reader(arguments)
    options = reader.read(PromoteOptions, matrix=reader.matrix)
    site, project = _open_project(reader)
    with meter(arguments.quiet) as progress:
        plan = promote(site, project, version, options, progress)
    return print_result("release", arguments, site, plan)


def _yank(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.manifest import parse_version
    from manywheel.release.index.yank import yank

    version = parse_version(arguments.version)
    reader = option_reader(arguments)
    options = reader.read(YankOptions)
    site, project = _open_project(reader)
    return print_result("release", arguments, site, yank(site, project, version, options))


def _prune(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.prune import prune

    reader = option_reader(arguments)
    site, project = _open_project(reader)
    return print_result("release", arguments, site, prune(site, project, reader.read(PruneOptions)))


def _rebuild(arguments: argparse.Namespace) -> int:
    from manywheel.release.index.rebuild import rebuild

    reader = option_reader(arguments)
    index = reader.read(IndexOptions)
    site = open_site(index, reader.config)
    project = index.project and site.project(index.project)
    with meter(arguments.quiet) as progress:
        plan = rebuild(site, project, reader.read(IndexChange), reader.catalog, progress)
    return print_result("release", arguments, site, plan)


def _open_project(reader: OptionReader) -> tuple[Site, str]:
    """Open the index, and return it with the name of the project to change in it."""
    index = reader.read(IndexOptions)
    site = open_site(index, reader.config)
    project = site.project(index.project)
    site.require_index_of(project)
    return site, project


def _add_cut_arguments(parser: argparse.ArgumentParser) -> None:
    """Add cut's flags. They are not in an OptionTable, because cut reads the base commit's config."""
    add = parser.add_argument
    add("series", metavar="X.Y", help="the release series, such as 2.14")
    summary = "the commit to cut from, whose config is used; default: the config's release.base, else HEAD"
    add("--base", default="", metavar="REF", help=summary)
    add("--next", metavar="X.Y", help="the series that main moves on to; default: the next minor one")
    summary = "the git remote; default: the config's release.remote, else origin"
    add("--remote", default="", metavar="NAME", help=summary)
    add("--resolve", action="store_true", help="pin images by digest, and requirements to exact versions")
    add("--dry-run", action="store_true", help="print the full diff, and change nothing")
    add("--push", action="store_true", help="push the branches; if one is rejected, none is pushed")


def _cut(arguments: argparse.Namespace) -> int:
    from manywheel.release.cut import CutOptions, cut
    from manywheel.release.cut.plan import Series

    options = CutOptions(
        Series.parse(arguments.series),
        next=None if arguments.next is None else Series.parse(arguments.next),
        base=arguments.base,
        remote=arguments.remote,
        config=option_reader(arguments).named_config,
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
        return (
            f"The cut is not on {plan.remote}, as of the last fetch. To send it, run this again with --push."
        )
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
    return f"({count(len(branch.changes), 'file')})" if branch.message else ""
