"""The lanes, builds and device tests of a matrix, and their JSON form.

Users' workflow templates read these classes as `matrix`, so their attribute names must not change.
"""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase

from manywheel.catalog import gpus
from manywheel.catalog.lanes import Accelerator
from manywheel.catalog.variants import Variant
from manywheel.config.model import Config, Options, OptionSection
from manywheel.errors import InputError
from manywheel.findings import Finding
from manywheel.gpucode.architectures import parse_cuda_archs
from manywheel.versions import is_release
from manywheel.wheel.filename import WheelName

SDIST = "sdist"  # stands where the name of a build is expected


def python_order(python: str) -> tuple[bool, int]:
    """Return a sort key that puts the oldest Python first, and free-threaded Pythons last."""
    return python.endswith("t"), int(python.rstrip("t").partition(".")[2])


@dataclass(frozen=True)
class Combination:
    """One combination of Python, variant and CPU architecture, whether or not it can be built."""

    python: str
    accelerator: str
    version: str
    arch: str
    variant: str
    torch: str = ""

    @property
    def name(self) -> str:
        """The build name of this combination, such as py3.12-cu130-x86_64."""
        return f"py{self.python}-{self.variant}-{self.arch}"

    def to_json(self) -> dict[str, object]:
        """Return the combination's name and fields, for `manywheel matrix --json`."""
        return {"name": self.name, **asdict(self)}


@dataclass(frozen=True)
class Dropped:
    """A combination from the config's targets that is not built, and the reason why."""

    combination: Combination
    reason: str
    is_unpublished: bool = False  # there is no torch or no image for it, which a new catalog may change

    def to_json(self) -> dict[str, object]:
        """Return this combination's entry in `manywheel matrix --json`."""
        return {**self.combination.to_json(), "reason": self.reason}


@dataclass(frozen=True)
class Group:
    """The base of Lane and DeviceTest: one variant on one CPU architecture, for several Pythons."""

    accelerator: Accelerator
    version: str  # the accelerator's version, such as 13.0, or 13 for all of that major
    torch: str
    arch: str
    pythons: tuple[str, ...]
    image: str  # empty if the job runs directly on the runner
    runner: tuple[str, ...]
    sections: Mapping[str, OptionSection]  # the target's own `repair`, `check` and similar sections
    newer_toolkit: str = field(default="", kw_only=True)  # from `toolkit` in the config
    torch_variants: tuple[str, ...] = field(default=(), kw_only=True)  # see Variant
    # With torch's stable ABI, `torch` is the one to build with, and these are those to test each Python with.
    stable_torches: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)

    @property
    def parts(self) -> Variant:
        """The variant as an object, with its accelerator, version and torch version."""
        is_stable = bool(self.stable_torches)
        return Variant(
            self.accelerator, self.version, self.torch, self.newer_toolkit, is_stable, self.torch_variants
        )

    def torches_for(self, python: str) -> tuple[str, ...]:
        """Return the torch versions that a Python's wheel is tested with. The first is that of its build."""
        return self.stable_torches.get(python) or ((self.torch,) if self.torch else ())

    @property
    def torches(self) -> list[str]:
        """Every torch version that the wheels are tested with."""
        return list(dict.fromkeys(torch for python in self.pythons for torch in self.torches_for(python)))

    @property
    def variant(self) -> str:
        """The variant as a local version label, such as cu130.torch2.14."""
        return self.parts.label

    @property
    def name(self) -> str:
        """The variant and the CPU architecture, such as cu130-x86_64."""
        return f"{self.variant}-{self.arch}"

    def options(self, config: Config, command: str) -> Options:
        """Return the config's options for a command such as `repair`, overridden by the target's own."""
        return config.section(command, self.sections)

    def index_url(self, base_url: str, channel: str) -> str:
        """Return the pip index URL for this variant in a channel, such as nightly."""
        folder = self.variant if channel == "release" else f"{channel}/{self.variant}"
        return f"{base_url.rstrip('/')}/{folder}"

    def combination(self, python: str) -> Combination:
        """Return the combination of this variant and architecture with one Python."""
        return Combination(python, self.accelerator.name, self.version, self.arch, self.variant, self.torch)

    def combinations(self, python: str) -> list[Combination]:
        """Return that combination once for each torch that it is tested with."""
        return [replace(self.combination(python), torch=torch) for torch in self.torches_for(python) or [""]]


@dataclass(frozen=True)
class Lane(Group):
    """The builds of one variant on one CPU architecture, which differ only in their Python."""

    plat: str  # the platform tag to repair to, or auto
    plat_is_default: bool  # whether `plat` is only the policy of the catalog's image
    label: str  # the wheels' local version label; empty if they have none
    pinned_as: str  # the key of this lane's image in the pins file
    emulated: bool  # whether it builds under QEMU
    gpus: tuple[str, ...]  # the GPUs that the wheel must support
    ptx: str  # auto, keep or strip; empty except for CUDA
    abi3: bool
    abi3_from: str  # the oldest Python that uses the stable ABI; empty if all of them do
    py3_none: bool
    torch_in_image: bool  # whether to use the torch that the image has, instead of installing one
    timeout: int  # in minutes
    variables: Mapping[str, str]  # the build's environment variables, from `env` in the config
    gpu_variables: Mapping[str, str]  # more variables, from `gpu_env`, in which {gpus} is not filled in yet
    preflight_image: str  # the image to test in, `none` for no container, or empty to go by the wheel's tag
    requirements: tuple[str, ...]  # torch, and the toolkit if it is published as wheels
    device_runner: tuple[str, ...]  # empty if the config names no runner that has the device
    device_image: str

    @property
    def builds(self) -> tuple[Build, ...]:
        """One build for each wheel. With abi3, several Pythons share a build."""
        return tuple(dict.fromkeys(map(self.build_for, self.pythons)))

    def build_for(self, python: str) -> Build:
        """Return the build that makes the wheel for a Python. A shared wheel is built with the oldest one."""
        sharing = self.sharing_pythons
        return Build(self, min(sharing, key=python_order) if python in sharing else python)

    @property
    def sharing_pythons(self) -> tuple[str, ...]:
        """The Pythons that share one abi3 or py3-none wheel. Free-threaded ones have no stable ABI."""
        if not self.abi3:
            return self.pythons if self.py3_none else ()
        first = python_order(self.abi3_from or "3.0")
        return tuple(p for p in self.pythons if not p.endswith("t") and python_order(p) >= first)

    def labelled(self, version: str) -> str:
        """Return a public version with this lane's local version label, if it has one."""
        return f"{version}+{self.label}" if self.label else version

    @property
    def gpu_list(self) -> str:
        """The GPUs as the value of a variable such as TORCH_CUDA_ARCH_LIST."""
        return self.accelerator.gpu_separator.join(self.gpus)

    @property
    def gpu_arch_type(self) -> str:
        """The accelerator as PyTorch's scripts spell it, such as cuda or cuda-aarch64."""
        return self.accelerator.name + self._arch_suffix

    @property
    def gpu_arch_version(self) -> str:
        """The accelerator's version as PyTorch's scripts spell it, such as 13.0 or 13.0-aarch64."""
        return self.version and self.parts.oldest_version + self._arch_suffix

    @property
    def _arch_suffix(self) -> str:
        return "" if self.arch == "x86_64" else f"-{self.arch}"

    def gpus_for(self, version: str | None) -> tuple[str, ...]:
        """Return the GPUs to compile this project version for, without the PTX that repair would strip."""
        if not self.ptx or self.ptx == "keep" or (self.ptx == "auto" and not is_release(version)):
            return self.gpus
        from manywheel.gpucode.trim import release_arch_list  # imported late: it loads the ELF readers

        declared = parse_cuda_archs(self.gpus)
        if self.ptx == "strip":
            return tuple(dict.fromkeys(str(arch._replace(ptx=False)) for arch in declared))
        return tuple(map(str, release_arch_list(declared, gpus.cuda_gpus(self.version, self.arch))))


@dataclass(frozen=True)
class DeviceTest(Group):
    """A test of another lane's wheels on a device that needs no wheel of its own, such as a TPU.

    It does not run unless the config names a runner for it.
    """

    wheels: Lane  # the lane whose wheels it tests

    def to_json(self) -> dict[str, object]:
        """Return this test's entry in `manywheel matrix --json`."""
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
    """The build of one wheel: a lane and a Python."""

    lane: Lane
    python: str

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def name(self) -> str:
        """The name by which commands select this build, such as py3.12-cu130-x86_64."""
        return f"py{self.python}-{self.lane.name}"

    @property
    def is_abi3(self) -> bool:
        """Whether the wheel uses the stable ABI."""
        return self.lane.abi3 and self.python in self.lane.sharing_pythons

    @property
    def serves(self) -> tuple[str, ...]:
        """The Pythons on which the wheel is installed and tested."""
        return self.lane.sharing_pythons if self.python in self.lane.sharing_pythons else (self.python,)

    def is_named_by(self, glob: str) -> bool:
        """Tell whether a glob matches this build, under the name of any Python that its wheel serves."""
        return any(fnmatchcase(self.lane.combination(python).name, glob) for python in self.serves)

    @property
    def check_options(self) -> Options:
        """The options that make `check` require code for this lane's GPUs."""
        key = self.lane.accelerator.gpu_key
        return {key: self.lane.gpus} if key and self.lane.gpus else {}

    def accepts(self, wheel: WheelName) -> bool:
        """Tell whether a wheel's file name fits this build. A wheel without a label also counts as cpu."""
        return self.lane.label in (wheel.label, wheel.label or "cpu") and self.suits_machine(wheel)

    def suits_machine(self, wheel: WheelName) -> bool:
        """Tell whether a wheel is for this build's CPU architecture and Python, whatever its label."""
        is_for_arch = any(
            platform.startswith(("linux_", "manylinux")) and platform.endswith(f"_{self.lane.arch}")
            for platform in wheel.platforms
        )
        return is_for_arch and self.suits_python(wheel)

    def suits_python(self, wheel: WheelName) -> bool:
        """Tell whether a wheel's Python and ABI tags are those that this build should produce."""
        if self.python not in self.lane.sharing_pythons:
            return wheel.cpython == self.python
        is_shared = wheel.pythons[-1].startswith("py3") or (self.is_abi3 and "abi3" in wheel.abis)
        return is_shared and wheel.fits_python(self.python)

    def to_json(self) -> dict[str, object]:
        """Return this build's entry in `manywheel matrix --json`."""
        lane = self.lane
        gpu_lists = {
            key: lane.gpu_list if key == lane.accelerator.gpu_key else ""
            for key in ("cuda_arch", "rocm_arch")
        }
        return {
            **lane.combination(self.python).to_json(),
            "lane": lane.name,
            "label": lane.label,
            "abi3": self.is_abi3,
            "test_pythons": self.serves,
            "test_torches": lane.torches_for(self.python),
            "image": lane.image,
            "toolkit": lane.parts.toolkit_version,
            "plat": lane.plat,
            "runner": lane.runner,
            "emulated": lane.emulated,
            **gpu_lists,
            "ptx": lane.ptx,
            "env": {lane.accelerator.gpu_variable: lane.gpu_list} if lane.gpus else {},
        }


@dataclass(frozen=True)
class Matrix:
    """Everything that a config builds and tests, the combinations that it drops, and warnings about it."""

    project: str
    lanes: tuple[Lane, ...]
    tests: tuple[DeviceTest, ...]
    dropped: tuple[Dropped, ...]
    findings: tuple[Finding, ...]
    sdist: bool = False  # whether a release also has a source distribution

    @property
    def builds(self) -> tuple[Build, ...]:
        """The builds of all lanes."""
        return tuple(build for lane in self.lanes for build in lane.builds)

    def variant_of(self, wheel: WheelName) -> str:
        """Return the variant of the build that writes a wheel of this name, or "" if no build does."""
        named = (b for b in self.builds if b.lane.label == wheel.label and b.suits_machine(wheel))
        return next((build.lane.variant for build in named), "")

    def builds_for_sdist(self, arch: str) -> list[Build]:
        """Return the builds that could prove the sdist on a machine of this architecture.

        The cheapest comes first, and those for a torch that is not released come last.
        """
        native = (build for build in self.builds if build.lane.arch == arch)
        return sorted(
            native,
            key=lambda build: (
                bool(build.lane.parts.torch_channel),
                build.lane.accelerator.has_device,
                len(build.lane.gpus),
            ),
        )

    def build_named(self, name: str) -> Build:
        """Return the build with this name. With abi3, the names of several Pythons give the same build."""
        group, python = self.group_named(name)
        if not isinstance(group, Lane):
            cause = f"{name} builds no wheel; it only tests the wheel of another build"
            raise InputError.of("unknown-build", cause)
        return group.build_for(python)

    def group_named(self, name: str) -> tuple[Lane | DeviceTest, str]:
        """Return the lane or device test, and the Python, that a name such as py3.12-tpu-x86_64 refers to."""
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
        fix = "`manywheel matrix` lists the builds" + "".join(f"; did you mean {near}?" for near in nearest)
        raise InputError.of("unknown-build", f"there is no build called {name}", fix=fix)

    def to_json(self) -> dict[str, object]:
        """Return the contents of `manywheel matrix --json`."""
        return {
            "project": self.project,
            "include": [build.to_json() for build in self.builds],
            "tests": [test.to_json() for test in self.tests],
            "dropped": [dropped.to_json() for dropped in self.dropped],
            "findings": [finding.to_json() for finding in self.findings],
        }
