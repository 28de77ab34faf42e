"""Read a source distribution in one pass, and check that installers can unpack it and start its build."""

from __future__ import annotations

import gzip
import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from manywheel import limits
from manywheel.check.rules.metadata import encoding_faults, invalid_requirements, is_same_version
from manywheel.errors import InputError
from manywheel.findings import Finding, error, note, warning
from manywheel.wheel.filename import SDIST_SUFFIX
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import parse_requirement
from manywheel.wheel.zip.directory import parent_folders
from manywheel.wheel.zip.reader import open_input

_READ_WHOLE = ("PKG-INFO", "pyproject.toml")
_REBUILD = "build it again with `python -m build --sdist`"
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Sdist:
    """A source distribution: its members, and the two files that describe it."""

    path: Path
    size: int
    top: str  # the one folder that holds everything
    members: Mapping[str, tarfile.TarInfo]  # by normalised name
    pkg_info: bytes
    metadata: Headers
    pyproject: bytes | None

    def has(self, name: str) -> bool:
        """Tell whether there is a member at this path below the top folder."""
        return posixpath.normpath(f"{self.top}/{name}") in self.members


class _BoundedGzip(gzip.GzipFile):
    """Refuses the huge reads that a tar header can ask tarfile for."""

    def read(self, size: int | None = -1) -> bytes:
        limits.enforce("metadata-size", size or 0)
        return super().read(size)


def read_sdist(path: Path) -> Sdist:
    """Read an sdist without unpacking it. Raise InputError if it is damaged, or is no sdist."""
    with open(open_input(path), "rb") as file:
        size = file.seek(0, 2)
        file.seek(0)
        try:
            with _BoundedGzip(fileobj=file) as plain:
                members, texts = _read_members(plain, size)
                while plain.read1(_CHUNK):  # the CRC is at the very end
                    _enforce_size(plain.tell(), size)
        except (
            tarfile.TarError,
            gzip.BadGzipFile,
            EOFError,
            zlib.error,
            ValueError,
            OverflowError,
            RecursionError,
        ) as problem:
            raise InputError.of(
                "bad-archive", f"is not a whole .tar.gz file: {problem}", fix=_REBUILD
            ) from None
    tops = sorted({name.partition("/")[0] for name in members if not _leaves_the_folder(name)} - {"."})
    if len(tops) != 1 or f"{tops[0]}/PKG-INFO" not in texts:
        cause = "is not an sdist, which has one folder at its top, and a PKG-INFO file in that"
        raise InputError.of("bad-sdist", cause, fix=_REBUILD)
    pkg_info, pyproject = texts[f"{tops[0]}/PKG-INFO"], texts.get(f"{tops[0]}/pyproject.toml")
    return Sdist(path, size, tops[0], members, pkg_info, Headers.parse(pkg_info), pyproject)


def sdist_findings(sdist: Sdist) -> Iterator[Finding]:
    """Report what would keep pip or uv from unpacking the sdist and calling its build backend."""
    yield from encoding_faults(sdist.pkg_info, f"{sdist.top}/PKG-INFO", can_be_repaired=False)
    yield from invalid_requirements(sdist.metadata, "correct it in the project")
    project, version = sdist.metadata.first("Name"), sdist.metadata.first("Version")
    named, _, numbered = sdist.path.name.removesuffix(SDIST_SUFFIX).rpartition("-")
    if canonicalize_name(named) != canonicalize_name(project) or not is_same_version(numbered, version):
        cause = f"PKG-INFO says {project or 'no name'} {version or 'and no version'}, unlike the file name, "
        yield error(
            "metadata-mismatch", f"{cause}so installers pass it over", fix=f"{_REBUILD}, and keep its name"
        )
    yield from _build_can_start(sdist)
    for name, member in sdist.members.items():
        if cause := _why_not_unpacked(sdist, name, member):
            yield error(
                "bad-member-name", cause, file=name, fix="leave it out, or ship a plain file in its place"
            )
        elif name.endswith((".pyc", ".o")) or (".cpython-" in name and name.endswith(".so")):
            cause = "was compiled on the builder, and may end up in the wheels that users build"
            yield note("stray-files", cause, file=name, fix="build the sdist from a clean checkout")


def _read_members(plain: gzip.GzipFile, size: int) -> tuple[dict[str, tarfile.TarInfo], dict[str, bytes]]:
    members, names_size = {}, 0
    texts: dict[str, bytes] = {}
    with tarfile.open(fileobj=plain, mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            names_size += len(member.name) + len(member.linkname) + sum(map(len, member.pax_headers.values()))
            limits.enforce("members", count, at_least=True)
            limits.enforce("directory-size", names_size, at_least=True)
            _enforce_size(member.offset_data + member.size, size)
            name = posixpath.normpath(member.name)
            members[name] = member
            is_wanted = (
                name.partition("/")[2] in _READ_WHOLE and member.isfile() and len(texts) < len(_READ_WHOLE)
            )
            if is_wanted and (content := archive.extractfile(member)):
                limits.enforce("metadata-size", member.size, name)
                texts[name] = content.read()
    return members, texts


def _enforce_size(unpacked_size: int, size: int) -> None:
    limits.enforce("unpacked-size", unpacked_size, at_least=True)
    if unpacked_size > limits.RATIO_APPLIES_ABOVE:
        limits.enforce("expansion-ratio", unpacked_size // size, at_least=True)


def _build_can_start(sdist: Sdist) -> Iterator[Finding]:
    import tomli

    if sdist.pyproject is None:
        if not (sdist.has("setup.py") or sdist.has("pyproject.toml")):  # a link is not followed
            cause = "has neither pyproject.toml nor setup.py, so no installer can build it"
            yield error("bad-sdist", cause, fix="include those files, as with MANIFEST.in")
        return
    file = f"{sdist.top}/pyproject.toml"
    try:
        settings = tomli.loads(sdist.pyproject.decode())
    except (ValueError, RecursionError) as problem:
        yield error(
            "bad-sdist", f"cannot be parsed, so installers stop: {problem}", file=file, fix="correct it"
        )
        return
    project, system = settings.get("project"), settings.get("build-system", {"requires": []})
    requires = system.get("requires") if isinstance(system, dict) else None
    if not (
        isinstance(requires, list) and all(isinstance(r, str) and parse_requirement(r) for r in requires)
    ):
        cause = (
            "has a [build-system] whose `requires` is not a list of valid requirements, so installers stop"
        )
        yield error("bad-sdist", cause, file=file, fix="correct it")
    elif isinstance(folders := system.get("backend-path"), list) and folders:
        present = {*sdist.members, *parent_folders(sdist.members)}
        if present.isdisjoint(posixpath.normpath(f"{sdist.top}/{folder}") for folder in folders):
            cause = "has a backend-path that is not in the sdist, so installers cannot load the backend"
            yield error("bad-sdist", cause, file=file, fix="include that folder, as with MANIFEST.in")
    if isinstance(project, dict):
        yield from _project_table_fits(sdist, project, file)


def _project_table_fits(sdist: Sdist, project: Mapping[str, object], file: str) -> Iterator[Finding]:
    version, published = project.get("version"), sdist.metadata.first("Version")
    # A local label is often added while building, and pip takes 1.0+cpu for 1.0.
    if isinstance(version, str) and not is_same_version(*(v.partition("+")[0] for v in (version, published))):
        cause = f"has the version {version}, but PKG-INFO has {published}, so pip discards what it builds"
        # setuptools can add a suffix of its own, from `tag_build` in setup.cfg.
        if not (sdist.has("setup.cfg") and published.startswith(version)):
            yield error("metadata-mismatch", cause, file=file, fix=_REBUILD)
    for key in ("readme", "license"):
        value = project.get(key)
        named = value.get("file") if isinstance(value, dict) else value if key == "readme" else None
        if isinstance(named, str) and not sdist.has(named):
            cause = f"names {named} as its {key}, but that file is not in the sdist, so most backends fail"
            yield warning("bad-sdist", cause, file=file, fix="include that file, as with MANIFEST.in")


def _why_not_unpacked(sdist: Sdist, name: str, member: tarfile.TarInfo) -> str:
    if _leaves_the_folder(name):
        return "would be unpacked outside its folder, which installers refuse"
    if member.isdev():
        return "is a device or a pipe, which pip refuses to unpack"
    if member.issym() or member.islnk():
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name) * member.issym(), member.linkname))
        if not f"{target}/".startswith(f"{sdist.top}/"):
            return f"is a link to {member.linkname}, outside the sdist, which pip refuses to unpack"
    return ""


def _leaves_the_folder(name: str) -> bool:
    return f"{name}/".startswith(("/", "../"))
