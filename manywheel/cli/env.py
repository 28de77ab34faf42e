"""`manywheel env`: print a build's environment variables."""

from __future__ import annotations

import argparse
import os
import shlex
from typing import TYPE_CHECKING

from manywheel.cli import output
from manywheel.cli.arguments import add_config_flag, option_reader

if TYPE_CHECKING:
    from manywheel.config import Config
    from manywheel.matrix import Build
    from manywheel.matrix.stamp import Stamp

_EXAMPLES = """\
examples:
  eval "$(manywheel env py3.12-cu130-x86_64)"
  manywheel env py3.12-cu130-x86_64 --version v2.14.0-rc2
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    add_build_arguments(parser)


def add_build_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that choose a build and its version. `manywheel build` has them too."""
    parser.add_argument("build", metavar="BUILD", help="the name of a build, as `manywheel matrix` lists it")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--version",
        metavar="V",
        help="the wheel's version, or a tag such as v2.14.0-rc2; by default, a release drops its PTX",
    )
    source.add_argument("--ref", help="take the version from this branch or tag; default: $GITHUB_REF")
    add_config_flag(parser)


def chosen_build(name: str, arguments: argparse.Namespace, config: Config) -> tuple[Build, Stamp]:
    """Return the build of this name, and the version that the arguments give its wheel."""
    from manywheel import matrix
    from manywheel.matrix import stamp

    build = matrix.plan(config).build_named(name)
    return build, stamp.choose(config, arguments.version, arguments.ref, os.environ)


def run(arguments: argparse.Namespace) -> int:
    """Print the build's variables."""
    from manywheel.builder.workspace import variables_of

    build, stamp = chosen_build(arguments.build, arguments, option_reader(arguments).required_config)
    variables = variables_of(build, stamp)
    if arguments.json:
        output.print_json("env", 0, build=build.name, channel=stamp.channel, **vars(stamp), env=variables)
    else:
        # `output.say` would escape some characters, and a shell must get each value exactly.
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
    return 0
