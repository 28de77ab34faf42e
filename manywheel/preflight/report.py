"""Hold the results of one wheel's preflight, and turn them into JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path

from manywheel.findings import Finding
from manywheel.preflight.imports import ImportResult
from manywheel.preflight.origins import LoadedLibrary
from manywheel.preflight.smoke import SmokeCheck
from manywheel.preflight.system import SystemInfo


@dataclass(frozen=True)
class PreflightReport:
    """What was imported, which libraries were loaded, and how the smoke checks went."""

    input: Path
    exit_code: int
    findings: tuple[Finding, ...]
    python: str = ""
    imports: tuple[ImportResult, ...] = ()
    libraries: tuple[LoadedLibrary, ...] = ()
    indexes: tuple[str, ...] = ()  # the extra indexes that preflight added
    smoke: tuple[SmokeCheck, ...] = ()
    system: SystemInfo | None = None
    is_about_devices: bool = False  # whether a bug report needs the GPUs and their driver

    def to_json(self) -> dict[str, object]:
        """Return this wheel's entry in the output of `--json`."""
        return {
            "input": str(self.input),
            "exit_code": self.exit_code,
            "python": self.python or None,
            "imports": [
                {
                    "module": run.module,
                    "passed": run.passed,
                    "seconds": round(run.seconds, 3),
                    "assumed": list(run.assumed),
                    "split_sites": run.split_sites,
                }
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
            "indexes": list(self.indexes),
            "smoke": [
                {
                    "script": check.script,
                    "name": check.name,
                    "status": check.status,
                    "detail": check.detail,
                    "seconds": round(check.seconds, 3),
                }
                for check in self.smoke
            ],
            "system": asdict(self.system) if self.system else None,
            "findings": [finding.to_json() for finding in self.findings],
        }
