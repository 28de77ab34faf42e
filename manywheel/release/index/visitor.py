"""Read an index as its users can: by its public address, with no credentials and no listing of folders."""

from __future__ import annotations

import contextlib
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from manywheel.errors import InputError
from manywheel.http import Client
from manywheel.release.index.facts import FACTS, BuildFacts, parse_facts
from manywheel.release.index.manifest import HTML_PAGE, JSON_PAGE, MANIFEST, File, Manifest, Place
from manywheel.release.index.summary import Summary
from manywheel.text import without_credentials


class Visitor:
    """An index at an http(s) or file address, or in a folder. `url` is that address without credentials."""

    def __init__(self, address: str) -> None:
        address = address.partition("#")[0].removesuffix(HTML_PAGE).rstrip("/")
        self._address = address if "://" in address else Path(address).expanduser().resolve().as_uri()
        self.url, self._client = without_credentials(self._address), Client()
        if urlsplit(self.url).scheme not in ("http", "https", "file"):
            raise InputError.of(
                "usage", "installers cannot read this address", file=self.url, fix="give its https one"
            )
        content = self._read(JSON_PAGE)
        if content is None or b'"format_version"' not in content:
            fix = "give the address of the index's landing page, with no channel or variant at its end"
            fix += "" if "://" in address else "; an address starts with https://"
            raise InputError.of("usage", "is not an index that manywheel wrote", file=self.url, fix=fix)
        self.summary = Summary.parse(content, f"{self.url}/{JSON_PAGE}")

    def manifest(self, place: Place) -> Manifest:
        """Read the manifest of a project folder, or return an empty one if there is none."""
        content = self._read(key := place.folder + MANIFEST)
        return Manifest.parse(place, content, f"{self.url}/{key}") if content else Manifest(place)

    def facts(self, place: Place) -> dict[str, BuildFacts]:
        """Read what is known about the builds of a project folder's files."""
        content = self._read(key := place.folder + FACTS)
        return parse_facts(content, f"{self.url}/{key}") if content else {}

    def folder_for(self, place: Place, file: File) -> Place:
        """Return the folder to install a wheel from: the one for every torch, if that lists the wheel yet."""
        shared = self.summary.for_every_torch(place) if file.version.local else None
        return (
            shared
            if shared and file.name.encode() in (self._read(shared.folder + HTML_PAGE) or b"")
            else place
        )

    def _read(self, key: str) -> bytes | None:
        if self.url.startswith("file:"):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return Path(url2pathname(urlsplit(self.url).path), key).read_bytes()
            return None
        # An index that is served from S3 answers 403 for a file that it lacks.
        response = self._client.get(
            f"{self._address}/{key}", allow=[403, 404], headers={"Cache-Control": "no-cache"}
        )
        return response.content if response.ok else None
