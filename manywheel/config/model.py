"""What a config file says, in canonical spelling. An empty value means that the file left the key out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from manywheel.catalog.lanes import Action
from manywheel.config.pins import Pins

ON_THE_RUNNER = "none"
Options = Mapping[str, object]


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
    pythons: tuple[str, ...] = ()
    torches: tuple[str, ...] = ()
    runner: tuple[str, ...] = ()
    test_runner: tuple[str, ...] = ()
    test_image: str = ""
    timeout: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    sections: Mapping[str, Options] = field(default_factory=dict)  # over the file's, key by key


@dataclass(frozen=True)
class Rule:
    """Selects each combination that matches on all the axes given."""

    line: int
    axes: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Cache:
    folder: str
    variable: str = ""  # is set to its full path


@dataclass(frozen=True)
class Edit:
    line: int
    files: tuple[str, ...]  # globs, from the repository's root
    find: str
    replace: str
    expect: int


@dataclass(frozen=True)
class Release:
    version_file: str = ""
    base: str = ""
    remote: str = ""
    edits: tuple[Edit, ...] = ()


@dataclass(frozen=True)
class Config:
    path: Path
    project: str = ""
    source: str = "."
    install_from: str = ""
    pythons: tuple[str, ...] = ()
    torches: tuple[str, ...] = ()
    abi3: bool = False
    targets: tuple[Target, ...] = ()
    exclusions: tuple[Rule, ...] = ()
    pull_request: tuple[Rule, ...] | None = None  # None leaves the choice to the planner
    nightly: str = ""  # a cron schedule
    runners: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    hooks: Mapping[str, str] = field(default_factory=dict)
    caches: Mapping[str, tuple[Cache, ...]] = field(default_factory=dict)
    actions: Mapping[str, Action] = field(default_factory=dict)
    build: Options = field(default_factory=dict)
    repair: Options = field(default_factory=dict)
    check: Options = field(default_factory=dict)
    preflight: Options = field(default_factory=dict)
    publish: Options = field(default_factory=dict)
    release: Release = field(default_factory=Release)
    runtimes: Options = field(default_factory=dict)  # additions to the catalog
    pins: Pins = field(default_factory=Pins)

    def place(self, line: int) -> str:
        return f"{self.path}:{line}"

    def cache_variables(self, stage: str) -> dict[str, str]:
        return {c.variable: str(Path(c.folder).absolute()) for c in self.caches.get(stage, ()) if c.variable}
