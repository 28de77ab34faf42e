"""The command line: arguments, output and exit codes. Nothing outside this package prints.

Each command is a module with `configure(parser)` and `run(arguments) -> int`. To keep `--help` fast, only the
called command's module is imported, and it imports the code that does the work inside `run`.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import itertools
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from manywheel import __version__, limits
from manywheel.cli import output
from manywheel.errors import FaultError, InputError, ManywheelError
from manywheel.findings import Finding, error
from manywheel.progress import INTERRUPTED
from manywheel.text import masked

COMMANDS = {
    "run": "build, repair, check and test the wheels of ci/manywheel.yml on this machine, into wheelhouse/",
    "repair": "bundle the libraries that a wheel needs, and give it a manylinux or musllinux tag",
    "check": "report what will break for a wheel's users, without running or changing it",
    "show": "print a wheel's libraries with their origins, and the platform tag that repair would give it",
    "preflight": "install a wheel in a clean environment, import it, and show where each library came from",
    "libs": "list the libraries of a GPU runtime, such as CUDA or ROCm",
    "init": "write a first ci/manywheel.yml for the project in this folder",
    "matrix": "list the builds in ci/manywheel.yml, and the combinations that were dropped",
    "catalog": "learn from the indexes which builds of torch exist, and record that beside the config",
    "env": "print a build's environment variables as shell export lines",
    "build": "build one wheel of the matrix, or the sdist, into dist/",
    "workflows": "write the GitHub workflows for the matrix, or check that they are up to date",
    "publish": "add wheels and sdists to a static package index",
    "release": "cut a release branch; promote, yank or prune published wheels; or rebuild an index",
    "pick": "print the command that installs the wheel which fits an environment and its GPU",
    "status": "show which jobs are failing and since which commit, and which nightlies are out of date",
    "ci": "run one step of the generated workflows",
}
_EXAMPLES = """\
examples:
  manywheel init && manywheel run
  manywheel repair dist/*.whl --preflight
  manywheel check wheelhouse/*.whl --json
  manywheel workflows

Options go after the command. See `manywheel COMMAND --help`.
"""
_SECONDS_TO_CLEAN_UP = 10
_VERBOSE_FLAGS = ("-v", "-vv", "-vvv", "--verbose")  # auditwheel takes these before its command


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    command = next((word for word in words if not word.startswith("-")), None)
    _replace_closed_stderr()
    output.escape_unencodable_output()
    output.printed_findings.clear()
    _stop_cleanly_on_signals()
    # The threads that decompress need the GIL only briefly, and by default would wait 5 ms each time.
    sys.setswitchinterval(0.0002)
    gc.set_threshold(500_000)  # reading a wheel makes many small objects that live until exit
    atexit.register(gc.freeze)  # skip the final collection of those objects
    try:
        if words[1:2] == [command] and words[0] in _VERBOSE_FLAGS:
            words[:2] = words[1], "--verbose"
        arguments = build_parser(command).parse_args(words)
        with limits.changed(_limits(arguments)), output.verbosity(arguments.quiet, arguments.verbose):
            exit_code: int = arguments.run(arguments)
        print(end="", flush=True)  # unlike sys.stdout.flush(), this works if stdout is closed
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


def main_for_parent(report: str, argv: Sequence[str]) -> int:
    """Run one command for another manywheel process, and write its findings to a file for that process."""
    import json

    exit_code = main(argv)
    with open(report, "w", encoding="utf-8") as file:
        json.dump([finding.to_json() for finding in output.printed_findings], file)
    return exit_code


def build_parser(command: str | None) -> argparse.ArgumentParser:
    """Return a parser that lists every command, but has arguments only for `command`."""
    parser = _Parser(
        prog="manywheel",
        description="Build, repair, test and publish Linux wheels for CPU, CUDA, ROCm, XPU and TPU.",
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


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in the arguments as a finding, so that --json can show it too."""

    def error(self, message: str) -> NoReturn:
        raise InputError.of("usage", masked(message), fix=f"see `{self.prog} --help`")


def _add_common_flags(parser: argparse.ArgumentParser, is_nested: bool = False) -> None:
    """Add -q, -v and --limit, which may come before or after a sub-command such as `release cut`.

    The sub-command's copies have no defaults, because a default would overwrite a flag given before it.
    """
    switch: dict[str, Any] = {"action": "store_true", "default": argparse.SUPPRESS if is_nested else False}
    add = parser.add_argument
    add("-q", "--quiet", **switch, help="hide progress and notes")
    add("-v", "--verbose", **switch, help="show long lists in full, and each program that is run")
    summary = f"raise a limit on the size of the input; ${limits.VARIABLE} does the same"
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


def _stop_cleanly_on_signals() -> None:
    """Turn Ctrl-C, a cancelled CI job and a closed terminal into KeyboardInterrupt.

    Temporary files and child processes are then cleaned up. A second signal would abort that clean-up, so it
    is ignored unless the clean-up seems stuck.
    """
    ignore_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal ignore_until
        if time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            INTERRUPTED.set()
            raise KeyboardInterrupt

    INTERRUPTED.clear()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # leave it ignored, as under nohup
            signal.signal(number, interrupt)


def _print_failure_as_json(
    words: list[str], command: str | None, code: int, found: Sequence[Finding]
) -> None:
    try:
        if {"--json", "--format=json"} & {*words} or ("--format", "json") in itertools.pairwise(words):
            output.print_json(command or "", code, findings=[finding.to_json() for finding in found])
        print(end="", flush=True)
    except OSError:  # stdout itself may be what failed
        _abandon_stdout()


def _replace_closed_stderr() -> None:
    """Send a closed stderr to /dev/null. The next file to be opened would otherwise take its number."""
    if sys.stderr is None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.set_inheritable(2, True)
        sys.stderr = open(2, "w", encoding="utf-8")  # noqa: SIM115


def _abandon_stdout() -> None:
    """Point stdout at /dev/null, or Python would try to flush it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
