"""What a config file says, in canonical spelling. An empty value means that the file left the key out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

ON_THE_RUNNER = "none"


@dataclass(frozen=True)
class Target:
    line: int
    accelerator: str
    versions: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()  # cuda_arch or rocm_arch, whichever this accelerator takes
    ptx: str = ""
    image: str = ""
    plat: str = ""


@dataclass(frozen=True)
class Exclusion:
    """Drops each combination that matches on all the axes given."""

    line: int
    axes: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Config:
    path: Path
    project: str = ""
    source: str = "."
    install_from: str = ""
    pythons: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    runners: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    repair: Mapping[str, object] = field(default_factory=dict)
    check: Mapping[str, object] = field(default_factory=dict)
    preflight: Mapping[str, object] = field(default_factory=dict)
    runtimes: Mapping[str, object] = field(default_factory=dict)  # additions to the catalog

    def place(self, line: int) -> str:
        return f"{self.path}:{line}"
