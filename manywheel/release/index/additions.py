"""Adding files, for `publish` and `promote`: what is missing from the store, and sending it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from manywheel.findings import Finding, warning
from manywheel.release.index.change import Change, Step
from manywheel.release.index.layout import METADATA_SUFFIX, Place
from manywheel.release.index.manifest import File, Manifest
from manywheel.release.index.stores.base import Store, name_taken


def hashes_by_key(place: Place, file: File) -> dict[str, str]:
    """The wheel, then its metadata."""
    key = place.folder + file.name
    return {key: file.sha256, key + METADATA_SUFFIX: file.metadata_sha256}


class Survey:
    """Holds wanted files against the index, and gathers every reason not to start."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._findings: list[Finding] = []
        self._missing: dict[str, int] = {}

    def steps(self, manifest: Manifest, files: Iterable[File]) -> tuple[Step, ...]:
        return tuple(step for file in files if (step := self._step(manifest, file)))

    def findings(self) -> list[Finding]:
        return [*self._findings, *self._store.objections(self._missing)]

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
        if not listed and (reason := manifest.yanked_with(file)) is not None:
            file = file._replace(yanked=reason)
            cause = "joins a version that was yanked, so it is yanked too"
            self._findings.append(warning("yanked", cause, file=file.name))
        return Step("keep" if listed and not missing else "add", listed or file)


def send(store: Store, place: Place, file: File, sources: Sequence[Path]) -> None:
    for (key, sha256), source in zip(hashes_by_key(place, file).items(), sources, strict=True):
        store.add(key, source, sha256)


def with_urls(store: Store, change: Change) -> Change:
    """A host that keeps files elsewhere tells their URLs only once it has them."""
    steps = (
        Step(
            action, file._replace(url=store.url(change.place.folder + file.name)) if action == "add" else file
        )
        for action, file in change.steps
    )
    return replace(change, steps=tuple(steps))
