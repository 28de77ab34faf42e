"""The planned matrix, and its JSON form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from manywheel.catalog.lanes import Accelerator
from manywheel.findings import Finding


@dataclass(frozen=True)
class Combination:
    """One point on the axes, whether or not it can be built."""

    python: str
    accelerator: str
    version: str
    arch: str
    variant: str

    @property
    def name(self) -> str:
        return f"py{self.python}-{self.variant}-{self.arch}"

    def to_json(self) -> dict[str, object]:
        return {"name": self.name, **asdict(self)}


@dataclass(frozen=True)
class Dropped:
    combination: Combination
    reason: str

    def to_json(self) -> dict[str, object]:
        return {**self.combination.to_json(), "reason": self.reason}


@dataclass(frozen=True)
class _Group:
    """One variant on one CPU architecture, for several Pythons."""

    accelerator: Accelerator
    version: str
    arch: str
    pythons: tuple[str, ...]
    image: str  # empty on the runner itself
    runner: tuple[str, ...]

    @property
    def variant(self) -> str:
        return self.accelerator.label(self.version)

    @property
    def name(self) -> str:
        return f"{self.variant}-{self.arch}"


@dataclass(frozen=True)
class Lane(_Group):
    """Builds that differ only in their Python."""

    plat: str
    emulated: bool
    gpus: tuple[str, ...]
    ptx: str
    index: str

    @property
    def gpu_list(self) -> str:
        return self.accelerator.gpu_separator.join(self.gpus)

    @property
    def environment(self) -> Mapping[str, str]:
        return {self.accelerator.gpu_variable: self.gpu_list} if self.gpus else {}


@dataclass(frozen=True)
class DeviceTest(_Group):
    """Tests another lane's wheels and builds none. Without a runner it does not run."""

    wheels: Lane

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "accelerator": self.accelerator.name,
            "arch": self.arch,
            "pythons": self.pythons,
            "builds": [Build(self.wheels, python).name for python in self.pythons],
            "image": self.image,
            "runner": self.runner,
        }


@dataclass(frozen=True)
class Build:
    """One wheel."""

    lane: Lane
    python: str

    @property
    def combination(self) -> Combination:
        lane = self.lane
        return Combination(self.python, lane.accelerator.name, lane.version, lane.arch, lane.variant)

    @property
    def name(self) -> str:
        return self.combination.name

    def to_json(self) -> dict[str, object]:
        lane = self.lane
        gpu_lists = {
            key: lane.gpu_list if key == lane.accelerator.gpu_key else ""
            for key in ("cuda_arch", "rocm_arch")
        }
        return {
            **self.combination.to_json(),
            "image": lane.image,
            "plat": lane.plat,
            "runner": lane.runner,
            "emulated": lane.emulated,
            **gpu_lists,
            "ptx": lane.ptx,
            "env": dict(lane.environment),
        }


@dataclass(frozen=True)
class Matrix:
    project: str
    lanes: tuple[Lane, ...]
    tests: tuple[DeviceTest, ...]
    dropped: tuple[Dropped, ...]
    findings: tuple[Finding, ...]

    @property
    def builds(self) -> tuple[Build, ...]:
        return tuple(Build(lane, python) for lane in self.lanes for python in lane.pythons)

    def to_json(self) -> dict[str, object]:
        return {
            "project": self.project,
            "include": [build.to_json() for build in self.builds],
            "tests": [test.to_json() for test in self.tests],
            "dropped": [dropped.to_json() for dropped in self.dropped],
            "findings": [finding.to_json() for finding in self.findings],
        }
