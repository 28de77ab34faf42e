"""The pages that installers read: PEP 503 HTML and PEP 691 JSON, with PEPs 592, 658, 700 and 714."""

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
from manywheel.release.index.layout import CHANNELS, TEST, UNLABELLED_VARIANT, Place, version_of
from manywheel.release.index.manifest import File, Manifest
from manywheel.release.index.summary import Newest, Summary, natural_order

API_VERSION = "1.1"
_MARKS = (b'<meta name="generator" content="manywheel">', b'"_generator": "manywheel"')


def is_ours(page: bytes) -> bool:
    """Whether overwriting it loses nobody's work."""
    return not page or any(mark in page for mark in _MARKS)


def project_html(manifest: Manifest) -> bytes:
    return _html(f"Links for {manifest.place.project}", map(_link, _files(manifest)))


def project_json(manifest: Manifest) -> bytes:
    files = _files(manifest)
    versions = [str(version) for version in sorted({file.version for file in files})]
    return _json(name=manifest.place.project, versions=versions, files=[_record(file) for file in files])


def root_html(projects: Iterable[str]) -> bytes:
    return _html("Projects", (f'<a href="{quote(name)}/">{escape(name)}</a>' for name in projects))


def root_json(projects: Iterable[str]) -> bytes:
    return _json(projects=[{"name": name} for name in projects])


def link_to(file: File) -> str:
    """Some servers read a bare + as a space. Nothing else in a wheel's name needs quoting."""
    return file.url or file.name.replace("+", "%2B")


def _files(manifest: Manifest) -> list[File]:
    return [manifest.files[name] for name in sorted(manifest.files)]


def _link(file: File) -> str:
    attributes = {
        "href": f"{link_to(file)}#sha256={file.sha256}",
        "data-requires-python": file.requires_python or None,
        # Not under its older name too: pip 23.0 reads that, and then refuses My_Pkg when asked for my-pkg.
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
        _MARKS[0].decode(),
        f'<meta name="pypi:repository-version" content="{API_VERSION}">',
        f"<title>{escape(title)}</title>",
        "</head>",
        "<body>",
        f"<h1>{escape(title)}</h1>",
        *(f"{link}<br>" for link in links),
        "</body>",
        "</html>\n",
    ]
    # In ASCII, it reads the same whichever encoding a server declares.
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace")


def _json(**fields: object) -> bytes:
    return json.dumps({"meta": {"api-version": API_VERSION, "_generator": "manywheel"}, **fields}).encode()


# The commands that install one variant, whatever the installer's default index holds.
#
# Installers take the highest version from all their indexes together. Only a local label tells a build of
# ours from one of the same name elsewhere; what has none is fetched first, alone, from the right index.


INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}
UNKNOWN_URL = "<URL of this page>"
_WIDTH = 90
_INDEX_FLAG = re.compile(r" (?=--(extra-)?index)")


def install_commands(place: Place, newest: Newest, installer: str, base_url: str) -> list[str]:
    """To be run in order. An exact pin admits a pre-release, so none needs --pre, which would admit all."""
    needs = newest.needs
    own_index = f"{base_url or UNKNOWN_URL}/{place.root}"
    pin = f"{place.project}=={newest.version}"
    steps = []
    if needs.torch:
        # Any torch serves a CPU build, so one that is installed may stay.
        serves_any = place.variant.partition(".")[0] == UNLABELLED_VARIANT
        force = [] if serves_any else ["--force-reinstall"]
        steps.append([*needs.torch, "--no-deps", *force, "--index-url", needs.torch_index])
    # Candidates share a version, so an installer would keep the one that it has.
    if place.channel == TEST or not version_of(newest.version).local:
        steps.append([pin, "--no-deps", "--force-reinstall", "--index-url", own_index])
    extras = [word for index in (own_index, *needs.indexes) for word in ("--extra-index-url", index)]
    # Otherwise uv stops at the first index that knows a name, or that answers 403 as S3 does.
    strategy = ["--index-strategy", "unsafe-best-match"] if installer == "uv" else []
    steps.append([pin, *extras, *strategy])
    return [f"{INSTALLERS[installer]} {shlex.join(step)}" for step in steps]


def as_one_command(commands: list[str]) -> str:
    """A long one gets a line for each index, so that a browser does not break it inside a flag."""
    broken = (_INDEX_FLAG.sub(r" \\\n  ", text) if len(text) > _WIDTH else text for text in commands)
    return " &&\n".join(broken)


# The page for people, at the root of the index.


class _Offer(NamedTuple):
    place: Place
    newest: Newest
    title: str
    commands: dict[str, str]  # by installer


def landing_page(summary: Summary) -> bytes:
    offers = [
        _Offer(place, newest, _title(place.variant), _commands(place, newest, summary.url))
        for place, newest in sorted(summary.places.items(), key=lambda item: _order(item[0]))
        if newest
    ]
    places = [offer.place for offer in offers]
    projects = sorted({place.project for place in summary.places})
    labels = sorted({place.variant for place in places}, key=natural_order)
    axes = {
        "project": {project: project for project in projects},
        "channel": {name: name.capitalize() for name in CHANNELS if any(p.channel == name for p in places)},
        "variant": {label: _title(label) for label in labels},
        "installer": {name: name for name in INSTALLERS},
    }
    unknown_url = "" if summary.url else UNKNOWN_URL
    page = _template().render(offers=offers, projects=projects, axes=axes, unknown_url=unknown_url)
    return page.encode("ascii", "xmlcharrefreplace")


def _commands(place: Place, newest: Newest, url: str) -> dict[str, str]:
    return {
        installer: as_one_command(install_commands(place, newest, installer, url)) for installer in INSTALLERS
    }


def _order(place: Place) -> tuple[str, int, list[str]]:
    return place.project, CHANNELS.index(place.channel), natural_order(place.variant)


def _title(label: str) -> str:
    """CUDA 13.0 for cu130. A label that says more than the catalog knows stays as it is."""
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
