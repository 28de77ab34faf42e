"""The page for people, at the root of the index."""

from __future__ import annotations

import functools
from importlib import resources
from typing import NamedTuple

import jinja2

from manywheel.catalog import variants
from manywheel.release.index import install
from manywheel.release.index.layout import CHANNELS, Place
from manywheel.release.index.summary import Newest, Summary, natural_order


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
        "installer": {name: name for name in install.INSTALLERS},
    }
    unknown_url = "" if summary.url else install.UNKNOWN_URL
    page = _template().render(offers=offers, projects=projects, axes=axes, unknown_url=unknown_url)
    return page.encode("ascii", "xmlcharrefreplace")


def _commands(place: Place, newest: Newest, url: str) -> dict[str, str]:
    return {
        installer: install.as_one_command(install.install_commands(place, newest, installer, url))
        for installer in install.INSTALLERS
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
