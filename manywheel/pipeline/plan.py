"""Decide what one run of the workflows builds and publishes, and wait until the index lists its wheels."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from manywheel.config import Config
from manywheel.errors import FaultError, InputError
from manywheel.http import Client
from manywheel.matrix import Lane, Matrix, planner, stamp
from manywheel.matrix.jobs import jobs_of
from manywheel.matrix.model import python_order
from manywheel.matrix.stamp import Stamp
from manywheel.wheel.filename import WheelName
from manywheel.workflows.render import PAGES_FOLDER, destination_kind

_POLL_SECONDS = 15


@dataclass(frozen=True)
class RunPlan:
    """The version, builds and publishing action of a CI run. Its first job passes this to all the others."""

    version: str  # without a local version label
    build_tag: str
    channel: str  # nightly, test or release
    nightly: bool  # only a nightly saves the caches
    # How to publish: none, nightly, test, promote (a candidate), add (to a release), or pypi (with no index).
    action: str
    candidate: str  # the number of the release candidate to promote
    pypi: bool  # the run also uploads one variant to PyPI
    only: Sequence[str]  # globs for the builds that a manual run is limited to
    # For each lane, the Pythons to build with (`builds`) and to test with (`pythons`), and the same grouped
    # into jobs (`build_jobs` and `test_jobs`).
    lanes: Mapping[str, Mapping[str, Sequence[str]]]
    # For each lane, the Python that builds the wheel of each Python, where an abi3 or py3-none one is shared.
    built_with: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    sdist: bool = False
    saves_cache: bool = False  # whether later runs may start from this run's compiler caches

    def dumps(self) -> str:
        """Return the plan as one line of JSON, for a job's output."""
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def loads(cls, text: str) -> RunPlan:
        """Parse the JSON that `dumps` wrote."""
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError) as problem:
            raise InputError.of(
                "usage", "this step needs the plan that `manywheel ci plan` outputs"
            ) from problem

    def narrowed(self, lane: Lane) -> Lane:
        """Return a lane with only the Pythons that this run includes."""
        return replace(lane, pythons=tuple(self.lanes[lane.name]["pythons"]))


def plan_run(
    config: Config, matrix: Matrix, github: Mapping[str, str], version: str, only: Sequence[str]
) -> RunPlan:
    """Plan a run from the event and the Git ref that started it.

    `github` holds the runner's environment variables. `version` and `only` are the inputs of a manual run,
    and are empty otherwise.
    """
    event, ref = github.get("GITHUB_EVENT_NAME", ""), github.get("GITHUB_REF", "")
    is_pull_request = event.startswith("pull_request")
    if is_pull_request:
        ref = ""
    elif version == "nightly":
        ref = "refs/heads/nightly"
    elif version:
        ref = f"refs/tags/v{_existing_release(version, only).version}"
    is_nightly = ref == "refs/heads/nightly" or event == "schedule"
    is_tag = stamp.is_version_tag(ref)
    run_stamp = stamp.for_ref(config, ref)
    if is_nightly:  # a second nightly on one day must not reuse the first one's file names
        number, attempt = github.get("GITHUB_RUN_NUMBER", ""), github.get("GITHUB_RUN_ATTEMPT", "1")
        run_stamp = replace(run_stamp, build_tag=number if attempt == "1" else f"{number}_{attempt}")
    action = _publishing_action(config, run_stamp, only) if is_tag or is_nightly else "none"
    candidate = _last_candidate(run_stamp) if action == "promote" else ""

    if only:
        matrix = planner.by_name(matrix, only)
    # If nightlies build the whole matrix, an ordinary push builds only what a pull request does.
    elif is_pull_request or (event == "push" and config.nightly and not (is_tag or is_nightly)):
        matrix = planner.for_pull_request(matrix, config)
    lanes: dict[str, Mapping[str, Sequence[str]]] = {
        lane.name: {
            "builds": sorted((b.python for b in lane.builds), key=python_order),
            "pythons": lane.pythons,
            "build_jobs": jobs_of(config, lane).builds,
            "test_jobs": jobs_of(config, lane).preflights,
        }
        for lane in matrix.lanes
    }
    lanes |= {test.name: {"builds": (), "pythons": test.pythons} for test in matrix.tests}
    channel = "release" if run_stamp.is_final else run_stamp.channel
    built = {} if action == "promote" else lanes
    is_for_pypi = any(lane.variant == config.publish.get("pypi") for lane in matrix.lanes)
    pypi = channel == "release" and is_for_pypi
    return RunPlan(
        *(run_stamp.version, run_stamp.build_tag, channel, is_nightly, action, candidate, pypi, only, built),
        built_with={
            lane.name: {python: lane.build_for(python).python for python in lane.pythons}
            for lane in matrix.lanes
            if lane.sharing_pythons
        },
        sdist=config.sdist and bool(built) and not only,
        # GitHub would show a tag's caches to no other run.
        saves_cache=not (is_pull_request or is_tag),
    )


def publish_commands(
    config: Config, matrix: Matrix, run: RunPlan, folder: Path, lane: str | None
) -> list[list[str]]:
    """Return the manywheel commands, as argument lists, that carry out a run's publishing action.

    `folder` holds the run's wheels. `lane` is set when a lane publishes its own nightly wheels, which every
    lane does if the index is on S3.
    """
    kind = destination_kind(config)
    pages = [f"--pages={config.publish.get('pages', PAGES_FOLDER)}"] if kind == "github" else []
    wheels = sorted(folder.glob("*.whl"))
    if run.action == "promote":
        variant = config.publish.get("pypi")
        download = [f"--download={folder}", f"--variant={variant}"] if variant else []
        return [["release", "promote", run.version, f"--candidate={run.candidate}", *pages, *download]]
    if run.action == "test":
        return [_publish_command(wheels, run.only, pages)]
    if run.action == "add":
        return [_publish_command(wheels, run.only, [*pages, "--channel=release"])]
    if run.action != "nightly":
        return []
    # A nightly publishes whichever wheels were built. The job `complete` fails if any lane is missing.
    names = [WheelName.parse(wheel.name) for wheel in wheels]
    arrived = [build.name for build in matrix.builds if any(map(build.accepts, names))]
    publishing = [_publish_command(wheels, arrived, pages)] if lane or kind != "s3" else []
    prunes = not lane and config.publish.keys() & {"keep_days", "keep_count"}
    return [*publishing, *([["release", "prune", *pages]] if prunes else [])]


def wheels_for_pypi(config: Config, matrix: Matrix, folder: Path) -> list[Path]:
    """Return the wheels of the variant in `publish.pypi`, except those with a plain `linux` tag."""
    variant = config.publish["pypi"]
    names = {wheel: WheelName.parse(wheel.name) for wheel in sorted(folder.glob("*.whl"))}
    chosen = [
        wheel
        for wheel, name in names.items()
        if matrix.variant_of(name) == variant and not name.platforms[0].startswith("linux_")
    ]
    if not chosen:
        raise FaultError.of("wheel-missing", f"has no {variant} wheel that PyPI accepts", file=str(folder))
    return chosen


def wait_for_wheel(index: str, project: str, glob: str, seconds: float) -> None:
    """Wait until an index lists a wheel that matches a glob. GitHub Pages and CDNs can take minutes."""
    url = f"{index.rstrip('/')}/{canonicalize_name(project)}/"
    deadline = time.monotonic() + seconds
    client = Client()
    while True:
        page = client.get(url, allow=(403, 404), headers={"Cache-Control": "no-cache"}).text
        if any(fnmatchcase(unquote(name), glob) for name in re.findall(r"[\w.%+!-]+\.whl", page)):
            return
        left = deadline - time.monotonic()
        if left <= 0:
            cause = f"still does not list {glob} after {seconds:.0f} s"
            raise FaultError.of("not-served", cause, file=url, fix="check `url` under `publish`")
        time.sleep(min(left, _POLL_SECONDS))


def _publishing_action(config: Config, run_stamp: Stamp, only: Sequence[str]) -> str:
    if "to" not in config.publish:
        return "pypi" if run_stamp.is_final and "pypi" in config.publish else "none"
    if run_stamp.is_final:
        return "add" if only else "promote"
    return run_stamp.channel


def _existing_release(version: str, only: Sequence[str]) -> Stamp:
    """Parse the release that a manual run adds builds to. Only pushing a tag can make a new release."""
    release = stamp.parse(version)
    if not (release.is_final and release in stamp.tags()):
        fix = "give `nightly` or the tag of an existing release; to make a candidate or release, push its tag"
        raise InputError.of("usage", f"{version} is not the tag of a release", fix=fix)
    if not only:
        cause = f"{version} is already released, so this run can only add builds to it"
        raise InputError.of("usage", cause, fix="name those builds in the input `only`")
    return release


def _last_candidate(final: Stamp) -> str:
    """Return the number of a release's last candidate, which must be on the same commit as the release."""
    commits = stamp.tags()
    numbers = [int(tag.build_tag) for tag in commits if tag.version == final.version and tag.build_tag]
    name = f"v{final.version}"
    if not numbers:
        fix = f"delete this tag, and push {name}-rc1 first: a release reuses its last candidate's wheels"
        raise FaultError.of("no-candidate", f"{name} has no candidate to promote", fix=fix)
    if commits.get(final) != commits[Stamp(final.version, str(max(numbers)))]:
        cause = f"{name} is not on the same commit as its last candidate, {name}-rc{max(numbers)}"
        fix = "move the tag to the candidate's commit, or tag a new candidate on the release's commit"
        raise FaultError.of("no-candidate", cause, fix=fix)
    return str(max(numbers))


def _publish_command(wheels: Sequence[Path], only: Sequence[str], flags: Sequence[str]) -> list[str]:
    if not wheels:
        raise FaultError.of("wheel-missing", "no build produced a wheel, so there is nothing to publish")
    return ["publish", *map(str, wheels), *(f"--only={glob}" for glob in only), *flags]
