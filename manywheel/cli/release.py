"""`manywheel release`: each sub-command sets `run_release`."""

from __future__ import annotations

import argparse

from manywheel.cli import release_cut, release_index

_EXAMPLES = {
    "cut": ("2.14 --dry-run", "2.14 --push"),
    "promote": ("2.14.0 --to s3://bucket/whl",),
    "yank": ('2.14.0 --reason "wrong results on sm_90"',),
    "prune": ("--keep-days 30 --dry-run",),
}


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="release_command", metavar="COMMAND", required=True)
    release_cut.add_command(commands)
    release_index.add_commands(commands)
    for name, command in commands.choices.items():
        _accept_json(command)
        command.formatter_class = parser.formatter_class
        command.epilog = _examples(name)
    parser.epilog = _examples(*_EXAMPLES)


def run(arguments: argparse.Namespace) -> int:
    exit_code: int = arguments.run_release(arguments)
    return exit_code


def _examples(*names: str) -> str:
    lines = (f"  manywheel release {name} {rest}\n" for name in names for rest in _EXAMPLES[name])
    return "".join(["examples:\n", *lines])


def _accept_json(command: argparse.ArgumentParser) -> None:
    """A default here would overwrite a `--json` that stands before the sub-command."""
    summary = "print one JSON document instead"
    command.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=summary)
