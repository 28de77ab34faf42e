"""Findings: the errors, warnings and notes that every command reports."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing, about a wheel or a project.

    `code` is a stable name for programs to compare. `cause` is printed after `file`, so it may begin with a
    verb. `fix` tells the user what to do.
    """

    code: str
    severity: Severity
    cause: str
    file: str = ""
    fix: str = ""

    def to_json(self) -> dict[str, object]:
        """Return the finding as it appears in `--json` output."""
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}" if self.file else self.cause


def error(code: str, cause: str, *, file: str = "", fix: str = "") -> Finding:
    """Create a finding for a problem that will affect the wheel's users, or that stops the command."""
    return Finding(code, "error", cause, file, fix)


def warning(code: str, cause: str, *, file: str = "", fix: str = "") -> Finding:
    """Create a finding that deserves a maintainer's attention, but does not fail the command."""
    return Finding(code, "warning", cause, file, fix)


def note(code: str, cause: str, *, file: str = "", fix: str = "") -> Finding:
    """Create a finding that is for information only."""
    return Finding(code, "note", cause, file, fix)


def has_errors(findings: Iterable[Finding]) -> bool:
    """Return whether any of the findings is an error."""
    return any(finding.severity == "error" for finding in findings)
