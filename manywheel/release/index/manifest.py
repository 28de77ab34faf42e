"""Locate a project's files in an index, and read and write `manifest.json`, which records them.

The files of one channel and variant are in `[nightly/|test/]VARIANT/PROJECT/`, with one manifest. Every page
of the index is generated from the manifests. docs/index-format.md describes the format.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog import lanes
from manywheel.deps.policy import PlatformTag
from manywheel.errors import InputError
from manywheel.release.index.documents import (
    dump_document,
    parse_time,
    parsing_document,
    string_list,
    typed,
)
from manywheel.wheel.filename import SDIST_SUFFIX, WheelName

RELEASE, TEST, NIGHTLY = CHANNELS = ("release", "test", "nightly")
UNLABELLED_VARIANT = "cpu"
HTML_PAGE, JSON_PAGE, MANIFEST = "index.html", "index.json", "manifest.json"
METADATA_SUFFIX = ".metadata"

version_of = functools.cache(Version)  # thousands of files share a few versions
_requirement = functools.cache(Requirement)

NEWEST_MANIFEST_FORMAT = 2
_CANDIDATE_FOLDER = "build-"
_COMMIT_OR_DATE = re.compile(
    r"(g|git)?[0-9a-f]{7,40}|git|dirty"
)  # setuptools-scm's d20261230 is hexadecimal too
_WHEEL_NAME = r"[\w.]+-[\w.!+]+(?:-[\w.]+){3,4}\.whl"
_FILE_PATH = re.compile(
    rf"(?:{_CANDIDATE_FOLDER}(\d[\w.]*)/)?({_WHEEL_NAME}|\w[\w.-]*-\d[\w.!+]*\.tar\.gz)", re.ASCII
)


class Place(NamedTuple):
    """One project's folder in one channel and variant of the index."""

    channel: str
    variant: str
    project: str

    @property
    def root(self) -> str:
        """The path of the variant's folder, which installers take as their index URL."""
        return f"{channel_folder(self.channel)}{self.variant}/"

    @property
    def folder(self) -> str:
        """The path of the project's folder."""
        return f"{self.root}{self.project}/"

    @property
    def for_every_torch(self) -> Place | None:
        """The folder, such as cu130.torch, whose page lists this variant's wheels beside its siblings'.

        It is None for a variant that names no torch version.
        """
        found = re.fullmatch(r"(.+\.torch)(\d.*|nightly)", self.variant)
        return self._replace(variant=found[1]) if found else None


class Candidate(NamedTuple):
    """A release candidate: the wheels, of all variants, that share a public version and a build tag."""

    version: Version
    build: str

    @classmethod
    def of(cls, version: str, build: str) -> Candidate:
        """Return the candidate for a wheel's version and build tag, ignoring the local version label."""
        return cls(version_of(version.partition("+")[0]), build)

    @property
    def rank(self) -> tuple[int, str]:
        """The sort key that installers use for build tags: 10 is above 9, and any tag is above none."""
        number = re.match(r"\d+", self.build)
        return (int(number[0]), self.build[number.end() :]) if number else (-1, "")

    def __str__(self) -> str:
        return f"{self.version}-{self.build}" if self.build else str(self.version)


def channel_folder(channel: str) -> str:
    """Return a channel's path prefix, which is empty for the release channel."""
    return "" if channel == RELEASE else f"{channel}/"


def is_variant_folder(name: str) -> bool:
    """Tell whether a name is safe as a variant's folder, and is not taken by a channel or a page."""
    is_taken = name in (TEST, NIGHTLY, HTML_PAGE, JSON_PAGE)
    return bool(re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name)) and not is_taken


def variant_of_label(label: str, channel: str) -> str:
    """Return the variant for a local version label. A nightly's commit hash and date are no part of it."""
    parts = [part for part in label.split(".") if channel != NIGHTLY or not _COMMIT_OR_DATE.fullmatch(part)]
    return ".".join(parts) or UNLABELLED_VARIANT


def require_variant(name: str) -> str:
    """Return `name`, or raise an error if it cannot be a variant's folder."""
    if not is_variant_folder(name):
        raise InputError.of(
            "bad-variant",
            f"{name!r} is not a valid variant name",
            fix="pass --variant with lower-case letters, digits and dots; `test` and `nightly` are reserved",
        )
    return name


def parse_version(text: str) -> Version:
    """Parse a version that the user typed. A leading `v`, as in a git tag, is allowed."""
    try:
        return Version(text)
    except ValueError:
        raise InputError.of("usage", f"{text!r} is not a version such as 2.14.0") from None


class File(NamedTuple):
    """A published wheel or sdist. The field names are the keys in the manifest."""

    name: str
    sha256: str
    size: int
    requires_python: str
    metadata_sha256: str  # empty for an sdist, which has no metadata file
    uploaded: str
    yanked: str | None = None  # the reason, which may be empty; None if it is not yanked
    url: str = ""  # set only if the file is not stored beside the manifest
    build_tag: str = ""  # the build tag of its candidate, set only if its own name has none

    @property
    def path(self) -> str:
        """The path from the project's folder. Candidates' sdists share a name, so each has a folder."""
        return f"{_CANDIDATE_FOLDER}{self.build_tag}/{self.name}" if self.build_tag else self.name

    @property
    def is_sdist(self) -> bool:
        """Whether this is a source distribution."""
        return self.name.endswith(SDIST_SUFFIX)

    @property
    def project(self) -> str:
        """The normalised name of the project."""
        return canonicalize_name(
            self.name.rpartition("-")[0] if self.is_sdist else self.name.partition("-")[0]
        )

    @property
    def wheel_name(self) -> WheelName:
        """The parts of the name, if this is a wheel."""
        return WheelName.parse(self.name)

    @property
    def version(self) -> Version:
        """The version, with its local label."""
        return version_of(self._version_and_build[0])

    @property
    def candidate(self) -> Candidate:
        """The release candidate that the file belongs to."""
        return Candidate.of(*self._version_and_build)

    @property
    def release(self) -> str:
        """The version, label and build tag. Wheels that share these have the same requirements."""
        return _release(*self._version_and_build)

    @property
    def _version_and_build(self) -> tuple[str, str]:
        parts = self.name.split("-")
        if self.is_sdist:
            return parts[-1].removesuffix(SDIST_SUFFIX), self.build_tag
        return parts[1], parts[2] if len(parts) == 6 else self.build_tag


def is_built_elsewhere(file: File) -> bool:
    """Tell whether a file is an sdist, or a wheel that no lane could build, as for Windows, musl or PyPy."""
    if file.is_sdist:
        return True
    name, architectures = file.wheel_name, lanes.load().architectures
    tags = filter(None, map(PlatformTag.parse, name.platforms))
    is_our_linux = any(tag.libc != "musl" and tag.architecture in architectures for tag in tags)
    return not (name.pythons[0].startswith(("cp", "py")) and (is_our_linux or "any" in name.platforms))


def of_the_lanes(files: list[File]) -> list[File]:
    """Return the Linux wheels among some files, or all of them if there is none.

    An sdist or a wheel for Windows must not stand in for those, as the newest or the last of a variant.
    """
    return [file for file in files if not is_built_elsewhere(file)] or files


def stored_file(path: str) -> File | None:
    """Return an entry with only the name and candidate that a path gives, or None if it is no file's."""
    if not (found := _FILE_PATH.fullmatch(path)):
        return None
    file = File(found[2], "", 0, "", "", "", build_tag=found[1] or "")
    try:
        return file if file.release else None
    except ValueError:
        return None


def locate(key: str) -> tuple[Place, File] | None:
    """Split a path from the index's root into a project's folder and a file, or return None."""
    parts = key.split("/")
    channel = parts.pop(0) if parts[0] in (TEST, NIGHTLY) else RELEASE
    file = stored_file("/".join(parts[2:]))
    return (Place(channel, parts[0], parts[1]), file) if file and is_variant_folder(parts[0]) else None


class CandidateBuilds(NamedTuple):
    """The wheels that a candidate must have, across all variants, before it can be promoted."""

    builds: tuple[str, ...] = ()  # every build of the matrix; empty if there was no config
    delivered: tuple[str, ...] = ()  # the builds whose wheels are in this manifest
    files: tuple[str, ...] = ()  # VARIANT/PATH of the files of one `publish` call that are no build's

    def updated(self, newer: CandidateBuilds) -> CandidateBuilds:
        """Merge in what a later `publish` of the same candidate recorded."""
        delivered, files = {*self.delivered, *newer.delivered}, {*self.files, *newer.files}
        return CandidateBuilds(newer.builds or self.builds, tuple(sorted(delivered)), tuple(sorted(files)))


class InstallSources(NamedTuple):
    """The indexes, besides the installer's default, that a wheel's requirements are installed from."""

    indexes: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()  # the wheel's requirements on torch
    torch_index: str = ""

    @classmethod
    def from_json(cls, fields: Any) -> InstallSources:
        """Parse the JSON that a manifest or the summary stores under `needs`."""
        torch = string_list(fields["torch"])
        list(map(_requirement, torch))  # raises ValueError for one that is not valid
        return cls(string_list(fields["indexes"]), torch, typed(fields["torch_index"], str))


@dataclass(frozen=True)
class Manifest:
    """The contents of one `manifest.json`.

    In the file, `expectations` has the key `promises`, and `sources` has the key `needs`.
    """

    place: Place
    files: Mapping[str, File] = field(default_factory=dict)  # by path
    expectations: Mapping[str, CandidateBuilds] = field(default_factory=dict)  # by candidate
    sources: Mapping[str, InstallSources] = field(default_factory=dict)  # by File.release
    pruned: Mapping[str, str] = field(default_factory=dict)  # the SHA-256 of each pruned file, by path

    @classmethod
    def parse(cls, place: Place, content: bytes, where: str) -> Manifest:
        """Parse a manifest. `where` names the file in errors."""
        fix = "restore it from a backup or from its history"
        with parsing_document(content, where, fix, NEWEST_MANIFEST_FORMAT) as document:
            added_later = {"build_tag": ""} if document["format_version"] == 1 else {}
            files = (_file(added_later | fields) for fields in typed(document["files"], list))
            expectations = typed(document["promises"], dict).items()
            return cls(
                place,
                {file.path: file for file in files},
                {
                    key: CandidateBuilds(*(string_list(value[name]) for name in CandidateBuilds._fields))
                    for key, value in expectations
                },
                {
                    key: InstallSources.from_json(value)
                    for key, value in typed(document["needs"], dict).items()
                },
                {_path(path): typed(sha256, str) for path, sha256 in typed(document["pruned"], dict).items()},
            )

    def __bytes__(self) -> bytes:
        # Format 1 is kept while it can hold everything, so that older releases of manywheel still read it.
        is_format_2 = any("/" in path or path.endswith(SDIST_SUFFIX) for path in (*self.files, *self.pruned))
        keys = File._fields if is_format_2 else File._fields[:-1]
        return dump_document(
            {
                "files": [dict(zip(keys, self.files[path], strict=False)) for path in sorted(self.files)],
                "promises": {key: expectation._asdict() for key, expectation in self.expectations.items()},
                "needs": {key: sources._asdict() for key, sources in self.sources.items()},
                "pruned": dict(self.pruned),
            },
            format_version=2 if is_format_2 else 1,
        )

    def sha256_of(self, path: str) -> str | None:
        """Return the hash of the published or pruned file at this path, or None if the path is unused."""
        return self.files[path].sha256 if path in self.files else self.pruned.get(path)

    def listed(self) -> list[File]:
        """Return the files that the pages list, by name. Of several with one name, that is the newest."""
        by_name: dict[str, File] = {}
        for file in self.files.values():
            if file.name not in by_name or file.candidate.rank > by_name[file.name].candidate.rank:
                by_name[file.name] = file
        return [by_name[name] for name in sorted(by_name)]

    def of_version(self, public: Version) -> list[File]:
        """Return the files of a public version, with any label and any build tag."""
        return self._by_version.get(public, [])

    def of_candidate(self, candidate: Candidate) -> list[File]:
        """Return the files of one release candidate."""
        return [file for file in self.of_version(candidate.version) if file.candidate == candidate]

    def siblings_of(self, candidate: Candidate) -> list[File]:
        """Return the published wheels that belong to the same candidate as a new wheel: its siblings.

        In the release channel, a wheel without a build tag counts as part of the candidate that was released.
        """
        if self.place.channel == RELEASE and not candidate.build:
            released = (file.candidate for file in self.of_version(candidate.version))
            candidate = max(released, key=lambda other: other.rank, default=candidate)
        return self.of_candidate(candidate)

    def inherited_yank(self, file: File) -> str | None:
        """Return the yank reason of a new file's siblings, or None if they are not yanked.

        The new file is yanked too, so that a late build does not bring back a withdrawn version.
        """
        reasons = (other.yanked for other in self.siblings_of(file.candidate))
        return next((reason for reason in reasons if reason is not None), None)

    def newest(self) -> list[File]:
        """Return the wheels of the highest version that is not yanked.

        Wheels of that version with no label are included, because other platforms' wheels often have none.
        """
        offered = [file for file in self.files.values() if file.yanked is None and not file.is_sdist]
        highest = max({file.version for file in of_the_lanes(offered)}, default=None)
        versions = (highest, version_of(highest.public)) if highest else ()
        return [file for file in offered if file.version in versions]

    @functools.cached_property
    def _by_version(self) -> dict[Version, list[File]]:
        grouped: dict[Version, list[File]] = {}
        for file in self.files.values():
            grouped.setdefault(file.candidate.version, []).append(file)
        return grouped


@functools.cache
def _release(version: str, build: str) -> str:
    return f"{version_of(version)}-{build}" if build else str(version_of(version))


def _file(fields: Any) -> File:
    file = File(*(fields[name] for name in File._fields))
    for text in (
        file.name,
        file.sha256,
        file.requires_python,
        file.metadata_sha256,
        file.url,
        file.build_tag,
    ):
        typed(text, str)
    typed("" if file.yanked is None else file.yanked, str)
    typed(file.size, int)
    parse_time(typed(file.uploaded, str))
    _path(file.path)
    return file


def _path(path: str) -> str:
    """Return `path` if a wheel or an sdist can be there. It is used to reach files, so nothing else is."""
    if not stored_file(path):
        raise ValueError(f"{path!r} is not the name of a wheel or an sdist")
    return path
