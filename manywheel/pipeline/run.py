"""`manywheel run`: choose the builds that this machine can make, and take each to a tested wheel."""

from __future__ import annotations

import contextlib
import fcntl
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from manywheel import process, source
from manywheel.config import Config
from manywheel.environments.containers import why_cannot_run
from manywheel.errors import FaultError, InputError, ManywheelError, UntestableError
from manywheel.findings import Finding, error, note, warning
from manywheel.matrix import Build, DeviceTest, Lane, Matrix
from manywheel.matrix.model import SDIST
from manywheel.options.kinds import did_you_mean
from manywheel.options.run import RunOptions
from manywheel.pipeline.lane import FINISHED, TESTS_FOLDER, LaneRunner
from manywheel.pipeline.machines import Outcome
from manywheel.text import decode, first_few
from manywheel.wheel.filename import WheelName
from manywheel.wheel.zip.writer import flush_to_disk

PASSED, FAILED, NOT_TESTED, SKIPPED, PLANNED = "passed", "failed", "not tested", "skipped", "planned"


@dataclass(frozen=True)
class Job:
    """One row of a run: a wheel or the sdist."""

    name: str
    build: Build  # for the sdist, the build that proves it
    image: str  # empty for this machine
    skipped: str = ""  # why this machine cannot make it
    device_tests: tuple[tuple[DeviceTest, str], ...] = ()  # tests such as the TPU's, each with its Python


@dataclass(frozen=True)
class JobResult:
    """What became of one job."""

    job: Job
    outcome: Outcome | None = None  # None if the job did not run
    file: Path | None = None  # only a file that passed is kept
    size: int | None = None
    seconds: float | None = None
    log: Path | None = None

    @property
    def result(self) -> str:
        """The result in a word or two, as the table and the JSON give it."""
        if self.outcome is None:
            return SKIPPED if self.job.skipped else PLANNED
        return {0: PASSED, UntestableError.exit_code: NOT_TESTED}.get(self.outcome.exit_code, FAILED)

    def to_json(self) -> dict[str, object]:
        """Return this job's entry in `run --json`."""
        errors = (f for f in self.outcome.findings if f.severity == "error") if self.outcome else ()
        return {
            "name": self.job.name,
            "result": self.result,
            "reason": self.job.skipped or next((f.cause for f in errors), None),
            "image": self.job.image or None,
            "exit_code": self.outcome and self.outcome.exit_code,
            "file": self.file and str(self.file),
            "size": self.size,
            "seconds": self.seconds and round(self.seconds, 1),
            "cache": self.outcome and self.outcome.cache and self.outcome.cache.to_json(),
            "log": self.log and str(self.log),
            "findings": [finding.to_json() for finding in self.outcome.findings] if self.outcome else [],
        }


def plan_jobs(runner: LaneRunner, matrix: Matrix, globs: Sequence[str], options: RunOptions) -> list[Job]:
    """List the jobs that match the globs, or all of them. Those that this machine cannot run say why.

    Anything that would stop a chosen build is an error now, before the first one starts. A dry run starts no
    container, so it cannot tell what an image lacks.
    """
    config = runner.config
    if not (config.upstream or Path(config.source).is_dir()):
        raise InputError.of(
            "bad-project", f"source: there is no folder {config.source}", file=str(config.path)
        )
    builds, wants_sdist = _matching(config, matrix, globs)
    provers = matrix.builds_for_sdist(platform.machine()) if wants_sdist else []
    # The sdist is proved with an image that the run needs anyway, or else with the cheapest one.
    provers = [b for b in provers if b in builds] or [b for b in provers if b.lane is provers[0].lane]
    candidates = list(dict.fromkeys([*builds, *provers]))
    reasons = {
        build: _why_not_on_this_processor(build, runner.build_image(build.lane)) for build in candidates
    }
    lacking = _probe(runner, [build for build in candidates if not reasons[build]], options)
    # Without globs, a place that the user chose simply builds what it can.
    is_optional = not globs and (options.image is not None or not any(b.lane.image for b in lacking))
    if problems := [lacking[build] for build in builds if build in lacking and not is_optional]:
        raise UntestableError(*problems)
    reasons |= {build: finding.cause for build, finding in lacking.items()}

    def job(name: str, build: Build) -> Job:
        tests = _device_tests(matrix, build, globs) if name != SDIST else ()
        return Job(name, build, runner.build_image(build.lane), reasons[build], tests)

    jobs = [job(build.name, build) for build in builds]
    if wants_sdist and provers:
        jobs.append(job(SDIST, min(provers, key=lambda build: bool(reasons[build]))))
    elif wants_sdist:
        reason = f"no build for {platform.machine()} could prove it"
        jobs.append(Job(SDIST, matrix.builds[0], "", reason))
    if all(each.skipped for each in jobs):
        raise UntestableError(
            *(lacking.get(each.build) or error("cannot-build", each.skipped, file=each.name) for each in jobs)
        )
    return jobs


def run_jobs(runner: LaneRunner, jobs: Sequence[Job], options: RunOptions) -> Iterator[JobResult]:
    """Run the jobs one after another, and yield each result. One job's failure does not stop the others."""
    runnable = [job for job in jobs if not job.skipped]
    if runner.config.upstream:
        source.source_root(runner.config)  # fail once, and not in every job, if it cannot be fetched
    options.wheel_dir.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        if job.skipped:
            yield JobResult(job)
            continue
        runner.progress.start_wheel(f"[{runnable.index(job) + 1}/{len(runnable)}] {job.name}")
        try:
            last = next(each for each in reversed(runnable) if each.build.lane is job.build.lane)
            result = _run_job(runner, job, options, is_last_of_lane=job is last)
        finally:
            runner.progress.pause()
        yield result


def log_of(name: str) -> Path:
    """Return the path of a job's log."""
    return source.WORK_FOLDER / "logs" / f"{name}.log"


def _run_job(runner: LaneRunner, job: Job, options: RunOptions, is_last_of_lane: bool) -> JobResult:
    started, file = time.monotonic(), None
    try:
        with _holding(job.build.lane, tidies_up=is_last_of_lane), _new_log(job.name) as log:
            _tidy_up(job)
            runner, made = replace(runner, log=log), source.WORK_FOLDER / job.name / FINISHED
            if job.name == SDIST:
                outcome = runner.make_sdist(job.build)
            elif not (outcome := runner.make_wheel(job.build)).exit_code:
                outcome = outcome.then(_test(runner, job, next(made.iterdir()).absolute(), options))
            if not outcome.exit_code:
                file = _deliver(next(made.iterdir()), options.wheel_dir)
                _tidy_up(job)
    except OSError as problem:
        outcome = Outcome(FaultError.exit_code, FaultError.from_os_error(problem).findings)
    except ManywheelError as problem:
        outcome = Outcome(problem.exit_code, problem.findings)
    if outcome.exit_code and (stale := _earlier_wheels(job, options.wheel_dir)):
        cause = f"{options.wheel_dir} still holds {first_few(stale)} from an earlier run"
        outcome = replace(
            outcome, findings=(warning("stale-wheel", cause, fix="delete it"), *outcome.findings)
        )
    size = file.stat().st_size if file else None
    return JobResult(job, outcome, file, size, time.monotonic() - started, log_of(job.name))


def _test(runner: LaneRunner, job: Job, wheel: Path, options: RunOptions) -> Outcome:
    """Test a wheel with each Python that it is for, and then on the device if that was asked for."""
    lane, outcome = job.build.lane, Outcome()
    tested: list[str] = []
    absent: list[str] = []
    for python in job.build.serves:
        attempt = runner.test(lane, python, wheel)
        is_last_chance = python == job.build.serves[-1] and not tested
        if not is_last_chance and any(finding.code == "no-python" for finding in attempt.findings):
            absent.append(python)
        elif (outcome := outcome.then(_with_python(attempt, python, job))).exit_code:
            return outcome
        else:
            tested.append(python)
    if absent:
        cause = f"was tested with Python {', '.join(tested)}, but not with the missing {', '.join(absent)}"
        outcome = outcome.then(Outcome(0, (warning("python-not-tested", cause),)))
    on_device = options.require_device and lane.accelerator.has_device
    tests: list[tuple[Lane | DeviceTest, str]] = [(lane, tested[0])] if on_device else []
    for group, python in [*tests, *job.device_tests]:
        if (outcome := outcome.then(runner.test(group, python, wheel, on_device=True))).exit_code:
            return outcome
    has_device_tests = lane.options(runner.config, "test").get("device_command")
    if has_device_tests and lane.accelerator.has_device and not on_device:
        fix = "pass --require-device on a machine that has the device"
        return outcome.then(Outcome(0, (note("device-not-tested", "`device_command` was not run", fix=fix),)))
    return outcome


def _with_python(outcome: Outcome, python: str, job: Job) -> Outcome:
    """Say in each error which Python a shared wheel failed with, since the build's name may give another."""
    named = (
        replace(each, cause=f"with Python {python}, {each.cause}") if each.severity == "error" else each
        for each in outcome.findings
    )
    return replace(outcome, findings=tuple(named)) if job.build.serves[1:] else outcome


def _earlier_wheels(job: Job, wheel_dir: Path) -> list[str]:
    names = []
    for wheel in sorted(wheel_dir.glob("*.whl")) if job.name != SDIST else ():
        with contextlib.suppress(InputError):
            names += [wheel.name] * job.build.accepts(WheelName.parse(wheel.name))
    return names


@contextlib.contextmanager
def _holding(lane: Lane, *, tidies_up: bool) -> Iterator[None]:
    """Keep a second run away from a lane's folders. With `tidies_up`, then delete what its builds shared."""
    with open(source.work_folder("logs") / f"{lane.name}.lock", "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = f"another `manywheel run` is building {lane.name} in this folder"
            raise FaultError.of("build-in-progress", cause, fix="wait for it to end") from None
        try:
            yield
        except KeyboardInterrupt:
            tidies_up = True
            raise
        finally:
            for name in (lane.name, f"{TESTS_FOLDER}/{lane.name}") if tidies_up else ():
                source.remove(source.WORK_FOLDER / name)


def _new_log(name: str) -> IO[bytes]:
    log_of(name).unlink(missing_ok=True)
    return open(log_of(name), "ab")  # several processes write to it


def _deliver(file: Path, folder: Path) -> Path:
    """Move a finished file into the wheelhouse. It gets its name only once all of it is there."""
    partial = folder / f".{file.name}.partial"
    try:
        shutil.move(file, partial)
        with partial.open("rb") as moved:
            flush_to_disk(moved)  # a move from another file system is a copy
        os.replace(partial, folder / file.name)
    finally:
        partial.unlink(missing_ok=True)
    return folder / file.name


def _tidy_up(job: Job) -> None:
    """Delete a job's folders. With torch, a build's environment takes gigabytes."""
    tested = [(job.build.lane, python) for python in job.build.serves] if job.name != SDIST else []
    tests = (
        f"{TESTS_FOLDER}/{group.combination(python).name}" for group, python in [*tested, *job.device_tests]
    )
    for name in (job.name, *tests, *(f"{TESTS_FOLDER}/{test.name}" for test, _ in job.device_tests)):
        source.remove(source.WORK_FOLDER / name)


def _matching(config: Config, matrix: Matrix, globs: Sequence[str]) -> tuple[list[Build], bool]:
    """Return the builds that the globs select, and whether they select the sdist.

    A build also answers to the names of the other Pythons and the device tests that use its wheel.
    """
    named = {lane.combination(p).name: lane.build_for(p) for lane in matrix.lanes for p in lane.pythons}
    names = [*named, *[SDIST] * config.sdist]
    named |= {
        name: test.wheels.build_for(python)
        for test in matrix.tests
        for python in test.pythons
        if (name := test.combination(python).name) in globs
    }
    unmatched = [glob for glob in globs if not any(fnmatchcase(name, glob) for name in (*names, *named))]
    if unmatched:
        raise InputError(*(_unmatched(glob, matrix, names) for glob in unmatched))
    chosen = [n for n in (*names, *named) if not globs or any(fnmatchcase(n, glob) for glob in globs)]
    return list(dict.fromkeys(named[name] for name in chosen if name != SDIST)), SDIST in chosen


def _unmatched(glob: str, matrix: Matrix, names: Sequence[str]) -> Finding:
    dropped = next((each for each in matrix.dropped if fnmatchcase(each.combination.name, glob)), None)
    cause = f"no build matches {glob}"
    if dropped:
        cause += f"; {dropped.combination.name} is not built: {dropped.reason}"
    if glob == SDIST:
        fix = "set `sdist: true` in the config"
    elif any(glob in name for name in names):
        fix = f"a glob must match a whole name, as '*{glob}*' does"
    else:
        fix = did_you_mean(glob, names) or "`manywheel matrix` lists the names"
    return error("pattern-unmatched", cause, fix=fix)


def _device_tests(matrix: Matrix, build: Build, globs: Sequence[str]) -> tuple[tuple[DeviceTest, str], ...]:
    """Return the device tests of a build's wheel that the user gave by their exact names."""
    return tuple(
        (test, python)
        for test in matrix.tests
        for python in test.pythons
        if test.combination(python).name in globs and test.wheels.build_for(python).name == build.name
    )


def _why_not_on_this_processor(build: Build, image: str) -> str:
    if image or build.lane.arch == platform.machine():
        return why_cannot_run(build.lane.arch)
    return (
        f"it is for {build.lane.arch}, and without a container this machine builds for {platform.machine()}"
    )


def _probe(runner: LaneRunner, builds: Sequence[Build], options: RunOptions) -> dict[Build, Finding]:
    """Get each image, and return an error for each build that lacks its Python or toolkit there."""
    questions: dict[tuple[str, str], dict[str, Build]] = {}
    for build in builds:
        lane, image = build.lane, runner.build_image(build.lane)
        questions.setdefault((image, lane.arch), {})[build.name] = build
        # An older image may be tried first, but the test does not depend on it.
        tag = WheelName("p", "0", "", ("py3",), ("none",), (lane.plat,))
        devices = (False, True) if options.require_device and lane.accelerator.has_device else (False,)
        for tested_in in {runner.test_places(lane, tag, on_device)[-1].image for on_device in devices} - {
            image
        }:
            questions.setdefault((tested_in, lane.arch), {})[f"test:{build.name}"] = build
    lacking: dict[Build, Finding] = {}
    for (image, arch), named in questions.items():
        if image and options.dry_run:
            continue
        runner.progress.start_wheel(image or "this machine")
        if image == options.image and arch != platform.machine():  # one image is rarely for every processor
            try:
                runner.machines.engine.require_image(image, arch, runner.progress)
            except UntestableError as problem:
                lacking |= {build: replace(problem.findings[0], file=build.name) for build in named.values()}
                continue
        runner.progress.stage("looking for the Pythons and toolkits")
        with tempfile.TemporaryFile() as log:
            outcome = replace(runner, log=log).probe(image, next(iter(named.values())).lane, list(named))
            if outcome.exit_code:
                log.seek(0)
                cause = f"manywheel does not run in {image or 'a child process'}"
                raise UntestableError.of("no-image", process.with_output(cause, decode(log.read())))
        for finding in outcome.findings:
            build = named[finding.file]
            lacking.setdefault(build, _for_run(replace(finding, file=build.name), image))
    runner.progress.pause()
    return lacking


def _for_run(lack: Finding, image: str) -> Finding:
    """Reword what `build` says about a missing Python or toolkit for someone who has typed `run`."""
    cause = lack.cause.replace("on this machine", "in this machine").replace(
        "this machine", f"the image {image}"
    )
    fix = "install it, or leave this build out by naming the others" if "--python" in lack.fix else lack.fix
    if image:
        return replace(
            lack, cause=cause, fix="use an image that has it, or leave this build out by naming the others"
        )
    return replace(lack, fix=fix)
