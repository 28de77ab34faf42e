"""Print results, findings and progress. Results go to stdout; findings and progress go to stderr."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from manywheel.findings import SEVERITIES, Finding
from manywheel.progress import SILENT, Progress
from manywheel.text import first_few, masked, size_text

if TYPE_CHECKING:
    import rich.progress


JSON_FORMAT_VERSION = 1
JSON_HELP = "print one JSON document instead of text"
_FINDINGS_SHOWN_PER_CODE = 8
_SMALLEST_STAGE_WITH_BAR = 16_000_000  # in bytes; a smaller stage is over before a bar could be drawn
_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36"}
# Control characters, and the markers ##[ and :: that turn a line of a GitHub Actions log into a command.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|(?<=#)#(?=\[)")
_COMMAND_MARKER = re.compile(r"^(\s*):(?=:)")
printed_findings: list[Finding] = []  # all that this process has reported, for a parent that asks


class _Verbosity:
    quiet = False
    verbose = False


@contextlib.contextmanager
def verbosity(quiet: bool, verbose: bool) -> Iterator[None]:
    """Apply -q and -v to everything that is printed inside this block."""
    before = _Verbosity.quiet, _Verbosity.verbose
    _Verbosity.quiet, _Verbosity.verbose = quiet, verbose
    if verbose:
        from manywheel import process  # subprocess is slow to import

        process.observers.append(_show_command)
    try:
        yield
    finally:
        _Verbosity.quiet, _Verbosity.verbose = before
        if verbose:
            process.observers.remove(_show_command)


def _show_command(line: str) -> None:
    say(f"+ {masked(line)}", sys.stderr)


def escape_unencodable_output() -> None:
    """Print a backslash escape for a character that the terminal's encoding lacks, instead of failing."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def escaped(line: str) -> str:
    """Escape one line, so that a name from a wheel cannot control a terminal or a CI runner."""
    visible = _UNSAFE.sub(lambda match: f"\\x{ord(match[0]):02x}", line)
    return _COMMAND_MARKER.sub(r"\1\\x3a", visible)


def say(line: str = "", stream: TextIO | None = None) -> None:
    """Print one escaped line, by default to stdout."""
    print(escaped(line), file=stream or sys.stdout, flush=True)


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print rows in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(command: str, exit_code: int, **fields: object) -> None:
    """Print a command's --json document."""
    document = {"format_version": JSON_FORMAT_VERSION, "command": command, "exit_code": exit_code, **fields}
    # A GitHub Actions runner treats ##[ as a command anywhere in a line. JSON decodes the escape to a #.
    print(json.dumps(document, indent=2).replace("##[", "#\\u0023["))


def sentence(phrase: str) -> str:
    """Give a phrase a capital letter and a full stop."""
    return f"{phrase[0].upper()}{phrase[1:]}."


def worst(exit_codes: Iterable[int]) -> int:
    """Return the most serious exit code: bad input (2), then a fault (1), then not tested (3)."""
    return max(exit_codes, key=(0, 3, 1, 2).index)


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group findings by severity and code, with the errors last."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)):
        groups.setdefault((finding.severity, finding.code), []).append(finding)
    return list(groups.values())


def print_findings(
    findings: Iterable[Finding], default_file: str = "", *, errors_first: bool = False
) -> None:
    """Print findings, by default with the errors last, where a command's output ends.

    Long runs of one code are cut short. `default_file` is shown for a finding that names no file of its own.
    """
    findings = list(findings)
    printed_findings.extend(findings)
    groups = grouped(f for f in findings if f.severity != "note" or not _Verbosity.quiet)
    for group in (
        sorted(groups, key=lambda group: SEVERITIES.index(group[0].severity)) if errors_first else groups
    ):
        severity, code = group[0].severity, group[0].code
        # Each mistake in the arguments or the config needs its own correction, so all of them are shown.
        is_whole = _Verbosity.verbose or code.startswith(("config", "usage"))
        shown = group if is_whole else group[:_FINDINGS_SHOWN_PER_CODE]
        label = _coloured(f"{severity}[{code}]", _COLOURS[severity])
        for finding, following in zip(shown, [*shown[1:], None], strict=True):
            first, *rest = finding.cause.split("\n")
            first = ": ".join(filter(None, (finding.file or default_file, first)))
            print(f"{label} {escaped(first)}", file=sys.stderr)
            for line in rest:
                say(f"    {line}", sys.stderr)
            if finding.also and _Verbosity.verbose:
                for file, cause in finding.also:
                    say(f"    also {file}: {cause.splitlines()[0]}", sys.stderr)
            elif finding.also:
                say(f"    {other_files(finding)}", sys.stderr)
            if finding.fix and not (following and following.fix == finding.fix):
                say(f"    fix: {finding.fix}", sys.stderr)
        if len(group) > len(shown):
            say(f"    and {len(group) - len(shown)} more of this kind; -v lists them all", sys.stderr)


def other_files(finding: Finding) -> str:
    """Name the further files that a finding applies to, or return an empty string if there are none."""
    files = dict.fromkeys(file for file, _ in finding.also)
    return f"also in {first_few(files, 2)}" if files else ""


def _coloured(text: str, colour: str) -> str:
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return f"\x1b[{colour}m{text}\x1b[0m"
    return text


@contextlib.contextmanager
def meter(quiet: bool, *, named: bool = False) -> Iterator[Progress]:
    """Show progress on stderr: a live bar on a terminal, or one line for each stage in a log.

    With `named`, the bar too says what each stage works on.
    """
    is_live = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    progress = SILENT if quiet else _Bar(named) if is_live else _Lines()
    try:
        yield progress
    finally:
        progress.pause()


class _Lines(Progress):
    """Progress for a log."""

    _wheel = ""

    def start_wheel(self, name: str) -> None:
        self._wheel = name

    def stage(self, description: str, total_bytes: int | None = None) -> None:
        amount = f" {size_text(total_bytes)}" if total_bytes else ""
        say(f"{self._wheel}: {description}{amount}".removeprefix(": "), sys.stderr)


class _Bar(Progress):
    """Progress for a terminal."""

    _display: rich.progress.Progress | None = None
    _prefix = ""

    def __init__(self, named: bool) -> None:
        self._named = named

    def start_wheel(self, name: str) -> None:
        self._prefix = f"{name}: " if self._named else ""

    def stage(self, description: str, total_bytes: int | None = None) -> None:
        description = self._prefix + description
        if self._display:
            self._display.remove_task(self._task)
        elif total_bytes is not None and total_bytes < _SMALLEST_STAGE_WITH_BAR:
            return
        else:
            self._display = _start_display()
        self._task: rich.progress.TaskID = self._display.add_task(escaped(description), total=total_bytes)

    def advance(self, byte_count: int) -> None:
        if self._display:
            self._display.advance(self._task, byte_count)

    def pause(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None


def _start_display() -> rich.progress.Progress:
    from rich import console, progress  # slow to import

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
    )
    display.start()
    return display
