"""What a preflight saw, for people and for `--json`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from manywheel.findings import Finding
from manywheel.preflight.child import Observation
from manywheel.preflight.origins import LoadedLibrary


@dataclass(frozen=True)
class PreflightReport:
    input: Path
    exit_code: int
    findings: tuple[Finding, ...]
    python: str = ""
    imports: tuple[Observation, ...] = ()
    libraries: tuple[LoadedLibrary, ...] = ()

    def to_json(self) -> dict[str, object]:
        return {
            "input": str(self.input),
            "exit_code": self.exit_code,
            "python": self.python or None,
            "imports": [
                {"module": run.module, "passed": run.passed, "seconds": round(run.seconds, 3)}
                for run in self.imports
            ],
            "libraries": [
                {
                    "name": library.name,
                    "path": library.shown_path,
                    "origin": library.origin,
                    "distribution": library.distribution or None,
                    "wanted_by": library.wanted_by or None,
                }
                for library in self.libraries
            ],
            "findings": [finding.to_json() for finding in self.findings],
        }
