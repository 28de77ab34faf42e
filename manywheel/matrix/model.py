"""The planned matrix, and its JSON form."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from packaging.version import Version

from manywheel.catalog import gpus
from manywheel.catalog.lanes import Accelerator
from manywheel.catalog.variants import Variant
from manywheel.config.model import Config, Options
from manywheel.errors import InputError
from manywheel.findings import Finding
from manywheel.gpucode.architectures import parse_cuda_archs
from manywheel.versions import is_release
from manywheel.wheel.filename import WheelName


def python_order(python: str) -> tuple[bool, int]:
    """Oldest first, and the free-threaded ones last."""
    return python.endswith("t"), int(python.rstrip("t").partition(".")[2])


@dataclass(frozen=True)
class Combination:
    """One point on the axes, whether or not it can be built."""

    python: str
    accelerator: str
    version: str
    arch: str
    variant: str
    torch: str = ""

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
class Group:
    """One variant on one CPU architecture, for several Pythons."""

    accelerator: Accelerator
    version: str
    torch: str
    arch: str
    pythons: tuple[str, ...]
    image: str  # empty on the runner itself
    runner: tuple[str, ...]
    sections: Mapping[str, Options]  # the target's own options for each command

    @property
    def parts(self) -> Variant:
        return Variant(self.accelerator, self.version, self.torch)

    @property
    def variant(self) -> str:
        return self.parts.label

    @property
    def name(self) -> str:
        return f"{self.variant}-{self.arch}"

    def options(self, config: Config, command: str) -> Options:
        """The config's for that command, with the target's own over them."""
        return {**getattr(config, command), **self.sections.get(command, {})}

    def combination(self, python: str) -> Combination:
        return Combination(python, self.accelerator.name, self.version, self.arch, self.variant, self.torch)


@dataclass(frozen=True)
class Lane(Group):
    """Builds that differ only in their Python."""

    plat: str
    pinned_as: str  # the image's key among the pins of a branch cut
    emulated: bool
    gpus: tuple[str, ...]
    ptx: str
    abi3: bool
    timeout: int
    variables: Mapping[str, str]  # the config's
    requirements: tuple[str, ...]  # torch, and the toolkit where it comes as wheels
    device_runner: tuple[str, ...]
    device_image: str

    @property
    def builds(self) -> tuple[Build, ...]:
        return tuple(dict.fromkeys(map(self.build_for, self.pythons)))

    def build_for(self, python: str) -> Build:
        """The build whose wheel this Python installs."""
        if self.abi3 and not python.endswith("t"):
            return Build(self, min(self.pythons, key=python_order))
        return Build(self, python)

    @property
    def gpu_list(self) -> str:
        return self.accelerator.gpu_separator.join(self.gpus)

    @property
    def gpu_arch_type(self) -> str:
        """As PyTorch's scripts spell it: cuda, or cuda-aarch64."""
        return self.accelerator.name + self._arch_suffix

    @property
    def gpu_arch_version(self) -> str:
        return self.version and self.version + self._arch_suffix

    @property
    def _arch_suffix(self) -> str:
        return "" if self.arch == "x86_64" else f"-{self.arch}"

    def gpus_for(self, version: str | None) -> tuple[str, ...]:
        """What to compile for. `gpus` stays the promise that the wheel is held to."""
        if not self.ptx or self.ptx == "keep" or (self.ptx == "auto" and not is_release(version)):
            return self.gpus
        from manywheel.gpucode.trim import release_arch_list  # brings the ELF readers with it

        declared = parse_cuda_archs(self.gpus)
        if self.ptx == "strip":
            return tuple(dict.fromkeys(str(arch._replace(ptx=False)) for arch in declared))
        return tuple(map(str, release_arch_list(declared, gpus.cuda_gpus(self.version, self.arch))))


@dataclass(frozen=True)
class DeviceTest(Group):
    """Tests another lane's wheels and builds none. Without a runner it does not run."""

    wheels: Lane

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "accelerator": self.accelerator.name,
            "arch": self.arch,
            "pythons": self.pythons,
            "builds": list(dict.fromkeys(self.wheels.build_for(python).name for python in self.pythons)),
            "image": self.image,
            "runner": self.runner,
        }


@dataclass(frozen=True)
class Build:
    """One wheel."""

    lane: Lane
    python: str

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def name(self) -> str:
        return f"py{self.python}-{self.lane.name}"

    @property
    def is_abi3(self) -> bool:
        return self.lane.abi3 and not self.python.endswith("t")

    @property
    def serves(self) -> tuple[str, ...]:
        """The Pythons that it is tested on."""
        if not self.is_abi3:
            return (self.python,)
        return tuple(python for python in self.lane.pythons if not python.endswith("t"))

    @property
    def check_options(self) -> Options:
        key = self.lane.accelerator.gpu_key
        return {key: self.lane.gpus} if key and self.lane.gpus else {}

    def accepts(self, wheel: WheelName) -> bool:
        """Whether a file of this name can be this build's wheel. No label means cpu."""
        is_for_arch = any(platform.endswith(f"_{self.lane.arch}") for platform in wheel.platforms)
        label = Version(wheel.version).local or "cpu"
        return is_for_arch and label == self.lane.variant and self.suits_python(wheel)

    def suits_python(self, wheel: WheelName) -> bool:
        if not self.is_abi3:
            return wheel.cpython == self.python
        return wheel.fits_python(self.python) and ("abi3" in wheel.abis or wheel.pythons[-1] == "py3")

    def to_json(self) -> dict[str, object]:
        lane = self.lane
        gpu_lists = {
            key: lane.gpu_list if key == lane.accelerator.gpu_key else ""
            for key in ("cuda_arch", "rocm_arch")
        }
        return {
            **lane.combination(self.python).to_json(),
            "lane": lane.name,
            "abi3": self.is_abi3,
            "test_pythons": self.serves,
            "image": lane.image,
            "plat": lane.plat,
            "runner": lane.runner,
            "emulated": lane.emulated,
            **gpu_lists,
            "ptx": lane.ptx,
            "env": {lane.accelerator.gpu_variable: lane.gpu_list} if lane.gpus else {},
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
        return tuple(build for lane in self.lanes for build in lane.builds)

    def build_named(self, name: str) -> Build:
        """With abi3, each Python's name leads to the one build that serves it."""
        group, python = self.group_named(name)
        if not isinstance(group, Lane):
            cause = f"{name} only tests another lane's wheel, and builds none"
            raise InputError.of("unknown-build", cause)
        return group.build_for(python)

    def group_named(self, name: str) -> tuple[Lane | DeviceTest, str]:
        """The lane or the test of which this names one Python, and that Python."""
        groups: list[Lane | DeviceTest] = [*self.lanes, *self.tests]
        builds = {
            group.combination(python).name: (group, python) for group in groups for python in group.pythons
        }
        if name in builds:
            return builds[name]
        for dropped in self.dropped:
            if dropped.combination.name == name:
                raise InputError.of("unknown-build", f"{name} is not built: {dropped.reason}")
        nearest = difflib.get_close_matches(name, builds, n=1, cutoff=0.3)
        fix = "`manywheel matrix` lists them" + "".join(f"; did you mean {near}?" for near in nearest)
        raise InputError.of("unknown-build", f"there is no build called {name}", fix=fix)

    def to_json(self) -> dict[str, object]:
        return {
            "project": self.project,
            "include": [build.to_json() for build in self.builds],
            "tests": [test.to_json() for test in self.tests],
            "dropped": [dropped.to_json() for dropped in self.dropped],
            "findings": [finding.to_json() for finding in self.findings],
        }
