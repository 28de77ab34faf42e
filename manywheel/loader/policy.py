"""The manylinux and musllinux rules. This is the only place that knows auditwheel's policy files."""

from __future__ import annotations

import functools
import importlib.util
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from manywheel.errors import FaultError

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
