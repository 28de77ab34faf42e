"""`manywheel pick`: print the command that installs the wheel which fits an environment."""

from __future__ import annotations

import argparse

from manywheel.cli import output
from manywheel.cli.arguments import add_options
from manywheel.errors import InputError
from manywheel.options.kinds import BadValue, requirement
from manywheel.options.merge import merge
from manywheel.options.pick import PickOptions

_EXAMPLES = """\
examples:
  manywheel pick saxpy --from https://wheels.example/whl
  manywheel pick 'saxpy<2' --from https://wheels.example/whl --python .venv/bin/python --gpu 9.0
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = _EXAMPLES
    parser.add_argument("name", metavar="NAME", help="the project, with extras or versions if you like")
    add_options(parser, PickOptions)


def run(arguments: argparse.Namespace) -> int:
    """Print the command alone on stdout, so that a shell can run it."""
    from packaging.requirements import Requirement

    from manywheel.release.pick import UserMachine, pick

    options = merge(PickOptions, flags=vars(arguments)).as_options(PickOptions)
    try:
        wanted = Requirement(requirement(arguments.name))
    except BadValue as problem:
        raise InputError.of("usage", str(problem)) from None
    environment = UserMachine.find(options)
    offer, index, command, findings = pick(wanted, environment, options)
    if arguments.json:
        output.print_json(
            "pick",
            0,
            install=command,
            file=offer.file.name,
            version=str(offer.file.version),
            variant=offer.place.variant,
            index=index,
            python=environment.python.version,
            torch=environment.torch and environment.torch.version,
            gpus=environment.gpus,
            findings=[finding.to_json() for finding in findings],
        )
    else:
        print(command)  # `output.say` would escape some characters
    output.print_findings(findings)
    return 0
