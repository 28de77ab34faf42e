"""The checks that must pass before files are published or promoted.

A wheel's metadata must match that of its siblings, which are the other wheels of the same version and
variant. Every build of the matrix must be present, and no new file may shadow a published one.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from manywheel.check.rules.metadata import Siblings
from manywheel.check.together import machines_of
from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.matrix import Build, Matrix
from manywheel.matrix.model import SDIST
from manywheel.options.check import CheckOptions
from manywheel.release.index.facts import BuildFacts
from manywheel.release.index.intake import IncomingFile
from manywheel.release.index.manifest import (
    METADATA_SUFFIX,
    RELEASE,
    UNLABELLED_VARIANT,
    Candidate,
    File,
    Manifest,
    Place,
    is_built_elsewhere,
)
from manywheel.release.index.stores.base import Store
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import Identity

_OptionsFor = Callable[[IncomingFile], CheckOptions]


def metadata_mismatches(
    new: Sequence[IncomingFile], options_for: _OptionsFor, store: Store, manifests: Mapping[Place, Manifest]
) -> Iterator[Finding]:
    """Yield an error for each wheel whose metadata differs from others of its version and variant.

    Wheels are compared with a published sibling if there is one, and otherwise with the first new wheel.
    """
    groups: dict[object, list[tuple[IncomingFile, Identity]]] = {}
    for wheel in new:
        if wheel.identity:
            groups.setdefault((wheel.place, wheel.file.release), []).append((wheel, wheel.identity))
    for wheels in groups.values():
        siblings, (first, reference) = Siblings(), wheels[0]
        reference = _published_sibling(store, manifests[first.place], first.file, reference) or reference
        list(siblings.compare(reference))
        for wheel, identity in wheels:
            # Use the reference's build tag: `Siblings` compares only wheels with equal build tags, and a
            # wheel that is added to a release has none.
            found = siblings.compare(
                replace(identity, name=replace(identity.name, build=reference.name.build))
            )
            yield from errors_about(
                wheel.file.name, (f for f in found if f.code not in options_for(wheel).ignore)
            )


def _published_sibling(store: Store, manifest: Manifest, new: File, identity: Identity) -> Identity | None:
    """Describe a published sibling of a new wheel from its metadata file, or return None if there is none.

    A sibling whose metadata file is missing is skipped, so that a rerun can restore that file.
    """
    for file in manifest.siblings_of(new.candidate):
        key = manifest.place.folder + file.path + METADATA_SUFFIX
        if file.version == new.version and store.sha256(key) == file.metadata_sha256:
            with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
                store.download(key, copy := Path(scratch, "METADATA"))
                metadata = Headers.parse(copy.read_bytes())
            return replace(identity, name=file.wheel_name, metadata=metadata)
    return None


def errors_about(name: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield only the errors, with a file's name added. Warnings were already shown when it was built."""
    for finding in findings:
        if finding.severity == "error":
            yield replace(finding, file=": ".join(filter(None, (name, finding.file))))


def other_source_errors(files: Iterable[File], facts: Mapping[str, BuildFacts], commit: str) -> set[Finding]:
    """Return an error if published files are known to be built from another commit than this one."""
    recorded = ((file, facts[file.path].commit) for file in files if commit and file.path in facts)
    return {
        error(
            "other-source",
            f"the published {file.candidate} was built from the commit {other[:12]}, not {commit[:12]}",
            fix="if its tag was moved, move it back; a change to the source needs a new candidate or version",
        )
        for file, other in recorded
        if other and not (other.startswith(commit) or commit.startswith(other))
    }


class ExpectedBuilds:
    """The builds of the matrix that a command expects wheels for.

    `builds` is the whole matrix, and `wanted` is the part that --only selects. Without a matrix, no wheel is
    reported as missing or unexpected. `names` and `wanted_names` also have `sdist` if the config builds one.
    """

    def __init__(self, matrix: Matrix | None, only: Sequence[str] = ()) -> None:
        self.project = canonicalize_name(matrix.project) if matrix else ""
        self.builds = matrix.builds if matrix else ()
        self.wanted = _matching(self.builds, only) if only else self.builds
        sdist = [SDIST] if matrix and matrix.sdist else []
        self.names = (*(build.name for build in self.builds), *sdist)
        self.wanted_names = tuple(build.name for build in self.wanted) if only else self.names

    def builds_of(self, variant: str, file: File) -> list[Build]:
        """Return the builds that a wheel in this variant covers. An abi3 wheel can cover several."""
        in_variant = [build for build in self.builds if build.lane.variant == variant]
        return [] if is_built_elsewhere(file) else [b for b in in_variant if b.suits_machine(file.wheel_name)]

    def delivered(self, variant: str, files: Sequence[File]) -> set[str]:
        """Return the names of the builds that these files cover."""
        names = {build.name for file in files for build in self.builds_of(variant, file)}
        return names | {SDIST for file in files if file.is_sdist}

    def missing(self, candidate: Candidate, delivered: set[str]) -> list[Finding]:
        """Return an error if a wanted build is not in `delivered`."""
        names = [name for name in self.wanted_names if name not in delivered]
        cause = f"{candidate} has no file for {len(names)} of its {len(self.wanted_names)} builds:\n"
        fix = "publish those files too, or pass --only GLOB to expect fewer builds"
        return [error("incomplete", cause + ", ".join(names), fix=fix)] if names else []

    def unwanted(self, wheels: Iterable[IncomingFile]) -> Iterator[Finding]:
        """Yield an error for each wheel that belongs to no wanted build, unless it is another platform's."""
        wanted = {build.name for build in self.wanted}
        for wheel in wheels if self.builds else ():
            names = self.delivered(wheel.place.variant, [wheel.file])
            if wheel.place.project != self.project:
                cause, fix = (
                    f"is not a file of {self.project}",
                    "leave it out, or pass its project's config as --config",
                )
            elif is_built_elsewhere(wheel.file):
                continue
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
        variants = {build.lane.variant for build in builds}
        variants |= {UNLABELLED_VARIANT} if SDIST in self.wanted_names else set()
        return {Place(channel, variant, self.project) for variant in variants}


def _matching(builds: Sequence[Build], globs: Sequence[str]) -> tuple[Build, ...]:
    if not builds:
        raise InputError.of("usage", "--only needs a config with `targets` to choose builds from")
    if unmatched := [glob for glob in globs if not any(build.is_named_by(glob) for build in builds)]:
        fix = f"`manywheel matrix` lists the build names, such as {builds[0].name}"
        raise InputError(
            *(error("pattern-unmatched", f"--only {g} matches no build", fix=fix) for g in unmatched)
        )
    return tuple(build for build in builds if any(build.is_named_by(glob) for glob in globs))


def shadowing_errors(manifest: Manifest, new: File) -> Iterator[Finding]:
    """Reject a file that would shadow a published one with the same version and an overlapping tag."""

    def tags_of(file: File) -> set[str]:
        return {SDIST} if file.is_sdist else set(file.wheel_name.tags)

    version, tags = new.version, tags_of(new)
    for old in manifest.of_version(new.candidate.version):
        if old.version != version or tags.isdisjoint(tags_of(old)):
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
    with the current matrix. What no matrix covers is compared with the previous candidate.
    """
    expectations = [m.expectations[str(candidate)] for m in manifests if str(candidate) in m.expectations]
    files = {m.place.variant: m.of_candidate(candidate) for m in manifests}
    present = {f"{variant}/{file.path}" for variant in files for file in files[variant]}
    missing = {name for expectation in expectations for name in expectation.files} - present
    fix = "publish those files, with --candidate N if their names have no build tag, or make a new candidate"
    if recorded := {name for expectation in expectations for name in expectation.builds}:
        missing |= recorded - {name for expectation in expectations for name in expectation.delivered}
    elif expected.builds:
        delivered = {name for variant in files for name in expected.delivered(variant, files[variant])}
        missing |= {*expected.names} - delivered
    if not allow_fewer and (dropped := _dropped(manifests, candidate, bool(recorded or expected.builds))):
        missing |= dropped
        fix += "; if they were dropped on purpose since an earlier candidate, pass --allow-fewer"
    cause = "\n".join([f"the newest candidate, {candidate}, has no file for:", *sorted(missing)])
    return [error("incomplete", cause, fix=fix)] if missing else []


def _dropped(manifests: Sequence[Manifest], candidate: Candidate, has_matrix: bool) -> set[str]:
    """Return the kinds of file that this candidate has lost.

    It must have each kind of sdist or other platform's wheel that any earlier candidate had. Without a
    matrix, it must also have each kind of Linux wheel that the previous candidate had.
    """
    files = [(m.place.variant, file) for m in manifests for file in m.of_version(candidate.version)]
    earlier = {file.candidate for _, file in files} - {candidate}
    previous = None if has_matrix else max(earlier, key=lambda other: other.rank, default=None)
    had = {
        _kind(file, variant)
        for variant, file in files
        if is_built_elsewhere(file) or file.candidate == previous
    }
    return had - {_kind(file, variant) for variant, file in files if file.candidate == candidate}


def _kind(file: File, variant: str) -> str:
    """Describe a wheel by its Python tag, ABI, architecture and variant."""
    if file.is_sdist:
        return SDIST
    name = file.wheel_name
    machine = min(machines_of(name)).removeprefix("glibc ")
    return f"{name.pythons[0]}-{name.abis[0]} on {machine} in {variant}"
