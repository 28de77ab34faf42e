"""What a repair did or would do, for people and for `--json`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from manywheel.findings import Finding
from manywheel.repair.plan import BinaryEdit, Plan


@dataclass(frozen=True)
class RepairReport:
    input: Path
    exit_code: int
    findings: tuple[Finding, ...]
    plan: Plan | None = None  # None if the wheel could not be repaired
    output: Path | None = None  # on a dry run, where it would go
    input_size: int | None = None
    size: int | None = None  # None unless it was written

    @property
    def edits(self) -> dict[str, BinaryEdit]:
        return {name: file.edit for name, file in self.plan.files.items() if file.edit} if self.plan else {}

    def to_json(self) -> dict[str, object]:
        plan = self.plan
        return {
            "input": str(self.input),
            "output": self.output and str(self.output),
            "exit_code": self.exit_code,
            "input_size": self.input_size,
            "size": self.size,
            "platforms": list(plan.name.platforms) if plan else [],
            "bundled": [asdict(library) for library in plan.bundled] if plan else [],
            "linked": [asdict(library) for library in plan.linked] if plan else [],
            "edited": [{"file": name, **_edit_json(edit)} for name, edit in self.edits.items()],
            "requirements": list(plan.requirements) if plan else [],
            "preloads": list(plan.preloads) if plan else [],
            "device_code": plan.trim.to_json() if plan and plan.trim else None,
            "findings": [finding.to_json() for finding in self.findings],
        }


def _edit_json(edit: BinaryEdit) -> dict[str, object]:
    return {**asdict(replace(edit, trim=None)), "trim": bool(edit.trim)}
