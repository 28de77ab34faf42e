"""`manywheel release promote`: copy the newest release candidate, unchanged, to the release channel."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, warning
from manywheel.matrix import Matrix
from manywheel.options.release import PromoteSettings
from manywheel.progress import SILENT, Progress
from manywheel.release.index.change import (
    IndexPlan,
    ManifestChange,
    UploadPlanner,
    hashes_by_key,
    send,
    with_urls,
)
from manywheel.release.index.checks import (
    ExpectedBuilds,
    already_released,
    can_be_superseded,
    missing_builds,
    other_source_errors,
)
from manywheel.release.index.documents import time_text
from manywheel.release.index.manifest import RELEASE, TEST, Candidate, File, Manifest, Place
from manywheel.release.index.site import Site
from manywheel.release.index.stores.base import Store
from manywheel.text import whole_file
from manywheel.wheel.metadata import file_sha256


@dataclass(frozen=True)
class PromoteOptions(PromoteSettings):
    """The options of `manywheel release promote`, with the matrix."""

    matrix: Matrix | None = None  # used only if the candidate was published without one


def promote(
    site: Site, project: str, version: Version, options: PromoteOptions, progress: Progress = SILENT
) -> IndexPlan:
    """Copy the newest candidate of `version` to the release channel, and return what was done."""
    plan = _plan(site, project, version, options)
    if options.dry_run:
        return plan
    if options.download:
        download(
            site, plan, options.download, lambda place, _: place.variant == options.download_variant, progress
        )
    for place, (action, file) in plan.steps():
        if action == "add":
            progress.start_wheel(file.name)
            progress.stage("copying", file.size)
            # Copy one file at a time, because a whole release may not fit on the disk. No page lists
            # any of them until all are copied.
            with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
                hashes = hashes_by_key(place._replace(channel=TEST), file)
                copies = [_fetch(site.store, key, sha256, Path(scratch)) for key, sha256 in hashes.items()]
                send(site.store, place, file, copies)
            progress.advance(file.size)
    changes = tuple(with_urls(site.store, change) for change in plan.changes)
    site.commit(changes)
    return IndexPlan(changes, plan.findings)


def download(
    site: Site,
    plan: IndexPlan,
    folder: Path,
    is_wanted: Callable[[Place, File], bool],
    progress: Progress = SILENT,
) -> None:
    """Save the wanted files of a planned promotion in a folder, after verifying each."""
    folder.mkdir(parents=True, exist_ok=True)
    for place, (_, file) in plan.steps():
        if is_wanted(place, file):
            progress.start_wheel(file.name)
            progress.stage("downloading", file.size)
            _fetch(site.store, place._replace(channel=TEST).folder + file.path, file.sha256, folder)
            progress.advance(file.size)


def _plan(site: Site, project: str, version: Version, options: PromoteOptions) -> IndexPlan:
    """Plan the copies, or raise one error with every reason not to promote."""
    if version.local:
        raise InputError.of(
            "usage",
            "the version cannot have a local label, because all variants are promoted together",
            fix=f"promote {version.public}",
        )
    site.summary()  # fail before any write if the summary is unreadable
    tested = site.manifests(TEST, project)
    candidate = _newest_candidate(site, tested, project, version)
    if options.candidate and candidate.build != options.candidate:
        cause = f"the newest candidate in the test channel is {candidate}, and not number {options.candidate}"
        raise FaultError.of(
            "other-candidate",
            cause,
            fix="if the candidate that you named is still being built, run this again once it is published",
        )
    with_candidate = [manifest for manifest in tested if manifest.of_candidate(candidate)]
    variants = [manifest.place.variant for manifest in with_candidate]
    if options.download and options.download_variant not in variants:
        cause = f"{candidate} has no variant {options.download_variant}; it has {', '.join(variants)}"
        raise InputError.of("usage", cause)
    expected = ExpectedBuilds(options.matrix)
    findings = missing_builds(
        tested,
        candidate,
        expected if expected.project == project else ExpectedBuilds(None),
        options.allow_fewer,
    )
    findings += _already_released(site.manifests(RELEASE, project), candidate)
    uploads = UploadPlanner(site.store)
    changes = []
    targets = site.writable_manifests(
        [(m.place._replace(channel=RELEASE), f) for m in with_candidate for f in m.of_candidate(candidate)]
    )
    for manifest in with_candidate:
        files, facts = manifest.of_candidate(candidate), site.facts(manifest.place)
        findings += other_source_errors(files, facts, options.commit) - {*findings}
        findings += (
            finding for file in files for finding in _candidate_errors(site.store, manifest.place, file)
        )
        target = targets[manifest.place._replace(channel=RELEASE)]
        if any(file.yanked is not None for file in target.of_candidate(candidate)):
            cause = f"{candidate} stays yanked in the release channel"
            findings.append(
                warning(
                    "yanked",
                    cause,
                    file=manifest.place.variant,
                    fix="to restore it, run `manywheel release yank --undo`",
                )
            )
        copies = [file._replace(uploaded=time_text(options.now), url="") for file in files]
        releases = {file.release for file in files}
        sources = {key: value for key, value in manifest.sources.items() if key in releases}
        facts = {file.path: facts[file.path] for file in files if file.path in facts}
        changes.append(ManifestChange(target.place, uploads.steps(target, copies), {}, sources, facts))
    findings += uploads.findings()
    if has_errors(findings):
        raise FaultError(*findings)
    return IndexPlan(tuple(changes), tuple(findings))


def _newest_candidate(site: Site, tested: Sequence[Manifest], project: str, version: Version) -> Candidate:
    candidates = {file.candidate for manifest in tested for file in manifest.files.values()}
    if matching := [candidate for candidate in candidates if candidate.version == version]:
        return max(matching, key=lambda candidate: candidate.rank)
    others = ", ".join(map(str, sorted({candidate.version for candidate in candidates})[-5:]))
    raise FaultError.of(
        "no-such-version",
        f"the test channel has no {project} {version}" + (f"; it has {others}" if others else ""),
        file=site.store.describe(""),
        fix="publish a release candidate of it first; if there is one, give its version without -rcN",
    )


def _already_released(released: Sequence[Manifest], candidate: Candidate) -> Iterator[Finding]:
    """Reject the candidate if another candidate of the same version has already been released."""
    files = [file for manifest in released for file in manifest.of_version(candidate.version)]
    others = {file.candidate for file in files if not can_be_superseded(file, candidate)} - {candidate}
    is_rerun = any(file.candidate == candidate for file in files)
    for other in sorted(others):
        if other.build or not is_rerun:  # builds that were added to this release have no build tag
            yield already_released(other, candidate)


def _candidate_errors(store: Store, place: Place, file: File) -> Iterator[Finding]:
    """Reject a wheel of the candidate that was yanked, or whose stored files are missing or changed."""
    if file.yanked is not None:
        fix = "make a new candidate, or restore this one with `manywheel release yank --channel test --undo`"
        yield error("yanked", "was yanked from the test channel", file=file.name, fix=fix)
    for key, sha256 in hashes_by_key(place, file).items():
        if (stored := store.sha256(key)) != sha256:
            yield _damaged(store.describe(key), stored)


def _fetch(store: Store, key: str, sha256: str, folder: Path) -> Path:
    """Download a file into a folder. It gets its name there only once it is whole and has the right hash."""
    target = folder / key.rpartition("/")[2]
    with whole_file(target) as draft:
        store.download(key, draft)
        if (arrived := file_sha256(draft).hex()) != sha256:
            raise FaultError(_damaged(store.describe(key), arrived))
    return target


def _damaged(where: str, sha256: str | None) -> Finding:
    cause = (
        "no longer has the hash that it was published with"
        if sha256
        else "is listed in manifest.json, but the file is missing from the index"
    )
    return error(
        "candidate-damaged", cause, file=where, fix="put the tested file back, or make a new candidate"
    )
