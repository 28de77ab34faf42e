"""Running `check` on what is about to be published, each wheel against its own build's promises."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from manywheel.archive.headers import Headers
from manywheel.archive.wheelname import WheelName
from manywheel.check.job import check_wheels
from manywheel.check.options import CheckOptions
from manywheel.check.siblings import Siblings
from manywheel.findings import Finding
from manywheel.inventory import Identity
from manywheel.progress import Progress
from manywheel.release.index.intake import Wheel
from manywheel.release.index.layout import METADATA_SUFFIX, Place
from manywheel.release.index.manifest import Manifest
from manywheel.release.index.stores.base import Store

_OptionsFor = Callable[[Wheel], CheckOptions]


def check_findings(
    wheels: Sequence[Wheel], options_for: _OptionsFor, progress: Progress
) -> Iterator[Finding]:
    for wheel in wheels:
        (report,) = check_wheels([wheel.path], options_for(wheel), progress)
        yield from _errors(wheel, report.findings)


def disagreements(
    new: Sequence[Wheel], options_for: _OptionsFor, store: Store, manifests: Mapping[Place, Manifest]
) -> Iterator[Finding]:
    """Each wheel is held to a published one of its candidate and variant, or else to the first of these."""
    groups: dict[object, list[Wheel]] = {}
    for wheel in new:
        groups.setdefault((wheel.place, wheel.file.release), []).append(wheel)
    for wheels in groups.values():
        siblings = Siblings()
        model = _published_sibling(store, manifests[wheels[0].place], wheels[0]) or wheels[0].identity
        list(siblings.compare(model))
        for wheel in wheels:
            # Siblings keeps build tags apart, and a build that joins a release has none.
            identity = replace(wheel.identity, name=replace(wheel.identity.name, build=model.name.build))
            ignored = options_for(wheel).ignore
            yield from _errors(wheel, (f for f in siblings.compare(identity) if f.code not in ignored))


def _published_sibling(store: Store, manifest: Manifest, wheel: Wheel) -> Identity | None:
    """As far as its metadata file tells. One that is lost is passed over, so that a rerun can restore it."""
    for file in manifest.joined_by(wheel.file.candidate):
        key = manifest.place.folder + file.name + METADATA_SUFFIX
        if file.version == wheel.file.version and store.sha256(key) == file.metadata_sha256:
            with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
                store.download(key, copy := Path(scratch, "METADATA"))
                metadata = Headers.parse(copy.read_bytes())
            return replace(wheel.identity, name=WheelName.parse(file.name), metadata=metadata)
    return None


def _errors(wheel: Wheel, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Warnings were for whoever built the wheel."""
    for finding in findings:
        if finding.severity == "error":
            yield replace(finding, file=": ".join(filter(None, (wheel.file.name, finding.file))))
