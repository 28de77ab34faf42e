"""A commit's files and the changes planned for them, with nothing checked out."""

from __future__ import annotations

import difflib
import io
import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from manywheel.errors import FaultError
from manywheel.release.cut.git import Git

PLAIN, LINK, SUBMODULE = "100644", "120000", "160000"
_FILES_PER_READ = 1000
_LINKS_FOLLOWED = 40


class Entry(NamedTuple):
    mode: str
    object: str


@dataclass(frozen=True)
class FileChange:
    path: str
    mode: str
    old: bytes | None
    new: bytes | None

    @property
    def shown(self) -> str:
        return os.fsencode(self.path).decode(errors="backslashreplace")

    def diff(self) -> list[str]:
        """As `git apply` takes it, except that bytes which are not UTF-8 are escaped."""
        before, after = f"a/{self.shown}", f"b/{self.shown}"
        lines = [f"diff --git {before} {after}"]
        if self.old is None:
            lines, before = [*lines, f"new file mode {self.mode}"], os.devnull
        if self.new is None:
            lines, after = [*lines, f"deleted file mode {self.mode}"], os.devnull
        for line in difflib.unified_diff(_lines(self.old), _lines(self.new), before, after):
            lines += [line[:-1]] if line.endswith("\n") else [line, "\\ No newline at end of file"]
        return lines


class Tree:
    def __init__(self, git: Git, commit: str) -> None:
        self._git = git
        self.entries: dict[str, Entry] = {}
        for record in git.run("ls-tree", "-r", "-z", "--full-tree", commit).split(b"\0")[:-1]:
            facts, _, path = record.partition(b"\t")
            mode, _, name = facts.decode().split()
            self.entries[os.fsdecode(path)] = Entry(mode, name)
        self._originals: dict[str, bytes] = {}
        self._changed: dict[str, bytes | None] = {}

    def is_file(self, path: str) -> bool:
        if path in self._changed:
            return self._changed[path] is not None
        return path in self.entries and self.entries[path].mode not in (LINK, SUBMODULE)

    def read(self, path: str) -> bytes:
        changed = self._changed.get(path)
        return self._original(path) if changed is None else changed

    def scan(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """The contents of many files, only some of which are in memory at a time."""
        for start in range(0, len(paths), _FILES_PER_READ):
            batch = paths[start : start + _FILES_PER_READ]
            known = self._originals.keys() | self._changed.keys()
            fresh = self._fetch([path for path in batch if path not in known])
            for path in batch:
                yield path, fresh[path] if path in fresh else self.read(path)

    def write(self, path: str, content: bytes | None) -> None:
        """None deletes the file."""
        parts = path.split("/")
        above = ("/".join(parts[:length]) for length in range(1, len(parts)))
        is_folder = path not in self.entries and any(name.startswith(f"{path}/") for name in self.entries)
        if is_folder or any(folder in self.entries for folder in above):
            cause = "cannot be written, since a folder, file or submodule of the base is in the way"
            raise FaultError.of("cut-path", cause, file=path)
        self._changed[path] = content

    def resolve(self, path: str) -> str:
        """Where a path leads through symbolic links. Outside the repository, it starts with .. or /."""
        for _ in range(_LINKS_FOLLOWED):
            parts = posixpath.normpath(path).split("/")
            for length in range(1, len(parts) + 1):
                head = "/".join(parts[:length])
                if head in self.entries and self.entries[head].mode == LINK:
                    target = os.fsdecode(self._original(head))
                    path = posixpath.join(posixpath.dirname(head), target, *parts[length:])
                    break
            else:
                return "/".join(parts)
        raise FaultError.of("cut-path", "its symbolic links form a loop", file=path)

    def changes(self) -> tuple[FileChange, ...]:
        self.load(list(self._changed))
        found = (
            FileChange(
                path,
                self.entries[path].mode if path in self.entries else PLAIN,
                self._originals.get(path),
                new,
            )
            for path, new in sorted(self._changed.items())
        )
        return tuple(change for change in found if change.old != change.new)

    def load(self, paths: Sequence[str]) -> None:
        """Read in one go the files that `read` will be asked for."""
        self._originals |= self._fetch([p for p in paths if p in self.entries and p not in self._originals])

    def _original(self, path: str) -> bytes:
        self.load([path])
        return self._originals[path]

    def _fetch(self, paths: Sequence[str]) -> dict[str, bytes]:
        if not paths:
            return {}
        names = "".join(f"{self.entries[path].object}\n" for path in paths)
        stream = io.BytesIO(self._git.run("cat-file", "--batch", stdin=names.encode()))
        contents = {}
        for path in paths:
            header = stream.readline().split()
            if len(header) != 3:
                raise FaultError.of(
                    "git-failed", "its content is not in this clone", file=path, fix="run git fsck"
                )
            contents[path] = stream.read(int(header[2]) + 1)[:-1]
        return contents


def with_line_ends_of(original: bytes, text: bytes) -> bytes:
    uses_crlf = 2 * original.count(b"\r\n") > original.count(b"\n")
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") if uses_crlf else text


def _lines(content: bytes | None) -> list[str]:
    return [line.decode(errors="backslashreplace") for line in io.BytesIO(content or b"")]
