"""`manywheel publish`: run every check, upload the files, then update the manifests and the pages."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from manywheel.check.job import check_wheels
from manywheel.check.rules.metadata import parse_specifiers
from manywheel.errors import FaultError
from manywheel.findings import Finding, error, has_errors, warning
from manywheel.matrix import Build, Matrix
from manywheel.matrix.model import SDIST
from manywheel.options.check import CheckOptions
from manywheel.options.release import PublishSettings
from manywheel.progress import SILENT, Progress
from manywheel.release.index.change import IndexPlan, ManifestChange, UploadPlanner, send, with_urls
from manywheel.release.index.checks import (
    ExpectedBuilds,
    errors_about,
    metadata_mismatches,
    other_source_errors,
    shadowing_errors,
)
from manywheel.release.index.facts import BuildFacts
from manywheel.release.index.intake import (
    IncomingFile,
    decides_sources,
    install_sources,
    read_files,
    with_candidates,
)
from manywheel.release.index.manifest import (
    NIGHTLY,
    RELEASE,
    TEST,
    Candidate,
    CandidateBuilds,
    InstallSources,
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
    """Publish wheels and sdists to an index, and return what was done.

    If any check fails, this raises one error with all the reasons, and nothing has been written.
    """

    def published_tags(incoming: IncomingFile) -> set[str]:
        manifests = site.manifests(incoming.place.channel, incoming.place.project)
        files = (file for m in manifests for file in m.of_version(incoming.file.candidate.version))
        return {file.candidate.build for file in files} - {""}

    expected = ExpectedBuilds(options.matrix, options.only)
    files = with_candidates(read_files(paths, options, options.matrix), published_tags)
    plan = _PublishPlanner(site, files, expected, options).plan(progress)
    if options.dry_run:
        return plan
    by_key = {(incoming.place, incoming.file.path): incoming for incoming in files}
    for place, (action, file) in plan.steps():
        if action == "add":
            progress.start_wheel(file.name)
            progress.stage("uploading", file.size)
            upload(site, by_key[place, file.path])
            progress.advance(file.size)
    changes = tuple(with_urls(site.store, change) for change in plan.changes)
    site.commit(changes)
    return IndexPlan(changes, plan.findings)


def upload(site: Site, incoming: IncomingFile) -> None:
    """Store a local file and its metadata file, unless they are stored already."""
    with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
        (metadata := Path(scratch, "METADATA")).write_bytes(incoming.metadata)
        send(site.store, incoming.place, incoming.file, [incoming.path, metadata])


class _PublishPlanner:
    """Checks the files against the index and the matrix, and plans the changes to each manifest."""

    def __init__(
        self, site: Site, files: Sequence[IncomingFile], expected: ExpectedBuilds, options: PublishOptions
    ) -> None:
        self.site, self.files, self.expected, self.options = site, files, expected, options
        self.manifests = site.writable_manifests([(each.place, each.file) for each in files])
        self.expectations: dict[Place, dict[str, CandidateBuilds]] = {}
        self.facts: dict[Path, BuildFacts] = {}
        self.errors: list[Finding] = []
        self.remarks: list[Finding] = []

    def plan(self, progress: Progress) -> IndexPlan:
        """Return the plan, or raise one error with every reason not to publish."""
        for incoming in self.files:
            self._check(incoming, progress)
        new = [each for each in self.files if each.file.path not in self.manifests[each.place].files]
        self.errors += metadata_mismatches(new, self._check_options, self.site.store, self.manifests)
        self.errors += self.expected.unwanted(new)
        for incoming in new:
            self.errors += shadowing_errors(self.manifests[incoming.place], incoming.file)
        for (channel, project, candidate), files in self._by_candidate().items():
            self._check_complete(channel, candidate, files)
            self._check_source(channel, project, candidate)
        uploads = UploadPlanner(self.site.store)
        places = sorted({*self.expectations, *(incoming.place for incoming in self.files)})
        changes = tuple(self._change(place, uploads) for place in places)
        upload_findings = uploads.findings()
        if self.errors or has_errors(upload_findings):
            raise FaultError(*self.remarks, *dict.fromkeys(self.errors), *upload_findings)
        return IndexPlan(changes, (*self.remarks, *upload_findings))

    def _check(self, incoming: IncomingFile, progress: Progress) -> None:
        """Run `manywheel check` on a file, with the options of its own build."""
        file, options = incoming.file, self._check_options(incoming)
        (report,) = check_wheels([incoming.path], options, progress)
        self.errors += errors_about(file.name, report.findings)
        self.facts[incoming.path] = BuildFacts(self.options.commit, report.gpu_code)
        if parse_specifiers(file.requires_python) is None:
            cause = f"has `Requires-Python: {file.requires_python}`, which installers cannot parse on a page"
            fix = "correct requires-python, and build again"
            self.errors.append(error("bad-requires-python", cause, file=file.name, fix=fix))
        every_torch = incoming.place.for_every_torch
        if every_torch and incoming.identity and not self._pins_torch(incoming):
            cause = f"does not pin its torch, so {every_torch.root} may give it to users of any torch"
            fix = "repair it with --require 'torch==X.Y.*'"
            self.remarks.append(warning("torch-unpinned", cause, file=file.name, fix=fix))

    def _pins_torch(self, incoming: IncomingFile) -> bool:
        return any(Requirement(text).specifier for text in self._sources(incoming).torch)

    def _check_source(self, channel: str, project: str, candidate: Candidate) -> None:
        for manifest in self.site.manifests(channel, project) if self.options.commit else ():
            if channel != NIGHTLY and (siblings := manifest.siblings_of(candidate)):
                facts = self.site.facts(manifest.place)
                self.errors += other_source_errors(siblings, facts, self.options.commit)

    def _build_of(self, incoming: IncomingFile) -> Build | None:
        return next(iter(self.expected.builds_of(incoming.place.variant, incoming.file)), None)

    def _check_options(self, incoming: IncomingFile) -> CheckOptions:
        return self.options.check_options(self._build_of(incoming))

    def _sources(self, incoming: IncomingFile) -> InstallSources:
        build = self._build_of(incoming)
        return install_sources(
            incoming, self._check_options(incoming).catalog, build.lane.parts if build else None
        )

    def _by_candidate(self) -> Mapping[tuple[str, str, Candidate], list[IncomingFile]]:
        """Group the files by channel, project and candidate."""
        sets: dict[tuple[str, str, Candidate], list[IncomingFile]] = {}
        for incoming in self.files:
            if self.expected.project in ("", incoming.place.project):
                key = incoming.place.channel, incoming.place.project, incoming.file.candidate
                sets.setdefault(key, []).append(incoming)
        return sets

    def _check_complete(self, channel: str, candidate: Candidate, new: Sequence[IncomingFile]) -> None:
        """Check that the new and published files of a candidate cover every expected build.

        An incomplete nightly is still published, though the command fails. In the test channel, the expected
        builds are also recorded for `promote`.
        """
        places = {each.place for each in new} | self.expected.places(channel, wanted_only=channel == NIGHTLY)
        manifests = map(self._manifest, places)
        published = {m.place: {*m.of_candidate(candidate), *m.siblings_of(candidate)} for m in manifests}
        files = {at: [*published[at], *(each.file for each in new if each.place == at)] for at in places}
        delivered = {place: self.expected.delivered(place.variant, files[place]) for place in places}
        excused = {SDIST} if channel == NIGHTLY else set()
        missing = self.expected.missing(candidate, excused.union(*delivered.values()))
        (self.remarks if channel == NIGHTLY else self.errors).extend(missing)
        is_narrowed = len(self.expected.wanted) < len(self.expected.builds)
        if channel == RELEASE and is_narrowed and not any(published.values()):
            cause = f"{candidate} has no released wheels yet, so it will have only the builds in --only"
            self.remarks.append(warning("partial-release", cause))
        if channel == TEST:
            # Record the whole matrix even with --only, because `promote` must wait for the other lanes.
            others = (each for each in new if not self.expected.builds_of(each.place.variant, each.file))
            together = tuple(f"{each.place.variant}/{each.file.path}" for each in others)
            for place in filter(files.get, places):
                expectation = CandidateBuilds(self.expected.names, tuple(sorted(delivered[place])), together)
                self.expectations.setdefault(place, {})[str(candidate)] = expectation

    def _manifest(self, place: Place) -> Manifest:
        if place not in self.manifests:
            self.manifests[place] = self.site.manifest(place)
        return self.manifests[place]

    def _change(self, place: Place, uploads: UploadPlanner) -> ManifestChange:
        here = [incoming for incoming in self.files if incoming.place == place]
        steps = uploads.steps(self.manifests[place], (incoming.file for incoming in here))
        sources: dict[str, InstallSources] = {}
        recorded = set(self.manifests[place].sources)
        for incoming in here:
            if decides_sources(incoming, recorded):
                recorded.add(incoming.file.release)
                sources[incoming.file.release] = self._sources(incoming)
        facts = {each.file.path: self.facts[each.path] for each in here}
        return ManifestChange(place, steps, self.expectations.get(place, {}), sources, facts)
