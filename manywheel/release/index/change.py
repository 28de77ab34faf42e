"""What a command will do to an index, decided before any of it is done."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors, warning
from manywheel.release.index.checks import shadowing_errors
from manywheel.release.index.layout import METADATA_SUFFIX, Place
from manywheel.release.index.manifest import Expectation, File, InstallSources, Manifest
from manywheel.release.index.stores.base import Store, name_taken, require_same

Action = Literal["add", "yank", "restore", "remove", "keep"]


class Step(NamedTuple):
    action: Action
    file: File  # as it will be


@dataclass(frozen=True)
class ManifestChange:
    """For one manifest. It holds steps, not the result, so that it also fits a manifest that has moved on."""

    place: Place
    steps: tuple[Step, ...] = ()
    expectations: Mapping[str, Expectation] = field(default_factory=dict)
    sources: Mapping[str, InstallSources] = field(default_factory=dict)

    def applied_to(self, manifest: Manifest) -> Manifest:
        files, pruned, expectations = dict(manifest.files), dict(manifest.pruned), dict(manifest.expectations)
        for action, file in self.steps:
            if action == "add" and (published := manifest.sha256_of(file.name)):
                require_same(self.place.folder + file.name, published, file.sha256)
            elif action == "add":
                if errors := list(shadowing_errors(manifest, file)):
                    raise FaultError(*errors)
                files[file.name] = file._replace(yanked=manifest.inherited_yank(file))
            elif action == "remove" and file.name in files:
                pruned[file.name] = files.pop(file.name).sha256
        # By release and not by name, to reach a build that has arrived since the plan was made.
        marks = {file.release: file.yanked for action, file in self.steps if action in ("yank", "restore")}
        files |= {
            name: f._replace(yanked=marks[f.release]) for name, f in files.items() if f.release in marks
        }
        for candidate, expectation in self.expectations.items():
            expectations[candidate] = expectations.get(candidate, Expectation()).updated(expectation)
        releases = {file.release for file in files.values()}
        sources = {
            key: value for key, value in {**manifest.sources, **self.sources}.items() if key in releases
        }
        return Manifest(self.place, files, expectations, sources, pruned)


@dataclass(frozen=True)
class IndexPlan:
    changes: tuple[ManifestChange, ...]
    findings: tuple[Finding, ...] = ()  # an error here fails the command, but does not stop it

    @property
    def exit_code(self) -> int:
        return FaultError.exit_code if has_errors(self.findings) else 0

    def steps(self) -> Iterator[tuple[Place, Step]]:
        return ((change.place, step) for change in self.changes for step in change.steps)


def hashes_by_key(place: Place, file: File) -> dict[str, str]:
    """The wheel, then its metadata."""
    key = place.folder + file.name
    return {key: file.sha256, key + METADATA_SUFFIX: file.metadata_sha256}


class UploadPlanner:
    """Holds wanted files against the index, and gathers every reason not to start."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._findings: list[Finding] = []
        self._missing: dict[str, int] = {}

    def steps(self, manifest: Manifest, files: Iterable[File]) -> tuple[Step, ...]:
        return tuple(step for file in files if (step := self._step(manifest, file)))

    def findings(self) -> list[Finding]:
        return [*self._findings, *self._store.upload_errors(self._missing)]

    def _step(self, manifest: Manifest, file: File) -> Step | None:
        wanted = hashes_by_key(manifest.place, file)
        wheel_key = next(iter(wanted))
        stored = {key: self._store.sha256(key) for key in wanted}
        is_taken = any(stored[key] not in (None, wanted[key]) for key in wanted)
        if is_taken or manifest.sha256_of(file.name) not in (None, file.sha256):
            self._findings.append(name_taken(self._store.describe(wheel_key)))
            return None
        if file.name in manifest.pruned:
            self._findings.append(warning("pruned", "was pruned, and is not published again", file=file.name))
            return None
        missing = {key: file.size if key == wheel_key else 0 for key in wanted if not stored[key]}
        self._missing |= missing
        listed = manifest.files.get(file.name)
        if not listed and (reason := manifest.inherited_yank(file)) is not None:
            file = file._replace(yanked=reason)
            cause = "joins a version that was yanked, so it is yanked too"
            self._findings.append(warning("yanked", cause, file=file.name))
        return Step("keep" if listed and not missing else "add", listed or file)


def send(store: Store, place: Place, file: File, sources: Sequence[Path]) -> None:
    for (key, sha256), source in zip(hashes_by_key(place, file).items(), sources, strict=True):
        store.add(key, source, sha256)


def with_urls(store: Store, change: ManifestChange) -> ManifestChange:
    """A host that keeps files elsewhere tells their URLs only once it has them."""
    steps = (
        Step(
            action, file._replace(url=store.url(change.place.folder + file.name)) if action == "add" else file
        )
        for action, file in change.steps
    )
    return replace(change, steps=tuple(steps))
