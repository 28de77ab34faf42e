"""The manylinux and musllinux rules. This is the only place that knows auditwheel's policy files."""

from __future__ import annotations

import functools
import importlib.util
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from manywheel.elf.model import ARCHITECTURES, ElfFile, Target
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, warning
from manywheel.wheel.filename import WheelName

TAG_FAMILIES = {"glibc": "manylinux", "musl": "musllinux"}
_LOADER = re.compile(r"ld-linux[\w.-]*\.so\.\d|ld64\.so\.[12]|ld-musl-\w+\.so\.1")
_MUSL_LIBC = re.compile(r"libc\.musl-\w+\.so\.1")
_LIBPYTHON = re.compile(r"libpython\d+(\.\d+)?[a-z]*\.so(\.\d+)*")


@dataclass(frozen=True)
class Policy:
    tag: str
    aliases: tuple[str, ...]
    libraries: frozenset[str]
    versions: Mapping[str, frozenset[str]]  # GLIBC to 2.17, 2.18 and so on
    forbidden_symbols: Mapping[str, frozenset[str]]  # by library

    def allows_library(self, name: str) -> bool:
        """Whether every system with this tag has it."""
        name = name.rpartition("/")[2]
        if name in self.libraries or is_loader(name):
            return True
        return "libc.so" in self.libraries and bool(_MUSL_LIBC.fullmatch(name))

    def allows_version(self, version: str) -> bool:
        family, _, number = version.partition("_")
        return family not in self.versions or number in self.versions[family]


def is_loader(name: str) -> bool:
    return bool(_LOADER.fullmatch(name))


def is_libpython(name: str) -> bool:
    return bool(_LIBPYTHON.fullmatch(name.rpartition("/")[2]))


@functools.cache
def policies(libc: str, architecture: str) -> tuple[Policy, ...]:
    """Oldest first: each allows all that the one before does."""
    try:
        package = importlib.util.find_spec("auditwheel")
        folder = Path(package.origin).parent if package and package.origin else Path("auditwheel")
        entries = json.loads((folder / "policy" / f"{TAG_FAMILIES[libc]}-policy.json").read_bytes())
        return tuple(
            Policy(
                f"{entry['name']}_{architecture}",
                tuple(f"{alias}_{architecture}" for alias in entry["aliases"]),
                frozenset(entry["lib_whitelist"]),
                {
                    family: frozenset(numbers)
                    for family, numbers in entry["symbol_versions"][architecture].items()
                },
                {library: frozenset(symbols) for library, symbols in entry["blacklist"].items()},
            )
            for entry in sorted(entries, key=lambda entry: -entry["priority"])
            if architecture in entry["symbol_versions"]
        )
    except (OSError, ValueError, KeyError) as problem:
        cause = f"auditwheel's policy files cannot be read: {problem}"
        raise FaultError.of("tool-failed", cause, fix="pip install 'auditwheel>=6.5,<7'") from problem


# Platform tags: what one claims, and which machine a wheel's binaries are really for.


_TAG = re.compile(rf"(\w+?)_({'|'.join(ARCHITECTURES.values())})")
LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


class PlatformTag(NamedTuple):
    architecture: str
    libc: str | None  # None for plain `linux`
    libc_version: tuple[int, ...] = ()

    @classmethod
    def parse(cls, tag: str) -> PlatformTag | None:
        """None unless it is a Linux tag."""
        match = _TAG.fullmatch(tag)
        if not match:
            return None
        family, architecture = match.groups()
        if family in LEGACY_GLIBC:
            return cls(architecture, "glibc", LEGACY_GLIBC[family])
        for libc, prefix in TAG_FAMILIES.items():
            if version := re.fullmatch(rf"{prefix}_(\d+)_(\d+)", family):
                return cls(architecture, libc, (int(version[1]), int(version[2])))
        return cls(architecture, None) if family == "linux" else None


@dataclass(frozen=True)
class Platform:
    architecture: str
    libc: str

    @property
    def policies(self) -> tuple[Policy, ...]:
        return policies(self.libc, self.architecture)

    @property
    def target(self) -> Target:
        return next(target for target, name in ARCHITECTURES.items() if name == self.architecture)

    def runs(self, elf: ElfFile) -> bool:
        return elf.architecture == self.architecture and elf.libc in (None, self.libc)

    def policy_for(self, tag: PlatformTag) -> Policy | None:
        """A tag that has no policy of its own gets the next newer one's, but with its own glibc."""
        if (tag.architecture, tag.libc) != (self.architecture, self.libc):
            return None
        newer = [policy for policy in self.policies if (own := PlatformTag.parse(policy.tag)) and own >= tag]
        policy = newer[0] if newer else self.policies[-1]
        if PlatformTag.parse(policy.tag) == tag or self.libc != "glibc":
            return policy
        major, minor = tag.libc_version
        numbered = {f"{major}.{number}" for number in range(minor + 1)}
        glibc = {
            v
            for v in policy.versions["GLIBC"]
            if not v[0].isdigit() or ".".join(v.split(".")[:2]) in numbered
        }
        versions = {**policy.versions, "GLIBC": frozenset(glibc | numbered)}
        return replace(
            policy, tag=f"manylinux_{major}_{minor}_{self.architecture}", aliases=(), versions=versions
        )


def linux_tags(wheel: WheelName) -> list[PlatformTag]:
    """Empty for `any`. Refuses a wheel for another operating system."""
    tags = [tag for tag in map(PlatformTag.parse, wheel.platforms) if tag]
    if not tags and any("linux" in platform for platform in wheel.platforms):
        raise InputError.of(
            "unknown-platform",
            f"is tagged {', '.join(wheel.platforms)}, which is no Linux tag that manywheel knows",
            fix=f"use linux, manylinux_X_Y or musllinux_X_Y, for one of {', '.join(ARCHITECTURES.values())}",
        )
    if not tags and wheel.platforms != ("any",):
        raise InputError.of(
            "not-linux",
            f"is a wheel for {', '.join(wheel.platforms)}, and manywheel handles Linux wheels only",
            fix="use cibuildwheel, which calls delocate on macOS and can call delvewheel on Windows",
        )
    return tags


def detect_platform(
    wheel: WheelName,
    binaries: Iterable[ElfFile],
    default_libc: str | None = None,
    *,
    trust_binaries: bool = False,
) -> Platform | None:
    """The file name decides where it can, else most of the binaries do. None if there are no binaries."""
    tags = linux_tags(wheel)
    binaries = list(binaries)
    if not binaries:
        return None
    found = Counter(elf.architecture for elf in binaries)
    architecture = next((tag.architecture for tag in tags if tag.architecture in found), None)
    if tags and not architecture and not trust_binaries:
        cause = (
            f"the file name says {tags[0].architecture}, but the binaries are for {', '.join(sorted(found))}"
        )
        raise FaultError.of("wrong-architecture", cause, fix="give the build the right platform tag")
    architecture = architecture or found.most_common(1)[0][0]
    linked = Counter(elf.libc for elf in binaries if elf.libc and elf.architecture == architecture)
    claimed = [libc for libc in (*(tag.libc for tag in tags), default_libc) if libc]
    libc = next((libc for libc in claimed if libc in linked or not linked), None)
    platform = Platform(architecture, libc or (linked.most_common(1)[0][0] if linked else "glibc"))
    if not platform.policies:
        raise FaultError.of("wrong-architecture", f"no {platform.libc} policy exists for {architecture}")
    return platform


def foreign_binaries(binaries: Mapping[str, ElfFile], platform: Platform) -> Iterator[Finding]:
    """A module is a fault unless it is one of several builds, of which the platform can import one."""
    importable = {module for elf in binaries.values() if platform.runs(elf) for module in elf.python_modules}
    for name, elf in binaries.items():
        cause = f"is for {elf.architecture} with {elf.libc or 'no libc'}"
        if set(elf.python_modules) - importable:
            fix = "clean the build folder, and build again"
            yield error("wrong-architecture", f"{cause}, so it cannot be imported", file=name, fix=fix)
        elif not platform.runs(elf):
            yield warning(
                "foreign-binary", f"{cause}, so it is left alone", file=name, fix="leave it out of the wheel"
            )
