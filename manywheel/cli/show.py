"""`manywheel show`: print a wheel's tree of libraries, its platform tag, and what decides that tag."""

from __future__ import annotations

import argparse
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_and_build_flags, add_options, option_reader
from manywheel.options.repair import SHOW_OPTIONS, RepairOptions

if TYPE_CHECKING:
    from manywheel.deps.layout import Binary
    from manywheel.deps.resolve import Dependency, Graph
    from manywheel.show import ShowReport

_EXAMPLES = """\
examples:
  manywheel show dist/*.whl
  manywheel show dist/*.whl --exclude libcuda_helper.so --json
"""
_DEEPEST = 12  # dependencies below this depth are drawn as a tree of their own
_REASONS_SHOWN = 10
_MEANINGS = {
    "driver": "the user's GPU driver",
    "interpreter": "Python itself",
    "excluded": "left to the user's machine",
    "missing": "not in the wheel, and not on this machine",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.epilog = _EXAMPLES
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL", help="the wheels to describe")
    add_options(parser, RepairOptions, only=SHOW_OPTIONS)
    add_config_and_build_flags(parser)
    # Ignore the config's prune_archs: it changes no library or tag, and it fails without a GPU list.
    parser.set_defaults(prune_archs=False)


def run(arguments: argparse.Namespace) -> int:
    """Describe each wheel, and return the exit code."""
    from manywheel.show import show_wheels
    from manywheel.threads import share_one_heap

    share_one_heap()
    options = option_reader(arguments).repair()
    reports = []
    with output.meter(arguments.quiet) as progress:
        for report in show_wheels(arguments.wheels, options, progress):
            reports.append(report)
            if report.exit_code:
                output.print_findings(report.findings, report.input.name)
            elif not arguments.json:
                _print_report(report, arguments.verbose)
    exit_code = output.worst(report.exit_code for report in reports)
    if arguments.json:
        output.print_json("show", exit_code, findings=[], wheels=[report.to_json() for report in reports])
    return exit_code


def _print_report(report: ShowReport, verbose: bool) -> None:
    output.say(str(report.input))
    if report.graph is not None:
        tree = list(_tree_lines(report.graph))
        legend = ["", "(*) Its own dependencies are listed elsewhere."] * any(
            line.endswith("(*)") for line in tree
        )
        for line in (*tree, *legend, "", *_tag_lines(report, verbose)):
            output.say(line)
    elif report.platform_tags or all(finding.code == "pure-wheel" for finding in report.findings):
        output.say("It has no binaries, so it needs no libraries and no platform tag.")
        return
    else:
        output.say("It has no binary that can be read. Repair would refuse it, for the errors below.")
    shown = [finding for finding in report.findings if verbose or finding.severity != "note"]
    output.print_findings(shown, report.input.name)


def _tree_lines(graph: Graph) -> Iterator[str]:
    """Draw one tree for each binary that no other one loads.

    Each library is expanded once, and marked (*) wherever else it appears.
    """
    roots = deque(binary for binary, requester in graph.lineage.requesters.items() if requester is None)

    def below(binary: Binary, indent: str, depth: int) -> Iterator[str]:
        dependencies = {dependency.name: dependency for dependency in graph.by_requester[binary]}.values()
        system = [dependency.name for dependency in dependencies if dependency.origin.value == "system"]
        others = [dependency for dependency in dependencies if dependency.origin.value != "system"]
        for position, dependency in enumerate(others, start=1):
            is_last = position == len(others) and not system
            line = f"{indent}{'`--' if is_last else '|--'} {dependency.name}  {_origin_text(dependency)}"
            target = dependency.target
            if not (target and graph.by_requester.get(target)):
                yield line
            elif graph.lineage.requesters[target] is binary and depth < _DEEPEST:
                yield line
                yield from below(target, indent + ("    " if is_last else "|   "), depth + 1)
            else:
                yield f"{line} (*)"
                roots.extendleft([target] if graph.lineage.requesters[target] is binary else [])
        if system:
            yield f"{indent}`-- {', '.join(system)}  [system]"

    while roots:
        root = roots.popleft()
        yield ""
        yield root.name + ("" if graph.by_requester[root] else "  (needs no library)")
        yield from below(root, "", 1)


def _origin_text(dependency: Dependency) -> str:
    origin, provider, target = dependency.origin.value, dependency.provider, dependency.target
    if provider:
        version = provider.installed.version if provider.installed else "(not installed here)"
        return f"[provider] {provider.distribution} {version}, in {provider.folder}"
    if target is None:
        return f"[{origin}] {_MEANINGS[origin]}"
    return f"[{origin}] {target.name}" + (", which repair bundles" if origin == "host" else "")


def _tag_lines(report: ShowReport, verbose: bool) -> Iterator[str]:
    assert report.verdict
    best, reasons = report.verdict.policy, report.verdict.reasons
    if report.tag:
        others = [tag for tag in report.platform_tags if tag != report.tag]
        yield f"Repair would tag it {report.tag}" + (f" (and {', '.join(others)})." if others else ".")
        if best and best.tag not in report.platform_tags:
            yield f"Its binaries would allow {best.tag}."
    elif best:
        bound = "" if report.verdict.is_certain else " at best, depending on the missing libraries"
        yield f"Repair would refuse it, for the errors below. Its binaries would allow {best.tag}{bound}."
    else:
        yield "Repair would refuse it, for the errors below. It satisfies no platform tag."
    errors = {finding.code for finding in report.findings if finding.severity == "error"}
    if not reasons or errors & {violation.code for violation in reasons}:  # then the errors give the reasons
        return
    yield f"It cannot be {reasons[0].policy.tag}{' or older' if best else ''}, because:"
    shown = reasons if verbose else reasons[:_REASONS_SHOWN]
    for violation in shown:
        yield f"  {violation.binary.name} {violation.cause}"
    if len(reasons) > len(shown):
        yield f"  and {len(reasons) - len(shown)} more; -v lists them all"
