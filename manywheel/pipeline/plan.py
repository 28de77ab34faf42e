"""Decide what one run of the workflows builds and publishes. This is `manywheel ci plan`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from manywheel.config import Config
from manywheel.errors import FaultError, InputError
from manywheel.matrix import Lane, Matrix, selection, stamp
from manywheel.matrix.model import python_order
from manywheel.matrix.stamp import Stamp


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
    # For each lane, the Pythons to build with (`builds`) and to test with (`pythons`).
    lanes: Mapping[str, Mapping[str, Sequence[str]]]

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
        matrix = selection.by_name(matrix, only)
    # If nightlies build the whole matrix, an ordinary push builds only what a pull request does.
    elif is_pull_request or (event == "push" and config.nightly and not (is_tag or is_nightly)):
        matrix = selection.for_pull_request(matrix, config)
    lanes: dict[str, Mapping[str, Sequence[str]]] = {
        lane.name: {
            "builds": sorted((b.python for b in lane.builds), key=python_order),
            "pythons": lane.pythons,
        }
        for lane in matrix.lanes
    }
    lanes |= {test.name: {"builds": (), "pythons": test.pythons} for test in matrix.tests}
    channel = "release" if run_stamp.is_final else run_stamp.channel
    built = {} if action == "promote" else lanes
    is_for_pypi = any(lane.variant == config.publish.get("pypi") for lane in matrix.lanes)
    pypi = channel == "release" and is_for_pypi
    return RunPlan(
        run_stamp.version, run_stamp.build_tag, channel, is_nightly, action, candidate, pypi, only, built
    )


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
        fix = "give `nightly`, or the tag of a release; to make a candidate or a release, push its tag"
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
        fix = "move the tag to the candidate's commit, or tag a new candidate on this one"
        raise FaultError.of("no-candidate", cause, fix=fix)
    return str(max(numbers))
