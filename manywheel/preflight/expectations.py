"""Known failures of smoke checks, each for all versions or for a range."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


@dataclass(frozen=True)
class Expectation:
    text: str
    glob: str
    distribution: str  # empty for the one under test
    versions: SpecifierSet

    @classmethod
    def parse(cls, text: str) -> Expectation:
        """Raises ValueError."""
        glob, _, condition = (part.strip() for part in text.partition(":"))
        if not glob:
            raise ValueError(text)
        if not condition[:1].isalpha():
            return cls(text, glob, "", SpecifierSet(condition))
        requirement = Requirement(condition)
        if requirement.url or requirement.marker or requirement.extras:
            raise ValueError(text)
        return cls(text, glob, canonicalize_name(requirement.name), requirement.specifier)

    def applies(self, project: str, installed: Mapping[str, str]) -> bool:
        """A nightly or a candidate counts as the release that it leads to, too."""
        try:
            version = Version(installed.get(self.distribution or project, ""))
        except InvalidVersion:
            return False
        return any(self.versions.contains(v, prereleases=True) for v in (str(version), version.base_version))

    def covers(self, check_name: str) -> bool:
        return check_name == self.glob or fnmatchcase(check_name, self.glob)
