"""The result of checking one wheel. schema.json describes its form in `--json`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from manywheel.check.rules.gpu import GpuRow
from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors
from manywheel.wheel.scan import Identity
from manywheel.wheel.zip.directory import Member


@dataclass(frozen=True)
class Weight:
    """Where a wheel's bytes go, and how many a repair could save."""

    size: int
    unpacked_size: int
    largest: tuple[Member, ...]
    savings: dict[str, int]  # unpacked bytes, by the flag of `repair` that would save them

    def to_json(self) -> dict[str, object]:
        """Return the sizes as they appear in `--json`."""
        return {
            "size": self.size,
            "unpacked_size": self.unpacked_size,
            "largest": [
                {"file": m.name, "size": m.compressed_size, "unpacked_size": m.size} for m in self.largest
            ],
            "savings": self.savings,
        }


@dataclass(frozen=True)
class CheckReport:
    """The findings about one wheel, with its best tag, its GPU table and its size."""

    input: Path
    findings: tuple[Finding, ...]
    ignored: tuple[Finding, ...] = ()
    refused_with: int = 0  # the exit code, if the wheel could not be read
    identity: Identity | None = None
    binaries: int = 0
    best_tag: str | None = None
    gpus: tuple[GpuRow, ...] = ()
    weight: Weight | None = None
    needed: frozenset[str] = frozenset()  # every library name that `--exclude` could apply to

    @property
    def exit_code(self) -> int:
        """The exit code that this wheel alone would give."""
        return self.refused_with or (FaultError.exit_code if has_errors(self.findings) else 0)

    def to_json(self) -> dict[str, object]:
        """Return this wheel's object in `--json`."""
        return {
            "input": str(self.input),
            "exit_code": self.exit_code,
            "binaries": self.binaries,
            "best_tag": self.best_tag,
            "gpus": [row.to_json() for row in self.gpus],
            "weight": self.weight and self.weight.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
            "ignored": [finding.to_json() for finding in self.ignored],
        }
