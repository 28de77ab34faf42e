"""What is known about each release of torch: its variants and Pythons, and what PyPI's build requires.

lanes.json and the file that `manywheel catalog update` writes both hold tables of these.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

NIGHTLY = "nightly"  # as a torch version, this means the newest one in PyTorch's nightly channel
_KEY = re.compile(rf"\d+\.\d+(rc)?|{NIGHTLY}")


@dataclass(frozen=True)
class TorchRelease:
    """The variants and Pythons for which PyTorch published one release."""

    variants: tuple[str, ...]  # empty if they are not known
    pythons: tuple[str, ...]
    on_pypi: Mapping[str, str]  # the variant that PyPI has, by CPU architecture
    brings: tuple[str, ...] = ()  # the runtime's distributions that PyPI's build for x86_64 requires
    # The Pythons of each lane, such as cu130-aarch64. It is empty if PyTorch's index has not been read.
    lanes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def why_lacking(self, variant: str, arch: str, python: str) -> str:
        """Say what this release has no build for, or return an empty string. `python` may be empty."""
        if self.variants and variant not in self.variants:
            return f"no {variant} build"
        if python and python not in self.pythons:
            return f"no build for Python {python}"
        if not self.lanes:
            return ""
        if not (pythons := self.lanes.get(f"{variant}-{arch}")):
            return f"no {variant} build for {arch}"
        return f"no {variant} build for Python {python} on {arch}" if python and python not in pythons else ""


# By MAJOR.MINOR. A series that so far has only candidates is under a key such as 2.17rc.
TorchReleases = Mapping[str, TorchRelease]


def series(version: str) -> str:
    """Return the MAJOR.MINOR of a version."""
    return ".".join(version.split(".")[:2])


def lookup(releases: TorchReleases, torch: str) -> TorchRelease | None:
    """Return the entry for a version such as 2.14, 2.14.1, 2.17.0rc1 or nightly, or None if it is unknown."""
    return releases.get(series(torch)) or (releases.get(f"{series(torch)}rc") if "rc" in torch else None)


def released(releases: Iterable[str]) -> list[str]:
    """List the series that have a final release, oldest first."""
    return sorted((key for key in releases if key[-1].isdigit()), key=torch_order)


def torch_order(torch: str) -> tuple[bool, list[int]]:
    """Return a sort key for torch versions that puts the nightly last."""
    return torch == NIGHTLY, list(map(int, re.findall(r"\d+", torch)))


def parse(table: Any) -> dict[str, TorchRelease]:
    """Read a table from its JSON. If its shape is wrong, this raises one of Python's own errors."""
    releases = {}
    for key, entry in table.items():
        if not _KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not a series of torch")
        releases[key] = TorchRelease(
            _words(entry["variants"]),
            _words(entry["pythons"]),
            {arch: "".join(_words(variant)) for arch, variant in entry["on_pypi"].items()},
            _words(entry.get("brings", "")),
            {lane: _words(pythons) for lane, pythons in entry.get("lanes", {}).items()},
        )
    return releases


def dumps(releases: TorchReleases) -> str:
    """Return a table as the value of a top-level key, with one fact on each line for the sake of diffs."""
    table = {}
    for key in sorted(releases, key=torch_order):
        release = releases[key]
        table[key] = {
            "variants": " ".join(release.variants),
            "pythons": " ".join(release.pythons),
            "on_pypi": release.on_pypi,
            **({"brings": " ".join(release.brings)} if release.brings else {}),
            **({"lanes": {k: " ".join(v) for k, v in release.lanes.items()}} if release.lanes else {}),
        }
    text = json.dumps(table, indent=2).replace("\n", "\n  ")
    return re.sub(
        r'(?<="on_pypi": )\{\s*([^}]*?)\s*\}', lambda found: f"{{{' '.join(found[1].split())}}}", text
    )


def _words(text: str) -> tuple[str, ...]:
    if not re.fullmatch(r"[\w. -]*", text, re.ASCII):
        raise ValueError(f"{text!r} is not a list of names")
    return tuple(text.split())
