"""Plan the changes to an index before writing anything, and upload the new files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors, warning
from manywheel.release.index.checks import shadowing_errors
from manywheel.release.index.facts import BuildFacts
from manywheel.release.index.manifest import (
    METADATA_SUFFIX,
    CandidateBuilds,
    File,
    InstallSources,
    Manifest,
    Place,
)
from manywheel.release.index.stores.base import Store, name_taken, require_same

Action = Literal["add", "yank", "restore", "remove", "keep"]


class Step(NamedTuple):
    """What a command does to one file."""

    action: Action
    file: File  # the manifest entry after this step


@dataclass(frozen=True)
class ManifestChange:
    """The steps to apply to one manifest.

    The steps are kept, and not the resulting manifest, so that they can be applied again if another publisher
    writes the manifest first.
    """

    place: Place
    steps: tuple[Step, ...] = ()
    expectations: Mapping[str, CandidateBuilds] = field(default_factory=dict)
    sources: Mapping[str, InstallSources] = field(default_factory=dict)
    facts: Mapping[str, BuildFacts] = field(default_factory=dict)  # by path

    def applied_to(self, manifest: Manifest) -> Manifest:
        """Return the manifest with these steps applied, or raise if a new file conflicts with it."""
        files, pruned, expectations = dict(manifest.files), dict(manifest.pruned), dict(manifest.expectations)
        for action, file in self.steps:
            if action == "add" and (published := manifest.sha256_of(file.path)):
                require_same(self.place.folder + file.path, published, file.sha256)
            elif action == "add":
                if errors := list(shadowing_errors(manifest, file)):
                    raise FaultError(*errors)
                files[file.path] = file._replace(yanked=manifest.inherited_yank(file))
            elif action == "remove" and file.path in files:
                pruned[file.path] = files.pop(file.path).sha256
        # Match by version and not by file name, to include wheels published since the plan was made.
        marks = {file.release: file.yanked for action, file in self.steps if action in ("yank", "restore")}
        files |= {
            name: f._replace(yanked=marks[f.release]) for name, f in files.items() if f.release in marks
        }
        for candidate, expectation in self.expectations.items():
            expectations[candidate] = expectations.get(candidate, CandidateBuilds()).updated(expectation)
        releases = {file.release for file in files.values()}
        sources = {
            key: value for key, value in {**manifest.sources, **self.sources}.items() if key in releases
        }
        return Manifest(self.place, files, expectations, sources, pruned)


@dataclass(frozen=True)
class IndexPlan:
    """Everything that one command does to an index, with the findings to report."""

    changes: tuple[ManifestChange, ...]
    findings: tuple[Finding, ...] = ()  # an error here sets the exit code, but the changes are made

    @property
    def exit_code(self) -> int:
        """The command's exit code, which is 1 if a finding is an error."""
        return FaultError.exit_code if has_errors(self.findings) else 0

    def steps(self) -> Iterator[tuple[Place, Step]]:
        """Yield each step with the project folder that it applies to."""
        return ((change.place, step) for change in self.changes for step in change.steps)


def hashes_by_key(place: Place, file: File) -> dict[str, str]:
    """Map the index paths of a file and of its metadata file, if it has one, to their hashes."""
    key = place.folder + file.path
    return {key: file.sha256} | (
        {key + METADATA_SUFFIX: file.metadata_sha256} if file.metadata_sha256 else {}
    )


class UploadPlanner:
    """Works out which files must be uploaded, and collects every problem that would prevent an upload."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._findings: list[Finding] = []
        self._missing: dict[str, int] = {}

    def steps(self, manifest: Manifest, files: Iterable[File]) -> tuple[Step, ...]:
        """Return an `add` or `keep` step for each file. A file that is refused gets a finding instead."""
        return tuple(step for file in files if (step := self._step(manifest, file)))

    def findings(self) -> list[Finding]:
        """Return the findings for the files planned so far, with errors for files over the host's limits."""
        return [*self._findings, *self._store.upload_errors(self._missing)]

    def _step(self, manifest: Manifest, file: File) -> Step | None:
        wanted = hashes_by_key(manifest.place, file)
        wheel_key = next(iter(wanted))
        stored = {key: self._store.sha256(key) for key in wanted}
        is_taken = any(stored[key] not in (None, wanted[key]) for key in wanted)
        if is_taken or manifest.sha256_of(file.path) not in (None, file.sha256):
            self._findings.append(name_taken(self._store.describe(wheel_key)))
            return None
        if file.path in manifest.pruned:
            self._findings.append(
                warning("pruned", "was pruned earlier, so it is not published again", file=file.name)
            )
            return None
        missing = {key: file.size if key == wheel_key else 0 for key in wanted if not stored[key]}
        self._missing |= missing
        listed = manifest.files.get(file.path)
        if not listed and (reason := manifest.inherited_yank(file)) is not None:
            file = file._replace(yanked=reason)
            cause = "belongs to a version that was yanked, so it is yanked too"
            self._findings.append(warning("yanked", cause, file=file.name))
        return Step("keep" if listed and not missing else "add", listed or file)


def send(store: Store, place: Place, file: File, sources: Sequence[Path]) -> None:
    """Upload a file and its metadata file, whose local paths are `sources`.

    The metadata goes first, so that a wheel without any is known not to be from an interrupted upload.
    """
    for (key, sha256), source in reversed(
        list(zip(hashes_by_key(place, file).items(), sources, strict=False))
    ):
        store.add(key, source, sha256)


def with_urls(store: Store, change: ManifestChange) -> ManifestChange:
    """Fill in the URLs of the added files. GitHub gives a file's URL only after it is uploaded."""
    steps = (
        Step(
            action, file._replace(url=store.url(change.place.folder + file.path)) if action == "add" else file
        )
        for action, file in change.steps
    )
    return replace(change, steps=tuple(steps))
