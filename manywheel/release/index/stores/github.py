"""Store an index's files as GitHub release assets, and its manifests and pages in a GitHub Pages folder."""

from __future__ import annotations

import functools
import re
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from manywheel.errors import FaultError
from manywheel.findings import Finding
from manywheel.release.assets import Asset, Json, Releases, immutable_release
from manywheel.release.github import GitHub
from manywheel.release.index.manifest import (
    CHANNELS,
    METADATA_SUFFIX,
    RELEASE,
    UNLABELLED_VARIANT,
    Place,
    locate,
    stored_file,
)
from manywheel.release.index.stores.base import Document
from manywheel.release.index.stores.folder import FolderStore

TAG_PREFIX = "wheels-"  # never `v`, because such tags start builds
_TAG = re.compile(rf"{TAG_PREFIX}({'|'.join(CHANNELS)})-[^-]+(?:-(\d[\w.]*))?(?:-(.+))?")
_ABOUT = "Files of this project's package index. Deleting one leaves a dead link there."
# A fixed author and date give the same commit every time.
_AUTHOR = {"name": "manywheel", "email": "manywheel@localhost", "date": "2020-01-01T00:00:00Z"}


class GitHubStore:
    """A `Store` on GitHub. Only one writer may use its folder of pages at a time."""

    serves_json = False
    pages_are_live = False

    def __init__(self, repository: str, pages: FolderStore, client: GitHub) -> None:
        self.pages, self.releases = pages, Releases(repository, client)

    def describe(self, key: str) -> str:
        """Return a github:// address for a release asset, or the local path of a manifest or page."""
        is_asset = locate(key.removesuffix(METADATA_SUFFIX))
        return self.releases.describe(_asset(key)) if is_asset else self.pages.describe(key)

    def read(self, key: str) -> Document | None:
        """Read a manifest or page from the pages folder."""
        return self.pages.read(key)

    def replace(self, key: str, content: bytes, token: str | None) -> bool:
        """Write a manifest or page to the pages folder, or return False if its hash is no longer `token`."""
        return self.pages.replace(key, content, token)

    def page_keys(self, folder: str) -> list[str]:
        """Return the key of the folder's index.html."""
        return self.pages.page_keys(folder)

    def existing_page(self, folder: str) -> str | None:
        """Return the key of the folder's index.html if that file exists."""
        return self.pages.existing_page(folder)

    def folders(self, folder: str) -> list[str]:
        """Return the names of a folder's direct subfolders in the pages folder."""
        return self.pages.folders(folder)

    def upload_times(self, folder: str) -> dict[str, str]:
        """Work out the key of each asset from its name and its release's tag."""
        times = {}
        for tag in [release["tag_name"] for release in self.releases.all()]:
            if not (parts := _TAG.fullmatch(tag)):
                continue
            channel, build, variant = parts.groups("")
            for name, asset in self.releases.uploaded(tag).items():
                suffix = METADATA_SUFFIX if name.endswith(METADATA_SUFFIX) else ""
                if file := stored_file(name.removesuffix(suffix)):
                    file = file if file.candidate.build else file._replace(build_tag=build)
                    place = Place(channel, variant or file.version.local or UNLABELLED_VARIANT, file.project)
                    times[place.folder + file.path + suffix] = asset.get("created_at", "")
        return {key: time for key, time in times.items() if key.startswith(folder)}

    def upload_errors(self, sizes: Mapping[str, int]) -> list[Finding]:
        """Return errors for files that are too large, would be renamed, or would overfill a release."""
        assets = {_asset(key): size for key, size in sizes.items()}
        return [*self.pages.upload_errors({}), *self.releases.upload_errors(assets)]

    def remarks(self) -> list[Finding]:
        """Return no findings, because GitHub's limits are all known before uploading."""
        return []

    def sha256(self, key: str) -> str | None:
        """Return an asset's hash, or None if it does not exist."""
        return self.releases.sha256(_asset(key))

    def add(self, key: str, source: Path, sha256: str) -> None:
        """Upload a file as a release asset."""
        self.releases.add(_asset(key), source, sha256, self._create_release)

    def url(self, key: str) -> str:
        """Return an asset's download URL, or an empty string if it does not exist."""
        return self.releases.url(_asset(key))

    def download(self, key: str, target: Path) -> None:
        """Download an asset to `target`."""
        self.releases.download(_asset(key), target)

    def discard(self, folder: str, names: Collection[str]) -> None:
        """Delete the named assets, and any release and tag that this leaves empty."""
        self.releases.discard({_asset(folder + name) for name in names})

    def _create_release(self, tag: str) -> Json:
        # An immutable release uses up its tag for good, and a release with no candidate has no other tag.
        if (parts := _TAG.fullmatch(tag)) and parts[1] == RELEASE and not parts[2]:
            trial = self._create(f"{TAG_PREFIX}trial-{uuid.uuid4().hex[:8]}")
            self.releases.remove(trial)
            if trial.get("immutable"):
                raise FaultError(immutable_release(trial["tag_name"]))
        return self._create(tag)

    def _create(self, tag: str) -> Json:
        ref = {"ref": f"refs/tags/{tag}", "sha": self._commit_for_tags}
        # A 422 means that the tag exists, as after an interrupted run.
        self.releases.client.call(
            "POST", f"{self.releases.api}/git/refs", json=ref, allow=[422], having=["ref"]
        )
        is_prerelease = not tag.startswith(f"{TAG_PREFIX}{RELEASE}-")
        return self.releases.create(tag, body=_ABOUT, prerelease=is_prerelease, make_latest="false")

    @functools.cached_property
    def _commit_for_tags(self) -> str:
        """A commit with no parent. A tag in the project's history would change what `git describe` says."""

        def create(kind: str, **fields: object) -> str:
            address = f"{self.releases.api}/git/{kind}"
            return str(self.releases.client.call("POST", address, json=fields, having=["sha"])["sha"])

        tree = create("trees", tree=[{"path": "README", "mode": "100644", "type": "blob", "content": _ABOUT}])
        return create("commits", message=_ABOUT, tree=tree, parents=[], author=_AUTHOR, committer=_AUTHOR)


def _asset(key: str) -> Asset:
    """Return where a file is kept. Each candidate has one release in each channel."""
    located = locate(key.removesuffix(METADATA_SUFFIX))
    assert located
    (channel, variant, _), file = located
    tag = f"{TAG_PREFIX}{channel}-{file.candidate}"
    # If the label does not name the variant, another variant may have a file of the same name.
    is_named = canonicalize_name(file.version.local or UNLABELLED_VARIANT) == canonicalize_name(variant)
    return Asset(tag if is_named else f"{tag}-{variant}", key.rpartition("/")[2])
