"""Decide what one run of the workflows builds and publishes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from manywheel.config import Config
from manywheel.errors import FaultError, InputError
from manywheel.matrix import Lane, Matrix, selection, stamp
from manywheel.matrix.jobs import jobs_of
from manywheel.matrix.model import python_order
from manywheel.matrix.outlets import pypi_name, pypi_names
from manywheel.matrix.stamp import Stamp
from manywheel.options.release import PULL_REQUEST_EVENTS
from manywheel.pipeline.changes import changes_only_skipped_paths, require_source_of


@dataclass(frozen=True)
class RunPlan:
    """The version, builds and publishing action of a CI run. Its first job passes this to all the others."""

    version: str  # without a local version label
    build_tag: str
    channel: str  # nightly, test or release
    nightly: bool  # only a nightly saves the config's `caches`
    # How to publish: none, nightly, test, promote (a candidate), release (with no candidate), add (to a
    # release), or pypi (a release with no index of its own).
    action: str
    candidate: str  # the number of the release candidate to promote
    pypi: bool  # the run also uploads to PyPI
    only: Sequence[str]  # globs for the builds that a manual run is limited to
    # For each lane, the Pythons to build with (`builds`) and to test with (`pythons`), and the same grouped
    # into jobs (`build_jobs` and `test_jobs`).
    lanes: Mapping[str, Mapping[str, Sequence[str]]]
    # For each lane, the Python that builds the wheel of each Python, where an abi3 or py3-none one is shared.
    built_with: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    sdist: bool = False
    saves_cache: bool = False  # whether later runs may start from this run's compiler caches
    other_wheels: bool = False  # whether the user's own workflow builds other platforms' wheels
    tag: str = ""  # the tag of the release that this run makes, adds to or is a candidate for
    commit: str = ""  # the commit that the release's files count as built from
    # The projects on PyPI that this run's files are for. A candidate only checks them.
    pypi_names: Sequence[str] = ()
    pypi_login: str = ""  # where to try out trusted publishing before anything is published
    has_outlets: bool = False  # whether files are checked or uploaded for PyPI or the tag's GitHub release

    @property
    def is_release(self) -> bool:
        """Whether this run gives users files that cannot be taken back."""
        return self.channel == "release"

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
    config: Config,
    matrix: Matrix,
    github: Mapping[str, str],
    version: str,
    only: Sequence[str],
    allow_other_source: bool = False,
) -> RunPlan:
    """Plan a run from the event and the Git ref that started it.

    `github` holds the runner's environment variables. The last three arguments are the inputs of a manual
    run, and are empty otherwise.
    """
    event, ref = github.get("GITHUB_EVENT_NAME", ""), github.get("GITHUB_REF", "")
    is_pull_request = event.startswith(PULL_REQUEST_EVENTS)
    if is_pull_request:
        ref = ""
    elif version == "nightly":
        ref = "refs/heads/nightly"
    elif version:
        ref = f"refs/tags/{_existing_release(version, only)}"
    is_nightly = ref == "refs/heads/nightly" or event == "schedule"
    is_tag = stamp.is_version_tag(ref)
    run_stamp = stamp.for_ref(config, ref)
    if is_nightly:  # a second nightly on one day must not reuse the first one's file names
        number, attempt = github.get("GITHUB_RUN_NUMBER", ""), github.get("GITHUB_RUN_ATTEMPT", "1")
        run_stamp = replace(run_stamp, build_tag=number if attempt == "1" else f"{number}_{attempt}")
    action = _publishing_action(config, run_stamp, only) if is_tag or is_nightly else "none"
    tag = stamp.release_tag(ref) if is_tag else ""
    commit = stamp.tags()[run_stamp].commit if is_tag and run_stamp in stamp.tags() else ""
    if version and is_tag and not allow_other_source:
        require_source_of(config, tag, commit)

    is_everyday = is_pull_request or (event == "push" and not (is_tag or is_nightly))
    if only:
        matrix = selection.by_name(matrix, only)
    elif is_pull_request or (is_everyday and config.workflow_options.push == "small"):
        matrix = selection.for_pull_request(matrix, config)
    is_needless = is_everyday and changes_only_skipped_paths(config, github)
    built = {} if action == "promote" or is_needless else _lanes(config, matrix)
    channel = "release" if run_stamp.is_final else run_stamp.channel
    is_for_users = is_tag and channel != "nightly"
    names = [pypi_name(config, lane) for lane in matrix.lanes] if only else pypi_names(config).values()
    names = sorted(filter(None, set(names))) if is_for_users else []
    return RunPlan(
        *(run_stamp.version, run_stamp.build_tag, channel, is_nightly, action),
        candidate=_last_candidate(run_stamp) if action == "promote" else "",
        pypi=channel == "release" and bool(names),
        only=only,
        lanes=built,
        built_with={
            lane.name: {python: lane.build_for(python).python for python in lane.pythons}
            for lane in matrix.lanes
            if lane.sharing_pythons
        },
        sdist=config.sdist and bool(built) and not only,
        # GitHub would show a tag's caches to no other run.
        saves_cache=not (is_pull_request or is_tag),
        other_wheels=bool(
            config.workflow_options.other_wheels and built and not (only or is_everyday or is_nightly)
        ),
        tag=tag,
        commit=commit,
        pypi_names=names,
        has_outlets=bool(names or (is_for_users and config.publishing.attach)),
    )


def _lanes(config: Config, matrix: Matrix) -> dict[str, Mapping[str, Sequence[str]]]:
    lanes: dict[str, Mapping[str, Sequence[str]]] = {
        lane.name: {
            "builds": sorted((b.python for b in lane.builds), key=python_order),
            "pythons": lane.pythons,
            "build_jobs": jobs_of(config, lane).builds,
            "test_jobs": jobs_of(config, lane).preflights,
        }
        for lane in matrix.lanes
    }
    return lanes | {test.name: {"builds": (), "pythons": test.pythons} for test in matrix.tests}


def _publishing_action(config: Config, run_stamp: Stamp, only: Sequence[str]) -> str:
    settings = config.publishing
    if "to" not in config.publish:
        return "pypi" if run_stamp.is_final and (settings.pypi or settings.attach) else "none"
    if run_stamp.is_final:
        return "add" if only else "promote" if settings.candidates else "release"
    return run_stamp.channel


def _existing_release(version: str, only: Sequence[str]) -> str:
    """Return the tag of the release that a manual run adds builds to. Only a push can make a new release."""
    release, tags = stamp.parse(version), stamp.tags()
    if not (release.is_final and release in tags):
        fix = "give `nightly` or the tag of an existing release; to make a candidate or release, push its tag"
        raise InputError.of("usage", f"{version} is not the tag of a release", fix=fix)
    if not only:
        cause = f"{version} is already released, so this run can only add builds to it"
        raise InputError.of("usage", cause, fix="name those builds in the input `only`")
    return tags[release].name


def _last_candidate(final: Stamp) -> str:
    """Return the number of a release's last candidate, which must be on the same commit as the release."""
    commits = {tag: found.commit for tag, found in stamp.tags().items()}
    numbers = [int(tag.build_tag) for tag in commits if tag.version == final.version and tag.build_tag]
    name = f"v{final.version}"
    if not numbers:
        fix = (
            f"delete this tag, and push {name}-rc1 first: a release reuses its last candidate's wheels; "
            "or set `candidates: false` under `publish`"
        )
        raise FaultError.of("no-candidate", f"{name} has no candidate to promote", fix=fix)
    if commits.get(final) != commits[Stamp(final.version, str(max(numbers)))]:
        cause = f"{name} is not on the same commit as its last candidate, {name}-rc{max(numbers)}"
        fix = "move the tag to the candidate's commit, or tag a new candidate on the release's commit"
        raise FaultError.of("no-candidate", cause, fix=fix)
    return str(max(numbers))
