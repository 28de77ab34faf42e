"""Parse Linux platform tags, and load the manylinux and musllinux policy that each one stands for.

The policies are auditwheel's JSON files, and this is the only module that reads them.
"""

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

from manywheel.elf.model import ARCHITECTURES, ElfFile, ElfTarget
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, warning
from manywheel.wheel.filename import LEGACY_GLIBC, WheelName

TAG_FAMILIES = {"glibc": "manylinux", "musl": "musllinux"}
_TAG = re.compile(rf"(\w+?)_({'|'.join(ARCHITECTURES.values())})")
_LOADER = re.compile(r"ld-linux[\w.-]*\.so\.\d|ld64\.so\.[12]|ld-musl-\w+\.so\.1")
_MUSL_LIBC = re.compile(r"libc\.musl-\w+\.so\.1")
_LIBPYTHON = re.compile(r"libpython\d+(\.\d+)?[a-z]*\.so(\.\d+)*")
_MODULE_SUFFIX = re.compile(r"\.cpython-3(\d+)[a-z]*-\w+-linux-(gnu|musl)\w*\.so$")
_FIRST_MINOR_WITH_MUSL_SUFFIX = 11  # older Pythons end their modules in -linux-gnu.so on musl too


class PlatformTag(NamedTuple):
    """A parsed Linux platform tag. Tags of one architecture and libc sort from oldest to newest."""

    architecture: str
    libc: str | None  # None for plain `linux`
    libc_version: tuple[int, ...] = ()

    @classmethod
    def parse(cls, tag: str) -> PlatformTag | None:
        """Parse a tag such as manylinux_2_28_x86_64, or return None if it is not a Linux tag."""
        match = _TAG.fullmatch(tag)
        if not match:
            return None
        family, architecture = match.groups()
        if family in LEGACY_GLIBC:
            return cls(architecture, "glibc", LEGACY_GLIBC[family])
        for libc, prefix in TAG_FAMILIES.items():
            if version := re.fullmatch(rf"{prefix}_(\d{{1,3}})_(\d{{1,3}})", family):
                return cls(architecture, libc, (int(version[1]), int(version[2])))
        return cls(architecture, None) if family == "linux" else None


@dataclass(frozen=True)
class Policy:
    """The libraries and symbol versions that every system with one platform tag has."""

    tag: str
    aliases: tuple[str, ...]
    libraries: frozenset[str]
    versions: Mapping[str, frozenset[str]]  # GLIBC maps to 2.17, 2.18 and so on
    forbidden_symbols: Mapping[str, frozenset[str]]  # by library

    def allows_library(self, name: str) -> bool:
        """Tell whether a library is on the allow-list."""
        name = name.rpartition("/")[2]
        if name in self.libraries or is_loader(name):
            return True
        return "libc.so" in self.libraries and bool(_MUSL_LIBC.fullmatch(name))

    def allows_version(self, version: str) -> bool:
        """Tell whether a symbol version, such as GLIBC_2.28, exists on every system with this tag."""
        family, _, number = version.partition("_")
        return family not in self.versions or number in self.versions[family]


@dataclass(frozen=True)
class Platform:
    """The CPU architecture and the C library that a wheel's binaries are built for."""

    architecture: str
    libc: str

    @property
    def policies(self) -> tuple[Policy, ...]:
        """The policies, oldest first. Each allows everything that the one before it does."""
        return _load_policies(self.libc, self.architecture)

    @property
    def target(self) -> ElfTarget:
        """The machine, word size and byte order that this platform's ELF files have."""
        return next(target for target, name in ARCHITECTURES.items() if name == self.architecture)

    def runs(self, elf: ElfFile) -> bool:
        """Tell whether this platform's loader can load the file."""
        return elf.architecture == self.architecture and elf.libc in (None, self.libc)

    def policy_for(self, tag: PlatformTag) -> Policy | None:
        """Return a tag's policy, or None if the tag is plain `linux` or is for another platform.

        Any libc version makes a valid tag (PEP 600). One that auditwheel does not list, such as
        manylinux_2_25, gets the next newer policy, limited to its own glibc version.
        """
        if (tag.architecture, tag.libc) != (self.architecture, self.libc):
            return None
        newer = [policy for policy in self.policies if (own := PlatformTag.parse(policy.tag)) and own >= tag]
        policy = newer[0] if newer else self.policies[-1]
        if PlatformTag.parse(policy.tag) == tag:
            return policy
        major, minor = tag.libc_version
        policy = replace(
            policy, tag=f"{TAG_FAMILIES[self.libc]}_{major}_{minor}_{self.architecture}", aliases=()
        )
        if self.libc != "glibc":
            return policy
        numbered = {f"{major}.{number}" for number in range(minor + 1)}
        glibc = {
            version
            for version in policy.versions["GLIBC"]
            if not version[0].isdigit() or ".".join(version.split(".")[:2]) in numbered
        }
        return replace(policy, versions={**policy.versions, "GLIBC": frozenset(glibc | numbered)})

    def claimed_policy(self, tags: Iterable[str]) -> Policy | None:
        """Return the policy of the oldest of these tags, which is the strictest, or None if none has one."""
        parsed = sorted(tag for tag in map(PlatformTag.parse, tags) if tag and tag.libc)
        return next(filter(None, map(self.policy_for, parsed)), None)

    def policy_for_tags(self, tags: Iterable[str]) -> Policy:
        """Return the policy of the oldest of these tags, or the newest policy if none of them has one."""
        return self.claimed_policy(tags) or self.policies[-1]


def is_loader(name: str) -> bool:
    """Tell whether a file name is that of the dynamic loader, ld.so."""
    return bool(_LOADER.fullmatch(name))


def is_libpython(name: str) -> bool:
    """Tell whether a name or path is that of libpython."""
    return bool(_LIBPYTHON.fullmatch(name.rpartition("/")[2]))


def libc_of(member: str, elf: ElfFile) -> str | None:
    """Return the libc that a binary is for: the one that it links, or else the one in its module suffix."""
    suffix = None if elf.libc else _MODULE_SUFFIX.search(member)
    if suffix and suffix[2] == "musl":
        return "musl"
    return "glibc" if suffix and int(suffix[1]) >= _FIRST_MINOR_WITH_MUSL_SUFFIX else elf.libc


def linux_tags(wheel: WheelName) -> list[PlatformTag]:
    """Parse a wheel's platform tags. `any` gives an empty list, and another operating system is refused."""
    tags = [tag for tag in map(PlatformTag.parse, wheel.platforms) if tag]
    if not tags and any("linux" in platform for platform in wheel.platforms):
        raise InputError.of(
            "unknown-platform",
            f"is tagged {', '.join(wheel.platforms)}, which is not a Linux tag that manywheel knows",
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
    binaries: Mapping[str, ElfFile],
    default_libc: str | None = None,
    *,
    trust_binaries: bool = False,
) -> Platform | None:
    """Work out a wheel's platform, or return None if it has no binaries.

    The platform in the file name is used if any binary is built for it. Otherwise that of most binaries is. A
    file name with the wrong architecture is refused, unless `trust_binaries` is set.
    """
    tags = linux_tags(wheel)
    if not binaries:
        return None
    found = Counter(elf.architecture for elf in binaries.values())
    architecture = next((tag.architecture for tag in tags if tag.architecture in found), None)
    if tags and not architecture and not trust_binaries:
        cause = (
            f"the file name says {tags[0].architecture}, but the binaries are for {', '.join(sorted(found))}"
        )
        raise FaultError.of("wrong-architecture", cause, fix="give the build the right platform tag")
    architecture = architecture or found.most_common(1)[0][0]
    libcs = (libc_of(name, elf) for name, elf in binaries.items() if elf.architecture == architecture)
    linked = Counter(filter(None, libcs))
    claimed = [libc for libc in (default_libc, *(tag.libc for tag in tags)) if libc]
    libc = next((libc for libc in claimed if libc in linked or not linked), None)
    platform = Platform(architecture, libc or (linked.most_common(1)[0][0] if linked else "glibc"))
    if not platform.policies:
        raise FaultError.of("wrong-architecture", f"no {platform.libc} policy exists for {architecture}")
    return platform


def foreign_binaries(binaries: Mapping[str, ElfFile], platform: Platform) -> Iterator[Finding]:
    """Report the binaries that are built for another platform than the wheel's.

    An extension module is an error, unless the wheel also has a build of it that this platform can import.
    """
    importable = {module for elf in binaries.values() if platform.runs(elf) for module in elf.python_modules}
    for name, elf in binaries.items():
        if platform.runs(elf):
            continue
        cause = f"is built for {elf.architecture} with {elf.libc or 'no libc'}"
        if set(elf.python_modules) - importable:
            fix = "clean the build folder, and build again"
            yield error("wrong-architecture", f"{cause}, so it cannot be imported", file=name, fix=fix)
        else:
            fix = "leave it out of the wheel"
            yield warning("foreign-binary", f"{cause}, so it is not checked or edited", file=name, fix=fix)


@functools.cache
def _load_policies(libc: str, architecture: str) -> tuple[Policy, ...]:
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
        raise FaultError.of("tool-failed", cause, fix="pip install 'auditwheel>=6.8'") from problem
