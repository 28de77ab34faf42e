"""A repair, decided in full before anything is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from manywheel.deps.layout import Binary
from manywheel.elf.model import ElfFile
from manywheel.findings import Finding
from manywheel.gpucode.trim import FileTrim, TrimPlan
from manywheel.wheel.filename import WheelName
from manywheel.wheel.scan import WheelFile

PLAIN = 0o644
EXECUTABLE = 0o755


@dataclass(frozen=True)
class BinaryEdit:
    """Everything that happens to one binary. Its defaults change nothing."""

    soname: str = ""
    replace_needed: Mapping[str, str] = field(default_factory=dict)
    remove_needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] | None = None  # replaces both RPATH and RUNPATH; empty removes them
    clear_execstack: bool = False
    strip: bool = False
    trim: FileTrim | None = None

    def __bool__(self) -> bool:
        return self is not _NO_EDIT and self != _NO_EDIT

    def needed_after(self, elf: ElfFile) -> tuple[str, ...]:
        return tuple(
            self.replace_needed.get(name, name) for name in elf.needed if name not in self.remove_needed
        )


_NO_EDIT = BinaryEdit()


@dataclass(frozen=True, slots=True)  # there is one for each member
class PlannedFile:
    source: WheelFile | Path | bytes
    permissions: int = PLAIN
    elf: ElfFile | None = None  # before the edit; only for binaries that the wheel's platform runs
    edit: BinaryEdit = _NO_EDIT

    @property
    def size(self) -> int:
        if isinstance(self.source, WheelFile):
            return self.source.member.size
        return len(self.source) if isinstance(self.source, bytes) else self.source.stat().st_size


@dataclass(frozen=True)
class BundledLibrary:
    name: str  # as it was asked for
    source: str
    destination: str
    reason: str
    sha256: str


@dataclass(frozen=True)
class LinkedLibrary:
    """A library that is not bundled, nor was within reach in the wheel."""

    name: str
    origin: str  # wheel, system, driver, excluded or provider
    reason: str


@dataclass(frozen=True)
class Plan:
    name: WheelName
    dist_info: str
    files: Mapping[str, PlannedFile]  # all but RECORD, in the order of writing
    bundled: tuple[BundledLibrary, ...] = ()
    linked: tuple[LinkedLibrary, ...] = ()
    provided: tuple[Binary, ...] = ()  # the linked libraries of other wheels, where they will be installed
    requirements: tuple[str, ...] = ()  # those that are added
    preloads: tuple[str, ...] = ()
    trim: TrimPlan | None = None
    findings: tuple[Finding, ...] = ()
