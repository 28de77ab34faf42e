"""Find the exact version that a requirement resolves to today, on a PEP 503 or PEP 691 package index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from email.parser import BytesHeaderParser
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from manywheel.errors import FaultError
from manywheel.http import Client
from manywheel.matrix import Build
from manywheel.text import without_credentials
from manywheel.wheel.filename import tags_fit_python

_JSON = "application/vnd.pypi.simple.v1+json"


class FileLink(NamedTuple):
    """A link on a project's page. `has_metadata` is true if its METADATA can be fetched separately."""

    url: str
    is_yanked: bool
    has_metadata: bool


class IndexFile(NamedTuple):
    """A wheel or sdist that an index lists."""

    version: Version  # without its local label, which can differ between CPUs
    tags: frozenset[Tag]  # empty for an sdist
    link: FileLink


def is_fixed(requirement: Requirement) -> bool:
    """Tell whether a requirement names one exact version or a URL."""
    exact = (one.operator in ("==", "===") and not one.version.endswith("*") for one in requirement.specifier)
    return bool(requirement.url) or any(exact)


def pinned_to(requirement: Requirement, version: Version) -> str:
    """Return the requirement with `==version` in place of its specifier, keeping extras and markers."""
    pinned = Requirement(str(requirement))
    pinned.specifier = SpecifierSet(f"=={version}")
    return str(pinned)


def newest(client: Client, index: str, requirement: Requirement, builds: Sequence[Build]) -> IndexFile | None:
    """Return a file of the highest matching version that every build can install, or None."""
    page = f"{index.rstrip('/')}/{canonicalize_name(requirement.name)}/"
    files = [file for link in _links(client, page) if not link.is_yanked and (file := _index_file(link))]
    usable = {
        version: fitting
        for version in {file.version for file in files}
        if (fitting := _installable_by_all([file for file in files if file.version == version], builds))
    }
    best = max(requirement.specifier.filter(usable), default=None)
    return None if best is None else usable[best]


def dependencies(client: Client, file: IndexFile) -> list[Requirement] | None:
    """Return a file's requirements, or None if the index does not provide its metadata (PEP 658)."""
    if not file.link.has_metadata:
        return None
    metadata = BytesHeaderParser().parsebytes(client.get(f"{file.link.url}.metadata").content)
    try:
        return [Requirement(str(text)) for text in metadata.get_all("Requires-Dist", [])]
    except InvalidRequirement:
        return None


def _installable_by_all(files: Sequence[IndexFile], builds: Sequence[Build]) -> IndexFile | None:
    """Return a file of this version if every build can install the version, and otherwise None."""
    if not any(file.tags for file in files):  # there is only an sdist, as with ROCm's meta package
        return files[0]
    found = [next((o for o in files if any(_suits(tag, build) for tag in o.tags)), None) for build in builds]
    return found[0] if all(found) else None


def _suits(tag: Tag, build: Build) -> bool:
    on_linux = tag.platform.startswith(("linux_", "manylinux")) and tag.platform.endswith(
        f"_{build.lane.arch}"
    )
    return (on_linux or tag.platform == "any") and tags_fit_python(tag.interpreter, tag.abi, build.python)


def _index_file(link: FileLink) -> IndexFile | None:
    try:
        name = unquote(urlsplit(link.url).path).rpartition("/")[2]
        if name.endswith(".whl"):
            _, version, _, tags = parse_wheel_filename(name)
        else:
            version, tags = parse_sdist_filename(name)[1], frozenset()
    except ValueError:
        return None
    return IndexFile(Version(version.public), tags, link)


def _links(client: Client, page: str) -> Iterator[FileLink]:
    response = client.get(page, headers={"Accept": f"{_JSON}, text/html;q=0.5"}, allow=[403, 404])
    if not response.ok:  # an index that is served from S3 answers 403 for a project that it lacks
        return
    try:
        if response.headers.get("Content-Type", "").startswith(_JSON):
            files = client.decode(response)["files"]
        else:
            files = _LinkParser(response.text).files
        for file in files:
            url = urldefrag(urljoin(response.url, file["url"])).url
            has_metadata = file.get("core-metadata") or file.get("dist-info-metadata")
            yield FileLink(url, bool(file.get("yanked")), bool(has_metadata))
    except (AttributeError, KeyError, TypeError, ValueError) as problem:
        cause = f"{without_credentials(page)} is not a page of a package index"
        raise FaultError.of("index-page", cause) from problem


class _LinkParser(HTMLParser):
    """Parses an HTML project page into the structure of its JSON form."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.files: list[dict[str, object]] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (url := dict(attrs).get("href")):
            self.files.append({name.removeprefix("data-"): True for name, _ in attrs} | {"url": url})
