"""What can be built, in which image and on which runner: lanes.json as validated, typed facts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from manywheel.errors import FaultError

DATA = Path(__file__).with_name("lanes.json")


@dataclass(frozen=True)
class Architecture:
    name: str
    runner: str
    docker_platform: str
    aliases: tuple[str, ...] = ()
    emulated: bool = False  # `runner` has another CPU
    preflight_image: str = ""  # for runners that cannot install a Python of this architecture
    missing_pythons: Mapping[str, str] = field(default_factory=dict)  # version -> reason


@dataclass(frozen=True)
class Toolkit:
    """One version of an accelerator's toolkit."""

    gpus: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by CPU architecture
    index: str = ""  # where its runtime wheels are, if not on the default index
    packages: tuple[str, ...] = ()  # the toolkit as wheels, if it exists so
    packages_only: bool = False  # a toolkit on the machine will not do
    home_in_site: str = ""  # where those wheels put it
    home_command: tuple[str, ...] = ()  # or the program of theirs that says where
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Accelerator:
    name: str
    variant: str  # the label, with {major} and {minor} if it has versions
    images: Mapping[str, str]  # by CPU architecture: it exists on these and no others
    toolkits: Mapping[str, Toolkit]  # by version, or under "" if it has no versions
    aliases: tuple[str, ...] = ()
    plat: str = ""
    gpu_key: str = ""  # the target key, and repair option, that lists its GPUs
    gpu_variable: str = ""
    gpu_separator: str = ";"
    has_ptx: bool = False
    tests: str = ""  # set if it builds nothing, and tests this accelerator's wheel instead
    variables: Mapping[str, str] = field(default_factory=dict)  # these force it on in a build
    compiler: str = ""
    homes: tuple[str, ...] = ()  # the variables that name its toolkit
    usual_homes: tuple[str, ...] = ()
    setup_script: str = ""  # in the toolkit, to be sourced before a build
    torch_fields: tuple[str, ...] = ()  # of torch/version.py, set if torch is built for it
    test_images: Mapping[str, str] = field(default_factory=dict)  # default: the one that builds
    docker_options: tuple[str, ...] = ()  # these hand its device to a container
    host_groups: tuple[str, ...] = ()  # which own the device, and have no fixed number
    job_container: bool = False  # its test runs in GitHub's `container:`, not by `docker run`
    missing_pythons: Mapping[str, str] = field(default_factory=dict)

    @property
    def versioned(self) -> bool:
        return "" not in self.toolkits

    @property
    def has_device(self) -> bool:
        return bool(self.docker_options)

    @property
    def test_job(self) -> str:
        """The id of its device test in a lane. GitHub's `container:` cannot be shared with `docker run`."""
        return f"{self.name}-test" if self.job_container else "device-test"

    def label(self, version: str) -> str:
        major, _, minor = version.partition(".")
        return self.variant.format(major=major, minor=minor)


@dataclass(frozen=True)
class Action:
    version: str
    commit: str


@dataclass(frozen=True)
class TorchRelease:
    variants: tuple[str, ...]
    pythons: tuple[str, ...]


@dataclass(frozen=True)
class LaneCatalog:
    pythons: tuple[str, ...]  # what the images hold
    tool_python: str  # the one that runs manywheel itself
    default_arch: str
    architectures: Mapping[str, Architecture]
    accelerators: Mapping[str, Accelerator]
    torch: Mapping[str, TorchRelease]  # by MAJOR.MINOR
    actions: Mapping[str, Action]

    def device_runner_key(self, accelerator: Accelerator, arch: str) -> str:
        return accelerator.name if arch == self.default_arch else f"{accelerator.name}_{arch}"


@cache
def load() -> LaneCatalog:
    return parse(DATA.read_text(encoding="utf-8"))


def parse(text: str) -> LaneCatalog:
    try:
        data = _frozen(json.loads(text))
        data["architectures"] = {
            name: Architecture(name, **_frozen(entry)) for name, entry in data["architectures"].items()
        }
        data["accelerators"] = {
            name: _accelerator(name, _frozen(entry)) for name, entry in data["accelerators"].items()
        }
        data["actions"] = {name: Action(**entry) for name, entry in data["actions"].items()}
        data["torch"] = {
            version: TorchRelease(**{key: tuple(names.split()) for key, names in entry.items()})
            for version, entry in data["torch"].items()
        }
        catalog = LaneCatalog(**data)
        problems = list(_problems(catalog))
    except (AttributeError, KeyError, TypeError, ValueError) as problem:
        problems = [f"an entry has the wrong shape: {problem}"]
    if problems:
        raise FaultError.of("catalog-invalid", "\n".join(problems), file=DATA.name)
    return catalog


def _frozen(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def _accelerator(name: str, entry: dict[str, Any]) -> Accelerator:
    versions = entry.pop("versions", None) or {"": {"gpus": entry.pop("gpus", {})}}
    toolkits = {version: _toolkit(**_frozen(toolkit)) for version, toolkit in versions.items()}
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
        yield f"it tests the unknown accelerator {accelerator.tests}"
    if not accelerator.tests and not accelerator.plat:
        yield "it builds wheels, so it needs a plat"
    for version, toolkit in accelerator.toolkits.items():
        if not re.fullmatch(r"(\d+\.\d+)?", version):
            yield f"the version {version} is not MAJOR.MINOR"
        for arch in accelerator.images:
            if accelerator.gpu_variable and not toolkit.gpus.get(arch):
                yield f"{accelerator.label(version)} has no GPU list for {arch}"
