"""Take one build from its source to a tested wheel. `manywheel run` and the generated workflows share this.

The wheel is built, repaired and checked in one container. It is then tested in fresh ones, so that nothing
that the build installed can stand in for what the wheel lacks.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from manywheel import source
from manywheel.builder import compiler_cache
from manywheel.builder.compiler_cache import CacheUse
from manywheel.builder.resources import DEADLINE_VARIABLE, JOB_VARIABLES
from manywheel.builder.workspace import BUILD_FOLDER_VARIABLE
from manywheel.catalog import lanes, runtimes
from manywheel.config import Config
from manywheel.config.model import ON_THE_RUNNER
from manywheel.environments.containers import ContainerSpec, device_options
from manywheel.environments.portable import local_folders
from manywheel.errors import ManywheelError
from manywheel.findings import warning
from manywheel.matrix import Build, DeviceTest, Lane
from manywheel.matrix.lanes import glibc_minor
from manywheel.matrix.model import SDIST
from manywheel.matrix.outlets import pypi_name
from manywheel.matrix.stamp import BUILD_TAG_VARIABLE, VERSION_VARIABLE, Stamp
from manywheel.options.common import SOURCE_COPY_VARIABLE, default_config
from manywheel.pipeline.machines import Machine, Machines, Outcome
from manywheel.progress import Progress
from manywheel.repair.relabel import relabel
from manywheel.versions import is_same_project
from manywheel.wheel.filename import WheelName

TESTS_FOLDER = "tests"  # under .manywheel, with a folder for each test, and one that each lane's tests share
CACHE_FOLDER = "cache"  # under .manywheel, with the compiler cache of each lane
FINISHED = "finished"  # under a build's folder, with its repaired wheel or its sdist
_PASSED_ON = (*JOB_VARIABLES, "SOURCE_DATE_EPOCH", "SCCACHE_")
# With these findings, a test image cannot test the wheel at all, so they say nothing against the wheel.
_UNFIT_IMAGE = frozenset({"no-python", "hook-failed", "import-not-tested"})
_UNFIT_OLD_IMAGE = _UNFIT_IMAGE | {"no-image", "install-failed"}


class TestPlace(NamedTuple):
    """An image to test in, or "" for this machine. After a finding in `excuses`, the next one is tried."""

    image: str
    excuses: frozenset[str] = frozenset()
    variables: Mapping[str, str] = {}


class _StepExports:
    """The files through which a hook passes variables on to the tests, as a step of GitHub Actions does."""

    def __init__(self, folder: Path) -> None:
        self.files = {name: str(folder / name) for name in ("GITHUB_ENV", "GITHUB_PATH")}
        for file in self.files.values():
            Path(file).write_bytes(b"")

    def variables(self, is_this_machine: bool) -> dict[str, str]:
        """Return what the hook has written. A container's PATH is not known here, so it is left alone."""
        settings, folders = (os.fsdecode(Path(file).read_bytes()) for file in self.files.values())
        entries = re.findall(r"^(\w+)(?:=([^\n]*)|<<(\S+)\n(.*?)\n\3)$", settings, re.MULTILINE | re.DOTALL)
        found = {name: line or lines for name, line, _, lines in entries}
        if is_this_machine and folders:
            found["PATH"] = os.pathsep.join([*reversed(folders.splitlines()), *os.get_exec_path()])
        return found


@dataclass(frozen=True)
class LaneRunner:
    """Runs the steps of a config's builds."""

    config: Config
    machines: Machines
    progress: Progress
    image: str | None = None  # the value of --image: an image or `none`, in place of each lane's own
    version: str | None = None  # the value of --version
    stamp: Stamp = field(default_factory=Stamp)
    # A workflow's job has a fresh checkout and a machine that may be changed. So the files that git ignores
    # were made by the user's own steps, and a test that cannot run in any container may use the machine.
    in_workflow: bool = False
    outputs: Sequence[Path] = ()  # folders of finished wheels, which are not part of the source
    log: IO[bytes] | None = None  # by default, the commands print where we do
    deadline: float | None = None  # when to stop a build, in seconds since the epoch
    uses_own_cache_only: bool = False  # ignore any remote compiler cache that the user has set up

    def build_image(self, lane: Lane) -> str:
        """Return the image that a lane is built in, or "" for this machine."""
        return self._chosen(lane.image)

    def probe(self, image: str, lane: Lane, names: Sequence[str]) -> Outcome:
        """Look in an image for the Pythons and toolkits of some builds. Each error names its build.

        A name that starts with `test:` needs only one of the Pythons that its wheel is for.
        """
        with self.machines.open(self._spec(image, lane, [])) as machine:
            return self._run(machine, ["ci", "probe", *names], {})

    def make_wheel(self, build: Build) -> Outcome:
        """Build, repair and check a wheel, and leave it in .manywheel/BUILD/finished."""
        lane = build.lane
        # The catalog's policy is that of the catalog's image. Elsewhere, the wheel gets the tag that fits.
        is_moved = lane.plat_is_default and self.build_image(lane) != lane.image and not self.in_workflow
        as_build, plat = f"--build={build.name}", ["--plat=auto"] * is_moved
        with self._building(lane, build.name, self.cache_folder(lane)) as (folder, run, outcome):
            built, finished = folder / "dist", folder / FINISHED
            for stage, command, inputs in (
                ("building", ["build", build.name, f"--outdir={built}", *self._version_flag()], None),
                ("repairing", ["repair", as_build, f"--wheel-dir={finished}", *plat], built),
                ("checking", ["check", as_build], finished),
            ):
                self.progress.stage(stage)
                wheels = sorted(map(str, inputs.glob("*.whl"))) if inputs else []
                if (outcome := outcome.then(run([*command, *wheels]))).exit_code:
                    break
            return replace(outcome, cache=CacheUse.read(folder))

    def make_sdist(self, build: Build) -> Outcome:
        """Build the sdist into .manywheel/sdist/finished, and prove that this wheel builds from it."""
        with self._building(build.lane, SDIST, None) as (folder, run, outcome):
            self.progress.stage("building the sdist, and a wheel from it")
            command = ["build", SDIST, "--prove", f"--with={build.name}", f"--outdir={folder / FINISHED}"]
            return outcome.then(run([*command, *self._version_flag()]))

    def cache_folder(self, lane: Lane) -> Path:
        """Return the folder of a lane's compiler cache. The workflows keep only the usual one."""
        variables = {**os.environ, **self.config.cache_variables("build"), **lane.variables}
        named = "" if self.in_workflow else variables.get("SCCACHE_DIR")
        return Path(named or source.WORK_FOLDER / CACHE_FOLDER / lane.name).absolute()

    @contextlib.contextmanager
    def _building(
        self, lane: Lane, name: str, cache: Path | None
    ) -> Iterator[tuple[Path, Callable[[Sequence[str]], Outcome], Outcome]]:
        """Yield a clean build folder, a way to run commands on it in the lane's image, and any warnings.

        Every build of the lane gets the same path. Afterwards the folder is renamed to .manywheel/NAME, so a
        path that was compiled into the wheel leads nowhere during its tests, as on a user's machine.
        """
        shared = source.work_folder(lane.name)
        folder = shared / "build"
        for old in (folder, source.WORK_FOLDER / name):
            source.remove(old)
        folder.mkdir()
        try:
            self.progress.stage("copying the source")
            variables, outcome = self._copy_source(folder)
            variables |= {
                BUILD_FOLDER_VARIABLE: str(folder),
                DEADLINE_VARIABLE: str(self.deadline or ""),
                compiler_cache.FOLDER_VARIABLE: str(cache or folder / "cache"),
                compiler_cache.OWN_CACHE_ONLY_VARIABLE: "1" * (self.uses_own_cache_only or not cache),
            }
            writable = [shared]
            if cache and lane.options(self.config, "build").get("sccache", True):
                with contextlib.suppress(OSError):  # the build says so if it cannot use its cache
                    cache.mkdir(parents=True, exist_ok=True)
                    writable.append(cache)
            if self.in_workflow:  # a hook may leave files for later steps, or write to $GITHUB_ENV
                writable += [Path.cwd(), *map(Path, filter(None, [os.environ.get("RUNNER_TEMP")]))]
            with self.machines.open(self._spec(self.build_image(lane), lane, writable)) as machine:
                yield folder, partial(self._run, machine, variables=variables), outcome
        finally:
            folder.rename(source.WORK_FOLDER / name)

    def test(self, group: Lane | DeviceTest, python: str, wheel: Path, *, on_device: bool = False) -> Outcome:
        """Run the `before_test` hook and preflight, which includes the project's own tests.

        A wheel for torch's stable ABI is tested with each torch. One that goes to PyPI is then tested again,
        as the copy that PyPI gets.
        """
        places = self.test_places(group, WheelName.parse(wheel.name), on_device)
        outcome = Outcome()
        for place in places:
            where = " on the device" * on_device + f" in {place.image}" * bool(place.image)
            self.progress.stage(f"testing with Python {python}{where}")
            attempt = self._test_in(place, group, python, wheel, on_device)
            # If there is an error, only errors count: a real failure must not hide behind an excuse.
            errors = [finding for finding in attempt.findings if finding.severity == "error"]
            reasons = errors or [finding for finding in attempt.findings if finding.code in place.excuses]
            if not (attempt.exit_code and reasons and all(f.code in place.excuses for f in reasons)):
                return outcome.then(attempt)
            cause = f"could not be tested in {place.image}: {reasons[0].cause.splitlines()[0].rstrip(':')}"
            fix = "set the target's `preflight_image` to the oldest system that your users have"
            outcome = outcome.then(Outcome(0, (warning("test-image-unfit", cause, fix=fix),)))
        raise AssertionError("the last place has no excuses")

    def _test_in(
        self, place: TestPlace, group: Lane | DeviceTest, python: str, wheel: Path, on_device: bool
    ) -> Outcome:
        name = group.combination(python).name
        folder, has_hook = source.work_folder(f"{TESTS_FOLDER}/{name}"), "before_test" in self.config.hooks
        needs_source = has_hook or group.options(self.config, "test")
        variables, outcome = self._copy_source(folder) if needs_source else ({}, Outcome())
        variables |= place.variables
        shared = [source.work_folder(f"{TESTS_FOLDER}/{group.name}")] if group.pythons[1:] else []
        spec = self._spec(place.image, group, [folder, *shared])
        options = device_options(group.accelerator) if on_device else []
        flags = [f"--build={name}", *(f"--share-packages={each}" for each in shared)]
        preflights = [["preflight", str(wheel.absolute()), *flags, *["--require-device"] * on_device]]
        preflights += [[*preflights[0], f"--torch={torch}"] for torch in group.torches_for(python)[1:]]
        if isinstance(group, Lane) and not on_device and (copy := self._copy_for_pypi(group, wheel, folder)):
            is_renamed = not is_same_project(WheelName.parse(copy.name).distribution, self.config.project)
            preflights.append(["preflight", str(copy), *flags, *["--pypi"] * (not is_renamed)])
        try:
            with self.machines.open(
                replace(spec, readable=[*spec.readable, wheel], options=options)
            ) as machine:
                if has_hook:
                    exports = _StepExports(folder)
                    hook = ["ci", "hook", "before_test", name]
                    outcome = outcome.then(self._run(machine, hook, variables | exports.files))
                    variables |= exports.variables(is_this_machine=not place.image)
                for command in preflights:
                    outcome = (
                        outcome if outcome.exit_code else outcome.then(self._run(machine, command, variables))
                    )
                return outcome
        except ManywheelError as problem:
            return Outcome(problem.exit_code, problem.findings)

    def _copy_for_pypi(self, lane: Lane, wheel: Path, folder: Path) -> Path | None:
        """Write a candidate's or a release's wheel as PyPI will get it, if it goes there."""
        name = pypi_name(self.config, lane)
        if not name or self.stamp.channel in ("", "nightly"):
            return None
        source.remove(folder / "pypi")
        return relabel(wheel, folder / "pypi", self.stamp.version, build_tag="", project=name).absolute()

    def test_places(
        self, group: Lane | DeviceTest, wheel: WheelName, on_device: bool = False
    ) -> list[TestPlace]:
        """List where to test a wheel, in the order to try: as a rule, on the oldest glibc that it admits."""
        if isinstance(group, DeviceTest):
            return [TestPlace(self._chosen(group.image))]
        if on_device:
            return [TestPlace(self._chosen(group.device_image))]
        is_named = group.preflight_image not in ("", group.image or ON_THE_RUNNER)
        if is_named and self.image != ON_THE_RUNNER:
            return [TestPlace("" if group.preflight_image == ON_THE_RUNNER else group.preflight_image)]
        if self.image or group.preflight_image:
            places = [TestPlace(self.build_image(group))]
        else:
            places = list(_manylinux_places(group, wheel))
        if self.in_workflow and places[-1].image and not group.emulated:
            places[-1:] = [places[-1]._replace(excuses=_UNFIT_IMAGE), TestPlace("")]
        return places

    def _chosen(self, image: str) -> str:
        return "" if self.image == ON_THE_RUNNER else self.image or image

    def _copy_source(self, folder: Path) -> tuple[dict[str, str], Outcome]:
        """Copy the source into a folder. Return the variable that tells commands so, and any warnings."""
        copy, warnings = source.copy_repository(
            self.config, folder / "source", with_ignored=self.in_workflow, outputs=self.outputs
        )
        return {SOURCE_COPY_VARIABLE: str(copy)}, Outcome(0, tuple(warnings))

    def _spec(self, image: str, group: Lane | DeviceTest, writable: Sequence[Path]) -> ContainerSpec:
        """Describe a container that can read the checkout, and write only to the given folders and caches."""
        if not image:
            return ContainerSpec("")
        config, settings = self.config, group.options(self.config, "preflight")
        caches = [Path(cache.folder) for stage in config.caches.values() for cache in stage if writable]
        named = (settings.get(key, ()) for key in ("index_url", "extra_index_url", "find_links", "smoke"))
        places = [place for value in named for place in (value if isinstance(value, tuple) else [value])]
        places.append(group.parts.torch_index(runtimes.load(config.runtimes)))
        return ContainerSpec(
            image,
            group.arch,
            readable=[Path.cwd(), config.path.parent, *local_folders(map(str, places))],
            writable=[path.resolve() for path in (*writable, *filter(Path.is_dir, caches))],
            downloads=source.work_folder("downloads"),
        )

    def _run(self, machine: Machine, command: Sequence[str], variables: Mapping[str, str]) -> Outcome:
        if self.log:
            where = " (in a container)" if machine.container else ""
            self.log.write(os.fsencode(f"\n+ manywheel {shlex.join(command)}{where}\n"))
            self.log.flush()
        own = {"MANYWHEEL_CONFIG": str(self.config.path.absolute()), "PYTHONUNBUFFERED": "1"}
        own |= {VERSION_VARIABLE: self.stamp.version, BUILD_TAG_VARIABLE: self.stamp.build_tag}
        return machine.manywheel(
            command, {**dict(self._users_variables()), **own, **variables}, self.log, self.log
        )

    def _users_variables(self) -> Iterator[tuple[str, str]]:
        """Yield those of the user's variables that a container gets, besides the settings for installers."""
        sections = [self.config.section("preflight", target.sections) for target in self.config.targets]
        named = {*self.config.secrets, *(n for s in sections for n in _as_tuple(s.get("pass_env")))}
        prefixes = (*_PASSED_ON, *(["AWS_"] if "SCCACHE_BUCKET" in os.environ else []))
        if self.in_workflow:  # as in the containers that the set-up action starts
            named.add("CI")
            prefixes += ("GITHUB_", "AWS_", "MANYWHEEL_")
        for name, value in os.environ.items():
            if name != "MANYWHEEL_PYTHON" and (name in named or name.startswith(prefixes)):
                yield name, value

    def _version_flag(self) -> list[str]:
        return [] if self.version is None else [f"--version={self.version}"]


def command_to_reproduce(config: Config, name: str, stamp: Stamp, *flags: str) -> str:
    """Return the `manywheel run` command that repeats a workflow's job on another machine."""
    is_candidate = stamp.build_tag and stamp.channel == "test"
    version = f"v{stamp.version}-rc{stamp.build_tag}" if is_candidate else stamp.version
    words = ["manywheel", "run", name, *([f"--version={version}"] if version else []), *flags]
    path = Path(os.path.relpath(config.path))
    return shlex.join([*words, *([f"--config={path}"] if path != default_config() else [])])


def _manylinux_places(lane: Lane, wheel: WheelName) -> Iterator[TestPlace]:
    """Yield the image with the oldest glibc that a wheel's tags admit, and then that of its lane's policy.

    The wheel's dependencies may have no wheels for the older one. torch has none.
    """
    catalog = lanes.load()
    admitted = min((minor for tag in wheel.platforms if (minor := glibc_minor(tag))), default=None)
    policy = glibc_minor(lane.plat) or glibc_minor(f"{lane.accelerator.plat}_{lane.arch}") or 0
    usual = catalog.oldest_image_with(max(policy, admitted or 0), lane.arch)
    oldest = catalog.oldest_image_with(admitted, lane.arch) if admitted and not lane.torch else usual
    if usual and oldest != usual:
        yield TestPlace(oldest, _UNFIT_OLD_IMAGE, {"PIP_ONLY_BINARY": ":all:"})
    yield TestPlace(usual or lane.image)


def _as_tuple(value: object) -> tuple[str, ...]:
    return value if isinstance(value, tuple) else ()
