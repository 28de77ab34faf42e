"""Run the steps that the command line and the API share: build, repair and preflight."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from manywheel.errors import InputError
from manywheel.findings import has_errors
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


def build(
    config: Config,
    build: Build,
    options: BuildOptions,
    repair_options: Callable[[], RepairOptions],
    *,
    progress: Progress = SILENT,
) -> BuildReport:
    """Build one wheel, and give it the requested version and its lane's label.

    `repair_options` gives the options of `repair --build`, which are known only once the wheel is built.
    """
    from manywheel.builder.job import build_wheel
    from manywheel.repair.relabel import relabel
    from manywheel.wheel.filename import WheelName

    report = build_wheel(config, build, options, progress)
    if build.check_options and "no-device-code" not in options.ignored_codes:
        _require_kernels(config, build, report.wheel, repair_options)
    version = options.stamp.version or WheelName.parse(report.wheel.name).version.partition("+")[0]
    labelled, tag = build.lane.labelled(version), options.stamp.build_tag
    wheel = relabel(report.wheel, options.outdir, labelled, tag, progress, py3_none=build.lane.py3_none)
    report.wheel.unlink()
    return replace(report, wheel=wheel)


def build_sdist(
    config: Config, build: Build, options: BuildOptions, *, prove: bool, progress: Progress = SILENT
) -> BuildReport:
    """Build the sdist into the output folder. With `prove`, it gets there only if a wheel builds from it."""
    import shutil

    from manywheel.builder import job

    report = job.build_sdist(config, build, options, progress, prove=prove)
    options.outdir.mkdir(parents=True, exist_ok=True)
    return replace(report, wheel=Path(shutil.move(report.wheel, options.outdir / report.wheel.name)))


def _require_kernels(
    config: Config, build: Build, wheel: Path, repair_options: Callable[[], RepairOptions]
) -> None:
    """Refuse a GPU wheel without GPU code. Its repair is planned, since a bundled library may hold it."""
    from manywheel.builder.watch import no_kernels
    from manywheel.builder.workspace import handed_over, variables_of
    from manywheel.matrix.stamp import Stamp
    from manywheel.repair.job import repair_wheels
    from manywheel.source import project_folder

    try:
        options = replace(repair_options(), dry_run=True, plat="auto")
    except InputError:  # `repair` itself will say what is wrong with its options
        return
    (planned,) = repair_wheels([wheel], options)
    if has_errors(finding for finding in planned.findings if finding.code == "no-device-code"):
        project = project_folder(config, Path(handed_over(build.name).source_copy or ""))
        raise no_kernels(build.lane, project, variables_of(build, Stamp()), "the finished wheel holds none")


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
    with _sharing_packages(preflight, len(outputs)) as shared:
        for report in reports:
            tested = preflight_wheel(report.output, shared, progress, outputs) if report.output else None
            yield RepairResult(report, tested)


def preflight(
    wheels: Sequence[Path | str], options: PreflightOptions, *, progress: Progress = SILENT
) -> Iterator[PreflightReport]:
    """Test each wheel. With `installed` or `from_index`, an item may be a requirement such as "torch"."""
    from manywheel.preflight.job import preflight_wheel

    files = [Path(wheel) for wheel in wheels]  # one may satisfy another's requirement
    with _sharing_packages(options, len(wheels)) as shared:
        yield from (preflight_wheel(wheel, shared, progress, files) for wheel in dict.fromkeys(wheels))


@contextlib.contextmanager
def _sharing_packages(options: PreflightOptions, wheels: int) -> Iterator[PreflightOptions]:
    """Give several wheels' preflights a temporary folder of shared packages. uv has a cache of its own."""
    import tempfile

    if wheels < 2 or options.share_packages or options.installer == "uv":
        yield options
        return
    with tempfile.TemporaryDirectory(prefix="manywheel-") as folder:
        yield replace(options, share_packages=folder)
