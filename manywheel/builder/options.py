"""Hold the options of `manywheel build`, and its result."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from manywheel.findings import Finding
from manywheel.matrix.stamp import Stamp
from manywheel.options.build import BuildSettings


@dataclass(frozen=True)
class BuildOptions(BuildSettings):
    """The settings of one build, and the version that it is for."""

    stamp: Stamp = field(default_factory=Stamp)
    version: str | None = None  # as typed, if the caller chose it and no ref did


@dataclass(frozen=True)
class BuildReport:
    """The wheel that a build wrote, and the Python, toolkit and torch that it used."""

    build: str
    wheel: Path
    python: str
    toolkit: str
    torch: str
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, object]:
        """Return the fields of `manywheel build --json`."""
        return {**vars(self), "wheel": str(self.wheel), "findings": [f.to_json() for f in self.findings]}
