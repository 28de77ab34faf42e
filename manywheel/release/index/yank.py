"""`release yank`: installers pass over the version unless it is pinned (PEP 592). No file goes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from manywheel.errors import FaultError, InputError
from manywheel.release.index.change import IndexPlan, ManifestChange, Step
from manywheel.release.index.layout import CHANNELS, NIGHTLY, RELEASE
from manywheel.release.index.manifest import File, Manifest
from manywheel.release.index.site import Site


@dataclass(frozen=True)
class YankOptions:
    reason: str | None = None  # None keeps one that was given before
    channel: str = ""  # default: nightly for a dev version, else release
    variant: str = ""  # default: all
    undo: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        # Installers print it, and one byte that is not UTF-8 would make uv refuse the whole page.
        if self.reason and not self.reason.isprintable():
            raise InputError.of("usage", "--reason must be one line of printable text, in UTF-8")


def yank(site: Site, project: str, version: Version, options: YankOptions) -> IndexPlan:
    site.summary()  # one that cannot be read must stop us now
    channel = options.channel or (NIGHTLY if version.is_devrelease else RELEASE)
    changes = tuple(
        ManifestChange(manifest.place, tuple(_step(file, options) for file in files))
        for manifest in site.manifests(channel, project)
        if options.variant in ("", manifest.place.variant) and (files := _files_of(manifest, version))
    )
    if not changes:
        everywhere = [manifest for name in CHANNELS for manifest in site.manifests(name, project)]
        cause = f"the {channel} channel has no {project} {version}"
        cause += f" in {options.variant}" if options.variant else ""
        raise FaultError.of(
            "no-such-version", cause, file=site.store.describe(""), fix=_hint(everywhere, version)
        )
    if not options.dry_run:
        site.commit(changes)
    return IndexPlan(changes)


def _files_of(manifest: Manifest, version: Version) -> list[File]:
    """Without a label, a version stands for all of its labels."""
    return [file for file in manifest.files.values() if version in (file.version, file.candidate.version)]


def _step(file: File, options: YankOptions) -> Step:
    reason = None if options.undo else (file.yanked or "") if options.reason is None else options.reason
    if reason == file.yanked:
        return Step("keep", file)
    return Step("restore" if options.undo else "yank", file._replace(yanked=reason))


def _hint(manifests: Sequence[Manifest], version: Version) -> str:
    roots = [manifest.place.root for manifest in manifests if _files_of(manifest, version)]
    return (
        f"it is in {', '.join(roots)}; choose with --channel and --variant" if roots else "check the version"
    )
