"""Read a project's page on any package index, in its HTML form (PEP 503) or its JSON form (PEP 691)."""

from __future__ import annotations

import io
import os
import re
import zipfile
import zlib
from datetime import datetime
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from manywheel import limits
from manywheel.errors import FaultError
from manywheel.http import Client
from manywheel.text import without_credentials
from manywheel.wheel.metadata import Headers

_JSON = "application/vnd.pypi.simple.v1+json"


class FileLink(NamedTuple):
    """A link on a project's page. The last three fields are empty if the page does not give them."""

    url: str
    is_yanked: bool
    has_metadata: bool  # whether its METADATA can be fetched separately
    sha256: str
    size: int
    uploaded: datetime | None

    @property
    def name(self) -> str:
        """The file's name."""
        return unquote(urlsplit(self.url).path).rpartition("/")[2]

    @property
    def version(self) -> Version | None:
        """The file's version, or None if it is named like no wheel or sdist."""
        try:
            return (parse_wheel_filename if self.name.endswith(".whl") else parse_sdist_filename)(self.name)[
                1
            ]
        except ValueError:
            return None


class ProjectPage(NamedTuple):
    """What an index says about a project."""

    status: str  # as in PEP 792, such as active or archived; empty if the index does not have the project
    links: tuple[FileLink, ...] = ()


def read_project(client: Client, index: str, project: str) -> ProjectPage:
    """Read a project's page. `index` is the address that installers take as --index-url."""
    page = f"{index.rstrip('/')}/{canonicalize_name(project)}/"
    headers = {"Accept": f"{_JSON}, text/html;q=0.5", "Cache-Control": "no-cache"}
    response = client.get(page, headers=headers, allow=[403, 404])
    if not response.ok:  # an index that is served from S3 answers 403 for a project that it lacks
        return ProjectPage("")
    if "<html" in (text := response.text.lower()) and "</html>" not in text:
        raise FaultError.of("index-page", f"{without_credentials(page)} was cut off before its end")
    try:
        is_json = response.headers.get("Content-Type", "").startswith(_JSON)
        document: Any = client.decode(response) if is_json else {"files": _LinkParser(response.text).files}
        status = document.get("project-status", {}).get("status", "active")
        return ProjectPage(str(status), tuple(_link(file, response.url) for file in document["files"]))
    except (AttributeError, KeyError, TypeError, ValueError) as problem:
        cause = f"{without_credentials(page)} is not a page of a package index"
        raise FaultError.of("index-page", cause) from problem


def read_metadata(client: Client, link: FileLink) -> Headers:
    """Read a wheel's METADATA: from its own file (PEP 658), or else from parts of the wheel."""
    try:
        if link.has_metadata:
            content = client.get(f"{link.url}.metadata").content
        else:
            with zipfile.ZipFile(io.BufferedReader(_RemoteFile(client, link), 1 << 16)) as wheel:
                (name,) = (n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
                limits.enforce("metadata-size", wheel.getinfo(name).file_size, link.name)
                content = wheel.read(name)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as problem:
        raise FaultError.of("index-page", f"{link.name} is not a whole wheel: {problem}") from None
    return Headers.parse(content)


def pypi_address() -> str:
    """Return PyPI's own address. A mirror in pip's settings may lag behind it."""
    from pip._internal.models.index import PyPI

    return PyPI.simple_url


class _RemoteFile(io.RawIOBase):
    """A file on a server, of which only the parts that are read are downloaded."""

    def __init__(self, client: Client, link: FileLink) -> None:
        self._client, self._url, self._position = client, link.url, 0
        headers = client.request("HEAD", link.url).headers
        if headers.get("Accept-Ranges") != "bytes":
            cause = f"the index serves neither the metadata nor parts of {link.name}"
            raise FaultError.of("index-page", cause, fix="name another index")
        self._size = int(headers.get("Content-Length", ""))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (end := min(self._position + len(buffer), self._size)) <= self._position:
            return 0
        content = self._client.get(self._url, headers={"Range": f"bytes={self._position}-{end - 1}"}).content
        if len(content) != end - self._position:
            raise ValueError("the server sent another part than was asked for")
        buffer[: len(content)], self._position = content, end
        return len(content)


def _link(file: dict[str, Any], page: str) -> FileLink:
    url, fragment = urldefrag(urljoin(page, file["url"]))
    time = file.get("upload-time")
    return FileLink(
        url,
        bool(file.get("yanked")),
        bool(file.get("core-metadata") or file.get("dist-info-metadata")),
        file.get("hashes", {}).get("sha256") or fragment.partition("sha256=")[2],
        int(file.get("size") or 0),
        datetime.fromisoformat(f"{time[:19]}+00:00") if isinstance(time, str) else None,  # it is always UTC
    )


class _LinkParser(HTMLParser):
    """Parses an HTML project page into the structure of its JSON form."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.files: list[dict[str, object]] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (url := dict(attrs).get("href")):
            data = {name[5:]: value or True for name, value in attrs if name.startswith("data-")}
            self.files.append(data | {"url": url})
