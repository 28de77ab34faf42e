"""What the caller may ask of a preflight. Each field is the flag of the same name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from manywheel.catalog import runtimes
from manywheel.catalog.runtimes import Catalog
from manywheel.errors import InputError
from manywheel.findings import Finding, error, warning
from manywheel.text import masked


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


BUILT_IN_SMOKE = {"torch": os.path.join(os.path.dirname(__file__), "smoke_torch.py")}


@dataclass(frozen=True)
class PreflightOptions:
    python: str | None = None
    imports: tuple[str, ...] = ()
    skip_import: tuple[str, ...] = ()
    timeout: float = 120
    allow: tuple[str, ...] = ()
    split_sites: bool = False
    sysroot: str | None = None
    catalog: Catalog = field(default_factory=runtimes.load, repr=False)

    installed: bool = False
    from_index: str | None = None
    installer: str = "pip"
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    pre: bool = False
    keep_variant_indexes: bool = False  # also beside `from_index`, or an index in the installer's settings

    smoke: tuple[str, ...] = ()
    smoke_timeout: float = 1800
    pass_env: tuple[str, ...] = ()
    expect_fail: tuple[str, ...] = ()
    require_device: bool = False

    def __post_init__(self) -> None:
        if mistakes := [error("usage", masked(cause)) for cause in self._mistakes()]:
            raise InputError(*mistakes)

    def unused(self) -> Iterator[Finding]:
        """Not mistakes, since a config may hold them for the runs that pass --smoke."""
        for flag, values in (("--expect-fail", self.expect_fail), ("--pass-env", self.pass_env)):
            if values and not self.smoke:
                yield warning("option-unused", f"{flag} has no effect without --smoke")

    def _mistakes(self) -> Iterator[str]:
        for flag, seconds in (("--timeout", self.timeout), ("--smoke-timeout", self.smoke_timeout)):
            if not 0 < seconds < float("inf"):
                yield f"{flag} must be a number of seconds above 0, not {seconds}"
        if self.installer not in ("pip", "uv"):
            yield f"--installer must be pip or uv, not {self.installer}"
        for module in self.imports:
            if not all(part.isidentifier() for part in module.split(".")):
                yield f"--import {module} is not the name of a module"
        if self.installed and self.from_index:
            yield "--installed installs nothing, so it cannot go with --from-index"
        if self.sysroot and not os.path.isdir(self.sysroot):
            yield f"--sysroot {self.sysroot} is not a folder"
        yield from self._smoke_mistakes()

    def _smoke_mistakes(self) -> Iterator[str]:
        for script in self.smoke:
            if script not in BUILT_IN_SMOKE and not os.path.isfile(script):
                yield f"--smoke {script} is neither a file nor one of: {', '.join(BUILT_IN_SMOKE)}"
        for name in self.pass_env:
            if "=" in name:
                yield f"--pass-env takes a name such as {name.partition('=')[0]}, and no value"
        for text in self.expect_fail:
            try:
                Expectation.parse(text)
            except ValueError:
                yield f"--expect-fail {text} is not of the form NAME_GLOB or 'NAME_GLOB:torch>=2.13,<2.15'"
