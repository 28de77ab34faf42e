"""The `index.json` at the root: the newest version in each place, for readers who cannot list folders."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from manywheel.release.index.layout import CHANNELS, Place, is_variant, version_of
from manywheel.release.index.manifest import Manifest, Needs, parse_time, reading, texts, typed, written
from manywheel.wheel.filename import WheelName

_PLATFORM_PREFIX = re.compile(r"^(many|musl)?linux(\d+|_\d+_\d+)?_")


class Newest(NamedTuple):
    version: str
    uploaded: str
    pythons: tuple[str, ...]
    architectures: tuple[str, ...]
    needs: Needs


@dataclass(frozen=True)
class Summary:
    url: str = ""
    places: Mapping[Place, Newest | None] = field(default_factory=dict)  # None: all yanked or pruned

    @classmethod
    def parse(cls, content: bytes, where: str) -> Summary:
        with reading(content, where, "move it away: the next publish writes it again") as document:
            places = {_place(entry): _newest(entry["newest"]) for entry in typed(document["places"], list)}
            return cls(typed(document["url"], str), places)

    def __bytes__(self) -> bytes:
        places = [
            {**place._asdict(), "newest": newest and {**newest._asdict(), "needs": newest.needs._asdict()}}
            for place, newest in sorted(self.places.items())
        ]
        return written({"url": self.url, "places": places})

    def updated(self, manifests: Iterable[Manifest], url: str) -> Summary:
        return Summary(url or self.url, {**self.places, **{m.place: _summed_up(m) for m in manifests}})


def architecture_of(platform: str) -> str:
    return _PLATFORM_PREFIX.sub("", platform)


def natural_order(text: str) -> list[str]:
    """3.9 before 3.10, and rocm7.2 before rocm7.14."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _summed_up(manifest: Manifest) -> Newest | None:
    files = manifest.newest()
    if not files:
        return None
    names = [WheelName.parse(file.name) for file in files]
    preferred = max(files, key=lambda file: file.candidate.rank)
    return Newest(
        str(preferred.version),
        max(file.uploaded for file in files),
        tuple(sorted({_python(name) for name in names}, key=natural_order)),
        tuple(sorted({architecture_of(platform) for name in names for platform in name.platforms})),
        manifest.needs.get(preferred.release, Needs()),
    )


def _python(name: WheelName) -> str:
    if oldest := "abi3" in name.abis and re.fullmatch(r"cp(\d)(\d+)", name.pythons[0]):
        return f"{oldest[1]}.{oldest[2]}+"
    return name.cpython or name.pythons[-1].removeprefix("py")


def _place(entry: Any) -> Place:
    place = Place(*(typed(entry[name], str) for name in Place._fields))
    if not (
        place.channel in CHANNELS and is_variant(place.variant) and re.fullmatch(r"[\w-]+", place.project)
    ):
        raise ValueError(f"{place.folder} is not a place in an index")
    return place


def _newest(fields: Any) -> Newest | None:
    if fields is None:
        return None
    version_of(fields["version"])
    parse_time(typed(fields["uploaded"], str))
    lists = texts(fields["pythons"]), texts(fields["architectures"])
    return Newest(fields["version"], fields["uploaded"], *lists, Needs.from_json(fields["needs"]))
