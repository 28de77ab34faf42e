"""Read and update an index, wherever it is stored, keeping its pages consistent with its manifests."""

from __future__ import annotations

import functools
import random
import re
import time
from collections.abc import Callable, Collection, Sequence

from packaging.utils import canonicalize_name

from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, warning
from manywheel.release.index import pages
from manywheel.release.index.change import ManifestChange
from manywheel.release.index.facts import FACTS, BuildFacts, dump_facts, parse_facts
from manywheel.release.index.landing import landing_page
from manywheel.release.index.manifest import (
    CHANNELS,
    HTML_PAGE,
    JSON_PAGE,
    MANIFEST,
    METADATA_SUFFIX,
    File,
    Manifest,
    Place,
    channel_folder,
    is_variant_folder,
    locate,
)
from manywheel.release.index.stores.base import Document, Store
from manywheel.release.index.stores.folder import FolderStore
from manywheel.release.index.summary import Summary
from manywheel.text import first_few

_MAX_ATTEMPTS = 100
_REBUILD = "run `manywheel release rebuild`, which lists the stored files again"


class Site:
    """A package index, read and written through a `Store`. Several processes may update it at once."""

    def __init__(self, store: Store, url: str = "") -> None:
        self.store = store
        self._url = _public_url(url) if url else ""
        # Manifests are reread often to detect other writers. These caches avoid parsing and rendering again.
        self._parsed: dict[Place, tuple[bytes, Manifest]] = {}
        self._rendered: dict[str, tuple[Manifest, bytes]] = {}
        self._pages_written: dict[Place, Manifest] = {}
        self._foreign_pages: set[str] = set()

    def manifest(self, place: Place) -> Manifest:
        """Read the manifest of a project folder, or return an empty one if there is none."""
        return self._parse(place, self.store.read(place.folder + MANIFEST))

    def manifests(self, channel: str, project: str) -> list[Manifest]:
        """Read a project's manifests in every variant of a channel.

        This lists the store's folders, because the summary may be incomplete after an interrupted run.
        """
        variants = filter(is_variant_folder, self.store.folders(channel_folder(channel)))
        places = [Place(channel, variant, project) for variant in variants]
        return [manifest for manifest in map(self.manifest, places) if manifest.files or manifest.pruned]

    def facts(self, place: Place) -> dict[str, BuildFacts]:
        """Read what is known about the builds of a project folder's files."""
        return self._parse_facts(place, self.store.read(place.folder + FACTS))

    def unrecorded(self, folder: str = "") -> dict[Place, dict[File, bool]]:
        """Find the files below a folder that no manifest is beside, and whether each has a metadata file.

        Only an entry's name, candidate and upload time are filled in.
        """
        times, found = self.store.upload_times(folder), dict[Place, dict[File, bool]]()
        for key, uploaded in sorted(times.items()):
            if (located := locate(key)) and located[0].project == located[1].project:
                place, file = located
                found.setdefault(place, {})[file._replace(uploaded=uploaded)] = key + METADATA_SUFFIX in times
        return {
            place: files for place, files in found.items() if not self.store.read(place.folder + MANIFEST)
        }

    def require_index_of(self, project: str) -> None:
        """Raise an error if there is no index here, so that a mistyped --to does not succeed silently."""
        found = [
            self._reject_pages_only_folder(manifest)
            for channel in CHANNELS
            for manifest in self.manifests(channel, project)
        ]
        if not (found or self.summary().places):
            fix = f"check --to; if the manifests were lost, {_REBUILD}"
            raise InputError.of("usage", "holds no index", file=self.store.describe(""), fix=fix)

    def summary(self) -> Summary:
        """Read the index's summary, the index.json at its root, or return an empty one if there is none."""
        return self._parse_summary(self.store.read(JSON_PAGE))

    def project(self, named: str) -> str:
        """Return the normalised name of the `named` project, or by default of the index's only project."""
        known = sorted({place.project for place in self.summary().places})
        if named and not re.fullmatch(r"[\w.-]+", named, re.ASCII):
            raise InputError.of("usage", f"{named!r} is not a valid project name")
        if named or len(known) == 1:
            return canonicalize_name(named or known[0])
        cause = f"holds several projects: {', '.join(known)}" if known else "holds no index"
        fix = "choose with --project" if known else "check --to, or name the project with --project"
        raise InputError.of("usage", cause, file=self.store.describe(""), fix=fix)

    def public_url(self) -> str:
        """Return the index's public URL, or an empty string if it is unknown."""
        return self._url or self.summary().url

    def writable_manifests(self, new: Sequence[tuple[Place, File]]) -> dict[Place, Manifest]:
        """Read the manifests that these files are about to join.

        Refuse if the new pages would leave out files that users can install today, or could until the
        manifests were lost.
        """
        paths = {place.folder + file.path for place, file in new}
        manifests = {place: self._writable(place, paths) for place in sorted({place for place, _ in new})}
        if not self.summary().places and not self.store.pages_are_live:
            self._require_no_lost_manifests({(file.project, file.candidate) for _, file in new})
        return manifests

    def _writable(self, place: Place, new_keys: Collection[str]) -> Manifest:
        page = self.store.existing_page(place.folder)  # read first, because other publishers write it last
        document = self.store.read(place.folder + MANIFEST)
        if page and not document:
            cause = f"has no {MANIFEST} beside it, so a new page would drop the files that it lists"
            fix = f"restore the manifest; or, if those files are stored in this index, {_REBUILD}"
            raise FaultError.of("foreign-index", cause, file=self.store.describe(page), fix=fix)
        is_new_folder = not document and self.store.pages_are_live
        stored = self.unrecorded(place.folder).get(place, {}) if is_new_folder else {}
        # What an interrupted or a concurrent publisher stored has a metadata file, or a candidate's folder.
        others = (file for file, has_metadata in stored.items() if not (has_metadata or file.build_tag))
        if names := [file.name for file in others if place.folder + file.path not in new_keys]:
            cause = f"already holds {first_few(names)}, which a new page would leave out"
            raise FaultError.of("foreign-index", cause, file=self.store.describe(place.folder), fix=_REBUILD)
        return self._reject_pages_only_folder(self._parse(place, document))

    def _require_no_lost_manifests(self, being_published: Collection[tuple[str, object]]) -> None:
        """Refuse to start an empty index beside GitHub releases that hold an earlier one's files."""
        projects = {project for project, _ in being_published}
        stored = (file for files in self.unrecorded().values() for file in files if file.project in projects)
        if names := [file.name for file in stored if (file.project, file.candidate) not in being_published]:
            cause = f"has no manifests, but the repository's releases hold {first_few(names)}"
            fix = f"restore them from the branch's history, which keeps the yank marks; or {_REBUILD}"
            raise FaultError.of("manifests-lost", cause, file=self.store.describe(""), fix=fix)

    def _reject_pages_only_folder(self, manifest: Manifest) -> Manifest:
        """Return the manifest, unless the pages of a github:// index were opened as a folder index."""
        if isinstance(self.store, FolderStore) and any(file.url for file in manifest.files.values()):
            cause = "holds the pages of an index whose wheels are elsewhere"
            fix = "pass --to github://OWNER/REPO, with this folder as --pages"
            raise InputError.of("bad-destination", cause, file=self.store.describe(""), fix=fix)
        return manifest

    def commit(self, changes: Sequence[ManifestChange]) -> None:
        """Apply the changes to the manifests, then update everything that is generated from them.

        The order is: project pages, the summary, the pages for every torch, variant pages, the landing page.
        Each page is compared with what it should hold, so a rerun repairs any that an interrupted run left
        stale.
        """
        for change in changes:
            self._update(change.place.folder + FACTS, functools.partial(self._changed_facts, change))
            self._update(change.place.folder + MANIFEST, functools.partial(self._changed, change))
        places = {change.place for change in changes}
        if not self.store.read(JSON_PAGE):  # a new or lost summary is built from all manifests
            projects = {place.project for place in places}
            places |= {
                m.place for name in projects for channel in CHANNELS for m in self.manifests(channel, name)
            }

        def summary(current: Document | None) -> bytes:
            return bytes(
                self._parse_summary(current).updated(
                    map(self._update_project_pages, sorted(places)), self._url
                )
            )

        self._update(JSON_PAGE, summary)
        places |= self._update_pages_for_every_torch(places)
        for root in sorted({place.root for place in places}):
            for key in self._page_keys(root):
                self._update_unless_foreign(key, functools.partial(self._root_page, key, root))
        for key in self.store.page_keys(""):
            self._update_unless_foreign(key, landing_page)

    def remarks(self) -> list[Finding]:
        """Return the warnings and notes that came up while writing."""
        cause, fix = (
            "was not written by manywheel, so it was left as it is",
            "remove it to get a generated page",
        )
        foreign = [self.store.describe(key) for key in sorted(self._foreign_pages)]
        return [*self.store.remarks(), *(warning("foreign-page", cause, file=at, fix=fix) for at in foreign)]

    def _changed(self, change: ManifestChange, current: Document | None) -> bytes | None:
        """Return the content of a manifest after a change, or None if the change has no effect."""
        before = self._parse(change.place, current)
        after = change.applied_to(before)
        if after == before:
            return None
        self._parsed[change.place] = (content := bytes(after)), after
        return content

    def _changed_facts(self, change: ManifestChange, current: Document | None) -> bytes | None:
        before = self._parse_facts(change.place, current)
        added = {step.file.path for step in change.steps if step.action == "add"}
        removed = {step.file.path for step in change.steps if step.action == "remove"}
        new = {path: facts for path, facts in change.facts.items() if path in added and any(facts)}
        after = {path: facts for path, facts in (new | before).items() if path not in removed}
        return None if after == before else dump_facts(after)

    def _update_pages_for_every_torch(self, changed: Collection[Place]) -> set[Place]:
        """Update the pages in folders such as cu130.torch, and return those folders.

        Besides those of the changed variants, these are the ones that an older manywheel has left missing or
        stale, since the landing page is about to name them.
        """
        summary, wanted = self.summary(), set[Place]()
        for place, newest in summary.places.items():
            if (every_torch := summary.for_every_torch(place)) and every_torch not in wanted:
                page = None if place in changed else self.store.read(every_torch.folder + HTML_PAGE)
                if not page or (newest and newest.version.encode() not in page.content):
                    wanted.add(every_torch)
        for place in sorted(wanted):
            for key in self._page_keys(place.folder):
                self._update_unless_foreign(key, functools.partial(self._page_for_every_torch, key, place))
        return wanted

    def _page_for_every_torch(self, key: str, place: Place, summary: Summary) -> bytes:
        members = (member for member in sorted(summary.places) if member.for_every_torch == place)
        files = [
            file._replace(url=file.url or f"../../{member.variant}/{place.project}/{pages.link_to(file)}")
            for member in members
            for file in self.manifest(member).listed()
            if not file.is_sdist
        ]
        return pages.project_page(place.project, files, as_json=key.endswith(JSON_PAGE))

    def _update_project_pages(self, place: Place) -> Manifest:
        """Bring a project's pages up to date, and return a manifest whose files are on all of them."""
        manifest = self.manifest(place)
        if self._pages_written.get(place) is not manifest:
            for key in self._page_keys(place.folder):
                self._update(key, functools.partial(self._project_page, key, place))
            self._pages_written[place] = manifest
        return manifest

    def _project_page(self, key: str, place: Place, _: Document | None) -> bytes:
        manifest = self.manifest(place)
        if key not in self._rendered or self._rendered[key][0] is not manifest:
            page = pages.project_page(place.project, manifest.listed(), as_json=key.endswith(JSON_PAGE))
            self._rendered[key] = manifest, page
        return self._rendered[key][1]

    def _root_page(self, key: str, root: str, summary: Summary) -> bytes:
        render = pages.root_json if key.endswith(JSON_PAGE) else pages.root_html
        places = (each for place in summary.places for each in (place, place.for_every_torch) if each)
        return render(sorted({place.project for place in places if place.root == root}))

    def _page_keys(self, folder: str) -> list[str]:
        return [*self.store.page_keys(folder), *([folder + JSON_PAGE] if self.store.serves_json else [])]

    def _update_unless_foreign(self, key: str, render: Callable[[Summary], bytes]) -> None:
        """Update a page that has no manifest beside it, unless the user has put a page of their own there."""

        def wanted(current: Document | None) -> bytes | None:
            if current and not pages.is_generated(current.content):
                self._foreign_pages.add(key)
                return None
            return render(self.summary())

        self._update(key, wanted)

    def _update(self, key: str, wanted: Callable[[Document | None], bytes | None]) -> None:
        """Write a manifest or page by compare-and-swap until it holds what `wanted` returns.

        Its token is read before `wanted` reads the manifests, so a slow writer cannot restore an older page.
        After a write it is checked again, because the manifests may have changed meanwhile.
        """
        for lost in range(_MAX_ATTEMPTS):
            current = self.store.read(key)
            content = wanted(current)
            if content is None or (current and current.content == content):
                return
            if not self.store.replace(key, content, current.token if current else None):
                time.sleep(random.uniform(0, min(0.01 * 2**lost, 1)))
        cause = f"was still changing after {_MAX_ATTEMPTS} attempts to write it"
        raise FaultError.of("index-busy", cause, file=self.store.describe(key), fix="run the command again")

    def _parse(self, place: Place, document: Document | None) -> Manifest:
        if document is None:
            return Manifest(place)
        if place not in self._parsed or self._parsed[place][0] != document.content:
            where = self.store.describe(place.folder + MANIFEST)
            self._parsed[place] = document.content, Manifest.parse(place, document.content, where)
        return self._parsed[place][1]

    def _parse_facts(self, place: Place, document: Document | None) -> dict[str, BuildFacts]:
        return parse_facts(document.content, self.store.describe(place.folder + FACTS)) if document else {}

    def _parse_summary(self, document: Document | None) -> Summary:
        return Summary.parse(document.content, self.store.describe(JSON_PAGE)) if document else Summary()


def _public_url(url: str) -> str:
    """Validate the public URL. It appears on the landing page, so it must not contain credentials."""
    if not re.fullmatch(r"(https?://[^/@?#\s]+|file://)(/[^?#\s]*)?", url) or not url.isprintable():
        # The message does not quote the URL, which may contain a password.
        cause = "--url, or `publish.url`, must be a plain address: no space, password, query or fragment"
        raise InputError.of("usage", cause, fix="write a URL such as https://example.org/whl")
    return url.rstrip("/")
