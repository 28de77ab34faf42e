"""The report as CSV whose text a spreadsheet leaves as text."""

from __future__ import annotations

import csv
import io
import re
import unicodedata

from manywheel.release.status.report import Report

COLUMNS = (
    "kind",
    "name",
    "state",
    "streak",
    "commit",
    "date",
    "pull_request",
    "title",
    "last_pass",
    "latest",
    "log",
    "version",
    "age_days",
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = r"[-=+@'#].*"  # a leading ' would be dropped, and # starts an error value
_NUMBER_OR_DATE = rf"(?=.*\d)(?:[-+\d\s.,:/%()$€£¥e]|[ap]m\b|{_MONTH}(?![a-z]))+"
_CONVERTED = re.compile(rf"{_FORMULA}|{_NUMBER_OR_DATE}|true|false", re.IGNORECASE | re.DOTALL)


def to_csv(report: Report) -> list[str]:
    """One line for each row. Text is always quoted, for programs that also split on `;`."""
    rows = [{"kind": "job", **row} for row in report.job_rows]
    rows += [{"kind": "variant", **row} for row in report.variant_rows]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([as_cell(row.get(column)) for column in COLUMNS] for row in rows)
    return [",".join(COLUMNS), *text.getvalue().splitlines()]


def as_cell(value: object) -> object:
    """Even in quotes, a spreadsheet runs `=1+1` and shows 3.10 as 3.1. An apostrophe stops it."""
    if not isinstance(value, str):
        return value
    line = " ".join(value.split())
    return f"'{line}" if _CONVERTED.fullmatch(unicodedata.normalize("NFKC", line)) else line
