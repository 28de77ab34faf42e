"""The wheel under check, as every rule sees it."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.deps.layout import Binary, Environment
from manywheel.deps.policy import Platform
from manywheel.options.check import CheckOptions
from manywheel.wheel.scan import Inventory
from manywheel.wheel.zip.reader import ZipReader


@dataclass(frozen=True)
class Subject:
    reader: ZipReader
    inventory: Inventory
    platform: Platform | None  # None if there is no binary
    options: CheckOptions

    @property
    def project(self) -> str:
        return canonicalize_name(self.inventory.identity.name.distribution)

    @property
    def label(self) -> str:
        return Version(self.inventory.identity.name.version).local or ""

    @functools.cached_property
    def environment(self) -> Environment:
        return Environment(self.inventory.identity.name)

    @functools.cached_property
    def binaries(self) -> list[Binary]:
        """Those that the wheel's platform runs."""
        return [
            Binary(self.environment.path_of(name), name, file.elf)
            for name, file in self.inventory.files.items()
            if file.elf and self.platform and self.platform.runs(file.elf)
        ]

    def text(self, member: str) -> str:
        return self.reader.read(self.inventory.files[member].member).decode(errors="replace")

    def holds(self, member: str, word: str) -> bool:
        """Whether the word is among the member's bytes, which may be too many to hold at once."""
        wanted, tail = word.encode(errors="replace"), b""
        for window in self.reader.stream(self.inventory.files[member].member):
            if wanted in (text := tail + window):
                return True
            tail = text[-len(wanted) :]
        return False
