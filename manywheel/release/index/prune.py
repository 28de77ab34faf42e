"""`manywheel release prune`: remove old nightlies from the manifests and pages, then delete their files."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from manywheel.findings import Finding, note, warning
from manywheel.options.release import PruneOptions
from manywheel.release.index.change import IndexPlan, ManifestChange, Step
from manywheel.release.index.documents import parse_time
from manywheel.release.index.manifest import (
    METADATA_SUFFIX,
    NIGHTLY,
    File,
    Manifest,
    Place,
    of_the_lanes,
    variant_of_label,
)
from manywheel.release.index.site import Site

_DAY = 24 * 3600


def prune(site: Site, project: str, options: PruneOptions) -> IndexPlan:
    """Remove a project's old nightlies, and return what was done."""
    site.summary()  # fail before any write if the summary is unreadable
    before = site.manifests(NIGHTLY, project)
    findings: list[Finding] = []
    # Earlier releases gave each commit hash in a label a folder of its own.
    by_variant: dict[str, list[Manifest]] = {}
    for manifest in before:
        by_variant.setdefault(variant_of_label(manifest.place.variant, NIGHTLY), []).append(manifest)
    changes = tuple(change for group in by_variant.values() for change in _changes(group, options, findings))
    if not before:
        findings.append(
            warning("no-nightlies", f"has no nightlies of {project}", file=site.store.describe(""))
        )
    if not site.store.pages_are_live and any(change.steps for change in changes):
        cause = (
            "these files are left for the next prune to delete, "
            "because the live pages link to them until you push the new pages"
        )
        findings.append(note("deletion-deferred", cause))
    if before and not options.dry_run:
        _commit_making_room(site, changes)
        removed = {change.place: [step.file.path for step in change.steps] for change in changes}
        for manifest in before:
            # Include files that were unlisted earlier, to finish a prune that was interrupted.
            now = removed[manifest.place] if site.store.pages_are_live else []
            _discard(site, manifest.place, [*manifest.pruned, *now])
    return IndexPlan(changes, tuple(findings))


def _commit_making_room(site: Site, changes: Sequence[ManifestChange]) -> None:
    """Write the manifests and pages. On a full disk, delete the oldest files first until they fit."""
    doomed = sorted(
        ((step.file, change.place) for change in changes for step in change.steps),
        key=lambda item: item[0].uploaded,
        reverse=True,
    )
    while True:
        try:
            return site.commit(changes)
        except OSError as problem:
            if problem.errno not in (errno.ENOSPC, errno.EDQUOT) or not (
                doomed and site.store.pages_are_live
            ):
                raise
        file, place = doomed.pop()
        _discard(site, place, [file.path])


def _discard(site: Site, place: Place, paths: Iterable[str]) -> None:
    site.store.discard(place.folder, {path + suffix for path in paths for suffix in ("", METADATA_SUFFIX)})


def _changes(
    manifests: Sequence[Manifest], options: PruneOptions, findings: list[Finding]
) -> Iterator[ManifestChange]:
    """Plan the removals from one variant. Its last installable nightly stays, unless `allow_empty`."""
    files = [file for manifest in manifests for file in manifest.files.values()]
    kept = _kept(files, options)
    files = of_the_lanes(files)
    kept |= _kept(files, options)
    offered = {file.candidate.version for file in files if file.yanked is None}
    last = offered or {file.candidate.version for file in files}
    if last and not kept & last and not options.allow_empty:
        kept.add(max(last))
        cause = f"{max(last)} is kept because it is this variant's last nightly"
        root = next(manifest.place.root for manifest in manifests if manifest.of_version(max(last)))
        findings.append(note("last-nightly", cause, file=root, fix="pass --allow-empty to remove it too"))
    for manifest in manifests:
        old = [file for file in manifest.files.values() if file.candidate.version not in kept]
        yield ManifestChange(manifest.place, tuple(Step("remove", file) for file in old))


def _kept(files: Sequence[File], options: PruneOptions) -> set[Version]:
    """Return the versions that the age limit or the count limit keeps."""
    kept = set(sorted({file.candidate.version for file in files}, reverse=True)[: options.keep_count or 0])
    if options.keep_days:
        ages = ((file, (options.now - parse_time(file.uploaded)).total_seconds()) for file in files)
        kept |= {file.candidate.version for file, age in ages if age < options.keep_days * _DAY}
    return kept
