"""Render the pages that installers read: PEP 503 HTML and PEP 691 JSON, with PEPs 592, 658, 700 and 714."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from html import escape
from urllib.parse import quote

from manywheel.release.index.manifest import File

API_VERSION = "1.1"
_GENERATOR_MARKS = (b'<meta name="generator" content="manywheel">', b'"_generator": "manywheel"')


def project_page(project: str, files: Sequence[File], *, as_json: bool) -> bytes:
    """Render the page that lists a project's files."""
    if not as_json:
        return _html(f"Links for {project}", map(_link, files))
    versions = [str(version) for version in sorted({file.version for file in files})]
    return _json(name=project, versions=versions, files=[_record(file) for file in files])


def root_html(projects: Iterable[str]) -> bytes:
    """Render the HTML page that lists a variant's projects."""
    return _html("Projects", (f'<a href="{quote(name)}/">{escape(name)}</a>' for name in projects))


def root_json(projects: Iterable[str]) -> bytes:
    """Render the JSON page that lists a variant's projects."""
    return _json(projects=[{"name": name} for name in projects])


def is_generated(page: bytes) -> bool:
    """Tell whether a page is empty or was written by manywheel, and so is safe to overwrite."""
    return not page or any(mark in page for mark in _GENERATOR_MARKS)


def link_to(file: File) -> str:
    """Return the URL of a file for its project's page. `+` is quoted, as some servers read it as a space."""
    return file.url or file.path.replace("+", "%2B")


def _link(file: File) -> str:
    attributes = {
        "href": f"{link_to(file)}#sha256={file.sha256}",
        "data-requires-python": file.requires_python or None,
        # The older data-dist-info-metadata is left out: with it, pip 23.0 refuses My_Pkg for my-pkg.
        "data-core-metadata": f"sha256={file.metadata_sha256}" if file.metadata_sha256 else None,
        "data-upload-time": file.uploaded,  # in no standard, but uv's --exclude-newer needs it
        "data-yanked": file.yanked,
    }
    text = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value is not None)
    return f"<a {text}>{escape(file.name)}</a>"


def _record(file: File) -> dict[str, object]:
    return {
        "filename": file.name,
        "url": link_to(file),
        "hashes": {"sha256": file.sha256},
        **({"requires-python": file.requires_python} if file.requires_python else {}),
        **({"core-metadata": {"sha256": file.metadata_sha256}} if file.metadata_sha256 else {}),
        "size": file.size,
        "upload-time": file.uploaded,
        "yanked": False if file.yanked is None else file.yanked or True,
    }


def _html(title: str, links: Iterable[str]) -> bytes:
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en">',
        "<head>",
        '<meta charset="utf-8">',
        _GENERATOR_MARKS[0].decode(),
        f'<meta name="pypi:repository-version" content="{API_VERSION}">',
        f"<title>{escape(title)}</title>",
        "</head>",
        "<body>",
        f"<h1>{escape(title)}</h1>",
        *(f"{link}<br>" for link in links),
        "</body>",
        "</html>\n",
    ]
    # An ASCII page reads the same whichever encoding the server declares.
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace")


def _json(**fields: object) -> bytes:
    return json.dumps({"meta": {"api-version": API_VERSION, "_generator": "manywheel"}, **fields}).encode()
