"""The stores that can hold an index: a folder, an S3 bucket, or GitHub releases with GitHub Pages."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from manywheel.codes import INSTALL_EXTRA
from manywheel.errors import InputError
from manywheel.release.index.stores.base import Role, Store
from manywheel.release.index.stores.folder import FolderStore
from manywheel.text import without_credentials

_FORMS = "a destination is a folder, s3://BUCKET/PREFIX or github://OWNER/REPO"


def open_store(
    destination: str,
    pages: Path | None = None,
    on_wait: Callable[[str], None] | None = None,
    role: Role | None = None,
) -> Store:
    """Return the store for a destination, without reading or writing it. Only GitHub uses `pages`."""
    scheme, is_url, rest = destination.partition("://")
    parts = rest.rstrip("/").split("/")
    if destination and not is_url and not re.match(r"(s3|github)//|[^/]*:", destination):
        folder = Path(destination).expanduser()
        if folder.is_file():
            raise InputError.of("bad-destination", "is a file", file=destination, fix=_FORMS)
        return FolderStore(folder)
    if scheme == "s3" and re.fullmatch(r"[\w.-]+", parts[0]) and not {"", ".", ".."} & {*parts}:
        return _open_s3(parts[0], "".join(f"{part}/" for part in parts[1:]), role)
    if scheme == "github" and len(parts) == 2 and all(re.fullmatch(r"\.*[\w-][\w.-]*", p) for p in parts):
        return _open_github("/".join(parts), pages, on_wait)
    # In a malformed URL, anything before an @ may be a password.
    shown = "this value" if "@" in destination else repr(without_credentials(destination))
    raise InputError.of("bad-destination", f"{shown} is not a destination", fix=_FORMS)


def _open_s3(bucket: str, prefix: str, role: Role | None) -> Store:
    try:
        from manywheel.release.index.stores.s3 import S3Store
    except ModuleNotFoundError as problem:
        cause = f"S3 needs {problem.name}, which is not installed"
        raise InputError.of("missing-extra", cause, fix=INSTALL_EXTRA.format("s3")) from None
    return S3Store(bucket, prefix, role)


def _open_github(repository: str, pages: Path | None, on_wait: Callable[[str], None] | None) -> Store:
    from manywheel.release.github import GitHub
    from manywheel.release.index.stores.github import GitHubStore

    if pages is None:
        raise InputError.of(
            "usage",
            "a github:// index keeps its wheels in releases, and also needs a folder for its pages",
            fix="pass --pages with a checkout of the branch that GitHub Pages serves",
        )
    return GitHubStore(repository, FolderStore(Path(pages)), GitHub.from_environment(on_wait=on_wait))
