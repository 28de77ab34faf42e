"""The wheel under check, as every rule sees it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.archive.reader import ZipReader
from manywheel.check.options import CheckOptions
from manywheel.inventory import Inventory
from manywheel.loader.layout import SCRIPTS, Binary, Environment
from manywheel.loader.platform import Platform

_TEST_FOLDER = re.compile(r"(^|/)tests?/")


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


def module_name(binary: Binary) -> str:
    stem = binary.file_name.partition(".")[0]
    return binary.folder.rpartition("/")[2] if stem == "__init__" else stem


def is_module(binary: Binary) -> bool:
    """Whether `import` can reach it: it has the entry point that its name calls for."""
    return binary.file_name.endswith(".so") and module_name(binary) in binary.elf.python_modules


def is_test(member: str) -> bool:
    return bool(_TEST_FOLDER.search(member))


def is_entry_point(binary: Binary) -> bool:
    """What users import or run. If one of these cannot load, they are hurt."""
    is_script = binary.elf.is_program and binary.folder == SCRIPTS
    return is_script or (is_module(binary) and not is_test(binary.name))


def first_few(names: Iterable[str], shown: int = 3) -> str:
    names = list(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
