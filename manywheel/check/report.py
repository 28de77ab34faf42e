"""What a check found, for people and for `--json`. schema.json describes the latter."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from manywheel.check.device import GpuRow
from manywheel.check.weight import Weight
from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors
from manywheel.inventory import Identity


@dataclass(frozen=True)
class CheckReport:
    input: Path
    findings: tuple[Finding, ...]
    ignored: tuple[Finding, ...] = ()
    refused_with: int = 0  # the exit code, if the wheel could not be read
    identity: Identity | None = None
    binaries: int = 0
    best_tag: str | None = None
    gpus: tuple[GpuRow, ...] = ()
    weight: Weight | None = None
    needed: frozenset[str] = frozenset()  # every library that its loads ask for

    @property
    def exit_code(self) -> int:
        return self.refused_with or (FaultError.exit_code if has_errors(self.findings) else 0)

    def to_json(self) -> dict[str, object]:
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
