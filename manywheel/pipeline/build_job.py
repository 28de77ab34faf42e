"""One build job of a workflow: a lane's Pythons in turn, until they are done or the job is nearly over.

A job that runs out of time packs its finished wheels and its compiler cache into one file. The next job
unpacks that and starts the unfinished builds again, which now find what was compiled so far in the cache.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tarfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from manywheel import source
from manywheel.builder.resources import OUT_OF_TIME
from manywheel.errors import FaultError
from manywheel.findings import Finding, error
from manywheel.matrix import Build, Matrix
from manywheel.matrix.jobs import jobs_of
from manywheel.options.workflows import WorkflowBuildOptions
from manywheel.pipeline.lane import FINISHED, LaneRunner
from manywheel.pipeline.machines import Outcome
from manywheel.text import count
from manywheel.wheel.filename import WheelName

# GitHub keeps 10 GB for a repository, and a run's caches must fit beside those of the run before it.
BYTES_FOR_ALL_CACHES = 4_500_000_000
_MINUTES_TO_HAND_OVER = 15  # for the repair of a wheel that was just built, and the uploads


@dataclass
class BuildJob:
    """Runs one job, and keeps what the workflow's later steps need to know."""

    runner: LaneRunner
    builds: Sequence[Build]
    options: WorkflowBuildOptions
    wheelhouse: Path
    handover: Path  # the file that passes between jobs
    continuation: int  # 0 for the first job
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by build, for those that this job ran
    problem: Finding | None = None  # why a build that ran out of time is not continued

    def run(self, variables: Mapping[str, str]) -> None:
        """Make each wheel that is still missing. `variables` is the job's environment."""
        runner = replace(self.runner, deadline=self._deadline(variables))
        if runner.stamp.channel != "nightly" and not self.options.cache_in_releases:
            runner = replace(runner, uses_own_cache_only=True)
            source.remove(self._cache)  # a self-hosted runner may have kept it
        self.wheelhouse.mkdir(parents=True, exist_ok=True)
        done = []
        if self.continuation and self.handover.exists():
            self._take_over()
            done = [WheelName.parse(wheel.name) for wheel in self.wheelhouse.glob("*.whl")]
        missing = [build for build in self.builds if not any(map(build.accepts, done))]
        with source.removing_in_background() as remove:
            for build in missing:
                runner.progress.start_wheel(build.name)
                outcome = self.outcomes[build.name] = runner.make_wheel(build)
                folder = source.WORK_FOLDER / build.name
                for wheel in folder.glob(f"{FINISHED}/*.whl") if not outcome.exit_code else ():
                    shutil.move(wheel, self.wheelhouse / wheel.name)
                if is_out_of_time(outcome):
                    self._hand_over(build)
                    break
                if build is not missing[-1]:  # with torch, a build's environment takes gigabytes
                    remove(folder)

    @property
    def failures(self) -> dict[str, Outcome]:
        """The builds that failed, apart from one that only ran out of time."""
        return {name: o for name, o in self.outcomes.items() if o.exit_code and not is_out_of_time(o)}

    @property
    def is_unfinished(self) -> bool:
        """Whether a build ran out of time."""
        return any(map(is_out_of_time, self.outcomes.values()))

    @property
    def has_cached_more(self) -> bool:
        """Whether this job added anything to the compiler cache."""
        return any(outcome.cache and outcome.cache.writes for outcome in self.outcomes.values())

    @property
    def exit_code(self) -> int:
        """The job's exit code. A job that hands over to another has not failed."""
        codes = [outcome.exit_code for outcome in self.failures.values()]
        return next(iter(codes), FaultError.exit_code if self.problem else 0)

    def trim_cache(self, matrix: Matrix) -> None:
        """Keep the cache within this job's share of GitHub's limit, by deleting what was used longest ago."""
        jobs = sum(len(jobs_of(self.runner.config, lane).builds) for lane in matrix.lanes)
        files = ((path.stat(), path) for path in self._cache.rglob("*") if path.is_file())
        room = BYTES_FOR_ALL_CACHES // jobs
        for facts, path in sorted(files, key=lambda file: -file[0].st_mtime):  # a hit updates that time
            if (room := room - facts.st_size) < 0:
                path.unlink()

    @property
    def _cache(self) -> Path:
        return self.runner.cache_folder(self.builds[0].lane)

    @property
    def _most_continuations(self) -> int:
        return jobs_of(self.runner.config, self.builds[0].lane).continuations

    def _deadline(self, variables: Mapping[str, str]) -> float | None:
        if not self._most_continuations:
            return None
        started, minutes = float(variables.get("JOB_STARTED") or time.time()), self.builds[0].lane.timeout
        latest = started + 60 * (minutes - min(_MINUTES_TO_HAND_OVER, minutes / 20))
        return min(latest, time.time() + 60 * (self.options.stop_after or minutes))

    def _hand_over(self, build: Build) -> None:
        """Pack this job's work for the next one, unless there is no next one or it would get no further."""
        if not (self.has_cached_more or any(not outcome.exit_code for outcome in self.outcomes.values())):
            cause = f"{build.name} ran out of time, and this job finished no file that another could reuse"
            limit = "`build.stop_after` and " * bool(self.options.stop_after)
            fix = f"raise {limit}the target's `timeout`, use a faster runner, or split the slowest file"
            self.problem = error("no-progress", cause, fix=fix)
        elif self.continuation >= self._most_continuations:
            cause = f"{build.name} is still unfinished after {count(self.continuation + 1, 'job')}"
            self.problem = error(
                OUT_OF_TIME,
                cause,
                fix="raise `build.continuations`, set `build.job_per_python`, or use a faster runner",
            )
        elif not self.failures:
            self.handover.parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(self.handover, "w") as archive:
                for name, folder in self._handed_over.items():
                    if folder.is_dir():
                        archive.add(folder, name)

    def _take_over(self) -> None:
        """Unpack the last job's work. Whatever is damaged is made again."""
        unpacked = source.work_folder("handover")
        try:
            with tarfile.open(self.handover) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
                archive.extractall(unpacked)
        except (tarfile.TarError, EOFError):
            source.remove(unpacked / "wheels")
        for name, folder in self._handed_over.items():
            with contextlib.suppress(FileNotFoundError):
                shutil.copytree(unpacked / name, folder, copy_function=shutil.move, dirs_exist_ok=True)
        source.remove(unpacked)
        os.unlink(self.handover)

    @property
    def _handed_over(self) -> dict[str, Path]:
        return {"cache": self._cache, "wheels": self.wheelhouse}


def is_out_of_time(outcome: Outcome) -> bool:
    """Tell whether a build was stopped at its job's deadline."""
    return any(finding.code == OUT_OF_TIME for finding in outcome.findings)
