"""What a command will do to an index, decided before any of it is done."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors
from manywheel.release.index.layout import Place
from manywheel.release.index.manifest import File, Manifest, Needs, Promise
from manywheel.release.index.stores.base import require_same

Action = Literal["add", "yank", "restore", "remove", "keep"]


class Step(NamedTuple):
    action: Action
    file: File  # as it will be


@dataclass(frozen=True)
class Change:
    """For one manifest. It holds steps, not the result, so that it also fits a manifest that has moved on."""

    place: Place
    steps: tuple[Step, ...] = ()
    promises: Mapping[str, Promise] = field(default_factory=dict)
    needs: Mapping[str, Needs] = field(default_factory=dict)

    def applied_to(self, manifest: Manifest) -> Manifest:
        files, pruned, promises = dict(manifest.files), dict(manifest.pruned), dict(manifest.promises)
        for action, file in self.steps:
            if action == "add" and (published := manifest.sha256_of(file.name)):
                require_same(self.place.folder + file.name, published, file.sha256)
            elif action == "add":
                files[file.name] = file._replace(yanked=_yanked_with(file, manifest))
            elif action in ("yank", "restore") and file.name in files:
                files[file.name] = files[file.name]._replace(yanked=file.yanked)
            elif action == "remove" and file.name in files:
                pruned[file.name] = files.pop(file.name).sha256
        for candidate, promise in self.promises.items():
            promises[candidate] = promises.get(candidate, Promise()).updated(promise)
        versions = {str(version) for version in {file.version for file in files.values()}}
        needs = {key: value for key, value in {**manifest.needs, **self.needs}.items() if key in versions}
        return Manifest(self.place, files, promises, needs, pruned)


@dataclass(frozen=True)
class Plan:
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...] = ()  # an error here fails the command, but does not stop it

    @property
    def exit_code(self) -> int:
        return FaultError.exit_code if has_errors(self.findings) else 0

    def steps(self) -> Iterator[tuple[Place, Step]]:
        return ((change.place, step) for change in self.changes for step in change.steps)


def _yanked_with(file: File, manifest: Manifest) -> str | None:
    """A late build must not bring back a version that was withdrawn."""
    withdrawn = (other for other in manifest.files.values() if other.yanked is not None)
    return next((other.yanked for other in withdrawn if other.candidate == file.candidate), None)
