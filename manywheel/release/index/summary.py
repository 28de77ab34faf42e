"""Read and write the summary, which is the `index.json` at the root of an index.

It lists the newest version of each project in each channel and variant, for readers that cannot list folders:
the landing page and `manywheel status`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from manywheel.release.index.documents import dump_document, parse_time, parsing_document, string_list, typed
from manywheel.release.index.manifest import (
    CHANNELS,
    InstallSources,
    Manifest,
    Place,
    is_variant_folder,
    version_of,
)
from manywheel.wheel.filename import WheelName

_PLATFORM_PREFIX = re.compile(r"^(many|musl)?linux(\d+|_\d+_\d+)?_")


class NewestVersion(NamedTuple):
    """A project's highest version in one channel and variant, ignoring yanked versions."""

    version: str
    uploaded: str
    pythons: tuple[str, ...]
    architectures: tuple[str, ...]
    sources: InstallSources

    def to_json(self) -> dict[str, object]:
        """Return the entry as the summary stores it."""
        return {
            "version": self.version,
            "uploaded": self.uploaded,
            "pythons": self.pythons,
            "architectures": self.architectures,
            "needs": self.sources._asdict(),
        }


@dataclass(frozen=True)
class Summary:
    """The index's public URL, and the newest version in each project folder."""

    url: str = ""
    places: Mapping[Place, NewestVersion | None] = field(default_factory=dict)  # None: all yanked or pruned

    @classmethod
    def parse(cls, content: bytes, where: str) -> Summary:
        """Parse the summary. `where` names the file in errors."""
        with parsing_document(
            content, where, "move it out of the index, and the next publish will rebuild it"
        ) as document:
            places = {_place(entry): _newest(entry["newest"]) for entry in typed(document["places"], list)}
            return cls(typed(document["url"], str), places)

    def __bytes__(self) -> bytes:
        places = [
            {**place._asdict(), "newest": newest and newest.to_json()}
            for place, newest in sorted(self.places.items())
        ]
        return dump_document({"url": self.url, "places": places})

    def for_every_torch(self, place: Place) -> Place | None:
        """Return the folder that lists a variant for every torch, unless another variant has that name."""
        return None if place.for_every_torch in self.places else place.for_every_torch

    def updated(self, manifests: Iterable[Manifest], url: str) -> Summary:
        """Return a copy with fresh entries for these manifests, and with `url` if it is not empty."""
        return Summary(url or self.url, {**self.places, **{m.place: _newest_in(m) for m in manifests}})


def architecture_of(platform: str) -> str:
    """Return the CPU architecture in a Linux platform tag. Other tags are returned unchanged."""
    return _PLATFORM_PREFIX.sub("", platform)


def natural_order(text: str) -> list[str]:
    """Return a sort key that puts 3.9 before 3.10, and rocm7.2 before rocm7.14."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _newest_in(manifest: Manifest) -> NewestVersion | None:
    files = manifest.newest()
    if not files:
        return None
    names = [file.wheel_name for file in files]
    preferred = max(files, key=lambda file: (file.candidate.rank, file.version))
    return NewestVersion(
        str(min(file.version for file in files)),  # with no label if some have none, so that it fits all
        max(file.uploaded for file in files),
        tuple(sorted({_python(name) for name in names}, key=natural_order)),
        tuple(sorted({architecture_of(platform) for name in names for platform in name.platforms})),
        manifest.sources.get(preferred.release, InstallSources()),
    )


def _python(name: WheelName) -> str:
    """Describe the Python versions that a wheel supports, such as `3.12`, or `3.10+` for abi3."""
    if oldest := "abi3" in name.abis and re.fullmatch(r"cp(\d)(\d+)", name.pythons[0]):
        return f"{oldest[1]}.{oldest[2]}+"
    return name.cpython or name.pythons[-1].removeprefix("py")


def _place(entry: Any) -> Place:
    place = Place(*(typed(entry[name], str) for name in Place._fields))
    if not (
        place.channel in CHANNELS
        and is_variant_folder(place.variant)
        and re.fullmatch(r"[\w-]+", place.project)
    ):
        raise ValueError(f"{place.folder} is not a valid project folder")
    return place


def _newest(fields: Any) -> NewestVersion | None:
    if fields is None:
        return None
    version_of(fields["version"])
    parse_time(typed(fields["uploaded"], str))
    lists = string_list(fields["pythons"]), string_list(fields["architectures"])
    return NewestVersion(
        fields["version"], fields["uploaded"], *lists, InstallSources.from_json(fields["needs"])
    )
