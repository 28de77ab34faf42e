"""Load lanes.json: the accelerators and CPU architectures that can be built, with their images and runners.

Users' workflow templates read these classes as `catalog`, so their attribute names must not change.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from manywheel.catalog.torch_releases import TorchRelease
from manywheel.catalog.torch_releases import parse as parse_torch_releases
from manywheel.errors import FaultError

DATA = Path(__file__).with_name("lanes.json")


@dataclass(frozen=True)
class Architecture:
    """A CPU architecture, and the GitHub-hosted runner that builds for it by default."""

    name: str
    runner: str
    docker_platform: str
    aliases: tuple[str, ...] = ()
    emulated: bool = False  # the default runner has another architecture, and builds under QEMU
    preflight_image: str = ""  # the image to test in, if setup-python has no Python for this architecture
    missing_pythons: Mapping[str, str] = field(default_factory=dict)  # why each of these is unavailable
    torch_needs: str = ""  # a library that PyTorch's wheel takes from the system, and that the image lacks


@dataclass(frozen=True)
class Toolkit:
    """One version of an accelerator's toolkit, such as CUDA 13.0."""

    gpus: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by CPU architecture
    pythons: tuple[str, ...] = ()  # those in its image, if that is no longer rebuilt for new Pythons
    index: str = ""  # the index that has its runtime wheels, if they are not on PyPI
    packages: tuple[str, ...] = ()  # requirements that install the toolkit, if it is published as wheels
    packages_only: bool = False  # always install `packages`, even if the machine has a toolkit
    home_in_site: str = ""  # the root of the installed toolkit, relative to site-packages
    home_command: tuple[str, ...] = ()  # a command that prints that root, if it is not fixed
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Accelerator:
    """A kind of hardware to build for, such as CUDA or plain CPU, and how to build and test for it."""

    name: str
    variant: str  # the local version label, with {major} and {minor} if it has versions
    images: Mapping[str, str]  # the build image for each CPU architecture that it supports
    toolkits: Mapping[str, Toolkit]  # by version, or under "" if it has no versions
    aliases: tuple[str, ...] = ()
    plat: str = ""  # the manylinux policy of the build images
    gpu_key: str = ""  # the config key and repair option that lists GPUs, such as cuda_arch
    gpu_variable: str = ""  # the environment variable that gives that list to the build
    gpu_separator: str = ";"
    has_ptx: bool = False
    compatible_minors: bool = False  # one wheel can serve every minor version of a major version
    oldest_drivers: Mapping[str, str] = field(default_factory=dict)  # that runs each major version
    tests: str = ""  # if it has no wheels of its own, the accelerator whose wheels it tests
    variables: Mapping[str, str] = field(default_factory=dict)  # set in a build to enable this accelerator
    compiler: str = ""
    homes: tuple[str, ...] = ()  # environment variables that point to the toolkit, such as CUDA_HOME
    usual_homes: tuple[str, ...] = ()  # where to look for the toolkit if none of those is set
    setup_script: str = ""  # a script in the toolkit to source before a build
    runtime_changes: tuple[str, ...] = ()  # torch releases that moved to an incompatible runtime
    torch_fields: tuple[str, ...] = ()  # the fields of torch/version.py that mark a torch built for it
    test_images: Mapping[str, str] = field(default_factory=dict)  # default: the build image
    docker_options: tuple[str, ...] = ()  # options of `docker run` that give a container the device
    host_groups: tuple[str, ...] = ()  # groups that own the device, and whose GID differs between hosts
    job_container: bool = False  # test in GitHub's `container:` instead of by `docker run`
    missing_pythons: Mapping[str, str] = field(default_factory=dict)

    @property
    def versioned(self) -> bool:
        """Whether builds name a toolkit version, as CUDA's do and XPU's do not."""
        return "" not in self.toolkits

    @property
    def majors(self) -> tuple[str, ...]:
        """The major versions, such as 13, that a build can name without a minor version."""
        versions = self.toolkits if self.compatible_minors else ()
        return tuple(dict.fromkeys(version.partition(".")[0] for version in versions))

    def toolkits_of(self, major: str) -> list[str]:
        """Return the catalog's toolkit versions that have this major version."""
        return [version for version in self.toolkits if version.startswith(f"{major}.")]

    @property
    def has_device(self) -> bool:
        """Whether a full test needs special hardware, as every accelerator but the CPU does."""
        return bool(self.docker_options)

    @property
    def test_job(self) -> str:
        """The id of the workflow job that tests on the device.

        Accelerators that are tested by `docker run` share one job. One that is tested in GitHub's
        `container:` needs a job of its own.
        """
        return f"{self.name}-test" if self.job_container else "device-test"

    def label(self, version: str) -> str:
        """Return the local version label for a toolkit version, such as `cu130` for 13.0 or `cu13` for 13."""
        major, _, minor = version.partition(".")
        return self.variant.format(major=major, minor=minor)


@dataclass(frozen=True)
class Action:
    """The release of a GitHub action that the workflows use, and that release's commit hash."""

    version: str
    commit: str


@dataclass(frozen=True)
class LaneCatalog:
    """The contents of lanes.json."""

    pythons: tuple[str, ...]  # the Python versions in the build images
    tool_python: str  # the Python version that runs manywheel in the workflows
    default_arch: str
    architectures: Mapping[str, Architecture]
    accelerators: Mapping[str, Accelerator]
    manylinux_images: Mapping[str, str]  # by the minor version of their glibc; {arch} is filled in
    torch: Mapping[str, TorchRelease]  # by MAJOR.MINOR
    older_torch: Mapping[str, TorchRelease]  # releases that `init` and editors no longer suggest
    actions: Mapping[str, Action]

    @property
    def torch_releases(self) -> Mapping[str, TorchRelease]:
        """Every release of torch that the catalog knows, by MAJOR.MINOR."""
        return {**self.older_torch, **self.torch}

    def oldest_image_with(self, glibc_minor: int, arch: str) -> str:
        """Return the manylinux image with the oldest glibc that is at least 2.`glibc_minor`, or ""."""
        fitting = [minor for minor in map(int, self.manylinux_images) if minor >= glibc_minor]
        return self.manylinux_images[str(min(fitting))].format(arch=arch) if fitting else ""

    def newest_image_within(self, glibc_minor: int, arch: str) -> str:
        """Return the manylinux image with the newest glibc that is at most 2.`glibc_minor`, or ""."""
        fitting = [minor for minor in map(int, self.manylinux_images) if minor <= glibc_minor]
        return self.manylinux_images[str(max(fitting))].format(arch=arch) if fitting else ""

    def device_runner_key(self, accelerator: Accelerator, arch: str) -> str:
        """Return the key under `runners` in the config that names the machine with this device."""
        return accelerator.name if arch == self.default_arch else f"{accelerator.name}_{arch}"


@cache
def load() -> LaneCatalog:
    """Return the built-in catalog."""
    return parse(DATA.read_text(encoding="utf-8"))


def parse(text: str) -> LaneCatalog:
    """Parse and validate the text of lanes.json."""
    try:
        data = _lists_as_tuples(json.loads(text))
        data["architectures"] = {
            name: Architecture(name, **_lists_as_tuples(entry))
            for name, entry in data["architectures"].items()
        }
        data["accelerators"] = {
            name: _accelerator(name, _lists_as_tuples(entry)) for name, entry in data["accelerators"].items()
        }
        data["actions"] = {name: Action(**entry) for name, entry in data["actions"].items()}
        for table in ("torch", "older_torch"):
            data[table] = parse_torch_releases(data[table])
        catalog = LaneCatalog(**data)
        problems = list(_problems(catalog))
    except (AttributeError, KeyError, TypeError, ValueError) as problem:
        problems = [f"an entry has the wrong shape: {problem}"]
    if problems:
        raise FaultError.of("catalog-invalid", "\n".join(problems), file=DATA.name)
    return catalog


def _lists_as_tuples(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def _accelerator(name: str, entry: dict[str, Any]) -> Accelerator:
    versions = entry.pop("versions", None) or {"": {"gpus": entry.pop("gpus", {})}}
    toolkits = {version: _toolkit(**_lists_as_tuples(toolkit)) for version, toolkit in versions.items()}
    return Accelerator(name, toolkits=toolkits, **entry)


def _toolkit(gpus: dict[str, str], **rest: Any) -> Toolkit:
    return Toolkit({arch: tuple(names.split()) for arch, names in gpus.items()}, **rest)


def _problems(catalog: LaneCatalog) -> Iterator[str]:
    if catalog.tool_python not in catalog.pythons:
        yield f"tool_python {catalog.tool_python} is not among the Pythons"
    if catalog.default_arch not in catalog.architectures:
        yield f"default_arch {catalog.default_arch} is not among the architectures"
    for name, action in catalog.actions.items():
        if not re.fullmatch(r"[0-9a-f]{40}", action.commit):
            yield f"{name} is not pinned to a commit"
    for architecture in catalog.architectures.values():
        if architecture.runner.endswith("-latest"):
            yield f"{architecture.name}: the runner {architecture.runner} is not pinned"
        if architecture.emulated and not architecture.preflight_image:
            yield f"{architecture.name}: an emulated architecture needs a preflight_image"
    labels: set[str] = set()
    for accelerator in catalog.accelerators.values():
        yield from (f"{accelerator.name}: {cause}" for cause in _accelerator_problems(accelerator, catalog))
        for label in map(accelerator.label, accelerator.toolkits):
            if label in labels:
                yield f"{accelerator.name}: the variant {label} is used twice"
            labels.add(label)
    for version, release in catalog.torch.items():
        for unknown in sorted({*release.variants, *release.pythons} - {*labels, *catalog.pythons}):
            yield f"torch {version}: {unknown} is neither a variant nor a Python of this catalog"


def _accelerator_problems(accelerator: Accelerator, catalog: LaneCatalog) -> Iterator[str]:
    for arch in sorted(accelerator.images.keys() - catalog.architectures.keys()):
        yield f"unknown architecture {arch}"
    if accelerator.tests and accelerator.tests not in catalog.accelerators:
        yield f"`tests` names the unknown accelerator {accelerator.tests}"
    if not accelerator.tests and not accelerator.plat:
        yield "an accelerator that builds wheels needs a plat"
    for version, toolkit in accelerator.toolkits.items():
        if not re.fullmatch(r"(\d+\.\d+)?", version):
            yield f"the version {version} is not MAJOR.MINOR"
        for arch in accelerator.images:
            if accelerator.gpu_variable and not toolkit.gpus.get(arch):
                yield f"{accelerator.label(version)} has no GPU list for {arch}"
