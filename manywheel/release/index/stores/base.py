"""The interface that every store implements, and the checks that the stores share.

A key is a path from the index's root, and a folder's key ends in a slash. A store holds documents (manifests
and pages), which change, and files (wheels, their metadata, and sdists), which never do.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from manywheel.errors import FaultError
from manywheel.findings import Finding, error
from manywheel.text import size_text

WINDOW = 1 << 20


class Document(NamedTuple):
    """A manifest or page as it was read, with the token that is needed to replace it."""

    content: bytes
    token: str  # changes whenever the content does


class Role(NamedTuple):
    """The IAM role that a job of GitHub Actions assumes to write to S3."""

    arn: str
    region: str


class Store(Protocol):
    """The place where an index is kept: a folder, an S3 bucket or a GitHub repository."""

    serves_json: bool
    """Whether the host can be set up to serve PEP 691 JSON to installers."""
    pages_are_live: bool
    """Whether installers see a page as soon as it is written. GitHub Pages needs a push first."""

    def describe(self, key: str) -> str:
        """Return the path or URL of a key, for messages."""

    def read(self, key: str) -> Document | None:
        """Return a manifest or page, or None if it does not exist."""

    def replace(self, key: str, content: bytes, token: str | None) -> bool:
        """Write a manifest or page atomically, or return False if it has changed since `token` was read.

        A `token` of None means that it must not exist yet.
        """

    def page_keys(self, folder: str) -> list[str]:
        """Return the keys to write a page to, so that the folder's URL serves it."""

    def existing_page(self, folder: str) -> str | None:
        """Return the key of the folder's current page, whoever wrote it, or None. This writes nothing."""

    def folders(self, folder: str) -> list[str]:
        """Return the names of a folder's direct subfolders."""

    def upload_times(self, folder: str) -> dict[str, str]:
        """Map the key of everything below a folder to the time when it was stored, in the manifests' form."""

    def upload_errors(self, sizes: Mapping[str, int]) -> list[Finding]:
        """Return the reasons why the host would refuse new files with these keys and sizes."""

    def remarks(self) -> list[Finding]:
        """Return the warnings and notes about the host that came up while writing to it."""

    def sha256(self, key: str) -> str | None:
        """Return a file's hash, or None if it is missing. Download it if the host records no hash."""

    def add(self, key: str, source: Path, sha256: str) -> None:
        """Store a file atomically. If the key exists, accept the same content and refuse any other."""

    def url(self, key: str) -> str:
        """Return a file's URL, or an empty string if its project's page can use a relative link."""

    def download(self, key: str, target: Path) -> None:
        """Copy a stored file to `target`."""

    def discard(self, folder: str, names: Collection[str]) -> None:
        """Delete the named files from a folder, ignoring any that do not exist."""


def name_taken(where: str) -> Finding:
    """Return the error for a file name that is already published with different content."""
    return error(
        "name-taken",
        "a different file already has this name, and a published file is never replaced",
        file=where,
        fix="give the wheel a new version, or a new build tag with `repair --build-tag N`",
    )


def require_same(where: str, stored: str | None, wanted: str) -> None:
    """Raise an error if a stored file's hash differs from that of the file being added."""
    if stored != wanted:
        raise FaultError(name_taken(where))


def require_unchanged(source: Path, sent: str, wanted: str) -> None:
    """Raise an error if a local file changed between being checked and being uploaded."""
    if sent != wanted:
        cause = "changed between being checked and being uploaded"
        raise FaultError.of(
            "input-changed", cause, file=str(source), fix="wait for the build to finish, then try again"
        )


def over_limit(sizes: Mapping[str, int], limit: int, host: str) -> list[Finding]:
    """Return an error for each file that is too large for the host."""
    return [
        error(
            "over-host-limit",
            f"is {size_text(size)}, and {host} refuses files of {size_text(limit)} or more",
            file=key,
            fix="run `manywheel check` to see what takes the space, or publish somewhere else",
        )
        for key, size in sizes.items()
        if size >= limit
    ]
