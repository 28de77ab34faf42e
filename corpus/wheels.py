"""The list of wheels, with what is known to be true of each."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import yaml

LIST = Path(__file__).with_name("wheels.yml")


@dataclass(frozen=True)
class Entry:
    pin: str
    platform: str
    python: str = "3.11"
    providers: list[str] = field(default_factory=list)  # pins of the requirements that check may read
    repair: bool = False
    allow: list[str] = field(default_factory=list)  # libraries that preflight may find on the host
    errors: dict[str, str] = field(default_factory=dict)  # `CODE FILE-GLOB`, and how it was confirmed
    tags: dict[str, str] = field(default_factory=dict)  # where they differ: ours, auditwheel (a glob) and why

    def __str__(self) -> str:
        return f"{self.pin} {self.platform}"


def load() -> list[Entry]:
    return [Entry(**fields) for fields in yaml.safe_load(LIST.read_text())]
