"""`manywheel release prune`: remove old nightlies from the manifests and pages, then delete their files."""

from __future__ import annotations

from packaging.version import Version

from manywheel.findings import Finding, note, warning
from manywheel.options.release import PruneOptions
from manywheel.release.index.change import IndexPlan, ManifestChange, Step
from manywheel.release.index.manifest import METADATA_SUFFIX, NIGHTLY, Manifest, parse_time
from manywheel.release.index.site import Site

_DAY = 24 * 3600


def prune(site: Site, project: str, options: PruneOptions) -> IndexPlan:
    """Remove a project's old nightlies, and return what was done."""
    site.summary()  # fail before any write if the summary is unreadable
    before = site.manifests(NIGHTLY, project)
    findings: list[Finding] = []
    changes = tuple(_change(manifest, options, findings) for manifest in before)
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
        site.commit(changes)
        for manifest, change in zip(before, changes, strict=True):
            # Include files that were unlisted earlier, to finish a prune that was interrupted.
            unlisted = change.applied_to(manifest).pruned if site.store.pages_are_live else manifest.pruned
            names = {name + suffix for name in unlisted for suffix in ("", METADATA_SUFFIX)}
            site.store.discard(manifest.place.folder, names)
    return IndexPlan(changes, tuple(findings))


def _change(manifest: Manifest, options: PruneOptions, findings: list[Finding]) -> ManifestChange:
    """Plan the removals from one manifest. The last installable nightly stays, unless `allow_empty`."""
    kept = _kept(manifest, options)
    offered = {file.candidate.version for file in manifest.files.values() if file.yanked is None}
    last = offered or {file.candidate.version for file in manifest.files.values()}
    if last and not kept & last and not options.allow_empty:
        kept.add(max(last))
        cause = f"{max(last)} is kept because it is this variant's last nightly"
        findings.append(
            note("last-nightly", cause, file=manifest.place.root, fix="pass --allow-empty to remove it too")
        )
    old = [file for file in manifest.files.values() if file.candidate.version not in kept]
    return ManifestChange(manifest.place, tuple(Step("remove", file) for file in old))


def _kept(manifest: Manifest, options: PruneOptions) -> set[Version]:
    """Return the versions that the age limit or the count limit keeps."""
    files = manifest.files.values()
    kept = set(sorted({file.candidate.version for file in files}, reverse=True)[: options.keep_count or 0])
    if options.keep_days:
        ages = ((file, (options.now - parse_time(file.uploaded)).total_seconds()) for file in files)
        kept |= {file.candidate.version for file, age in ages if age < options.keep_days * _DAY}
    return kept
