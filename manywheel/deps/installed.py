"""Read the distributions that are installed on this machine, and find which one owns a library."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import posixpath
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel import process
from manywheel.deps.names import is_library_file
from manywheel.errors import FaultError, InputError
from manywheel.wheel.metadata import Headers, parse_record

_SITE_TO_PREFIX_LIB = "../.."
_LEVELS_BELOW_SITE = 6


class Distribution:
    """One installed distribution, read from its .dist-info folder.

    `metadata`, `version` and `libraries` raise if the install is damaged. The other members never do, so that
    an unrelated damaged distribution in the environment does no harm.
    """

    def __init__(self, dist_info: Path) -> None:
        name, _, self.version_text = dist_info.stem.partition("-")
        self.name: str = canonicalize_name(name)
        self.site = dist_info.parent
        self.dist_info = dist_info

    def read(self, file_name: str) -> bytes:
        """Return a file of the .dist-info folder, or no bytes if it cannot be read."""
        try:
            return (self.dist_info / file_name).read_bytes()
        except OSError:
            return b""

    @functools.cached_property
    def record(self) -> dict[str, tuple[str, str]]:
        """The hash and size of each file in RECORD. It is empty if RECORD cannot be read."""
        with contextlib.suppress(ValueError):
            return parse_record(self.read("RECORD"))
        return {}

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """The absolute path of each file, by its name in RECORD."""
        return {name: os.path.normpath(os.path.join(self.site, name)) for name in self.record}

    @property
    def is_readable(self) -> bool:
        """Whether `metadata`, `version` and `libraries` can be used without raising."""
        try:
            return bool(self.version and self.read("RECORD").strip())
        except FaultError:
            return False

    @functools.cached_property
    def metadata(self) -> Headers:
        """The parsed METADATA file."""
        if not (content := self.read("METADATA")):
            raise self._damaged("it has no METADATA")
        return Headers.parse(content)

    @functools.cached_property
    def version(self) -> Version:
        """The version that METADATA states."""
        try:
            return Version(self.metadata.first("Version"))
        except ValueError as problem:
            raise self._damaged(str(problem)) from None

    @functools.cached_property
    def libraries(self) -> dict[str, Path]:
        """The shared libraries, keyed by their usual path relative to site-packages, shallowest first."""
        if not self.record and not self.is_readable:
            raise self._damaged("its RECORD is missing or damaged")
        found = {}
        for name in sorted(filter(is_library_file, self.record), key=lambda name: (name.count("/"), name)):
            # Installers spell <prefix>/lib in several ways, and --target puts it inside the target folder.
            in_lib = re.sub(r"^(\.\./)+lib/|^\.\./\.\./(?!\.\./)", "", name)
            place = posixpath.normpath(name if in_lib == name else f"{_SITE_TO_PREFIX_LIB}/{in_lib}")
            paths = (Path(os.path.normpath(self.site / name)), self.site / "lib" / in_lib)
            if path := next(filter(Path.is_file, paths), None):
                found[place] = path
        return found

    def _damaged(self, problem: str) -> FaultError:
        cause = f"the installed {self.name} cannot be read: {problem}"
        return FaultError.of("damaged-provider", cause, file=str(self.dist_info), fix="install it again")


def installed_distributions(sites: Iterable[str]) -> dict[str, Distribution]:
    """Find the distributions in these folders, by name. As on sys.path, an earlier folder wins."""
    found: dict[str, Distribution] = {}
    for site in dict.fromkeys(sites):
        for distribution in map(Distribution, sorted(Path(site).glob("*.dist-info"))):
            found.setdefault(distribution.name, distribution)
    return found


def distributions_of(python: str | None, variables: Mapping[str, str]) -> dict[str, Distribution]:
    """Return an interpreter's installed distributions, by name. See `site_folders` for `python=None`."""
    return installed_distributions(site_folders(python, variables.get("VIRTUAL_ENV")))


def site_folders(python: str | None, active_environment: str | None = None) -> list[str]:
    """List the folders where an interpreter finds distributions.

    If `python` is None, they are those of the active virtual environment, followed by manywheel's own.
    """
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
    """Return the site-packages folder of the distribution that installed a library, or None if none did."""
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
