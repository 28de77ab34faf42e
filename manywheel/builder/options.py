"""What the caller may ask of a build, and what comes of one."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from manywheel.findings import Finding
from manywheel.matrix.stamp import Stamp
from manywheel.options.build import BuildSettings


@dataclass(frozen=True)
class BuildOptions(BuildSettings):
    stamp: Stamp = field(default_factory=Stamp)
    version: str | None = None  # as typed, if the caller chose it and no ref did


@dataclass(frozen=True)
class BuildReport:
    build: str
    wheel: Path
    python: str
    toolkit: str
    torch: str
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, object]:
        return {**vars(self), "wheel": str(self.wheel), "findings": [f.to_json() for f in self.findings]}
