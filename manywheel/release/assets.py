"""Upload, download and delete the assets of a GitHub repository's releases."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from manywheel.errors import FaultError
from manywheel.findings import Finding, error
from manywheel.http import TRANSIENT_STATUSES, HttpError, back_off
from manywheel.options.release import SAFE_ASSET_NAME
from manywheel.release.github import GitHub
from manywheel.release.index.stores import base
from manywheel.wheel.metadata import file_sha256

ASSET_SIZE_LIMIT = 2 << 30
MAX_ASSETS = 1000
RELEASE_KEYS = ("id", "tag_name", "upload_url")
_ASSET_KEYS = ("id", "name", "state", "browser_download_url")
_BINARY = "application/octet-stream"
# After a lost response or a server's error the asset may exist, and a 422 means that it does.
_WORTH_ANOTHER_TRY = (None, 422, *TRANSIENT_STATUSES)
Json = dict[str, Any]


class Asset(NamedTuple):
    """Where an asset is: the tag of its release, and its file name."""

    tag: str
    name: str


class Releases:
    """One repository's releases. What has been read is remembered."""

    def __init__(self, repository: str, client: GitHub) -> None:
        self.repository, self.client = repository, client
        self.api = f"/repos/{repository}"
        self._releases: dict[str, Json | None] = {}
        self._assets: dict[str, dict[str, Json]] = {}

    def describe(self, asset: Asset) -> str:
        """Return a github:// address for messages."""
        return f"github://{self.repository}/{asset.tag}/{asset.name}"

    def all(self) -> Iterator[Json]:
        """Yield every release, newest first. Unlike `release`, this also finds drafts."""
        for release in self.client.pages(f"{self.api}/releases", having=RELEASE_KEYS):
            self._releases[release["tag_name"]] = self._releases.get(release["tag_name"]) or release
            yield release

    def release(self, tag: str) -> Json | None:
        """Return the release of a tag, or None if it has none."""
        if tag not in self._releases:
            address = f"{self.api}/releases/tags/{tag}"
            self._releases[tag] = self.client.call("GET", address, allow=[404], having=RELEASE_KEYS)
        return self._releases[tag]

    def create(self, tag: str, **fields: object) -> Json:
        """Create the release of a tag that exists."""
        options = {"json": {"tag_name": tag, "name": tag, **fields}, "repeatable": False}
        release: Json = self.client.call("POST", f"{self.api}/releases", having=RELEASE_KEYS, **options)
        self._releases[tag], self._assets[tag] = release, {}
        return release

    def uploaded(self, tag: str) -> dict[str, Json]:
        """Return the assets of a tag's release that arrived whole, by name."""
        return {name: asset for name, asset in self._assets_of(tag).items() if asset["state"] == "uploaded"}

    def upload_errors(self, sizes: Mapping[Asset, int]) -> list[Finding]:
        """Return errors for new assets that are too large, would be renamed, or would overfill a release."""
        findings = base.over_limit(
            {new.name: size for new, size in sizes.items()}, ASSET_SIZE_LIMIT, "GitHub"
        )
        for _, name in sizes:
            if not (name.endswith(".metadata") or re.fullmatch(SAFE_ASSET_NAME, name, re.ASCII)):
                cause = "GitHub would rename it, and installers take a file's version from its name"
                findings.append(error("renamed-by-host", cause, file=name, fix="use a version with no epoch"))
        for tag, count in Counter(asset.tag for asset in sizes).items():
            if (total := count + len(self.uploaded(tag))) > MAX_ASSETS:
                cause = f"the release {tag} would have {total} assets, and GitHub allows {MAX_ASSETS}"
                fix = "publish to S3 instead; in an index, each wheel and its metadata file are two assets"
                findings.append(error("over-host-limit", cause, fix=fix))
        return findings

    def sha256(self, asset: Asset) -> str | None:
        """Return an asset's hash, or None if it does not exist."""
        if not (found := self._find(asset)):
            return None
        algorithm, _, digest = str(found.get("digest")).partition(":")
        if algorithm == "sha256":
            return digest
        with tempfile.TemporaryDirectory() as scratch:  # older servers record no digest
            self.download(asset, Path(scratch, "asset"))
            return file_sha256(Path(scratch, "asset")).hex()

    def url(self, asset: Asset) -> str:
        """Return an asset's download URL, or an empty string if it does not exist."""
        found = self._find(asset)
        return str(found["browser_download_url"]).replace("+", "%2B") if found else ""

    def add(self, asset: Asset, source: Path, sha256: str, release_for: Callable[[str], Json]) -> None:
        """Upload a file, unless it is there already. `release_for` provides a release that is not known."""
        attempt = 0
        while not (stored := self.sha256(asset)):
            attempt += 1
            try:
                self._upload(self.release(asset.tag) or release_for(asset.tag), asset, source, sha256)
                return
            except HttpError as problem:
                if attempt >= self.client.attempts or problem.status not in _WORTH_ANOTHER_TRY:
                    raise
            self.client.sleep(back_off(attempt))
            self._assets.pop(asset.tag, None)
            if not self._releases.get(asset.tag):
                self._releases.pop(asset.tag, None)
        base.require_same(self.describe(asset), stored, sha256)

    def download(self, asset: Asset, target: Path) -> None:
        """Download an asset to `target`."""
        if not (found := self._find(asset)):
            raise FaultError.of("file-lost", "is missing from the GitHub release", file=self.describe(asset))
        self.client.get(self._address(found), headers={"Accept": _BINARY}, save_to=target)

    def discard(self, unwanted: Collection[Asset]) -> None:
        """Delete assets, and any release and tag that this leaves empty."""
        tags = {asset.tag for asset in unwanted}
        for release in list(self.all()) if unwanted else []:
            if (tag := release["tag_name"]) not in tags:
                continue
            assets = self._assets_of(tag)
            for name in [name for name in assets if (tag, name) in unwanted]:
                self._delete(self._address(assets.pop(name)))
            if not assets:
                self.remove(release)

    def remove(self, release: Json) -> None:
        """Delete a release and its tag."""
        # Delete the tag first, because a rerun finds leftovers by listing the releases.
        self.client.request("DELETE", f"{self.api}/git/refs/tags/{release['tag_name']}", allow=[404, 422])
        self._delete(f"{self.api}/releases/{release['id']}")
        self._releases[release["tag_name"]] = None

    def _upload(self, release: Json, asset: Asset, source: Path, sha256: str) -> None:
        if release.get("immutable"):
            raise FaultError(immutable_release(asset.tag))
        if broken := self._assets_of(asset.tag).pop(asset.name, None):  # a failed upload holds the name
            self._delete(self._address(broken))
        options = {"params": {"name": asset.name}, "headers": {"Content-Type": _BINARY}, "repeatable": False}
        created = self.client.call("POST", release["upload_url"], body=source, having=_ASSET_KEYS, **options)
        try:
            if created["name"] != asset.name:
                cause = f"GitHub renamed it to {created['name']}, so installers would not recognise it"
                raise FaultError.of("renamed-by-host", cause, file=asset.name)
            sent = str(created.get("digest") or "").removeprefix("sha256:") or file_sha256(source).hex()
            base.require_unchanged(source, sent, sha256)
        except FaultError:
            self._delete(self._address(created))
            raise
        self._assets_of(asset.tag)[asset.name] = created

    def _assets_of(self, tag: str) -> dict[str, Json]:
        if tag not in self._assets:
            release = self.release(tag)
            address = release and f"{self.api}/releases/{release['id']}/assets"
            listing = self.client.pages(address, having=_ASSET_KEYS) if address else ()
            self._assets[tag] = {asset["name"]: asset for asset in listing}
        return self._assets[tag]

    def _find(self, asset: Asset) -> Json | None:
        found = self._assets_of(asset.tag).get(asset.name)
        return found if found and found["state"] == "uploaded" else None

    def _address(self, asset: Json) -> str:
        return f"{self.api}/releases/assets/{asset['id']}"

    def _delete(self, address: str) -> None:
        self.client.request("DELETE", address, allow=[404])


def immutable_release(tag: str) -> Finding:
    """Return the error for a published release that takes no more assets."""
    fix = "turn off release immutability in the repository's settings; a release that has it stays so"
    return error("immutable-release", f"the release {tag} is immutable, so it takes no more files", fix=fix)
