"""Questions about versions and requirements."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


def is_release(version: str | None) -> bool:
    """Final, candidate and post versions are. Dev, alpha and beta versions are not, nor is no version."""
    try:
        parsed = Version(version or "")
    except InvalidVersion:
        return False
    return not parsed.is_devrelease and (parsed.pre is None or parsed.pre[0] == "rc")


def is_same_project(one: str, other: str) -> bool:
    return canonicalize_name(one) == canonicalize_name(other)


def applies(
    requirement: Requirement, architecture: str, python: str | None, extras: Iterable[str] = ("",)
) -> bool:
    """Whether it holds on Linux for this processor and Python, such as 3.14t. None means our own Python."""
    environment = {"platform_machine": architecture, "platform_system": "Linux", "sys_platform": "linux"}
    if python:
        environment |= {
            "python_version": python.rstrip("t"),
            "python_full_version": f"{python.rstrip('t')}.0",
        }
    marker = requirement.marker
    try:
        return not marker or any(marker.evaluate({**environment, "extra": extra}) for extra in extras)
    except (ValueError, KeyError):  # a comparison or a variable that has no meaning
        return True


def overlap(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Whether some version meets both. If one does, so does one at or just above a bound."""
    bounds = [specifier.version.removesuffix(".*") for specifier in (*one, *other)]
    candidates = ["0", *bounds, *(f"{bound}.0.0.1" for bound in bounds if bound.replace(".", "").isdigit())]
    return any(_meets(candidate, one) and _meets(candidate, other) for candidate in candidates)


def _meets(version: str, specifiers: SpecifierSet) -> bool:
    try:
        return specifiers.contains(version, prereleases=True)
    except InvalidVersion:
        return False
