"""Prepare a release's files for PyPI, and find out beforehand whether PyPI will take them.

The upload itself is a job of its own, in which no code of the repository runs.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.check.job import check_wheels
from manywheel.config import Config
from manywheel.errors import FaultError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.http import Client
from manywheel.matrix import Matrix
from manywheel.matrix.outlets import pypi_names
from manywheel.options.check import CheckOptions
from manywheel.release import simple_index
from manywheel.release.index.checks import errors_about
from manywheel.release.index.intake import variant_of
from manywheel.release.index.manifest import RELEASE, is_built_elsewhere, stored_file
from manywheel.release.simple_index import FileLink, ProjectPage, read_project
from manywheel.repair.relabel import relabel
from manywheel.text import first_few, parse_size, size_text
from manywheel.wheel.filename import WheelName, name_in_files
from manywheel.wheel.metadata import file_sha256

_OPEN_FOR = timedelta(days=14)
_USUAL_PROJECT_LIMIT = 10 << 30
# check's other errors have stopped the wheel's own build.
_REFUSALS = ("pypi-refuses", "over-budget", "wheels-disagree", "metadata-mismatch")


class PypiRelease(NamedTuple):
    """One version of one project, as PyPI has it now."""

    name: str
    version: str
    page: ProjectPage

    @classmethod
    def read(cls, config: Config, names: Iterable[str], version: str) -> list[PypiRelease]:
        """Ask PyPI, or the server in its place, about a version of each of these projects."""
        index = config.publishing.pypi_index or simple_index.pypi_address()
        with contextlib.closing(Client()) as client:
            return [cls(name, version, read_project(client, index, name)) for name in dict.fromkeys(names)]

    @property
    def files(self) -> list[FileLink]:
        """The files that this version has."""
        return [link for link in self.page.links if link.version == Version(self.version)]

    @property
    def closed(self) -> Finding | None:
        """A warning if this release is too old to take more files."""
        first = min(filter(None, (link.uploaded for link in self.files)), default=None)
        if not first or datetime.now(timezone.utc) - first < _OPEN_FOR:
            return None
        cause = (
            f"nothing goes to PyPI as {self.name}: {self.version} was released there on {first:%Y-%m-%d}, "
            f"and PyPI takes no new files for a release that is over {_OPEN_FOR.days} days old"
        )
        return warning("pypi-closed", cause, fix="to get these wheels onto PyPI, make a new release")


def login_address(config: Config) -> str:
    """Return where to try out trusted publishing, or an empty string if another server is in PyPI's place."""
    return "" if config.publishing.pypi_url else urljoin(simple_index.pypi_address(), "/_/oidc")


def readiness(config: Config, releases: Sequence[PypiRelease], *, is_new: bool) -> Iterator[Finding]:
    """Report what PyPI will refuse, before anything is built. With `is_new`, the version must be unused."""
    for release in releases:
        if release.page.status in ("archived", "quarantined"):
            cause = f"{release.name} is {release.page.status} on PyPI, so it takes no uploads"
            yield error("pypi-refuses", cause, fix="change that in the project's settings on PyPI")
        elif is_new and release.files:
            yield _spent(release)
        elif release.closed:
            yield release.closed
    new = [release.name for release in releases if not release.page.status]
    if new[1:] and not config.publishing.pypi_url:
        cause = f"{first_few(new)} are not on PyPI yet, and trusted publishing can create only one at a time"
        fix = "upload a first version of the others by hand, and make the workflow their trusted publisher"
        yield error("pypi-refuses", cause, fix=fix)
    elif new:
        yield note("pypi-new-project", f"this will be the first release of {first_few(new)} on PyPI")


def unreleased(config: Config, version: str) -> Iterator[Finding]:
    """Refuse to add builds to a version that PyPI lacks, since they would be all that it ever gets."""
    if not any(release.files for release in PypiRelease.read(config, pypi_names(config).values(), version)):
        cause = f"{version} is not on PyPI yet, so these builds alone would become that release"
        fix = 'finish the release first: use "Re-run failed jobs" on its tag\'s run, or move the tag'
        yield error("partial-release", cause, fix=fix)


def name_on_pypi(config: Config, matrix: Matrix, file_name: str) -> str:
    """Return the project that a file of the release goes to, or an empty string if it stays off PyPI."""
    names, project, file = pypi_names(config), canonicalize_name(config.project), stored_file(file_name)
    assert file
    if is_built_elsewhere(file) and not file.version.local:
        return project if project in names.values() else ""
    if not is_built_elsewhere(file) and file.wheel_name.platforms[0].startswith("linux_"):
        return ""
    return names.get(variant_of(file, RELEASE, matrix), "")


def prepare(
    config: Config, matrix: Matrix, files: Sequence[Path], version: str, folder: Path, *, adds: bool
) -> list[Finding]:
    """Fill `folder` with what is left to upload: copies with no label or build tag, under PyPI's names.

    Raise one error with every reason for which PyPI would refuse them, and otherwise return the warnings.
    `adds` says that the files join a release that was made earlier.
    """
    by_name: dict[str, list[Path]] = {}
    for path in files:
        by_name.setdefault(name_on_pypi(config, matrix, path.name), []).append(path)
    labelled = [path.name for path in by_name.pop("", ()) if _is_labelled_and_foreign(path.name)]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    cause = f"PyPI does not get {first_few(labelled)}, whose label is no variant of `publish.pypi`"
    findings = [note("pypi-left-out", cause, fix="build it without a label")] if labelled else []
    for name in () if adds else sorted({*pypi_names(config).values()} - by_name.keys()):
        findings.append(error("wheel-missing", f"the release has no file that PyPI accepts as {name}"))
    for release in PypiRelease.read(config, by_name, version):
        if release.closed:
            findings.append(release.closed)
            continue
        copies = [_copy(path, release, folder) for path in by_name[release.name]]
        for twice in {copy.name for copy in copies if copies.count(copy) > 1}:
            findings.append(
                error("name-taken", "two files of the release would have this name on PyPI", file=twice)
            )
        findings += _refusals(config, release, list(dict.fromkeys(copies)), adds)
    if has_errors(findings):
        raise FaultError(*findings)
    return findings


def _is_labelled_and_foreign(file_name: str) -> bool:
    file = stored_file(file_name)
    return bool(file and file.version.local and is_built_elsewhere(file))


def _copy(path: Path, release: PypiRelease, folder: Path) -> Path:
    name = WheelName.parse(path.name) if path.suffix == ".whl" else None
    if name and (name.distribution, name.version, name.build) != (
        name_in_files(release.name),
        release.version,
        "",
    ):
        return relabel(path, folder, release.version, build_tag="", project=release.name)
    return Path(shutil.copy(path, folder))


def _refusals(config: Config, release: PypiRelease, copies: Sequence[Path], adds: bool) -> Iterator[Finding]:
    """Check one project's files, and delete those that an earlier attempt has uploaded already."""
    limit, ignored = _limit(config.publishing.pypi_file_limit, release.name), config.check.get("ignore")
    options = CheckOptions(
        pypi=True, max_size=limit or None, ignore=ignored if isinstance(ignored, tuple) else ()
    )
    for report in check_wheels(copies, options):
        is_unread = report.weight is None
        for finding in errors_about(report.input.name, report.findings):
            if is_unread or finding.code in _REFUSALS:
                yield _with_config_fix(finding)
    there = {link.name: link.sha256 for link in release.files}
    if there and not adds and there.keys().isdisjoint(copy.name for copy in copies):
        yield _spent(release)
    for copy in (copy for copy in copies if copy.name in there):
        if there[copy.name] not in ("", file_sha256(copy).hex()):
            cause = "PyPI has a different file with this name, and never replaces one"
            yield error("name-taken", cause, file=copy.name, fix="release under a new version")
        copy.unlink()
    yield from _over_project_limit(
        config, release, sum(copy.stat().st_size for copy in copies if copy.exists())
    )


def _with_config_fix(finding: Finding) -> Finding:
    """Name the config's key where check's advice names its flag."""
    fix = finding.fix.replace("pass that as --max-size", "set `publish.pypi_file_limit` to that")
    return error(finding.code, finding.cause, file=finding.file, fix=fix)


def _over_project_limit(config: Config, release: PypiRelease, added: int) -> Iterator[Finding]:
    granted = parse_size(_limit(config.publishing.pypi_project_limit, release.name))
    used, limit = sum(link.size for link in release.page.links), granted or _USUAL_PROJECT_LIMIT
    if added and used + added > limit:
        # A project that is over the usual limit has been granted more, but PyPI does not say how much.
        report = warning if used > limit and not granted else error
        cause = (
            f"{release.name} would take {size_text(used + added)} on PyPI, which allows {size_text(limit)}"
        )
        fix = "ask PyPI for a higher limit, and set `publish.pypi_project_limit` to it"
        yield report("pypi-refuses", cause, fix=fix)


def _limit(setting: str | Mapping[str, str], name: str) -> str:
    if isinstance(setting, str):
        return setting
    return next((size for key, size in setting.items() if canonicalize_name(key) == name), "")


def _spent(release: PypiRelease) -> Finding:
    cause = f"PyPI already has {release.name} {release.version}: {first_few(f.name for f in release.files)}"
    fix = 'choose a new version; to finish a release that failed half-way, use "Re-run failed jobs"'
    return error("version-spent", cause, fix=fix)
