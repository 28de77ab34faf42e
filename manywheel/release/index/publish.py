"""`manywheel publish`: run every check, upload the files, then update the manifests and the pages."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors, warning
from manywheel.matrix import Build, Matrix
from manywheel.options.check import CheckOptions
from manywheel.options.release import PublishSettings
from manywheel.progress import SILENT, Progress
from manywheel.release.index.change import IndexPlan, ManifestChange, UploadPlanner, send, with_urls
from manywheel.release.index.checks import ExpectedBuilds, check_errors, metadata_mismatches, shadowing_errors
from manywheel.release.index.intake import IncomingWheel, install_sources, read_wheels
from manywheel.release.index.manifest import (
    NIGHTLY,
    RELEASE,
    TEST,
    Candidate,
    CandidateBuilds,
    Manifest,
    Place,
)
from manywheel.release.index.site import Site


@dataclass(frozen=True)
class PublishOptions(PublishSettings):
    """The options of `manywheel publish`, with the matrix and the options for checking each build's wheel."""

    matrix: Matrix | None = None
    check_options: Callable[[Build | None], CheckOptions] = lambda _: CheckOptions()


def publish(
    site: Site, paths: Sequence[Path], options: PublishOptions, progress: Progress = SILENT
) -> IndexPlan:
    """Publish wheels to an index, and return what was done.

    If any check fails, this raises one error with all the reasons, and nothing has been written.
    """
    expected = ExpectedBuilds(options.matrix, options.only)
    wheels = read_wheels(paths, options.channel, options.variant, options.now, options.matrix)
    plan = _PublishPlanner(site, wheels, expected, options).plan(progress)
    if options.dry_run:
        return plan
    by_key = {(wheel.place, wheel.file.name): wheel for wheel in wheels}
    with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
        metadata = Path(scratch, "METADATA")
        for place, (action, file) in plan.steps():
            if action == "add":
                progress.start_wheel(file.name)
                progress.stage("uploading", file.size)
                metadata.write_bytes(by_key[place, file.name].metadata)
                send(site.store, place, file, [by_key[place, file.name].path, metadata])
                progress.advance(file.size)
    changes = tuple(with_urls(site.store, change) for change in plan.changes)
    site.commit(changes)
    return IndexPlan(changes, plan.findings)


class _PublishPlanner:
    """Checks the wheels against the index and the matrix, and plans the changes to each manifest."""

    def __init__(
        self, site: Site, wheels: Sequence[IncomingWheel], expected: ExpectedBuilds, options: PublishOptions
    ) -> None:
        self.site, self.wheels, self.expected, self.options = site, wheels, expected, options
        site.summary()  # fail before any write if the summary is unreadable
        self.manifests = {place: site.writable_manifest(place) for place in sorted({w.place for w in wheels})}
        self.expectations: dict[Place, dict[str, CandidateBuilds]] = {}
        self.errors: list[Finding] = []
        self.remarks: list[Finding] = []

    def plan(self, progress: Progress) -> IndexPlan:
        """Return the plan, or raise one error with every reason not to publish."""
        self.errors += check_errors(self.wheels, self._check_options, progress)
        new = [w for w in self.wheels if w.file.name not in self.manifests[w.place].files]
        self.errors += metadata_mismatches(new, self._check_options, self.site.store, self.manifests)
        self.errors += self.expected.unwanted(new)
        for wheel in new:
            self.errors += shadowing_errors(self.manifests[wheel.place], wheel.file)
        for (channel, _, candidate), wheels in self._by_candidate().items():
            self._check_complete(channel, candidate, wheels)
        uploads = UploadPlanner(self.site.store)
        places = sorted({*self.expectations, *(wheel.place for wheel in self.wheels)})
        changes = tuple(self._change(place, uploads) for place in places)
        upload_findings = uploads.findings()
        if self.errors or has_errors(upload_findings):
            raise FaultError(*self.remarks, *self.errors, *upload_findings)
        return IndexPlan(changes, (*self.remarks, *upload_findings))

    def _check_options(self, wheel: IncomingWheel) -> CheckOptions:
        builds = self.expected.builds_of(wheel.place.variant, wheel.file)
        return self.options.check_options(builds[0] if builds else None)

    def _by_candidate(self) -> Mapping[tuple[str, str, Candidate], list[IncomingWheel]]:
        """Group the wheels by channel, project and candidate."""
        sets: dict[tuple[str, str, Candidate], list[IncomingWheel]] = {}
        for wheel in self.wheels:
            if self.expected.project in ("", wheel.place.project):
                key = wheel.place.channel, wheel.place.project, wheel.file.candidate
                sets.setdefault(key, []).append(wheel)
        return sets

    def _check_complete(self, channel: str, candidate: Candidate, wheels: Sequence[IncomingWheel]) -> None:
        """Check that the new and published wheels of a candidate cover every expected build.

        An incomplete nightly is still published, though the command fails. In the test channel, the expected
        builds are also recorded for `promote`.
        """
        places = {w.place for w in wheels} | self.expected.places(channel, wanted_only=channel == NIGHTLY)
        manifests = map(self._manifest, places)
        published = {m.place: {*m.of_candidate(candidate), *m.siblings_of(candidate)} for m in manifests}
        files = {at: [*published[at], *(w.file for w in wheels if w.place == at)] for at in places}
        delivered = {place: self.expected.delivered(place.variant, files[place]) for place in places}
        missing = self.expected.missing(candidate, set().union(*delivered.values()))
        (self.remarks if channel == NIGHTLY else self.errors).extend(missing)
        is_narrowed = len(self.expected.wanted) < len(self.expected.builds)
        if channel == RELEASE and is_narrowed and not any(published.values()):
            cause = f"{candidate} has no released wheels yet, so it will have only the builds in --only"
            self.remarks.append(warning("partial-release", cause))
        if channel == TEST:
            # Record the whole matrix even with --only, because `promote` must wait for the other lanes.
            builds = tuple(build.name for build in self.expected.builds)
            together = () if builds else tuple(f"{w.place.variant}/{w.file.name}" for w in wheels)
            for place in filter(files.get, places):
                expectation = CandidateBuilds(builds, tuple(sorted(delivered[place])), together)
                self.expectations.setdefault(place, {})[str(candidate)] = expectation

    def _manifest(self, place: Place) -> Manifest:
        if place not in self.manifests:
            self.manifests[place] = self.site.manifest(place)
        return self.manifests[place]

    def _change(self, place: Place, uploads: UploadPlanner) -> ManifestChange:
        wheels = [wheel for wheel in self.wheels if wheel.place == place]
        steps = uploads.steps(self.manifests[place], (wheel.file for wheel in wheels))
        sources = {w.file.release: install_sources(w, self._check_options(w).catalog) for w in wheels}
        return ManifestChange(place, steps, self.expectations.get(place, {}), sources)
