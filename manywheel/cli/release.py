"""`manywheel release`: each sub-command sets `run_release`."""

from __future__ import annotations

import argparse

from manywheel.cli import release_cut, release_index


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="release_command", metavar="COMMAND", required=True)
    release_cut.add_command(commands)
    release_index.add_commands(commands)
    for command in commands.choices.values():
        _accept_json(command)


def run(arguments: argparse.Namespace) -> int:
    exit_code: int = arguments.run_release(arguments)
    return exit_code


def _accept_json(command: argparse.ArgumentParser) -> None:
    """A default here would overwrite a `--json` that stands before the sub-command."""
    own = next((action for action in command._actions if action.dest == "json"), None)
    action = own or command.add_argument(
        "--json", action="store_true", help="print one JSON document instead"
    )
    action.default = argparse.SUPPRESS
