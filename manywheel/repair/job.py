"""Repair wheels one after another: scan, plan, write. A wheel that fails does not stop the others."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from manywheel.errors import FaultError, InputError, report_each
from manywheel.findings import Finding, has_errors
from manywheel.options.repair import RepairOptions
from manywheel.progress import SILENT, Progress
from manywheel.repair.edit import windows_of
from manywheel.repair.plan import BinaryEdit, RepairPlan
from manywheel.repair.planner import plan_repair
from manywheel.repair.write import WheelBuilder
from manywheel.threads import usable_cores
from manywheel.wheel.scan import take_inventory
from manywheel.wheel.zip.reader import ZipReader


@dataclass(frozen=True)
class RepairReport:
    """What the repair of one wheel did or, on a dry run, would do."""

    input: Path
    exit_code: int
    findings: tuple[Finding, ...]
    plan: RepairPlan | None = None  # None if the wheel could not be repaired
    output: Path | None = None  # on a dry run, where it would go
    input_size: int | None = None
    size: int | None = None  # None unless it was written

    @property
    def edits(self) -> dict[str, BinaryEdit]:
        """The edit of each binary that changes, by its name in the wheel."""
        return {name: file.edit for name, file in self.plan.files.items() if file.edit} if self.plan else {}

    def to_json(self) -> dict[str, object]:
        """Return this wheel's object in `--json`."""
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
            "edited": [
                {"file": name, **asdict(replace(edit, trim=None)), "trim": bool(edit.trim)}
                for name, edit in self.edits.items()
            ],
            "requirements": list(plan.requirements) if plan else [],
            "preloads": list(plan.preloads) if plan else [],
            "device_code": plan.trim.to_json() if plan and plan.trim else None,
            "findings": [finding.to_json() for finding in self.findings],
        }


def repair_wheels(
    wheels: Sequence[Path], options: RepairOptions, progress: Progress = SILENT
) -> Iterator[RepairReport]:
    """Repair each wheel into `options.wheel_dir`, and yield its report as soon as it is done."""
    made_from: dict[Path, Path] = {}
    return report_each(
        wheels,
        lambda wheel: _repair(wheel, wheels, made_from, options, progress),
        lambda wheel, problem: RepairReport(wheel, problem.exit_code, problem.findings),
        progress,
    )


def scan_and_plan(reader: ZipReader, options: RepairOptions, progress: Progress) -> RepairPlan:
    """Read a wheel once, and plan its repair."""
    inventory = take_inventory(reader, options.jobs or usable_cores(), progress, symbols="all")
    progress.stage("planning", 0)
    return plan_repair(inventory, options, functools.partial(windows_of, reader))


def _repair(
    wheel: Path,
    inputs: Sequence[Path],
    made_from: dict[Path, Path],
    options: RepairOptions,
    progress: Progress,
) -> RepairReport:
    with ZipReader(wheel) as reader:
        plan = scan_and_plan(reader, options, progress)
        if has_errors(plan.findings):
            is_usage = any(finding.code == "usage" for finding in plan.findings)
            raise (InputError if is_usage else FaultError)(*plan.findings)
        output = options.wheel_dir / str(plan.name)
        if output in made_from:
            cause = f"would be written as {output.name}, replacing the result of {made_from[output]}"
            fix = "repair them separately, each with its own --local-version or -w"
            raise FaultError.of("name-clash", cause, fix=fix)
        size = None
        if not options.dry_run:
            builder = WheelBuilder(reader, plan, options, options.jobs or usable_cores(), progress)
            size = builder.write(inputs).stat().st_size
        made_from[output] = wheel
        return RepairReport(wheel, 0, plan.findings, plan, output, reader.size, size)
