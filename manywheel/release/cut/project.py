"""The config, version and workflows of a commit.

The code that reads these works on folders, so the few files that it needs are written to a scratch one.
"""

from __future__ import annotations

import contextlib
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel import config, matrix, workflows
from manywheel.config import Config, pins, version_file
from manywheel.errors import InputError, ManywheelError
from manywheel.findings import Finding, note
from manywheel.release.cut.tree import Tree, with_line_ends_of
from manywheel.workflows.render import MARKER, TEMPLATE_FOLDER

_WORKFLOW_FOLDERS = (TEMPLATE_FOLDER, ".github/workflows", ".github/actions")


@dataclass(frozen=True)
class StatedVersion:
    path: str  # with links followed
    name: str  # the name that says which format the file has
    text: str  # as spelled in the file


class Project:
    """Each method sees the changes that have been written to the tree so far."""

    def __init__(self, tree: Tree, config_path: Path) -> None:
        self.tree = tree
        self.config_path = config_path
        self.pins_path = pins.path_for(config_path)

    @property
    def config_text(self) -> bytes | None:
        path = self.tree.resolve(str(self.config_path))
        return self.tree.read(path) if self.tree.is_file(path) else None

    def config(self) -> Config:
        """An empty one if the commit has none."""
        with self._on_disk() as root:
            return replace(self._load(root), path=self.config_path)

    def lanes(self) -> tuple[matrix.Lane, ...]:
        loaded = self.config()
        return matrix.plan(loaded).lanes if loaded.targets else ()

    def version(self) -> StatedVersion | None:
        loaded = self.config()
        with self._on_disk(self._version_files(loaded)) as root:
            located = version_file.locate(loaded, root)
            if located is None:
                return None
            name = located.relative_to(root).as_posix()
            if not located.is_file():
                fix = "commit it, or correct `version_file` under `release`"
                raise InputError.of("version-file", "is not a file in the base commit", file=name, fix=fix)
            version_file.read(located)  # says what is wrong if it states none
        path = self.tree.resolve(name)
        found = version_file.find(_decode(self.tree.read(path)), name)
        return StatedVersion(path, name, found["version"]) if found else None

    def set_version(self, stated: StatedVersion, version: str) -> None:
        text = version_file.replace(_decode(self.tree.read(stated.path)), stated.name, version)
        self.tree.write(stated.path, text.encode(errors="surrogateescape"))

    def write_text(self, name: Path, text: str | None) -> None:
        path = self.tree.resolve(name.as_posix())
        if path.startswith(("/", "../")):
            raise InputError.of("cut-path", "is a link that leads out of the repository", file=str(name))
        old = self.tree.read(path) if self.tree.is_file(path) else b""
        self.tree.write(path, None if text is None else with_line_ends_of(old, text.encode()))

    def regenerate_workflows(self) -> list[Finding]:
        """A project that writes its workflows by hand is not given any."""
        names = [name for folder in _WORKFLOW_FOLDERS for name in self._files_under(folder)]
        with self._on_disk([*names, *self._version_files(self.config())]) as root:
            if not any(is_generated(name, (root / name).read_bytes()) for name in names):
                cause = "the base has no generated workflows, so the release branch gets none"
                return [
                    note("cut-no-workflows", cause, fix="to use them, commit `manywheel workflows` first")
                ]
            planned = workflows.plan(self._load(root), root)
        for change in planned.changes:
            if change.state != "current":
                self.write_text(change.path, change.new)
        return [_relative(finding, root) for finding in planned.findings if finding.severity != "note"]

    def _version_files(self, loaded: Config) -> list[str]:
        names = (posixpath.normpath(f"{loaded.source}/{name}") for name in version_file.SETTINGS_FILES)
        texts = [
            _decode(self.tree.read(path)) for path in map(self.tree.resolve, names) if self.tree.is_file(path)
        ]
        return [*version_file.candidates(loaded, texts), *filter(None, [loaded.release.version_file])]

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
        real = {
            name: self.tree.resolve(name) for name in (str(self.config_path), str(self.pins_path), *names)
        }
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


def is_generated(path: str, content: bytes) -> bool:
    return path.startswith(".github/") and content.removeprefix(b"\xef\xbb\xbf").startswith(MARKER.encode())


def _decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def _relative(finding: Finding, root: Path) -> Finding:
    file, cause, fix = (text.replace(f"{root}/", "") for text in (finding.file, finding.cause, finding.fix))
    return replace(finding, file=file, cause=cause, fix=fix)
