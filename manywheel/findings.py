"""Findings: the errors, warnings and notes that every command reports."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")  # the most serious first


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing, about a wheel or a project.

    `code` is a stable name for programs to compare. `cause` is printed after `file`, so it may begin with a
    verb. `fix` tells the user what to do. If check finds one cause in several files, `also` has the `file`
    and `cause` of each further one.
    """

    code: str
    severity: Severity
    cause: str
    file: str = ""
    fix: str = ""
    also: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Finding:
        """Create a finding from the result of `to_json`."""
        also = tuple((other["file"], other["cause"]) for other in fields.get("also", ()))
        return cls(**{**fields, "also": also})

    def to_json(self) -> dict[str, object]:
        """Return the finding as it appears in `--json` output."""
        fields: dict[str, object] = {key: value for key, value in vars(self).items() if key != "also"}
        return fields | ({"also": [{"file": f, "cause": c} for f, c in self.also]} if self.also else {})

    def for_each_file(self) -> Iterator[Finding]:
        """Yield a finding of its own for this file, and for each one in `also`."""
        for file, cause in ((self.file, self.cause), *self.also):
            yield replace(self, file=file, cause=cause, also=())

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
