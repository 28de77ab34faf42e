"""`manywheel catalog update`: learn from the indexes which builds of torch exist."""

from __future__ import annotations

import argparse
import os

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, add_nested_json_flag, add_options, option_reader
from manywheel.options.build import CatalogOptions
from manywheel.options.merge import merge
from manywheel.text import count

_EXAMPLES = """\
examples:
  manywheel catalog update
  manywheel catalog update --dry-run
"""
_UPDATE = "read the indexes, and record beside the config which torch versions, variants and Pythons exist"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the sub-command and its arguments."""
    parser.epilog = _EXAMPLES
    commands = parser.add_subparsers(dest="catalog_command", metavar="COMMAND", required=True)
    update = commands.add_parser(
        "update",
        help=_UPDATE,
        description=output.sentence(_UPDATE),
        epilog=_EXAMPLES,
        formatter_class=parser.formatter_class,
    )
    add_options(update, CatalogOptions)
    add_config_flag(update)
    add_nested_json_flag(update)


def run(arguments: argparse.Namespace) -> int:
    """Update the catalog file, and print the builds that this adds or drops."""
    from manywheel.catalog.torch_releases import released
    from manywheel.pipeline.catalog_update import update

    options = merge(CatalogOptions, environment=os.environ, flags=vars(arguments)).as_options(CatalogOptions)
    with output.meter(quiet=arguments.quiet) as progress:
        done = update(option_reader(arguments).config_path, options, progress)
    newest, is_written = released(done.releases)[-1], done.is_changed and not options.dry_run
    if arguments.json:
        output.print_json(
            "catalog",
            0,
            path=str(done.path),
            changed=done.is_changed,
            written=is_written,
            newest=newest,
            new_releases=done.new_releases,
            added=done.added,
            dropped=[{"name": name, "reason": reason} for name, reason in done.dropped.items()],
            findings=[finding.to_json() for finding in done.findings],
        )
    else:
        state = "wrote" if is_written else "would write" if done.is_changed else "unchanged:"
        news = f" (new since the last update: {', '.join(done.new_releases)})" if done.new_releases else ""
        output.say(f"{state} {done.path}; the newest torch is {newest}{news}")
        rows = [
            *(("added", name, "") for name in done.added),
            *(("dropped", *row) for row in done.dropped.items()),
        ]
        output.print_table(rows, indent="  ")
        output.say(f"{count(len(done.added), 'build')} added, {len(done.dropped)} dropped")
        if is_written:
            output.say("Run `manywheel workflows`, and commit the result together with that file.")
    output.print_findings(done.findings)
    return 0
