"""What the index asks of a store. A key is a path from the index's root, and a folder's ends in a slash.

Documents (manifests and pages) change. Files (wheels and their metadata) never do.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from manywheel.errors import FaultError
from manywheel.findings import Finding, error
from manywheel.text import size_text

WINDOW = 1 << 20


class Document(NamedTuple):
    content: bytes
    token: str  # changes whenever the content does


class Store(Protocol):
    serves_json: bool
    """Its host can be set up to answer installers with PEP 691 JSON."""
    pages_are_live: bool
    """Readers see a document as soon as it is written."""

    def describe(self, key: str) -> str:
        """For messages."""

    def read(self, key: str) -> Document | None: ...

    def replace(self, key: str, content: bytes, token: str | None) -> bool:
        """Write atomically, unless the document has changed since `token`. None means that there was none."""

    def page_keys(self, folder: str) -> list[str]:
        """Where a page must be, for the folder's URL to answer with it."""

    def existing_page(self, folder: str) -> str | None:
        """The key of a page that the folder has now, whoever wrote it. It writes nothing to find out."""

    def folders(self, folder: str) -> list[str]:
        """The names of those directly inside."""

    def upload_errors(self, sizes: Mapping[str, int]) -> list[Finding]:
        """Why the host would not take these new files."""

    def remarks(self) -> list[Finding]:
        """What was learnt about the host while writing to it."""

    def sha256(self, key: str) -> str | None:
        """None if there is no such file. It is downloaded only if the host has no record of its hash."""

    def add(self, key: str, source: Path, sha256: str) -> None:
        """Store a file whole or not at all. The same file again is a no-op, and another is refused."""

    def url(self, key: str) -> str:
        """Empty if the file is served from its key, beside the pages."""

    def download(self, key: str, target: Path) -> None: ...

    def discard(self, folder: str, names: Collection[str]) -> None:
        """Delete those of these files that exist."""


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while window := file.read(WINDOW):
            digest.update(window)
    return digest.hexdigest()


def name_taken(where: str) -> Finding:
    return error(
        "name-taken",
        "this name already belongs to a file with other content, and a published file is never replaced",
        file=where,
        fix="build it under a new version or build tag, as with `repair --build-tag N`",
    )


def require_same(where: str, stored: str | None, wanted: str) -> None:
    if stored != wanted:
        raise FaultError(name_taken(where))


def require_unchanged(source: Path, sent: str, wanted: str) -> None:
    if sent != wanted:
        cause = "the bytes that were sent are not the bytes that were checked"
        raise FaultError.of("input-changed", cause, file=str(source), fix="let the build end, then try again")


def over_limit(sizes: Mapping[str, int], limit: int, host: str) -> list[Finding]:
    return [
        error(
            "over-host-limit",
            f"is {size_text(size)}, and {host} takes no file of {size_text(limit)} or more",
            file=key,
            fix="see where the bytes go with `manywheel check`, or publish somewhere else",
        )
        for key, size in sizes.items()
        if size >= limit
    ]
