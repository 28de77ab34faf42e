"""One thing that is wrong, or worth knowing, about a wheel or a project."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    cause: str
    file: str = ""
    fix: str = ""

    def to_json(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}" if self.file else self.cause


def error(code: str, cause: str, *, file: str = "", fix: str = "") -> Finding:
    """Users will be hurt, or the work cannot go on."""
    return Finding(code, "error", cause, file, fix)


def warning(code: str, cause: str, *, file: str = "", fix: str = "") -> Finding:
    return Finding(code, "warning", cause, file, fix)


def note(code: str, cause: str, *, file: str = "", fix: str = "") -> Finding:
    return Finding(code, "note", cause, file, fix)


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
