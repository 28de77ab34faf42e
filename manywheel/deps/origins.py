"""Name the places that a library can come from, and tell which libraries a wheel may leave to its users."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.system import why_left_to_the_host
from manywheel.deps.layout import Binary
from manywheel.deps.names import Globs
from manywheel.deps.policy import Platform, Policy, is_libpython


class Origin(Enum):
    """Where a library that a binary needs comes from."""

    WHEEL = "wheel"  # the wheel itself
    PROVIDER = "provider"  # another distribution, such as torch or nvidia-cublas
    SYSTEM = "system"  # the user's system: it is on the manylinux or musllinux allow-list
    DRIVER = "driver"  # the user's GPU driver
    INTERPRETER = "interpreter"  # Python itself: it is libpython
    EXCLUDED = "excluded"  # the user's machine, because the maintainer or the catalog says so
    HOST = "host"  # only this machine, so repair has to bundle it
    MISSING = "missing"  # nowhere


@dataclass(frozen=True)
class Rules:
    """What a wheel may expect of the machines that it is installed on."""

    platform: Platform
    policy: Policy  # from `Platform.policy_for_tags`
    catalog: Catalog
    excluded: Globs = field(default_factory=Globs)
    check_isa: bool = True  # whether needing x86-64-v2 or above violates a tag's policy
    included: tuple[str, ...] = ()  # the file names that `--include` asks for

    def leaves_to_the_host(self, file_name: str) -> bool:
        """Tell whether a library that the wheel lacks must not be bundled, because a copy would not work."""
        stem = file_name.partition(".so")[0]
        return bool(why_left_to_the_host(file_name)) and not any(
            n.startswith(f"{stem}.so") for n in self.included
        )

    @functools.cached_property
    def is_driver(self) -> Callable[[str], bool]:
        """A cached function that tells whether a file name is that of a GPU driver's library."""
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
    if rules.excluded.matches_library(name, path):
        return Origin.EXCLUDED
    return Origin.INTERPRETER if is_libpython(file_name) else None


def is_excluded_by_path(library: Binary, rules: Rules) -> bool:
    """Tell whether `--exclude` matches a library of this machine by any of its paths."""
    return any(rules.excluded.matches_library("", path) for path in host_paths(library))


def host_paths(library: Binary) -> tuple[str, ...]:
    """Return a host library's paths: as it was found, with its folder resolved, and fully resolved."""
    return library.path, os.path.join(os.path.realpath(library.folder), library.file_name), library.name
