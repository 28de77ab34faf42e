"""The pages that installers read: PEP 503 HTML and PEP 691 JSON, with PEPs 592, 658, 700 and 714."""

from __future__ import annotations

import functools
import re
import shlex
from importlib import resources
from typing import NamedTuple

import jinja2

from manywheel.catalog import variants
from manywheel.release.index.layout import CHANNELS, TEST, Place, version_of
from manywheel.release.index.summary import NewestVersion, Summary, natural_order

INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}
UNKNOWN_URL = "<URL of this page>"
_WIDTH = 90
_INDEX_FLAG = re.compile(r" (?=--(extra-)?index)")


class _Section(NamedTuple):
    place: Place
    newest: NewestVersion
    title: str
    commands: dict[str, str]  # by installer


def landing_page(summary: Summary) -> bytes:
    sections = [
        _Section(place, newest, _title(place.variant), _commands(place, newest, summary.url))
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


def _install_commands(place: Place, newest: NewestVersion, installer: str, base_url: str) -> list[str]:
    """To be run in order. An exact pin admits a pre-release, so none sources --pre, which would admit all."""
    sources = newest.sources
    own_index = f"{base_url or UNKNOWN_URL}/{place.root}"
    pin = f"{place.project}=={newest.version}"
    steps = []
    if sources.torch:
        # Any torch serves a CPU build, so one that is installed may stay.
        is_cpu = variants.accelerator_name(place.variant) == "cpu"
        force = [] if is_cpu else ["--force-reinstall"]
        steps.append([*sources.torch, "--no-deps", *force, "--index-url", sources.torch_index])
    # Candidates share a version, so an installer would keep the one that it has.
    if place.channel == TEST or not version_of(newest.version).local:
        steps.append([pin, "--no-deps", "--force-reinstall", "--index-url", own_index])
    extras = [word for index in (own_index, *sources.indexes) for word in ("--extra-index-url", index)]
    # Otherwise uv stops at the first index that knows a name, or that answers 403 as S3 does.
    strategy = ["--index-strategy", "unsafe-best-match"] if installer == "uv" else []
    steps.append([pin, *extras, *strategy])
    return [f"{INSTALLERS[installer]} {shlex.join(step)}" for step in steps]


def _as_one_command(commands: list[str]) -> str:
    """A long one gets a line for each index, so that a browser does not break it inside a flag."""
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
