"""The checks that must pass before wheels are published or promoted.

Each wheel must pass `manywheel check`, and its metadata must match that of its siblings, which are the other
wheels of the same version and variant. Every build of the matrix must be present, and no new wheel may shadow
a published one.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import canonicalize_name

from manywheel.check.job import check_wheels
from manywheel.check.rules.metadata import Siblings
from manywheel.deps.policy import linux_tags
from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.matrix import Build, Matrix
from manywheel.options.check import CheckOptions
from manywheel.progress import Progress
from manywheel.release.index.intake import IncomingWheel
from manywheel.release.index.manifest import METADATA_SUFFIX, RELEASE, Candidate, File, Manifest, Place
from manywheel.release.index.stores.base import Store
from manywheel.release.index.summary import architecture_of
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import Identity

_OptionsFor = Callable[[IncomingWheel], CheckOptions]


def check_errors(
    wheels: Sequence[IncomingWheel], options_for: _OptionsFor, progress: Progress
) -> Iterator[Finding]:
    """Run `manywheel check` on each wheel, with the options of its own build, and yield the errors."""
    for wheel in wheels:
        try:
            linux_tags(wheel.identity.name)  # an index has no place for other systems' wheels
        except InputError as problem:
            yield from _errors(wheel, problem.findings)
            continue
        (report,) = check_wheels([wheel.path], options_for(wheel), progress)
        yield from _errors(wheel, report.findings)


def metadata_mismatches(
    new: Sequence[IncomingWheel], options_for: _OptionsFor, store: Store, manifests: Mapping[Place, Manifest]
) -> Iterator[Finding]:
    """Yield an error for each wheel whose metadata differs from others of its version and variant.

    Wheels are compared with a published sibling if there is one, and otherwise with the first new wheel.
    """
    groups: dict[object, list[IncomingWheel]] = {}
    for wheel in new:
        groups.setdefault((wheel.place, wheel.file.release), []).append(wheel)
    for wheels in groups.values():
        siblings = Siblings()
        reference = _published_sibling(store, manifests[wheels[0].place], wheels[0]) or wheels[0].identity
        list(siblings.compare(reference))
        for wheel in wheels:
            # Use the reference's build tag: `Siblings` compares only wheels with equal build tags, and a
            # wheel that is added to a release has none.
            identity = replace(wheel.identity, name=replace(wheel.identity.name, build=reference.name.build))
            ignored = options_for(wheel).ignore
            yield from _errors(wheel, (f for f in siblings.compare(identity) if f.code not in ignored))


def _published_sibling(store: Store, manifest: Manifest, wheel: IncomingWheel) -> Identity | None:
    """Describe a published sibling of `wheel` from its metadata file, or return None if there is none.

    A sibling whose metadata file is missing is skipped, so that a rerun can restore that file.
    """
    for file in manifest.siblings_of(wheel.file.candidate):
        key = manifest.place.folder + file.name + METADATA_SUFFIX
        if file.version == wheel.file.version and store.sha256(key) == file.metadata_sha256:
            with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
                store.download(key, copy := Path(scratch, "METADATA"))
                metadata = Headers.parse(copy.read_bytes())
            return replace(wheel.identity, name=WheelName.parse(file.name), metadata=metadata)
    return None


def _errors(wheel: IncomingWheel, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield only the errors, with the wheel's name added. Warnings were already shown when it was built."""
    for finding in findings:
        if finding.severity == "error":
            yield replace(finding, file=": ".join(filter(None, (wheel.file.name, finding.file))))


class ExpectedBuilds:
    """The builds of the matrix that a command expects wheels for.

    `builds` is the whole matrix, and `wanted` is the part that --only selects. Without a matrix, no wheel is
    reported as missing or unexpected.
    """

    def __init__(self, matrix: Matrix | None, only: Sequence[str] = ()) -> None:
        self.project = canonicalize_name(matrix.project) if matrix else ""
        self.builds = matrix.builds if matrix else ()
        self.wanted = _matching(self.builds, only) if only else self.builds

    def builds_of(self, variant: str, file: File) -> list[Build]:
        """Return the builds that a wheel in this variant covers. An abi3 wheel can cover several."""
        in_variant = [build for build in self.builds if build.lane.variant == variant]
        return [build for build in in_variant if build.suits_machine(WheelName.parse(file.name))]

    def delivered(self, variant: str, files: Iterable[File]) -> set[str]:
        """Return the names of the builds that these wheels cover."""
        return {build.name for file in files for build in self.builds_of(variant, file)}

    def missing(self, candidate: Candidate, delivered: set[str]) -> list[Finding]:
        """Return an error if a wanted build is not in `delivered`."""
        names = [build.name for build in self.wanted if build.name not in delivered]
        cause = (
            f"{candidate} has no wheel for {len(names)} of its {len(self.wanted)} builds:\n{', '.join(names)}"
        )
        fix = "publish those wheels too, or pass --only GLOB to expect fewer builds"
        return [error("incomplete", cause, fix=fix)] if names else []

    def unwanted(self, wheels: Iterable[IncomingWheel]) -> Iterator[Finding]:
        """Yield an error for each wheel that belongs to no wanted build."""
        wanted = {build.name for build in self.wanted}
        for wheel in wheels if self.builds else ():
            names = self.delivered(wheel.place.variant, [wheel.file])
            if wheel.place.project != self.project:
                cause, fix = (
                    f"is not a wheel of {self.project}",
                    "leave it out, or pass its project's config as --config",
                )
            elif not names:
                cause, fix = (
                    "matches no build in the matrix",
                    "run `manywheel matrix` to see the expected builds",
                )
            elif not names & wanted:
                cause, fix = (
                    f"belongs to {min(names)}, which --only excludes",
                    "leave it out, or widen --only",
                )
            else:
                continue
            yield error("not-promised", cause, file=wheel.file.name, fix=fix)

    def places(self, channel: str, *, wanted_only: bool) -> set[Place]:
        """Return the project folders of a channel that the builds are published to."""
        builds = self.wanted if wanted_only else self.builds
        return {Place(channel, build.lane.variant, self.project) for build in builds}


def _matching(builds: Sequence[Build], globs: Sequence[str]) -> tuple[Build, ...]:
    if not builds:
        raise InputError.of("usage", "--only needs a config with `targets` to choose builds from")
    if unmatched := [glob for glob in globs if not any(fnmatchcase(build.name, glob) for build in builds)]:
        fix = f"`manywheel matrix` lists the build names, such as {builds[0].name}"
        raise InputError(
            *(error("pattern-unmatched", f"--only {g} matches no build", fix=fix) for g in unmatched)
        )
    return tuple(build for build in builds if any(fnmatchcase(build.name, glob) for glob in globs))


def shadowing_errors(manifest: Manifest, new: File) -> Iterator[Finding]:
    """Reject a wheel that would shadow a published wheel with the same version and an overlapping tag."""
    version, tags = new.version, set(WheelName.parse(new.name).tags)
    for old in manifest.of_version(new.candidate.version):
        if old.version != version or tags.isdisjoint(WheelName.parse(old.name).tags):
            continue
        if old.candidate == new.candidate:
            cause = f"has the same version and tags as {old.name}, and a published file is never replaced"
            yield error("name-taken", cause, file=new.name, fix="build it under a new version or build tag")
        elif manifest.place.channel == RELEASE and not can_be_superseded(old, new.candidate):
            yield already_released(old.candidate, new.candidate, new.name)


def can_be_superseded(released: File, successor: Candidate) -> bool:
    """Tell whether a new candidate may take the place of a released wheel of the same version.

    The released wheel must be yanked, and must have a lower build tag than the new candidate.
    Yanking alone is not enough: for a pinned version, uv picks the highest build tag even if it is yanked.
    """
    return released.yanked is not None and released.candidate.rank < successor.rank


def already_released(released: Candidate, wanted: Candidate, file: str = "") -> Finding:
    """Return the error for releasing a version that was already released from another candidate."""
    cause = f"{released.version} is already released from the candidate {released}, not from {wanted}"
    fix = (
        "make a patch release; or yank the released wheels, then release a candidate with a higher build tag"
    )
    return error("already-released", cause, file=file, fix=fix)


def missing_builds(
    manifests: Sequence[Manifest], candidate: Candidate, expected: ExpectedBuilds, allow_fewer: bool
) -> list[Finding]:
    """Return an error if a candidate lacks wheels that its release should have.

    The candidate is compared with the matrix that it was published with. If none was recorded, it is compared
    with the current matrix, and failing that with the previous candidate.
    """
    expectations = [m.expectations[str(candidate)] for m in manifests if str(candidate) in m.expectations]
    files = {m.place.variant: m.of_candidate(candidate) for m in manifests}
    present = {f"{variant}/{file.name}" for variant in files for file in files[variant]}
    missing = {name for expectation in expectations for name in expectation.files} - present
    fix = "publish the missing wheels, or make a new candidate"
    if recorded := {name for expectation in expectations for name in expectation.builds}:
        missing |= recorded - {name for expectation in expectations for name in expectation.delivered}
    elif expected.builds:
        delivered = {name for variant in files for name in expected.delivered(variant, files[variant])}
        missing |= {build.name for build in expected.builds} - delivered
    elif not allow_fewer and (dropped := _dropped_since_previous(manifests, candidate)):
        missing |= dropped
        fix += "; if they were dropped on purpose since the previous candidate, pass --allow-fewer"
    cause = "\n".join([f"the newest candidate, {candidate}, has no wheel for:", *sorted(missing)])
    return [error("incomplete", cause, fix=fix)] if missing else []


def _dropped_since_previous(manifests: Sequence[Manifest], candidate: Candidate) -> set[str]:
    """Return the kinds of wheel that the previous candidate has and this one lacks."""
    everything = {file.candidate for manifest in manifests for file in manifest.files.values()}
    earlier = [other for other in everything if other.version == candidate.version and other != candidate]
    if not earlier:
        return set()
    return _wheel_kinds(manifests, max(earlier, key=lambda other: other.rank)) - _wheel_kinds(
        manifests, candidate
    )


def _wheel_kinds(manifests: Sequence[Manifest], candidate: Candidate) -> set[str]:
    """Describe each of a candidate's wheels by its Python tag, ABI, architecture and variant."""
    names = [(m.place.variant, WheelName.parse(f.name)) for m in manifests for f in m.of_candidate(candidate)]
    return {
        f"{name.pythons[0]}-{name.abis[0]} on {architecture_of(name.platforms[0])} in {variant}"
        for variant, name in names
    }
