"""Run the steps that the command line and the API share: build, repair and preflight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.progress import SILENT, Progress

if TYPE_CHECKING:
    from manywheel.builder.job import BuildOptions, BuildReport
    from manywheel.config import Config
    from manywheel.matrix import Build
    from manywheel.options.preflight import PreflightOptions
    from manywheel.options.repair import RepairOptions
    from manywheel.preflight.job import PreflightReport
    from manywheel.repair.job import RepairReport


@dataclass(frozen=True)
class RepairResult:
    """The report of one wheel's repair, and of its preflight if one was asked for."""

    repair: RepairReport
    preflight: PreflightReport | None = None

    @property
    def exit_code(self) -> int:
        """The exit code of the last step that ran."""
        return self.preflight.exit_code if self.preflight else self.repair.exit_code

    def to_json(self) -> dict[str, object]:
        """Return this wheel's object in `repair --json`."""
        tested = self.preflight and self.preflight.to_json()
        return {**self.repair.to_json(), "exit_code": self.exit_code, "preflight": tested}


def build(config: Config, build: Build, options: BuildOptions, *, progress: Progress = SILENT) -> BuildReport:
    """Build one wheel, and relabel it with the requested version and with its variant as the local label."""
    from manywheel.builder.job import build_wheel
    from manywheel.repair.relabel import relabel
    from manywheel.wheel.filename import WheelName

    report = build_wheel(config, build, options, progress)
    version = options.stamp.version or WheelName.parse(report.wheel.name).version.partition("+")[0]
    labelled = build.lane.labelled(version)
    wheel = relabel(report.wheel, options.outdir, labelled, options.stamp.build_tag, progress)
    report.wheel.unlink()
    return replace(report, wheel=wheel)


def repair(
    wheels: Sequence[Path],
    options: RepairOptions,
    *,
    preflight: PreflightOptions | None = None,
    progress: Progress = SILENT,
) -> Iterator[RepairResult]:
    """Repair each wheel, then test it if `preflight` is given. Yield each result as soon as it is known."""
    from manywheel.repair.job import repair_wheels

    repaired = repair_wheels(wheels, options, progress)
    if preflight is None or options.dry_run:
        yield from map(RepairResult, repaired)
        return
    from manywheel.preflight.job import preflight_wheel

    reports = list(repaired)  # repair them all first, since one wheel may require another
    outputs = [report.output for report in reports if report.output]
    for report in reports:
        tested = preflight_wheel(report.output, preflight, progress, outputs) if report.output else None
        yield RepairResult(report, tested)


def preflight(
    wheels: Sequence[Path | str], options: PreflightOptions, *, progress: Progress = SILENT
) -> Iterator[PreflightReport]:
    """Test each wheel. With `installed` or `from_index`, an item may be a requirement such as "torch"."""
    from manywheel.preflight.job import preflight_wheel

    files = [Path(wheel) for wheel in wheels]  # one may satisfy another's requirement
    return (preflight_wheel(wheel, options, progress, files) for wheel in dict.fromkeys(wheels))
