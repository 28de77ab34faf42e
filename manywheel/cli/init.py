"""`manywheel init`: write a project's first config."""

from __future__ import annotations

import argparse
import platform
import sys

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, option_reader
from manywheel.errors import FaultError
from manywheel.text import count, write_whole

_EXAMPLES = """\
examples:
  manywheel init
  manywheel init --source python --dry-run
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("--source", default=".", metavar="DIR", help="the project's folder, if it is not this one")
    add("--project", metavar="NAME", help="the distribution's name; default: read from the project's files")
    add("--force", action="store_true", help="replace the config if there is one already")
    add("--dry-run", action="store_true", help="print the config, and write nothing")
    add_config_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write the config and its schema, and suggest the next commands."""
    from manywheel import config, matrix
    from manywheel.builder.init import SCHEMA_FILE, starter_config
    from manywheel.config import schema

    path = option_reader(arguments).config_path
    if path.exists() and not (arguments.force or arguments.dry_run):
        fix = "edit it, or replace it with --force"
        raise FaultError.of("config-exists", "this config exists already", file=str(path), fix=fix)
    text, comments = starter_config(arguments.source, arguments.project)
    if not arguments.dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole({path.with_name(SCHEMA_FILE): schema.dumps(), path: text})
    if arguments.json:
        output.print_json("init", 0, path=str(path), written=not arguments.dry_run, config=text)
    elif arguments.dry_run:
        print(text, end="")
    else:
        builds = matrix.plan(config.load(path)).builds
        here = (platform.machine(), f"{sys.version_info.major}.{sys.version_info.minor}")
        fitting = [b for b in reversed(builds) for python in b.serves if (b.lane.arch, python) == here]
        # The CPU is the quickest to try. After it, the newest toolkit is the likeliest to be available.
        order = ("cpu", "cuda")
        first = next(
            (b for name in order for b in fitting if b.lane.accelerator.name == name), [*fitting, *builds][0]
        )
        output.say(f"wrote {path}, which gives {count(len(builds), 'wheel')}")
        output.say(f"It has {count(comments, 'comment')} worth a look. Next:")
        steps = {
            f"run {first.name}": "build and test one wheel",
            f"run {first.name} --image none": "the same, without a container",
            "workflows": "write the GitHub workflows",
        }
        for command, effect in steps.items():
            output.say(f"  manywheel {command:{max(map(len, steps))}}  # {effect}")
    return 0
