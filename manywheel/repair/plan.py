"""The data of a repair: the plan, which is complete before anything is written, and the planning context."""

from __future__ import annotations

import functools
import hashlib
import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from manywheel.catalog.runtimes import Project
from manywheel.deps.host import Host
from manywheel.deps.layout import Environment, WheelLayout
from manywheel.deps.origins import Rules
from manywheel.deps.resolve import Graph
from manywheel.deps.tags import TagVerdict
from manywheel.elf.model import PF_R, PF_W, PT_GNU_STACK, ElfFile, Segment
from manywheel.findings import Finding
from manywheel.gpucode.trim import FileTrim, TrimPlan
from manywheel.options.repair import RepairOptions
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import file_sha256
from manywheel.wheel.scan import Identity, WheelFile

PLAIN = 0o644
EXECUTABLE = 0o755


@dataclass(frozen=True)
class BinaryEdit:
    """All the changes to one binary. `bool(edit)` is False if there are none."""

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
        """Return the DT_NEEDED entries that the binary has after this edit."""
        return tuple(
            self.replace_needed.get(name, name) for name in elf.needed if name not in self.remove_needed
        )

    def applied_to(self, elf: ElfFile) -> ElfFile:
        """Return what the loader sees of the binary after this edit. The real edit must match it."""
        renamed = self.replace_needed
        segments, imports = elf.segments, elf.imports
        if self.clear_execstack:
            stack = Segment(PT_GNU_STACK, PF_R | PF_W, 0, 0, 0, 0, 0)
            segments = (*(segment for segment in segments if segment.kind != PT_GNU_STACK), stack)
        if not renamed.keys().isdisjoint(elf.version_needs):
            imports = tuple(
                s._replace(library=renamed[s.library]) if s.library in renamed else s for s in imports
            )
        return replace(
            elf,
            segments=segments,
            needed=self.needed_after(elf),
            auxiliary=tuple(renamed.get(name, name) for name in elf.auxiliary),
            soname=self.soname or elf.soname,
            rpath=elf.rpath if self.rpath is None else self.rpath or None,
            runpath=elf.runpath if self.rpath is None else None,
            version_needs={renamed.get(name, name): versions for name, versions in elf.version_needs.items()},
            imports=imports,
        )


_NO_EDIT = BinaryEdit()


@dataclass(frozen=True, slots=True)  # slots, because there is one for each member
class PlannedFile:
    """One file of the repaired wheel: a member of the input, a file of this machine, or new bytes."""

    source: WheelFile | Path | bytes
    permissions: int = PLAIN
    elf: ElfFile | None = None  # before the edit; set only for binaries that the wheel's platform runs
    edit: BinaryEdit = _NO_EDIT

    @property
    def size(self) -> int:
        """The size in bytes before any edit."""
        if isinstance(self.source, WheelFile):
            return self.source.member.size
        return len(self.source) if isinstance(self.source, bytes) else self.source.stat().st_size

    def sha256(self) -> bytes:
        """Return the hash of the content before any edit."""
        if isinstance(self.source, WheelFile):
            return self.source.sha256
        if isinstance(self.source, bytes):
            return hashlib.sha256(self.source).digest()
        return file_sha256(self.source)


Files = Mapping[str, PlannedFile]  # by name in the wheel, in the order of writing
Stream = Callable[[PlannedFile], Iterable[bytes]]
ReadFile = Callable[[PlannedFile], bytes]


@dataclass(frozen=True)
class BundledLibrary:
    """A library of this machine that is copied into the wheel."""

    name: str  # as it was asked for
    source: str
    destination: str
    reason: str
    sha256: str


@dataclass(frozen=True)
class LinkedLibrary:
    """A library that is not bundled, and that the wheel's search paths did not already lead to."""

    name: str
    origin: str  # wheel, system, driver, excluded or provider
    reason: str


class RepairPlan(NamedTuple):
    """The wheel that a repair will write. If any finding is an error, it must not be written."""

    name: WheelName
    dist_info: str
    files: Files  # all but RECORD
    bundled: tuple[BundledLibrary, ...] = ()
    linked: tuple[LinkedLibrary, ...] = ()
    requirements: tuple[str, ...] = ()  # those that are added
    preloads: tuple[str, ...] = ()
    trim: TrimPlan | None = None
    findings: tuple[Finding, ...] = ()
    graph: Graph | None = None  # of the input; None if it has no binaries
    tag: TagVerdict | None = None


@dataclass(frozen=True)
class Context:
    """What every planning step reads. No step changes it: each returns its own result."""

    identity: Identity  # of the input
    label: str  # tells the variant: that of the build, or else the repaired wheel's local version
    files: Files  # the input's, once normalized
    aliases: Mapping[str, str]  # maps each copy of a library to the original, by member name
    options: RepairOptions
    rules: Rules
    host: Host
    read: ReadFile  # for the few small files whose content matters

    @functools.cached_property
    def environment(self) -> Environment:
        """The folders that the wheel is installed into."""
        return Environment(self.identity.name)

    @functools.cached_property
    def layout(self) -> WheelLayout:
        """The input's files as the loader would see them."""
        members = ((name, scanned_elf(file)) for name, file in self.files.items())
        return WheelLayout(self.environment, members, self.rules.platform, self.aliases)

    @functools.cached_property
    def project(self) -> Project:
        """The catalog's special repair rules for this project. Most projects have none."""
        name = canonicalize_name(self.identity.name.distribution)
        return self.options.catalog.project(name) or Project(name)

    @property
    def lib_dir(self) -> str:
        """The wheel's folder for bundled libraries."""
        options, name = self.options, self.identity.name.distribution
        beside_package = None if options.lib_sdir is None else name + options.lib_sdir
        return posixpath.normpath(options.lib_dir or beside_package or self.project.lib_dir or f"{name}.libs")


def scanned_elf(file: PlannedFile) -> ElfFile | None:
    """Return a file's ELF data before any edit, even if it is for another platform than the wheel's."""
    return file.source.elf if isinstance(file.source, WheelFile) else file.elf
