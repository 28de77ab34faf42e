"""Whether a candidate holds all that a release of it should."""

from __future__ import annotations

from collections.abc import Sequence

from manywheel.archive.wheelname import WheelName
from manywheel.findings import Finding, error
from manywheel.release.index.layout import Candidate
from manywheel.release.index.manifest import Manifest
from manywheel.release.index.promise import Expected
from manywheel.release.index.summary import architecture_of


def gaps(
    manifests: Sequence[Manifest], candidate: Candidate, expected: Expected, allow_fewer: bool
) -> list[Finding]:
    """By the matrix that it was published with; else by today's; else by the candidate before it."""
    promises = [m.promises[str(candidate)] for m in manifests if str(candidate) in m.promises]
    files = {m.place.variant: m.of_candidate(candidate) for m in manifests}
    present = {f"{variant}/{file.name}" for variant in files for file in files[variant]}
    lacking = {name for promise in promises for name in promise.files} - present
    fix = "publish them, or make a new candidate"
    if promised := {name for promise in promises for name in promise.builds}:
        lacking |= promised - {name for promise in promises for name in promise.delivered}
    elif expected.builds:
        delivered = {name for variant in files for name in expected.delivered(variant, files[variant])}
        lacking |= {build.name for build in expected.builds} - delivered
    elif not allow_fewer and (dropped := _dropped_since_previous(manifests, candidate)):
        lacking |= dropped
        fix += "; if those that only the previous candidate has were dropped on purpose, pass --allow-fewer"
    cause = "\n".join([f"the newest candidate, {candidate}, has no wheel for:", *sorted(lacking)])
    return [error("incomplete", cause, fix=fix)] if lacking else []


def _dropped_since_previous(manifests: Sequence[Manifest], candidate: Candidate) -> set[str]:
    everything = {file.candidate for manifest in manifests for file in manifest.files.values()}
    earlier = [other for other in everything if other.version == candidate.version and other != candidate]
    if not earlier:
        return set()
    return _served(manifests, max(earlier, key=lambda other: other.rank)) - _served(manifests, candidate)


def _served(manifests: Sequence[Manifest], candidate: Candidate) -> set[str]:
    names = [(m.place.variant, WheelName.parse(f.name)) for m in manifests for f in m.of_candidate(candidate)]
    return {
        f"{name.pythons[0]}-{name.abis[0]} on {architecture_of(name.platforms[0])} in {variant}"
        for variant, name in names
    }
