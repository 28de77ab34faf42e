"""Whether wheels of one release and variant agree. A lock file takes its metadata from any one of them."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.findings import Finding, error
from manywheel.wheel.scan import Identity, requirements


class Siblings:
    def __init__(self) -> None:
        self._first: dict[tuple[str, Version, str], Identity] = {}

    def compare(self, identity: Identity) -> Iterator[Finding]:
        """With the first wheel of its release that was seen. Each candidate has a build tag of its own."""
        name = identity.name
        first = self._first.setdefault(
            (canonicalize_name(name.distribution), Version(name.version), name.build), identity
        )
        ours, theirs = _claims(identity), _claims(first)
        differences = [f"only this one has {claim}" for claim in sorted(ours - theirs)]
        differences += [f"only that one has {claim}" for claim in sorted(theirs - ours)]
        if differences:
            fix = "give all of them the same lines, with markers such as platform_machine for what differs"
            yield error("wheels-disagree", "\n".join([f"differs from {first.name}:", *differences]), fix=fix)


def _claims(identity: Identity) -> set[str]:
    """Spelled alike, so that only a difference in meaning counts."""
    claims = {
        f"Provides-Extra: {canonicalize_name(extra)}" for extra in identity.metadata.values("Provides-Extra")
    }
    for requirement in requirements(identity.metadata):
        requirement.name = canonicalize_name(requirement.name)
        claims.add(f"Requires-Dist: {requirement}")
    for python in identity.metadata.values("Requires-Python"):
        try:
            claims.add(f"Requires-Python: {SpecifierSet(python)}")
        except InvalidSpecifier:
            claims.add(f"Requires-Python: {python}")
    return claims
