"""Render an index's pages: those that installers read, and the landing page with the install commands.

Installers read PEP 503 HTML and PEP 691 JSON, with PEPs 592, 658, 700 and 714.
"""

from __future__ import annotations

import functools
import json
import re
import shlex
from collections.abc import Iterable
from html import escape
from importlib import resources
from typing import NamedTuple
from urllib.parse import quote

import jinja2

from manywheel.catalog import variants
from manywheel.release.index.manifest import CHANNELS, TEST, File, Manifest, Place, version_of
from manywheel.release.index.summary import NewestVersion, Summary, natural_order

API_VERSION = "1.1"
_GENERATOR_MARKS = (b'<meta name="generator" content="manywheel">', b'"_generator": "manywheel"')

INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}
UNKNOWN_URL = "<URL of this page>"
_WIDTH = 90
_INDEX_FLAG = re.compile(r" (?=--(extra-)?index)")


def project_html(manifest: Manifest) -> bytes:
    """Render the HTML page that lists a project's files."""
    return _html(f"Links for {manifest.place.project}", map(_link, _files(manifest)))


def project_json(manifest: Manifest) -> bytes:
    """Render the JSON page that lists a project's files."""
    files = _files(manifest)
    versions = [str(version) for version in sorted({file.version for file in files})]
    return _json(name=manifest.place.project, versions=versions, files=[_record(file) for file in files])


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
    return file.url or file.name.replace("+", "%2B")


def landing_page(summary: Summary) -> bytes:
    """Render the landing page from the index's summary."""
    sections = [
        _PageSection(place, newest, _title(place.variant), _commands(place, newest, summary.url))
        for place, newest in sorted(summary.places.items(), key=lambda item: _order(item[0]))
        if newest
    ]
    places = [section.place for section in sections]
    projects = sorted({place.project for place in summary.places})
    labels = sorted({place.variant for place in places}, key=natural_order)
    axes = {
        "project": {project: project for project in projects},
        "channel": {name: name.capitalize() for name in CHANNELS if any(p.channel == name for p in places)},
        "variant": {label: _title(label) for label in labels},
        "installer": {name: name for name in INSTALLERS},
    }
    unknown_url = "" if summary.url else UNKNOWN_URL
    page = _template().render(sections=sections, projects=projects, axes=axes, unknown_url=unknown_url)
    return page.encode("ascii", "xmlcharrefreplace")


def _files(manifest: Manifest) -> list[File]:
    return [manifest.files[name] for name in sorted(manifest.files)]


def _link(file: File) -> str:
    attributes = {
        "href": f"{link_to(file)}#sha256={file.sha256}",
        "data-requires-python": file.requires_python or None,
        # The older data-dist-info-metadata is left out: with it, pip 23.0 refuses My_Pkg for my-pkg.
        "data-core-metadata": f"sha256={file.metadata_sha256}",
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
        "core-metadata": {"sha256": file.metadata_sha256},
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


class _PageSection(NamedTuple):
    """The part of the landing page for one project, channel and variant."""

    place: Place
    newest: NewestVersion
    title: str
    commands: dict[str, str]  # by installer


def _install_commands(place: Place, newest: NewestVersion, installer: str, base_url: str) -> list[str]:
    """Return the commands that install one variant, in order, whatever the default index holds.

    Installers take the highest version from all of their indexes together, and only a local label tells our
    wheel from one of the same name elsewhere. So a package that is required without a label is installed
    first, on its own, from the right index. The version is pinned exactly, which allows a pre-release without
    --pre. Passing --pre would allow pre-releases of every dependency too.
    """
    sources = newest.sources
    own_index = f"{base_url or UNKNOWN_URL}/{place.root}"
    pin = f"{place.project}=={newest.version}"
    steps = []
    if sources.torch:
        # A CPU wheel works with any build of torch, so an installed torch can stay.
        is_cpu = variants.accelerator_name(place.variant) == "cpu"
        force = [] if is_cpu else ["--force-reinstall"]
        steps.append([*sources.torch, "--no-deps", *force, "--index-url", sources.torch_index])
    # Release candidates share a version, so an installer would otherwise keep the installed one.
    if place.channel == TEST or not version_of(newest.version).local:
        steps.append([pin, "--no-deps", "--force-reinstall", "--index-url", own_index])
    extras = [word for index in (own_index, *sources.indexes) for word in ("--extra-index-url", index)]
    # Otherwise uv stops at the first index that has the project, or that answers 403 as S3 does.
    strategy = ["--index-strategy", "unsafe-best-match"] if installer == "uv" else []
    steps.append([pin, *extras, *strategy])
    return [f"{INSTALLERS[installer]} {shlex.join(step)}" for step in steps]


def _as_one_command(commands: list[str]) -> str:
    """Join commands with `&&`. A long one gets a line for each index, so that no flag is wrapped."""
    broken = (_INDEX_FLAG.sub(r" \\\n  ", text) if len(text) > _WIDTH else text for text in commands)
    return " &&\n".join(broken)


def _commands(place: Place, newest: NewestVersion, url: str) -> dict[str, str]:
    return {
        installer: _as_one_command(_install_commands(place, newest, installer, url))
        for installer in INSTALLERS
    }


def _order(place: Place) -> tuple[str, int, list[str]]:
    return place.project, CHANNELS.index(place.channel), natural_order(place.variant)


def _title(label: str) -> str:
    """Return a title such as `CUDA 13.0` for `cu130`, or the label itself if it has other parts."""
    variant = variants.parse(label)
    if not variant or variant.label != label:
        return label
    name = variant.accelerator.name.upper().replace("ROCM", "ROCm")
    return f"{name} {variant.version}".strip() + (f", torch {variant.torch}" if variant.torch else "")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    return environment.from_string(
        resources.files(__package__).joinpath("landing.html.j2").read_text("utf-8")
    )
