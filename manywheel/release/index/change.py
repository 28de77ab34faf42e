"""What a command will do to an index, decided before any of it is done."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors
from manywheel.release.index.layout import Place
from manywheel.release.index.manifest import File, Manifest, Needs, Promise
from manywheel.release.index.rivals import rivalries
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
                if rivals := list(rivalries(manifest, file)):
                    raise FaultError(*rivals)
                files[file.name] = file._replace(yanked=manifest.yanked_with(file))
            elif action == "remove" and file.name in files:
                pruned[file.name] = files.pop(file.name).sha256
        # By release and not by name, to reach a build that has arrived since the plan was made.
        marks = {file.release: file.yanked for action, file in self.steps if action in ("yank", "restore")}
        files |= {
            name: f._replace(yanked=marks[f.release]) for name, f in files.items() if f.release in marks
        }
        for candidate, promise in self.promises.items():
            promises[candidate] = promises.get(candidate, Promise()).updated(promise)
        releases = {file.release for file in files.values()}
        needs = {key: value for key, value in {**manifest.needs, **self.needs}.items() if key in releases}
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
