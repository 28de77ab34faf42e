"""`manywheel workflows`: write the GitHub workflows, or check that they are up to date."""

from __future__ import annotations

import argparse

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, option_reader
from manywheel.errors import FaultError

_EXAMPLES = """\
examples:
  manywheel workflows
  manywheel workflows --check
"""
_DONE = {"current": "unchanged", "missing": "created", "stale": "updated", "leftover": "removed"}
_PLANNED = {
    "current": "unchanged",
    "missing": "would create",
    "stale": "would update",
    "leftover": "would remove",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    add_config_flag(parser)
    parser.add_argument(
        "--update-actions", action="store_true", help="pin each action to its newest version on GitHub"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--check",
        action="store_true",
        help="write nothing; if a file is out of date, show the diff and exit 1",
    )
    mode.add_argument("--dry-run", action="store_true", help="write nothing; list what would change")


def run(arguments: argparse.Namespace) -> int:
    """Write the workflows, or compare them with those in the repository."""
    from manywheel import workflows

    config = option_reader(arguments).required_config
    plan = workflows.plan(config, update_actions=arguments.update_actions)
    writes = not (arguments.check or arguments.dry_run)
    if writes:
        workflows.apply(plan)
    drift = plan.drift() if arguments.check else []
    findings = [*plan.findings, *drift]
    exit_code = FaultError.exit_code if drift else 0
    if arguments.json:
        output.print_json(
            "workflows",
            exit_code,
            written=writes,
            files=[change.to_json() for change in plan.changes],
            findings=[finding.to_json() for finding in findings],
        )
    elif drift:
        for change in plan.changes:
            for line in change.diff():
                output.say(line)
    else:
        verbs = _DONE if writes else _PLANNED
        output.print_table([(verbs[change.state], str(change.path)) for change in plan.changes])
    output.print_findings(findings)
    return exit_code
