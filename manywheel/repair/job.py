"""Repairing wheels one after another: read, plan, write. One bad wheel does not stop the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from manywheel.errors import FaultError, ManywheelError
from manywheel.options.repair import RepairOptions
from manywheel.progress import SILENT, Progress
from manywheel.repair.packing import windows_of
from manywheel.repair.planner import plan_repair
from manywheel.repair.report import RepairReport
from manywheel.repair.write import WheelBuilder
from manywheel.threads import usable_cores
from manywheel.wheel.scan import take_inventory
from manywheel.wheel.zip.reader import ZipReader


def repair_wheels(
    wheels: Sequence[Path], options: RepairOptions, progress: Progress = SILENT
) -> Iterator[RepairReport]:
    made_from: dict[Path, Path] = {}
    for wheel in dict.fromkeys(wheels):
        progress.subject(wheel.name)
        try:
            report = _repair(wheel, wheels, made_from, options, progress)
        except OSError as problem:
            report = RepairReport(wheel, FaultError.exit_code, FaultError.from_os_error(problem).findings)
        except ManywheelError as problem:
            report = RepairReport(wheel, problem.exit_code, problem.findings)
        finally:
            progress.pause()
        yield report


def _repair(
    wheel: Path,
    inputs: Sequence[Path],
    made_from: dict[Path, Path],
    options: RepairOptions,
    progress: Progress,
) -> RepairReport:
    threads = options.jobs or usable_cores()
    with ZipReader(wheel) as reader:
        inventory = take_inventory(reader, threads, progress)
        progress.stage("planning", 0)
        plan = plan_repair(inventory, options, lambda file: b"".join(windows_of(reader, file)))
        output = options.wheel_dir / str(plan.name)
        if output in made_from:
            cause = f"would become {output.name}, as {made_from[output]} already has"
            raise FaultError.of(
                "name-clash", cause, fix="repair them apart, each with its own --local-version or -w"
            )
        size = None
        if not options.dry_run:
            size = WheelBuilder(reader, plan, options, threads, progress).write(inputs).stat().st_size
        made_from[output] = wheel
        return RepairReport(wheel, 0, plan.findings, plan, output, reader.size, size)
