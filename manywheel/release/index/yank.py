"""`manywheel release yank`: make installers skip a version unless it is pinned (PEP 592)."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.version import Version

from manywheel.errors import FaultError
from manywheel.options.release import YankOptions
from manywheel.release.index.change import IndexPlan, ManifestChange, Step
from manywheel.release.index.manifest import CHANNELS, NIGHTLY, RELEASE, File, Manifest
from manywheel.release.index.site import Site


def yank(site: Site, project: str, version: Version, options: YankOptions) -> IndexPlan:
    """Mark a version's wheels as yanked, or restore them, and return what was done. No file is deleted."""
    site.summary()  # fail before any write if the summary is unreadable
    channel = options.channel or (NIGHTLY if version.is_devrelease else RELEASE)
    changes = tuple(
        ManifestChange(manifest.place, tuple(_step(file, options) for file in files))
        for manifest in site.manifests(channel, project)
        if options.variant in ("", manifest.place.variant) and (files := _files_of(manifest, version))
    )
    if not changes:
        everywhere = [manifest for name in CHANNELS for manifest in site.manifests(name, project)]
        cause = f"the {channel} channel has no {project} {version}"
        cause += f" in {options.variant}" if options.variant else ""
        raise FaultError.of(
            "no-such-version", cause, file=site.store.describe(""), fix=_hint(everywhere, version)
        )
    if not options.dry_run:
        site.commit(changes)
    return IndexPlan(changes)


def _files_of(manifest: Manifest, version: Version) -> list[File]:
    """Return the files of a version. A version without a local label matches every label."""
    return [file for file in manifest.files.values() if version in (file.version, file.candidate.version)]


def _step(file: File, options: YankOptions) -> Step:
    reason = None if options.undo else (file.yanked or "") if options.reason is None else options.reason
    if reason == file.yanked:
        return Step("keep", file)
    return Step("restore" if options.undo else "yank", file._replace(yanked=reason))


def _hint(manifests: Sequence[Manifest], version: Version) -> str:
    """Return a fix that lists the channels and variants that do have this version."""
    roots = [manifest.place.root for manifest in manifests if _files_of(manifest, version)]
    return (
        f"it is in {', '.join(roots)}; choose with --channel and --variant"
        if roots
        else "check the version, which has no -rcN"
    )
