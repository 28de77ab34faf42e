"""Attach a release's files to the GitHub release of its own tag, where a setup.py may fetch them."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from manywheel.config import Config
from manywheel.errors import FaultError
from manywheel.findings import Finding
from manywheel.matrix import Matrix
from manywheel.matrix.outlets import asset_name
from manywheel.release.assets import RELEASE_KEYS, Asset, Json, Releases, immutable_release
from manywheel.release.index.stores.base import name_taken
from manywheel.repair.relabel import relabel
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import file_sha256

_OUR_DRAFT = "<!-- Created by manywheel. -->"


class Attachments:
    """The files of one release, each with the name of its asset."""

    def __init__(
        self, config: Config, matrix: Matrix, files: Sequence[Path], releases: Releases, tag: str
    ) -> None:
        self._releases, self._tag = releases, tag
        self._assets = {path: Asset(tag, path.name) for path in files}
        self._renamed: set[Path] = set()
        template = config.publishing.attach
        for path in (path for path in files if path.suffix == ".whl"):
            wheel = WheelName.parse(path.name)
            if isinstance(template, str) and (
                build := next((b for b in matrix.builds if b.accepts(wheel)), None)
            ):
                self._assets[path] = Asset(tag, asset_name(template, build.lane, wheel))
                self._renamed.add(path)

    def check(self) -> None:
        """Raise one error with every reason for which GitHub would refuse the files."""
        release = find_release(self._releases, self._tag)
        present = self._releases.uploaded(self._tag)
        new = {
            asset: path.stat().st_size for path, asset in self._assets.items() if asset.name not in present
        }
        errors = self._releases.upload_errors(new)
        errors += [immutable_release(self._tag)] if new and release and release.get("immutable") else []
        for path, asset in self._assets.items():
            if asset not in new:
                with self._as_attached(path) as source:
                    if self._releases.sha256(asset) != file_sha256(source).hex():
                        errors.append(name_taken(self._releases.describe(asset)))
        if errors:
            raise FaultError(*errors)

    def upload(self) -> Iterator[str]:
        """Upload what is missing, and yield the name of each asset.

        A new release is a draft until it has every file, because an immutable one takes none afterwards. A
        draft of the user's own stays a draft.
        """
        for path, asset in self._assets.items():
            with self._as_attached(path) as source:
                self._releases.add(asset, source, file_sha256(source).hex(), self._draft)
            yield asset.name
        release = self._releases.release(self._tag)
        if release and release.get("draft") and _OUR_DRAFT in (release.get("body") or ""):
            address = f"{self._releases.api}/releases/{release['id']}"
            self._releases.client.call(
                "PATCH", address, json={"draft": False, "make_latest": "legacy"}, having=RELEASE_KEYS
            )

    def _draft(self, tag: str) -> Json:
        """Return the draft that a request without an answer has made, or else make one."""
        found = find_release(self._releases, tag)
        return found or self._releases.create(tag, draft=True, body=_OUR_DRAFT, generate_release_notes=True)

    @contextlib.contextmanager
    def _as_attached(self, path: Path) -> Iterator[Path]:
        """Yield the file to upload. A renamed wheel loses its label and build tag inside.

        A setup.py hands it to pip as the wheel of the plain version, and pip refuses any other version in it.
        """
        if path not in self._renamed:
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
            yield relabel(path, Path(scratch), WheelName.parse(path.name).version.partition("+")[0], "")


def find_release(releases: Releases, tag: str) -> Json | None:
    """Return a tag's release, even if it is a draft, which only the list of all releases shows."""
    return releases.release(tag) or next((each for each in releases.all() if each["tag_name"] == tag), None)


def readiness(releases: Releases, tag: str) -> list[Finding]:
    """Report, before anything is built, that a tag's release can take no files."""
    release = releases.release(tag)
    return [immutable_release(tag)] if release and release.get("immutable") else []
