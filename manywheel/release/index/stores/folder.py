"""Store an index in a local or network folder."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import BinaryIO

from manywheel.findings import Finding, error
from manywheel.release.index.documents import time_text
from manywheel.release.index.manifest import HTML_PAGE
from manywheel.release.index.stores import base
from manywheel.release.index.stores.base import Document
from manywheel.text import size_text
from manywheel.wheel.metadata import file_sha256

LOCK = ".manywheel.lock"
_DRAFT = ".manywheel.draft"  # a fixed name, so that the next write removes an abandoned draft


class FolderStore:
    """A `Store` in a folder. Writers share one file lock, which the kernel releases if a writer dies."""

    serves_json = True
    pages_are_live = True

    def __init__(self, root: Path) -> None:
        self.root = root

    def describe(self, key: str) -> str:
        """Return the path of a key."""
        return str(self.root / key)

    def read(self, key: str) -> Document | None:
        """Return a manifest or page with its hash as the token, or None if it does not exist."""
        try:
            content = (self.root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Document(content, hashlib.sha256(content).hexdigest())

    def replace(self, key: str, content: bytes, token: str | None) -> bool:
        """Write a manifest or page atomically, or return False if its hash is no longer `token`."""
        with self._lock():
            if self.sha256(key) != token:
                return False
            with _draft_of(self.root / key) as draft:
                draft.write(content)
            return True

    def page_keys(self, folder: str) -> list[str]:
        """Return the key of the folder's index.html."""
        return [folder + HTML_PAGE]

    def existing_page(self, folder: str) -> str | None:
        """Return the key of the folder's index.html if that file exists."""
        return folder + HTML_PAGE if (self.root / folder / HTML_PAGE).is_file() else None

    def folders(self, folder: str) -> list[str]:
        """Return the names of a folder's direct subfolders."""
        path = self.root / folder
        return sorted(child.name for child in path.iterdir() if child.is_dir()) if path.is_dir() else []

    def upload_times(self, folder: str) -> dict[str, str]:
        """Map the key of every file below a folder to the time of its last change."""
        times = {}
        for path in (self.root / folder).rglob("[!.]*"):
            with contextlib.suppress(FileNotFoundError):  # a link to nothing, or a prune at the same time
                changed = datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)
                times[path.relative_to(self.root).as_posix()] = time_text(changed)
        return times

    def upload_errors(self, sizes: Mapping[str, int]) -> list[Finding]:
        """Return an error if the destination is not a folder, or lacks the free space for the new files."""
        nearest = next(path for path in (self.root, *self.root.absolute().parents) if path.exists())
        if not nearest.is_dir():
            return [error("bad-destination", "is not a folder", file=str(nearest))]
        needed, free = sum(sizes.values()), shutil.disk_usage(nearest).free
        cause = f"the new files need {size_text(needed)}, but only {size_text(free)} is free"
        return [error("over-host-limit", cause, file=str(self.root))] if needed > free else []

    def remarks(self) -> list[Finding]:
        """Return no findings, because a folder has no host to warn about."""
        return []

    def sha256(self, key: str) -> str | None:
        """Hash a file, or return None if it does not exist."""
        try:
            return file_sha256(self.root / key).hex()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def add(self, key: str, source: Path, sha256: str) -> None:
        """Copy a file into the index and verify its hash. Other writers wait until the copy is done."""
        with self._lock():
            if stored := self.sha256(key):
                base.require_same(self.describe(key), stored, sha256)
                return
            digest = hashlib.sha256()
            with source.open("rb") as file, _draft_of(self.root / key) as draft:
                while window := file.read(base.WINDOW):
                    digest.update(window)
                    draft.write(window)
                base.require_unchanged(source, digest.hexdigest(), sha256)

    def url(self, key: str) -> str:
        """Return an empty string, because a wheel is in the same folder as the page that links to it."""
        return ""

    def download(self, key: str, target: Path) -> None:
        """Copy a stored file to `target`."""
        shutil.copyfile(self.root / key, target)

    def discard(self, folder: str, names: Collection[str]) -> None:
        """Delete the named files from a folder, ignoring any that do not exist."""
        present = set(os.listdir(self.root / folder))
        for name in (name for name in names if name.partition("/")[0] in present):
            (self.root / folder / name).unlink(missing_ok=True)
            if "/" in name:
                with contextlib.suppress(OSError):  # the candidate's folder goes with its last file
                    (self.root / folder / name).parent.rmdir()

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        # NFS can lock only a file that is open for writing. On a local disk, reading is enough, which lets
        # us use a lock file that another user created.
        path = self.root / LOCK
        mode = "rb" if path.exists() and not os.access(path, os.W_OK) else "ab"
        with path.open(mode) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success. It is fsynced, to survive a power cut."""
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir(exist_ok=True)
        _share_like_its_folder(folder, 0o555)
    draft = path.with_name(_DRAFT)
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            _share_like_its_folder(draft, 0o444)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # not every file system can sync a folder
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _share_like_its_folder(path: Path, bits: int) -> None:
    """Let whoever can read a folder read what is new in it. A strict umask would lock out the web server."""
    with contextlib.suppress(OSError):  # not every file system has modes
        path.chmod(path.stat().st_mode | path.parent.stat().st_mode & bits)
