"""Store an index's wheels as GitHub release assets, and its manifests and pages in a GitHub Pages folder."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from manywheel.errors import FaultError
from manywheel.findings import Finding, error
from manywheel.http import HttpError, back_off
from manywheel.release.github import GitHub
from manywheel.release.index.manifest import METADATA_SUFFIX, RELEASE, UNLABELLED_VARIANT, Candidate
from manywheel.release.index.stores import base
from manywheel.release.index.stores.base import Document
from manywheel.release.index.stores.folder import FolderStore
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import file_sha256

ASSET_SIZE_LIMIT = 2 << 30
MAX_ASSETS = 1000
_SAFE_ASSET_NAME = re.compile(r"[\w+-]+(\.[\w+-]+)*", re.ASCII)  # GitHub turns other characters into dots
_BINARY = "application/octet-stream"
_Json = dict[str, Any]


class GitHubStore:
    """A `Store` on GitHub. Only one writer may use it at a time."""

    serves_json = False
    pages_are_live = False

    def __init__(self, repository: str, pages: FolderStore, client: GitHub) -> None:
        self.repository, self.pages, self.client = repository, pages, client
        self._api = f"/repos/{repository}"
        self._releases: dict[str, _Json | None] = {}
        self._assets: dict[str, dict[str, _Json]] = {}

    def describe(self, key: str) -> str:
        """Return a github:// address for a release asset, or the local path of a manifest or page."""
        is_asset = key.endswith((".whl", METADATA_SUFFIX))
        return (
            f"github://{self.repository}/{tag_of(key)}/{_name(key)}" if is_asset else self.pages.describe(key)
        )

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

    def upload_errors(self, sizes: Mapping[str, int]) -> list[Finding]:
        """Return errors for files that are too large, would be renamed, or would overfill a release."""
        findings = [*self.pages.upload_errors({}), *base.over_limit(sizes, ASSET_SIZE_LIMIT, "GitHub")]
        for key in sizes:
            if key.endswith(".whl") and not _SAFE_ASSET_NAME.fullmatch(_name(key)):
                cause = "GitHub would rename it, and installers take a wheel's version from its name"
                findings.append(error("renamed-by-host", cause, file=key, fix="use a version with no epoch"))
        for tag, count in Counter(map(tag_of, sizes)).items():
            if (total := count + sum(map(_is_uploaded, self._assets_of(tag).values()))) > MAX_ASSETS:
                cause = f"the release {tag} would have {total} assets, and GitHub allows {MAX_ASSETS}"
                findings.append(
                    error(
                        "over-host-limit",
                        cause,
                        fix="publish to S3 instead; each wheel and its metadata file count as two assets",
                    )
                )
        return findings

    def remarks(self) -> list[Finding]:
        """Return no findings, because GitHub's limits are all known before uploading."""
        return []

    def sha256(self, key: str) -> str | None:
        """Return an asset's hash, or None if it does not exist."""
        asset = self._asset(key)
        if not asset:
            return None
        algorithm, _, digest = str(asset.get("digest")).partition(":")
        if algorithm == "sha256":
            return digest
        with tempfile.TemporaryDirectory() as scratch:  # older servers record no digest
            self.download(key, Path(scratch, "asset"))
            return file_sha256(Path(scratch, "asset")).hex()

    def add(self, key: str, source: Path, sha256: str) -> None:
        """Upload a file as a release asset. After a failure, check what arrived before trying again."""
        tag = tag_of(key)
        attempt = 0
        while not (stored := self.sha256(key)):
            attempt += 1
            try:
                self._upload(key, source, sha256)
                return
            except HttpError as problem:
                # After a lost response or a 5xx the asset may exist, and a 422 means that it does.
                if attempt >= self.client.attempts or problem.status not in (None, 422, 500, 502, 503, 504):
                    raise
            self.client.sleep(back_off(attempt))
            self._releases.pop(tag, None)
            self._assets.pop(tag, None)
        base.require_same(self.describe(key), stored, sha256)

    def url(self, key: str) -> str:
        """Return an asset's download URL, or an empty string if it does not exist."""
        asset = self._asset(key)
        return str(asset["browser_download_url"]).replace("+", "%2B") if asset else ""

    def download(self, key: str, target: Path) -> None:
        """Download an asset to `target`."""
        if not (asset := self._asset(key)):
            raise FaultError.of("file-lost", "is missing from the GitHub release", file=self.describe(key))
        self.client.get(self._address(asset), headers={"Accept": _BINARY}, save_to=target)

    def discard(self, folder: str, names: Collection[str]) -> None:
        """Delete the named assets, and any release and tag that this leaves empty."""
        to_delete = {(tag_of(folder + name), name) for name in names}
        tags = {tag for tag, _ in to_delete}
        for release in list(self.client.pages(f"{self._api}/releases")) if to_delete else []:
            if (tag := release["tag_name"]) not in tags:
                continue
            self._releases[tag] = release
            assets = self._assets_of(tag)
            for name in [name for name in assets if (tag, name) in to_delete]:
                self._delete(self._address(assets.pop(name)))
            if not assets:
                # Delete the tag first, because a rerun finds leftovers by listing the releases.
                self.client.request("DELETE", f"{self._api}/git/refs/tags/{tag}", allow=[404, 422])
                self._delete(f"{self._api}/releases/{release['id']}")
                self._releases[tag] = None

    def _upload(self, key: str, source: Path, sha256: str) -> None:
        tag, name = tag_of(key), _name(key)
        release = self._release(tag) or self._create_release(tag)
        if broken := self._assets_of(tag).pop(name, None):  # a failed upload holds the name until deleted
            self._delete(self._address(broken))
        options = {"params": {"name": name}, "headers": {"Content-Type": _BINARY}, "repeatable": False}
        asset = self.client.call("POST", release["upload_url"], body=source, **options)
        try:
            if asset["name"] != name:
                cause = f"GitHub renamed it to {asset['name']}, so installers would not recognise it"
                raise FaultError.of("renamed-by-host", cause, file=name)
            sent = str(asset.get("digest") or "").removeprefix("sha256:") or file_sha256(source).hex()
            base.require_unchanged(source, sent, sha256)
        except FaultError:
            self._delete(self._address(asset))
            raise
        self._assets_of(tag)[name] = asset

    def _create_release(self, tag: str) -> _Json:
        fields = {
            "tag_name": tag,
            "name": tag,
            "body": "Files of this project's package index. Deleting one leaves a dead link there.",
            "prerelease": not tag.startswith(f"wheels-{RELEASE}-"),
            "make_latest": "false",
        }
        release: _Json = self.client.call("POST", f"{self._api}/releases", json=fields, repeatable=False)
        self._releases[tag], self._assets[tag] = release, {}
        return release

    def _release(self, tag: str) -> _Json | None:
        if tag not in self._releases:
            self._releases[tag] = self.client.call("GET", f"{self._api}/releases/tags/{tag}", allow=[404])
        return self._releases[tag]

    def _assets_of(self, tag: str) -> dict[str, _Json]:
        if tag not in self._assets:
            release = self._release(tag)
            listing = self.client.pages(f"{self._api}/releases/{release['id']}/assets") if release else ()
            self._assets[tag] = {asset["name"]: asset for asset in listing}
        return self._assets[tag]

    def _asset(self, key: str) -> _Json | None:
        asset = self._assets_of(tag_of(key)).get(_name(key))
        return asset if asset and _is_uploaded(asset) else None

    def _address(self, asset: _Json) -> str:
        return f"{self._api}/releases/assets/{asset['id']}"

    def _delete(self, address: str) -> None:
        self.client.request("DELETE", address, allow=[404])


def tag_of(key: str) -> str:
    """Return the tag of the GitHub release that holds a file. Each candidate has one release in each channel.

    No tag starts with `v`, because such tags trigger builds.
    """
    *channel, variant, _, name = key.split("/")
    wheel = WheelName.parse(name.removesuffix(METADATA_SUFFIX))
    tag = f"wheels-{channel[0] if channel else RELEASE}-{Candidate.of(wheel.version, wheel.build)}"
    label = wheel.version.partition("+")[2] or UNLABELLED_VARIANT
    # If the label does not name the variant, another variant may have a file of the same name.
    return tag if canonicalize_name(label) == canonicalize_name(variant) else f"{tag}-{variant}"


def _name(key: str) -> str:
    return key.rpartition("/")[2]


def _is_uploaded(asset: _Json) -> bool:
    return bool(asset["state"] == "uploaded")
