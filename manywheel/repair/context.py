"""What every step of planning works from."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog.runtimes import Project
from manywheel.deps.host import Host
from manywheel.deps.layout import Environment
from manywheel.deps.policy import Platform
from manywheel.findings import Finding
from manywheel.options.repair import RepairOptions
from manywheel.repair.metadata import new_version
from manywheel.repair.patterns import Patterns
from manywheel.repair.plan import PlannedFile
from manywheel.wheel.scan import Identity


@dataclass(frozen=True)
class Context:
    identity: Identity
    platform: Platform
    options: RepairOptions
    excluded: Patterns
    read: Callable[[PlannedFile], bytes]  # for the few files whose content matters
    files: dict[str, PlannedFile]  # the steps turn these into the files to write
    findings: list[Finding]

    @functools.cached_property
    def environment(self) -> Environment:
        return Environment(self.identity.name)

    @functools.cached_property
    def host(self) -> Host:
        return Host(self.platform, self.options.search)

    @functools.cached_property
    def project(self) -> Project:
        name = canonicalize_name(self.identity.name.distribution)
        return self.options.catalog.project(name) or Project(name)

    @functools.cached_property
    def label(self) -> str:
        """The local version that the repaired wheel will have."""
        return Version(new_version(self.identity, self.options)).local or ""

    @property
    def needed(self) -> set[str]:
        return {name for file in self.files.values() if file.elf for name in file.elf.needed}
