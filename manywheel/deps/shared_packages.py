"""Install a package that is the same for every Python once, and hard-link it into later environments.

NVIDIA's libraries are gigabytes of such packages. pip is shown only their .dist-info folders, and is told to
upgrade whatever it can. So it still chooses the versions that it would choose for an empty environment, but
downloads and unpacks none that is already here. Whatever it turns out not to need is taken away again.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from manywheel.catalog.variants import TORCH
from manywheel.deps.installed import Distribution, installed_distributions
from manywheel.environments.venv import Venv, site_packages
from manywheel.versions import applies
from manywheel.wheel.metadata import Headers

_SITE = "lib/python/site-packages"  # as deep as a real one, because a RECORD can name ../../libsycl.so
_STATE = "state.json"


class SharedPackages:
    """A folder of unpacked packages. Files are copied if an environment is on another mount."""

    def __init__(self, folder: Path, sources: object) -> None:
        """`sources` stands for where packages come from. Only installs with equal sources share any."""
        self._folder = folder / hashlib.sha256(ascii(sources).encode()).hexdigest()[:12]

    @contextlib.contextmanager
    def installing(self, venv: Venv, requirements: Sequence[Requirement]) -> Iterator[list[str]]:
        """Surround one `pip install` of these requirements. Yield the flags that it must be given."""
        site = site_packages(venv.base, venv.folder)
        before = installed_distributions([str(site)])
        offered = {name: kept for name, kept in self._usable(venv).items() if name not in before}
        for kept in offered.values():
            shutil.copytree(kept.dist_info, site / kept.dist_info.name)
        needed: set[str] = set()
        try:
            # Later on, that would also upgrade what an earlier install has chosen. torch is always pinned.
            is_first = before.keys() <= {"pip", TORCH}
            yield ["--upgrade", "--upgrade-strategy=eager"] if offered and is_first else []
            installed = installed_distributions([str(site)])
            needed = _required_by(requirements, installed, venv)
            for new in (installed[name] for name in needed - before.keys()):
                if _is_shareable(new, venv.folder):
                    self._keep(new)
        finally:
            for name, kept in offered.items():
                if name in needed and (site / kept.dist_info.name).exists():
                    _link_files(kept, site)
                else:
                    shutil.rmtree(site / kept.dist_info.name, ignore_errors=True)

    def _usable(self, venv: Venv) -> dict[str, Distribution]:
        """Return the kept packages that this Python could install. Delete any that a test has changed."""
        usable = {}
        for entry in sorted(self._folder.glob("[!.]*")):
            kept = next(iter(installed_distributions([str(entry / _SITE)]).values()), None)
            state = entry / _STATE
            if not (kept and state.exists() and state.read_text("ascii") == _state_of(kept)):
                shutil.rmtree(entry, ignore_errors=True)
            elif {*_platforms(kept)} & {*venv.base.platforms} and _admits(kept, venv.base.full_version):
                usable[kept.name] = kept
        return usable

    def _keep(self, distribution: Distribution) -> None:
        """Add a package in one step, since another command may be reading this folder."""
        entry = self._folder / distribution.dist_info.stem
        if entry.exists():
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._folder) as folder:
            draft = Path(folder, "entry")
            _link_files(distribution, draft / _SITE)
            state = _state_of(Distribution(draft / _SITE / distribution.dist_info.name))
            (draft / _STATE).write_text(state, "ascii")
            with contextlib.suppress(OSError):  # that command was quicker
                draft.rename(entry)


def _required_by(
    requirements: Iterable[Requirement], installed: Mapping[str, Distribution], venv: Venv
) -> set[str]:
    """Return the names of the installed distributions that these requirements need, directly or not."""
    seen: set[tuple[str, str]] = set()
    waiting = [(requirement, "") for requirement in requirements]
    while waiting:
        requirement, extra = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name in installed and applies(requirement, venv.base.machine, venv.base.full_version, [extra]):
            for own_extra in {"", *requirement.extras} - {e for n, e in seen if n == name}:
                seen.add((name, own_extra))
                waiting += [(each, own_extra) for each in _requirements_of(installed[name])]
    return {name for name, _ in seen}


def _requirements_of(distribution: Distribution) -> Iterator[Requirement]:
    for text in Headers.parse(distribution.read("METADATA")).values("Requires-Dist"):
        with contextlib.suppress(InvalidRequirement):
            yield Requirement(text)


def _is_shareable(distribution: Distribution, prefix: Path) -> bool:
    """Tell whether a package came from an index, holds binaries for any Python, and has no script for one."""
    platforms = _platforms(distribution)
    if not platforms or "any" in platforms or distribution.read("direct_url.json"):
        return False
    paths = [Path(path) for path in _files(distribution).values()]
    return all(path.is_relative_to(prefix / "lib") and path.is_file() for path in paths)


def _platforms(distribution: Distribution) -> list[str]:
    """Return the platforms on which a package was tagged for every Python 3."""
    tags = Headers.parse(distribution.read("WHEEL")).values("Tag")
    return [name for tag in tags if "py3-none-" in tag for name in tag.rpartition("-")[2].split(".")]


def _admits(distribution: Distribution, python: str) -> bool:
    with contextlib.suppress(InvalidSpecifier):
        return SpecifierSet(distribution.metadata.first("Requires-Python")).contains(python)
    return False


def _files(distribution: Distribution) -> dict[str, str]:
    return {name: path for name, path in distribution.files.items() if "__pycache__/" not in name}


def _state_of(distribution: Distribution) -> str:
    """Describe a package's files. Writing through any hard link to one changes this."""
    found = [os.stat(path) for path in _files(distribution).values() if os.path.exists(path)]
    return json.dumps([(each.st_size, each.st_mtime_ns, each.st_mode) for each in found])


def _link_files(distribution: Distribution, site: Path) -> None:
    for name, path in _files(distribution).items():
        link = Path(os.path.normpath(site / name))
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(path, link)
            except OSError:  # another file system, or one without hard links
                shutil.copy2(path, link)
