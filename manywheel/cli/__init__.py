"""The command line: arguments, output and exit codes. Nothing outside this package prints.

Each command is a module with `configure(parser)` and `run(arguments) -> int`. Only the module of the
command that was called is imported, and it imports its job inside `run`, so that `--help` is quick.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from manywheel import __version__, limits
from manywheel.cli import output, signals
from manywheel.errors import FaultError, InputError, ManywheelError
from manywheel.findings import Finding, error
from manywheel.text import masked

COMMANDS = {
    "repair": "write a wheel that loads with no environment set up",
    "check": "say what will break for users, without running or changing anything",
    "preflight": "install a wheel, import it with nothing set, and say where each library came from",
    "libs": "print a runtime's canonical library list",
    "init": "write a starter ci/manywheel.yml for the project in this folder",
    "matrix": "list the builds in ci/manywheel.yml, and the combinations that were dropped",
    "env": "print a build's environment as shell export lines",
    "build": "build one wheel of the matrix into dist/",
    "workflows": "write .github/workflows/, or report drift",
    "publish": "add wheels to a static index",
    "release": "cut a release branch; promote, yank or prune published wheels",
    "status": "say which jobs are failing, since which commit, and which variants have stopped publishing",
    "ci": "the steps that only the generated workflows need",
}
_EXAMPLES = """\
examples:
  manywheel repair dist/*.whl --preflight
  manywheel check wheelhouse/*.whl --json
  manywheel init && manywheel workflows

Options go after the command. See `manywheel COMMAND --help`.
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError.of("usage", masked(message), fix=f"see `{self.prog} --help`")


def build_parser(command: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="manywheel",
        description="Proven Linux wheels for CPU, CUDA, ROCm, XPU and TPU.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"manywheel {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=summary,
            description=output.sentence(summary),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name == command:
            module = importlib.import_module(f"manywheel.cli.{name}")
            module.configure(subparser)
            subparser.add_argument("--json", action="store_true", help=output.JSON_HELP)
            _add_common_flags(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _add_common_flags(parser: argparse.ArgumentParser, is_nested: bool = False) -> None:
    """They work on either side of a sub-command, whose own defaults must not replace what came before it."""
    switch: dict[str, Any] = {"action": "store_true", "default": argparse.SUPPRESS if is_nested else False}
    add = parser.add_argument
    add("-q", "--quiet", **switch, help="show no progress and no notes")
    add("-v", "--verbose", **switch, help="fold no list, and show the helper programs that are run")
    summary = f"raise a limit on input; also {limits.VARIABLE}"
    add(
        "--limit",
        dest="nested_limit" if is_nested else "limit",
        action="append",
        metavar="NAME=VALUE",
        help=summary,
    )
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for nested in dict.fromkeys(action.choices.values()):
                _add_common_flags(nested, is_nested=True)


def _limits(arguments: argparse.Namespace) -> dict[str, int]:
    flags = [*(arguments.limit or ()), *(getattr(arguments, "nested_limit", None) or ())]
    return limits.parse([os.environ.get(limits.VARIABLE, ""), *flags])


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    command = next((word for word in words if not word.startswith("-")), None)
    output.tolerate_any_encoding()
    signals.unwind_on_signals()
    # Threads that inflate need the GIL only for moments, and by default wait 5 ms for each.
    sys.setswitchinterval(0.0002)
    gc.set_threshold(50_000)  # a wheel's facts are many small objects, which all live to the end
    atexit.register(gc.freeze)  # and need no last collection
    try:
        arguments = build_parser(command).parse_args(words)
        with limits.changed(_limits(arguments)), output.verbosity(arguments.quiet, arguments.verbose):
            exit_code: int = arguments.run(arguments)
        print(end="", flush=True)  # stdout may be closed, and then it is None
        return exit_code
    except KeyboardInterrupt:
        print("manywheel: interrupted", file=sys.stderr)
        _print_failure_as_json(words, command, 130, [error("interrupted", "stopped by a signal")])
        return 130
    except BrokenPipeError:
        _abandon_stdout()
        return 141
    except OSError as problem:
        failure: ManywheelError = FaultError.from_os_error(problem)
    except ManywheelError as problem:
        failure = problem
    _print_failure_as_json(words, command, failure.exit_code, failure.findings)
    output.print_findings(failure.findings)
    return failure.exit_code


def _print_failure_as_json(
    words: list[str], command: str | None, code: int, found: Sequence[Finding]
) -> None:
    try:
        if {"--json", "--format=json"} & {*words} or ("--format", "json") in itertools.pairwise(words):
            output.print_json(command or "", code, findings=[finding.to_json() for finding in found])
        print(end="", flush=True)
    except OSError:  # stdout itself may be what failed
        _abandon_stdout()


def _abandon_stdout() -> None:
    """Or Python would try to flush it again on the way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
