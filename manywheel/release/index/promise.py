"""Holding wheels to the builds that the matrix promised."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.matrix import Build, Matrix
from manywheel.release.index.intake import Wheel, as_variant
from manywheel.release.index.layout import Candidate, Place
from manywheel.release.index.manifest import File


class Expected:
    """With no matrix nothing is expected, and so nothing is missing or unwanted."""

    def __init__(self, matrix: Matrix | None, only: Sequence[str] = ()) -> None:
        self.project = canonicalize_name(matrix.project) if matrix else ""
        self.builds = matrix.builds if matrix else ()
        self.wanted = _matching(self.builds, only) if only else self.builds

    def builds_of(self, variant: str, file: File) -> list[Build]:
        in_variant = [build for build in self.builds if build.lane.variant == variant]
        return [build for build in in_variant if build.accepts(as_variant(file.name, variant))]

    def delivered(self, variant: str, files: Iterable[File]) -> set[str]:
        return {build.name for file in files for build in self.builds_of(variant, file)}

    def missing(self, candidate: Candidate, delivered: set[str]) -> list[Finding]:
        names = [build.name for build in self.wanted if build.name not in delivered]
        cause = (
            f"{candidate} has no wheel for {len(names)} of its {len(self.wanted)} builds:\n{', '.join(names)}"
        )
        fix = "publish them too; --only GLOB holds this call to fewer builds"
        return [error("incomplete", cause, fix=fix)] if names else []

    def unwanted(self, wheels: Iterable[Wheel]) -> Iterator[Finding]:
        wanted = {build.name for build in self.wanted}
        for wheel in wheels if self.builds else ():
            names = self.delivered(wheel.place.variant, [wheel.file])
            if wheel.place.project != self.project:
                cause, fix = f"is not a wheel of {self.project}", "leave it out, or pass its own --config"
            elif not names:
                cause, fix = "is the wheel of no build in the matrix", "compare with `manywheel matrix`"
            elif not names & wanted:
                cause, fix = f"is the wheel of {min(names)}, which --only leaves out", "leave it out too"
            else:
                continue
            yield error("not-promised", cause, file=wheel.file.name, fix=fix)

    def places(self, channel: str, *, wanted_only: bool) -> set[Place]:
        builds = self.wanted if wanted_only else self.builds
        return {Place(channel, build.lane.variant, self.project) for build in builds}


def _matching(builds: Sequence[Build], globs: Sequence[str]) -> tuple[Build, ...]:
    if not builds:
        raise InputError.of("usage", "--only chooses among the builds of a matrix, and there is no config")
    if idle := [glob for glob in globs if not any(fnmatchcase(build.name, glob) for build in builds)]:
        fix = f"`manywheel matrix` lists the names, such as {builds[0].name}"
        raise InputError(*(error("pattern-unmatched", f"--only {g} matches no build", fix=fix) for g in idle))
    return tuple(build for build in builds if any(fnmatchcase(build.name, glob) for glob in globs))
