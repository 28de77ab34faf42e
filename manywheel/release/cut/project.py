"""Read and edit a project's config, version and workflows at one commit, without checking it out.

Edits stay in memory until the cut writes its commits. The config loader and the workflow generator work on
folders, so the few files that they read are copied to a temporary one.
"""

from __future__ import annotations

import contextlib
import difflib
import io
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from manywheel import config, matrix, workflows
from manywheel.config import Config, catalog_file, pins, version_file
from manywheel.config.workflow_files import MARKER
from manywheel.errors import FaultError, InputError, ManywheelError
from manywheel.findings import Finding, note, warning
from manywheel.matrix.jobs import TEMPLATE_FOLDER
from manywheel.release.git import Git
from manywheel.text import path_matches

_PLAIN, _LINK, _SUBMODULE = "100644", "120000", "160000"
_FILES_PER_READ = 1000
_LINKS_FOLLOWED = 40
_WORKFLOW_FOLDERS = (TEMPLATE_FOLDER, ".github/workflows", ".github/actions")


class StatedVersion(NamedTuple):
    """The project's version, and the file that states it."""

    path: str  # after following symbolic links
    name: str  # before following links; this name decides the file's format
    text: str  # as spelled in the file


class CommittedProject:
    """A project at one commit. Each method sees the edits that have been made to `tree` so far."""

    def __init__(self, tree: Tree, config_path: Path) -> None:
        self.tree = tree
        self.config_path = config_path
        self.pins_path = pins.path_for(config_path)

    @property
    def config_text(self) -> bytes | None:
        """The content of the config file, or None if the commit has no config."""
        path = self.tree.resolve(str(self.config_path))
        return self.tree.read(path) if self.tree.is_file(path) else None

    def config(self) -> Config:
        """Load the config, or return an empty one if the commit has none."""
        with self._on_disk() as root:
            return replace(self._load(root), path=self.config_path)

    def lanes(self) -> tuple[matrix.Lane, ...]:
        """Return the lanes of the config's matrix."""
        loaded = self.config()
        return matrix.plan(loaded).lanes if loaded.targets else ()

    def version(self) -> StatedVersion | None:
        """Return the project's version, or None if no file states it."""
        return next(iter(self._stated_versions()), None)

    def set_version(self, version: str) -> list[Finding]:
        """Replace the version in each file that states it, and warn about other copies of the old one."""
        stated = self._stated_versions()
        for path, name, _ in {each.path: each for each in stated}.values():
            text = version_file.replace(_decode(self.tree.read(path)), name, version)
            self.tree.write(path, text.encode(errors="surrogateescape"))
        old = stated[0].text if stated and Version(stated[0].text) != Version(version) else ""
        copies = version_file.copies_of(old, self.config(), self._files) if old else []
        listed = ", ".join([*(each.name for each in stated), *copies])
        fix = f"if that is the project's version too, set `release: {{version_file: [{listed}]}}`"
        return [
            warning("cut-version-copy", f"still has the version {old}", file=name, fix=fix) for name in copies
        ]

    def _stated_versions(self) -> list[StatedVersion]:
        found = []
        for name in version_file.stating_files(self.config(), self._files):
            if not self.tree.is_file(path := self.tree.resolve(name)):
                fix = "commit it, or correct `release.version_file`"
                raise InputError.of("version-file", "is not a file in the base commit", file=name, fix=fix)
            found.append(StatedVersion(path, name, version_file.require(self._files.text(name), name).text))
        return found

    @property
    def _files(self) -> version_file.Files:
        def text(name: str) -> str:
            path = self.tree.resolve(name)
            return _decode(self.tree.read(path)) if self.tree.is_file(path) else ""

        def matching(glob: str) -> list[str]:
            end = f"/{posixpath.basename(glob)}"
            return sorted(
                path for path in self.tree.entries if path.endswith(end) and path_matches(path, glob)
            )

        return version_file.Files(text, matching)

    def write_text(self, name: Path, text: str | None) -> None:
        """Write a file, keeping its line endings, or delete it if `text` is None."""
        path = self.tree.resolve(name.as_posix())
        if path.startswith(("/", "../")):
            raise InputError.of("cut-path", "is a link that leads out of the repository", file=str(name))
        old = self.tree.read(path) if self.tree.is_file(path) else b""
        self.tree.write(path, None if text is None else with_line_ends_of(old, text.encode()))

    def regenerate_workflows(self) -> list[Finding]:
        """Regenerate the workflows, if the project has generated ones, and return any warnings."""
        names = [name for folder in _WORKFLOW_FOLDERS for name in self._files_under(folder)]
        with self._on_disk(names) as root:
            if not any(is_generated(name, (root / name).read_bytes()) for name in names):
                cause = "the base has no generated workflows, so none are regenerated for the release"
                return [
                    note(
                        "cut-no-workflows",
                        cause,
                        fix="to use them, run `manywheel workflows` and commit the result",
                    )
                ]
            planned = workflows.plan(self._load(root), root)
        for change in planned.changes:
            if change.state != "current":
                self.write_text(change.path, change.new)
        return [_relative(finding, root) for finding in planned.findings if finding.severity != "note"]

    def _load(self, root: Path) -> Config:
        path = root / self.config_path
        return config.load(path) if path.is_file() else Config(path)

    def _files_under(self, folder: str) -> list[str]:
        real = f"{self.tree.resolve(folder)}/"
        inside = (path for path in self.tree.entries if path.startswith(real) and "/../" not in path)
        return [
            f"{folder}/{path[len(real) :]}" for path in inside if self.tree.is_file(self.tree.resolve(path))
        ]

    @contextlib.contextmanager
    def _on_disk(self, names: Iterable[str] = ()) -> Iterator[Path]:
        """Yield a temporary folder that holds the config, its pins and catalog files, and the named files."""
        own = map(str, (self.config_path, self.pins_path, catalog_file.path_for(self.config_path)))
        real = {name: self.tree.resolve(name) for name in (*own, *names)}
        files = {name: path for name, path in real.items() if self.tree.is_file(path)}
        self.tree.load(list(files.values()))
        with tempfile.TemporaryDirectory(prefix="manywheel-") as folder:
            root = Path(folder)
            for name, path in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(self.tree.read(path))
            try:
                yield root
            except ManywheelError as problem:
                raise type(problem)(*(_relative(finding, root) for finding in problem.findings)) from problem


class TreeEntry(NamedTuple):
    """The mode and object hash of one path in a commit."""

    mode: str
    object: str


@dataclass(frozen=True)
class FileChange:
    """A change to one file. `old` is None for a new file, and `new` is None for a deleted one."""

    path: str
    mode: str
    old: bytes | None
    new: bytes | None

    @property
    def shown(self) -> str:
        """The path as printable text."""
        return _escaped(os.fsencode(self.path))

    def diff(self) -> list[str]:
        """Return the lines of a diff that `git apply` accepts, provided that the file is UTF-8."""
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
    """The files of one commit, with edits kept in memory."""

    def __init__(self, git: Git, commit: str) -> None:
        self._git = git
        self.entries: dict[str, TreeEntry] = {}
        for record in git.run("ls-tree", "-r", "-z", "--full-tree", commit).split(b"\0")[:-1]:
            fields, _, path = record.partition(b"\t")
            mode, _, name = fields.decode().split()
            self.entries[os.fsdecode(path)] = TreeEntry(mode, name)
        self._originals: dict[str, bytes] = {}
        self._changed: dict[str, bytes | None] = {}

    def is_file(self, path: str) -> bool:
        """Tell whether a path is a regular file, and not a symbolic link or a submodule."""
        if path in self._changed:
            return self._changed[path] is not None
        return path in self.entries and self.entries[path].mode not in (_LINK, _SUBMODULE)

    def read(self, path: str) -> bytes:
        """Return a file's content, with any edits."""
        changed = self._changed.get(path)
        return self._original(path) if changed is None else changed

    def scan(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each path with its content, holding only one batch of files in memory at a time."""
        for start in range(0, len(paths), _FILES_PER_READ):
            batch = paths[start : start + _FILES_PER_READ]
            known = self._originals.keys() | self._changed.keys()
            fresh = self._fetch([path for path in batch if path not in known])
            for path in batch:
                yield path, fresh[path] if path in fresh else self.read(path)

    def write(self, path: str, content: bytes | None) -> None:
        """Set a file's content, or delete the file if `content` is None."""
        parts = path.split("/")
        above = ("/".join(parts[:length]) for length in range(1, len(parts)))
        is_folder = path not in self.entries and any(name.startswith(f"{path}/") for name in self.entries)
        if is_folder or any(folder in self.entries for folder in above):
            cause = "cannot be written: a folder, file or submodule in the base commit blocks this path"
            raise FaultError.of("cut-path", cause, file=path)
        self._changed[path] = content

    def resolve(self, path: str) -> str:
        """Follow the symbolic links in a path. A result outside the repository starts with `..` or `/`."""
        for _ in range(_LINKS_FOLLOWED):
            parts = posixpath.normpath(path).split("/")
            for length in range(1, len(parts) + 1):
                head = "/".join(parts[:length])
                if head in self.entries and self.entries[head].mode == _LINK:
                    target = os.fsdecode(self._original(head))
                    path = posixpath.join(posixpath.dirname(head), target, *parts[length:])
                    break
            else:
                return "/".join(parts)
        raise FaultError.of("cut-path", "its symbolic links form a loop", file=path)

    def changes(self) -> tuple[FileChange, ...]:
        """Return the files that differ from the commit."""
        self.load(list(self._changed))
        found = (
            FileChange(
                path,
                self.entries[path].mode if path in self.entries else _PLAIN,
                self._originals.get(path),
                new,
            )
            for path, new in sorted(self._changed.items())
        )
        return tuple(change for change in found if change.old != change.new)

    def load(self, paths: Sequence[str]) -> None:
        """Read several files with one git command, so that `read` does not run git for each."""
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
    """Convert `text` to CRLF line endings if most lines of `original` have them."""
    uses_crlf = 2 * original.count(b"\r\n") > original.count(b"\n")
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") if uses_crlf else text


def _escaped(content: bytes) -> str:
    """Decode part of a diff without dropping any byte: `git apply` needs even a byte order mark to match."""
    return content.decode(errors="backslashreplace")


def _lines(content: bytes | None) -> list[str]:
    return [_escaped(line) for line in io.BytesIO(content or b"")]


def is_generated(path: str, content: bytes) -> bool:
    """Tell whether a file was written by `manywheel workflows`."""
    return path.startswith(".github/") and content.removeprefix(b"\xef\xbb\xbf").startswith(MARKER.encode())


def _decode(content: bytes) -> str:
    """Decode a file so that encoding it again restores every byte, even if it is not UTF-8."""
    return content.decode(errors="surrogateescape")


def _relative(finding: Finding, root: Path) -> Finding:
    """Remove the temporary folder's path from a finding."""
    file, cause, fix = (text.replace(f"{root}/", "") for text in (finding.file, finding.cause, finding.fix))
    return replace(finding, file=file, cause=cause, fix=fix)
