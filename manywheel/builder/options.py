"""What the caller may ask of a build, and what comes of one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from manywheel.findings import Finding
from manywheel.matrix.stamp import Stamp


@dataclass(frozen=True)
class BuildOptions:
    stamp: Stamp = field(default_factory=Stamp)
    version: str | None = None  # as typed, if the caller chose it and no ref did
    outdir: Path = Path("dist")
    python: str | None = None
    no_isolation: bool = False
    requires: tuple[str, ...] = ()
    config_settings: Mapping[str, str | list[str]] = field(default_factory=dict)
    sccache: bool = True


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
