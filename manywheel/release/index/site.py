"""An index on any store: reading its manifests, changing them, and keeping its pages in step."""

from __future__ import annotations

import functools
import random
import re
import time
from collections.abc import Callable, Sequence

from packaging.utils import canonicalize_name

from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, warning
from manywheel.release.index import pages
from manywheel.release.index.change import ManifestChange
from manywheel.release.index.landing import landing_page
from manywheel.release.index.layout import (
    CHANNELS,
    JSON_PAGE,
    MANIFEST,
    Place,
    channel_folder,
    is_variant_folder,
)
from manywheel.release.index.manifest import Manifest
from manywheel.release.index.stores.base import Document, Store
from manywheel.release.index.stores.folder import FolderStore
from manywheel.release.index.summary import Summary

_MAX_ATTEMPTS = 100


class Site:
    def __init__(self, store: Store, url: str = "") -> None:
        self.store = store
        self._url = _public_url(url) if url else ""
        # Documents are read again and again to see that they stand; parsing and rendering happen once.
        self._parsed: dict[Place, tuple[bytes, Manifest]] = {}
        self._rendered: dict[str, tuple[Manifest, bytes]] = {}
        self._pages_written: dict[Place, Manifest] = {}
        self._foreign_pages: set[str] = set()

    def manifest(self, place: Place) -> Manifest:
        return self._parse(place, self.store.read(place.folder + MANIFEST))

    def manifests(self, channel: str, project: str) -> list[Manifest]:
        """By listing the store: after a kill, the summary may lack one."""
        variants = filter(is_variant_folder, self.store.folders(channel_folder(channel)))
        places = [Place(channel, variant, project) for variant in variants]
        return [manifest for manifest in map(self.manifest, places) if manifest.files or manifest.pruned]

    def require_index_of(self, project: str) -> None:
        """Before changing one: a mistyped destination must not pass for an index with nothing to do."""
        found = [
            self._reject_pages_only_folder(manifest)
            for channel in CHANNELS
            for manifest in self.manifests(channel, project)
        ]
        if not (found or self.summary().places):
            raise InputError.of("usage", "holds no index", file=self.store.describe(""), fix="check --to")

    def summary(self) -> Summary:
        return self._parse_summary(self.store.read(JSON_PAGE))

    def project(self, named: str) -> str:
        """The one that was named, or else the only one here."""
        known = sorted({place.project for place in self.summary().places})
        if named and not re.fullmatch(r"[\w.-]+", named, re.ASCII):
            raise InputError.of("usage", f"{named!r} is not the name of a project")
        if named or len(known) == 1:
            return canonicalize_name(named or known[0])
        cause = f"holds several projects: {', '.join(known)}" if known else "holds no index"
        fix = "choose with --project" if known else "check --to, or name the project with --project"
        raise InputError.of("usage", cause, file=self.store.describe(""), fix=fix)

    def public_url(self) -> str:
        return self._url or self.summary().url

    def writable_manifest(self, place: Place) -> Manifest:
        """Refuses a page with no manifest behind it: writing ours would unlist whatever it links to."""
        page = self.store.existing_page(place.folder)  # first, since a racing publisher writes it last
        document = self.store.read(place.folder + MANIFEST)
        if page and not document:
            raise FaultError.of(
                "foreign-index",
                f"has no {MANIFEST} beside it, so a new page would drop the files that it lists",
                file=self.store.describe(page),
                fix="restore the manifest; or remove the page, and publish its wheels with the new ones",
            )
        return self._reject_pages_only_folder(self._parse(place, document))

    def _reject_pages_only_folder(self, manifest: Manifest) -> Manifest:
        if isinstance(self.store, FolderStore) and any(file.url for file in manifest.files.values()):
            cause = "holds the pages of an index whose wheels are elsewhere"
            fix = "pass --to github://OWNER/REPO, with this folder as --pages"
            raise InputError.of("bad-destination", cause, file=self.store.describe(""), fix=fix)
        return manifest

    def commit(self, changes: Sequence[ManifestChange]) -> None:
        """Manifests, then pages from the inside out. Every page is checked, so a rerun repairs any."""
        for change in changes:
            self._update(change.place.folder + MANIFEST, functools.partial(self._changed, change))
        places = {change.place for change in changes}
        if not self.store.read(JSON_PAGE):  # new, or lost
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
        for root in sorted({place.root for place in places}):
            for key in self._page_keys(root):
                self._update_unless_foreign(key, functools.partial(self._root_page, key, root))
        for key in self.store.page_keys(""):
            self._update_unless_foreign(key, landing_page)

    def remarks(self) -> list[Finding]:
        cause, fix = "was not written by manywheel, so it was left as it is", "remove it to get ours"
        foreign = [self.store.describe(key) for key in sorted(self._foreign_pages)]
        return [*self.store.remarks(), *(warning("foreign-page", cause, file=at, fix=fix) for at in foreign)]

    def _changed(self, change: ManifestChange, current: Document | None) -> bytes | None:
        before = self._parse(change.place, current)
        after = change.applied_to(before)
        if after == before:
            return None
        self._parsed[change.place] = (content := bytes(after)), after
        return content

    def _update_project_pages(self, place: Place) -> Manifest:
        """Bring a project's pages up to date. They hold all that the returned manifest does."""
        manifest = self.manifest(place)
        if self._pages_written.get(place) is not manifest:
            for key in self._page_keys(place.folder):
                self._update(key, functools.partial(self._project_page, key, place))
            self._pages_written[place] = manifest
        return manifest

    def _project_page(self, key: str, place: Place, _: Document | None) -> bytes:
        manifest = self.manifest(place)
        if key not in self._rendered or self._rendered[key][0] is not manifest:
            render = pages.project_json if key.endswith(JSON_PAGE) else pages.project_html
            self._rendered[key] = manifest, render(manifest)
        return self._rendered[key][1]

    def _root_page(self, key: str, root: str, summary: Summary) -> bytes:
        render = pages.root_json if key.endswith(JSON_PAGE) else pages.root_html
        return render(sorted(place.project for place in summary.places if place.root == root))

    def _page_keys(self, folder: str) -> list[str]:
        return [*self.store.page_keys(folder), *([folder + JSON_PAGE] if self.store.serves_json else [])]

    def _update_unless_foreign(self, key: str, render: Callable[[Summary], bytes]) -> None:
        """For a page above the projects, where a site of the user's may have its own."""

        def wanted(current: Document | None) -> bytes | None:
            if current and not pages.is_generated(current.content):
                self._foreign_pages.add(key)
                return None
            return render(self.summary())

        self._update(key, wanted)

    def _update(self, key: str, wanted: Callable[[Document | None], bytes | None]) -> None:
        """Write until the document is as wanted.

        Its token is taken before its sources are read, so a slow writer cannot put back an older page. It is
        read again after a write, since the sources may have changed meanwhile.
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

    def _parse_summary(self, document: Document | None) -> Summary:
        return Summary.parse(document.content, self.store.describe(JSON_PAGE)) if document else Summary()


def _public_url(url: str) -> str:
    """It is printed on a public page, so it may hold no credentials, and the error does not repeat it."""
    if not re.fullmatch(r"(https?://[^/@?#\s]+|file://)(/[^?#\s]*)?", url) or not url.isprintable():
        cause = "--url, or `publish.url`, must be a plain address: no space, password, query or fragment"
        raise InputError.of("usage", cause, fix="write it as in https://example.org/whl")
    return url.rstrip("/")
