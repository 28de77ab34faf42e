"""Name the places that a library can come from, and tell which libraries a wheel may leave to its users."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

from manywheel.catalog.runtimes import Catalog
from manywheel.deps.names import Globs
from manywheel.deps.policy import Platform, Policy, is_libpython


class Origin(Enum):
    """Where a library that a binary needs comes from."""

    WHEEL = "wheel"  # the wheel itself
    PROVIDER = "provider"  # another distribution, such as torch or nvidia-cublas
    SYSTEM = "system"  # the user's system: it is on the manylinux or musllinux allow-list
    DRIVER = "driver"  # the user's GPU driver
    INTERPRETER = "interpreter"  # Python itself: it is libpython
    EXCLUDED = "excluded"  # the user's machine, because the maintainer chose to leave it out
    HOST = "host"  # only this machine, so repair has to bundle it
    MISSING = "missing"  # nowhere


@dataclass(frozen=True)
class Rules:
    """What a wheel may expect of the machines that it is installed on."""

    platform: Platform
    policy: Policy  # from `Platform.policy_for_tags`
    catalog: Catalog
    excluded: Globs = field(default_factory=Globs)
    check_isa: bool = True  # whether code for x86-64-v2 and above makes a tag untrue

    @functools.cached_property
    def is_driver(self) -> Callable[[str], bool]:
        """Tells whether a file name is a GPU driver's. It remembers its answers."""
        return functools.cache(self.catalog.is_driver)


def external_origin(name: str, path: str | None, rules: Rules) -> Origin | None:
    """Say who supplies a library on a user's machine, or return None if the wheel has to bring it.

    `name` is a DT_NEEDED entry or a file name. `path` is where the library is on this machine, if known.
    """
    file_name = name.rpartition("/")[2]
    if rules.policy.allows_library(file_name):
        return Origin.SYSTEM
    if rules.is_driver(file_name):
        return Origin.DRIVER
    if rules.excluded.matches(*spellings(name, path)):
        return Origin.EXCLUDED
    return Origin.INTERPRETER if is_libpython(file_name) else None


def spellings(name: str, path: str | None) -> tuple[str, ...]:
    """Return the strings that an `--exclude` glob may match for a library. As in auditwheel, paths count."""
    file_name = posixpath.basename(name)
    return name, file_name, path or f"/{file_name}"
