"""Compare versions, project names, version specifiers and environment markers."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version


def is_release(version: str | None) -> bool:
    """Return whether a version is a final release, a release candidate or a post-release.

    Dev, alpha and beta versions are not releases, and neither is a missing or invalid version.
    """
    try:
        parsed = Version(version or "")
    except ValueError:
        return False
    return not parsed.is_devrelease and (parsed.pre is None or parsed.pre[0] == "rc")


def is_same_project(one: str, other: str) -> bool:
    """Return whether two project names are equal once normalised."""
    return canonicalize_name(one) == canonicalize_name(other)


def applies(
    requirement: Requirement, architecture: str, python: str | None, extras: Iterable[str] = ("",)
) -> bool:
    """Return whether a requirement's marker is true on Linux for this architecture and Python.

    `python` is a version such as 3.14t or 3.14.1, or None for the running Python. A marker that cannot be
    evaluated counts as true.
    """
    environment = {"platform_machine": architecture, "platform_system": "Linux", "sys_platform": "linux"}
    if python:
        numbers = [*python.rstrip("t").split("."), "0"]
        environment |= {"python_version": ".".join(numbers[:2]), "python_full_version": ".".join(numbers[:3])}
    marker = requirement.marker
    try:
        return not marker or any(marker.evaluate({**environment, "extra": extra}) for extra in extras)
    except (ValueError, KeyError):  # a comparison or a variable that has no meaning
        return True


def is_for_an_extra(requirement: Requirement) -> bool:
    """Tell whether a requirement's marker depends on the extras that a user asks for."""
    return "extra" in str(requirement.marker).replace("(", " ").replace(")", " ").split()


def allowed_versions(name: str, required: Iterable[Requirement]) -> SpecifierSet:
    """Return the versions of a distribution that all of these requirements allow."""
    named = (str(each.specifier) for each in required if is_same_project(each.name, name))
    return SpecifierSet(",".join(named))


def overlap(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Return whether some version satisfies both sets of specifiers.

    Only versions at or just above a bound are tried: if the sets overlap, one of those is in both.
    """
    bounds = [specifier.version.removesuffix(".*") for specifier in (*one, *other)]
    candidates = ["0", *bounds, *(f"{bound}.0.0.1" for bound in bounds if bound.replace(".", "").isdigit())]
    return any(_meets(candidate, one) and _meets(candidate, other) for candidate in candidates)


def _meets(version: str, specifiers: SpecifierSet) -> bool:
    try:
        return specifiers.contains(version, prereleases=True)
    except ValueError:
        return False
