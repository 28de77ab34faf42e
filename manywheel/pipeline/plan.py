"""One run of the workflows: what it is to build and publish, decided once by its first job."""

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
    version: str
    build_tag: str
    channel: str
    nightly: bool  # it refreshes the caches
    action: str  # none, nightly, test, promote, add (to a release), or pypi for a project with no index
    candidate: str  # the build tag to promote
    pypi: bool
    only: Sequence[str]
    lanes: Mapping[str, Mapping[str, Sequence[str]]]  # the Pythons of its `builds`, and all its `pythons`

    def dumps(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def loads(cls, text: str) -> RunPlan:
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError) as problem:
            raise InputError.of("usage", "there is no plan from `manywheel ci plan`") from problem

    def narrowed(self, lane: Lane) -> Lane:
        return replace(lane, pythons=tuple(self.lanes[lane.name]["pythons"]))


def plan_run(
    config: Config, matrix: Matrix, github: Mapping[str, str], version: str, only: Sequence[str]
) -> RunPlan:
    """`github` holds the runner's variables. `version` and `only` are the inputs of a run started by hand."""
    event, ref = github.get("GITHUB_EVENT_NAME", ""), github.get("GITHUB_REF", "")
    is_pull_request = event.startswith("pull_request")
    if is_pull_request:
        ref = ""
    elif version == "nightly":
        ref = "refs/heads/nightly"
    elif version:
        ref = f"refs/tags/v{_released(version, only).version}"
    is_nightly = ref == "refs/heads/nightly" or event == "schedule"
    is_tag = stamp.is_version_tag(ref)
    decided = stamp.for_ref(config, ref)
    if is_nightly:  # a second nightly on one day must not reuse the first one's file names
        number, attempt = github.get("GITHUB_RUN_NUMBER", ""), github.get("GITHUB_RUN_ATTEMPT", "1")
        decided = replace(decided, build_tag=number if attempt == "1" else f"{number}_{attempt}")
    action = _action(config, decided, only) if is_tag or is_nightly else "none"
    candidate = _last_candidate(decided) if action == "promote" else ""

    if only:
        matrix = selection.by_name(matrix, only)
    # Where nightlies cover the whole matrix, an ordinary push builds no more than its pull request did.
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
    channel = "release" if decided.is_final else decided.channel
    built = {} if action == "promote" else lanes
    is_for_pypi = any(lane.variant == config.publish.get("pypi") for lane in matrix.lanes)
    pypi = channel == "release" and is_for_pypi
    return RunPlan(
        decided.version, decided.build_tag, channel, is_nightly, action, candidate, pypi, only, built
    )


def _action(config: Config, decided: Stamp, only: Sequence[str]) -> str:
    if "to" not in config.publish:
        return "pypi" if decided.is_final and "pypi" in config.publish else "none"
    if decided.is_final:
        return "add" if only else "promote"
    return decided.channel


def _released(version: str, only: Sequence[str]) -> Stamp:
    """A run started by hand may add to a release. Only a tag may make one."""
    typed = stamp.parse(version)
    if not (typed.is_final and typed in stamp.tags()):
        fix = "give `nightly`, or the tag of a release; to make a candidate or a release, push its tag"
        raise InputError.of("usage", f"{version} is not the tag of a release", fix=fix)
    if not only:
        raise InputError.of("usage", f"name the builds to add to {version}", fix="give globs under `only`")
    return typed


def _last_candidate(final: Stamp) -> str:
    """Its number, once the final tag is seen to be on its commit."""
    commits = stamp.tags()
    numbers = [int(tag.build_tag) for tag in commits if tag.version == final.version and tag.build_tag]
    name = f"v{final.version}"
    if not numbers:
        fix = f"delete this tag, and push {name}-rc1 first: a release is its last candidate's files"
        raise FaultError.of("no-candidate", f"{name} has no candidate to promote", fix=fix)
    if commits.get(final) != commits[Stamp(final.version, str(max(numbers)))]:
        cause = f"{name} is on another commit than {name}-rc{max(numbers)}, whose files it would release"
        raise FaultError.of("no-candidate", cause, fix="move the tag there, or tag a new candidate here")
    return str(max(numbers))
