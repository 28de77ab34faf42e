"""Add a command's flags to its parser from a table of options, and read the options back."""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection
from typing import Any

from manywheel.cli.output import JSON_HELP
from manywheel.options.common import ConfigChoice
from manywheel.options.table import Option, OptionTable
from manywheel.pipeline.option_reader import OptionReader


def add_options(
    parser: argparse.ArgumentParser,
    table: type[OptionTable],
    only: Collection[str] | None = None,
    group: str | None = None,
) -> None:
    """Add a flag for each of a table's options, or `only` for those with these field names.

    `group` is a heading in --help to list them all under. argparse only collects each flag's text, and
    `options.merge` parses it.
    """
    declared = table.declared()
    if unknown := set(only or ()) - declared.keys():
        raise KeyError(f"{table.__name__} has no option {min(unknown)}")
    headings: dict[str | None, argparse._ActionsContainer] = {None: parser}
    for option in declared.values():
        if not option.flag or (only is not None and option.name not in only):
            continue
        heading = group or option.group
        if heading not in headings:
            headings[heading] = parser.add_argument_group(heading)
        value: dict[str, Any] = {} if option.kind.action == "store_true" else {"metavar": option.kind.metavar}
        headings[heading].add_argument(
            *filter(None, (option.short, option.flag)),
            dest=option.name,
            action=option.kind.action,
            default=None,
            help=_help(option),
            **value,
        )


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    """Add --config."""
    add_options(parser, ConfigChoice, only=["config"])


def add_config_and_build_flags(parser: argparse.ArgumentParser) -> None:
    """Add --config and --build."""
    add_options(parser, ConfigChoice)


def option_reader(arguments: argparse.Namespace) -> OptionReader:
    """Return the reader that merges these parsed flags with the environment and the config."""
    return OptionReader(vars(arguments), os.environ)


def _help(option: Option) -> str:
    """Return the option's help, followed by the sources of its default in order of precedence."""
    fallbacks = [f"${option.variable}"] if option.variable else []
    if option.inherits and not option.key:  # otherwise nothing suggests that the config sets it
        fallbacks += [f"the config's {key}" for key in reversed(option.inherits)]
    fallbacks += filter(None, [option.shown_default])
    text = f"{option.help}; default: {', else '.join(fallbacks)}" if fallbacks else option.help
    return text.replace("%", "%%")


def add_nested_json_flag(parser: argparse.ArgumentParser) -> None:
    """Add --json to a sub-command. A default would overwrite a --json that comes before the sub-command."""
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=JSON_HELP)
