"""Report to GitHub Actions: annotations, the job summary and a step's outputs."""

from __future__ import annotations

import html
import os
import sys
from collections.abc import Iterable, Sequence

from manywheel.cli import output
from manywheel.findings import Finding

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
_ROWS_PER_CODE = 20  # a step's summary may hold 1 MiB


def report(name: str, verdict: str, findings: Iterable[Finding], table: Sequence[Sequence[str]]) -> None:
    """Write annotations and a job summary about one wheel or project. Do nothing outside GitHub Actions."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    groups = output.grouped(findings)
    # One annotation for each code, because GitHub shows only ten of each severity for a step.
    for group in groups:
        first = group[0]
        lines = [*str(first).split("\n"), *filter(None, [output.other_files(first)])]
        lines += [f"and {len(group) - 1} more of this kind"] if group[1:] else []
        message = "%0A".join(_data(line) for line in [*lines, *([f"fix: {first.fix}"] if first.fix else [])])
        title = _data(f"{first.code} in {name}").replace(":", "%3A").replace(",", "%2C")
        print(f"::{_COMMANDS[first.severity]} title={title}::{message}", file=sys.stderr)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        rows = [("Severity", "Code", "File", "Cause", "Fix")]
        for group in reversed(groups):
            rows += [
                (f.severity, f.code, f"{f.file}\n{output.other_files(f)}".strip(), f.cause, f.fix)
                for f in group[:_ROWS_PER_CODE]
            ]
            if more := len(group[_ROWS_PER_CODE:]):
                rows.append((group[0].severity, group[0].code, "", f"and {more} more of this kind", ""))
        with open(path, "a", encoding="utf-8", errors="backslashreplace") as summary:
            summary.write(f"<h3>{_cell(name)}: {_cell(verdict)}</h3>\n{_table(table)}{_table(rows)}\n")


def set_output(name: str, line: str) -> None:
    """Set one of the step's outputs, if this runs in GitHub Actions."""
    if path := os.environ.get("GITHUB_OUTPUT"):
        with open(path, "a", encoding="utf-8") as outputs:
            outputs.write(f"{name}={line}\n")


def _data(line: str) -> str:
    return output.escaped(line).replace("%", "%25")


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Return an HTML table with no blank line in it, so that GitHub reads none of its text as Markdown."""
    cells = (
        "".join(f"<t{'d' if at else 'h'}>{_cell(text)}</t{'d' if at else 'h'}>" for text in row)
        for at, row in enumerate(rows)
    )
    return "".join(["<table>\n", *(f"<tr>{row}</tr>\n" for row in cells), "</table>\n"]) if rows[1:] else ""


def _cell(text: str) -> str:
    return "<br>".join(html.escape(output.escaped(line)) for line in text.split("\n"))
