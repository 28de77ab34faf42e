"""`manywheel release rebuild`: write manifests for files that an index stores but does not record."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path

from manywheel.catalog.runtimes import Catalog
from manywheel.errors import InputError
from manywheel.findings import Finding, note, warning
from manywheel.options.release import IndexChange, PublishSettings
from manywheel.progress import SILENT, Progress
from manywheel.release.index.change import IndexPlan, ManifestChange, Step, with_urls
from manywheel.release.index.intake import decides_sources, install_sources, read_file
from manywheel.release.index.manifest import File, InstallSources, Place
from manywheel.release.index.publish import upload
from manywheel.release.index.site import Site


def rebuild(
    site: Site, project: str, options: IndexChange, catalog: Catalog, progress: Progress = SILENT
) -> IndexPlan:
    """List the files of each folder that has no manifest. An empty `project` means every project."""
    site.summary()  # fail before any write if the summary is unreadable
    found = {place: files for place, files in site.unrecorded().items() if project in ("", place.project)}
    if not found:
        cause = "stores no file without a manifest; a file must be in [nightly/|test/]VARIANT/PROJECT/"
        return IndexPlan((), (note("nothing-to-rebuild", cause, file=site.store.describe("")),))
    cause = "stored files do not show whether they were yanked, so none of these is yanked now"
    findings = [warning("yanks-lost", cause, fix="run `manywheel release yank` for each version that was")]
    if options.dry_run:
        planned = (ManifestChange(at, tuple(Step("add", file) for file in found[at])) for at in found)
        return IndexPlan(tuple(planned), tuple(findings))
    changes = tuple(_change(site, place, found[place], catalog, findings, progress) for place in found)
    site.commit(changes)
    return IndexPlan(changes, tuple(findings))


def _change(
    site: Site,
    place: Place,
    files: Iterable[File],
    catalog: Catalog,
    findings: list[Finding],
    progress: Progress,
) -> ManifestChange:
    """Download and read each file, and store its metadata file if it has none."""
    steps = []
    sources: dict[str, InstallSources] = {}
    for stored in files:
        progress.start_wheel(stored.name)
        progress.stage("reading")
        settings = PublishSettings(channel=place.channel, variant=place.variant, candidate=stored.build_tag)
        with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
            site.store.download(place.folder + stored.path, copy := Path(scratch, stored.name))
            try:
                incoming = read_file(copy, settings, None)
            except InputError as problem:
                cause = f"is left out, because it cannot be read: {problem}"
                findings.append(warning("file-left-out", cause, file=place.folder + stored.path))
                continue
            upload(site, incoming)
        steps.append(Step("add", incoming.file._replace(uploaded=stored.uploaded or incoming.file.uploaded)))
        if decides_sources(incoming, sources):
            sources[incoming.file.release] = install_sources(incoming, catalog, None)
    return with_urls(site.store, ManifestChange(place, tuple(steps), sources=sources))
