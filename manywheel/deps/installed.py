"""The distributions that are installed on this machine, as sources of libraries."""

from __future__ import annotations

import functools
import json
import os
import posixpath
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from manywheel import process
from manywheel.errors import FaultError, InputError
from manywheel.wheel.metadata import Headers, parse_record

_LIBRARY = re.compile(r".*\.so(\.\d+)*")
_SITE_TO_PREFIX_LIB = "../.."
_LEVELS_BELOW_SITE = 6


class Distribution:
    def __init__(self, dist_info: Path) -> None:
        self.name = canonicalize_name(dist_info.name.partition("-")[0])
        self.site = dist_info.parent
        self.dist_info = dist_info

    @functools.cached_property
    def metadata(self) -> Headers:
        try:
            return Headers.parse((self.dist_info / "METADATA").read_bytes())
        except OSError as problem:
            raise self._damaged(problem) from None

    @functools.cached_property
    def version(self) -> Version:
        try:
            return Version(self.metadata.first("Version"))
        except InvalidVersion as problem:
            raise self._damaged(problem) from None

    @functools.cached_property
    def libraries(self) -> dict[str, Path]:
        """By their usual place relative to site-packages, nearest the top first."""
        try:
            names = parse_record((self.dist_info / "RECORD").read_bytes())
        except (OSError, ValueError) as problem:
            raise self._damaged(problem) from None
        found = {}
        for name in sorted(filter(_LIBRARY.fullmatch, names), key=lambda name: (name.count("/"), name)):
            # Installers spell <prefix>/lib in several ways, and --target puts it inside the folder.
            in_lib = re.sub(r"^(\.\./)+lib/|^\.\./\.\./(?!\.\./)", "", name)
            place = posixpath.normpath(name if in_lib == name else f"{_SITE_TO_PREFIX_LIB}/{in_lib}")
            paths = (Path(os.path.normpath(self.site / name)), self.site / "lib" / in_lib)
            if path := next(filter(Path.is_file, paths), None):
                found[place] = path
        return found

    def _damaged(self, problem: Exception) -> FaultError:
        cause = f"the installed {self.name} cannot be read: {problem}"
        return FaultError.of("damaged-provider", cause, file=str(self.dist_info), fix="install it again")


def installed_distributions(sites: Iterable[str]) -> dict[str, Distribution]:
    """By name. An earlier folder hides a later one, as on sys.path."""
    found: dict[str, Distribution] = {}
    for site in dict.fromkeys(sites):
        for distribution in map(Distribution, sorted(Path(site).glob("*.dist-info"))):
            found.setdefault(distribution.name, distribution)
    return found


def site_folders(python: str | None, active_environment: str | None = None) -> list[str]:
    """Where that interpreter finds distributions; with none named, the active environment and ours."""
    if python is None:
        active = (
            sorted(Path(active_environment).glob("lib/python*/site-packages")) if active_environment else []
        )
        return [*map(str, active), *(f for f in sys.path if os.path.isabs(f) and f != os.getcwd())]
    try:
        output = process.run([python, "-c", "import json, sys; print(); print(json.dumps(sys.path))"])
        return [folder for folder in json.loads(output.splitlines()[-1]) if os.path.isabs(folder)]
    except (FaultError, ValueError, IndexError) as problem:
        raise InputError.of("usage", f"--python {python} is not a working Python: {problem}") from None


def site_holding(library: str) -> str | None:
    """The site-packages that a library on this machine was installed into, if it was."""
    path = Path(os.path.abspath(library))
    candidates = [
        *list(path.parents)[:_LEVELS_BELOW_SITE],
        *sorted(path.parent.glob("python3*/site-packages")),
    ]
    for site in candidates:
        if any(path in distribution.libraries.values() for distribution in _likely_owners(site, path)):
            return str(site)
    return None


def _likely_owners(site: Path, library: Path) -> Iterable[Distribution]:
    wanted = os.fsencode(library.name)
    records = sorted(site.glob("*.dist-info/RECORD"))
    return (Distribution(record.parent) for record in records if wanted in record.read_bytes())
