"""Render an index's landing page, where a visitor picks a variant and copies what installs it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple

import jinja2

from manywheel.catalog import lanes, variants
from manywheel.catalog.variants import accelerator_name
from manywheel.release.index.install import INSTALLERS, InstallCommands, torch_pin
from manywheel.release.index.manifest import CHANNELS, Place
from manywheel.release.index.summary import NewestVersion, Summary, natural_order

UNKNOWN_URL = "<URL of this page>"
_WIDTH = 90
_INDEX_FLAG = re.compile(r" (?=--(extra-)?index)")
_TOOLS = {"pip": "pip", "uv": "uv", "requirements": "requirements.txt", "pyproject": "pyproject.toml"}
_TORCH_CHOICES = {"keep": "Keep the installed torch", "replace": "Install the matching torch"}


class _Snippet(NamedTuple):
    """One text to copy. `tool` and `torch` are keys of _TOOLS and _TORCH_CHOICES."""

    tool: str
    torch: str
    heading: str
    text: str
    remark: str = ""


class _Section(NamedTuple):
    """The part of the page for one project, channel and variant."""

    place: Place
    newest: NewestVersion
    title: str
    snippets: list[_Snippet]


def landing_page(summary: Summary) -> bytes:
    """Render the landing page from the index's summary."""
    sections = [
        _Section(place, newest, _title(place.variant), list(_snippets(summary, place, newest)))
        for place, newest in sorted(summary.places.items(), key=lambda item: _order(item[0]))
        if newest
    ]
    places = [section.place for section in sections]
    projects = sorted({place.project for place in summary.places})
    # With a torch axis, the variant `cpu` may hold only other platforms' wheels. It must not be preselected.
    linux = {"any", *lanes.load().architectures}
    on_linux = {each.place.variant for each in sections if linux.intersection(each.newest.architectures)}
    labels = sorted({place.variant for place in places}, key=lambda v: (v not in on_linux, natural_order(v)))
    axes = {
        "project": {project: project for project in projects},
        "channel": {name: name.capitalize() for name in CHANNELS if any(p.channel == name for p in places)},
        "variant": {label: _title(label) + ", other platforms" * (label not in on_linux) for label in labels},
        "installer": _TOOLS,
        **({"torch": _TORCH_CHOICES} if any(section.newest.sources.torch for section in sections) else {}),
    }
    unknown_url = "" if summary.url else UNKNOWN_URL
    page = _template().render(sections=sections, projects=projects, axes=axes, unknown_url=unknown_url)
    return page.encode("ascii", "xmlcharrefreplace")


def _snippets(summary: Summary, place: Place, newest: NewestVersion) -> Iterator[_Snippet]:
    every_torch, sources = summary.for_every_torch(place), newest.sources
    # A version with no label would also match the labelled wheels for the other torch versions.
    folder = every_torch if every_torch and "+" in newest.version else place
    pin = torch_pin(place.variant, sources)
    wheel = InstallCommands(summary.url or UNKNOWN_URL, folder, newest.version, sources, pin)
    has_torch = "An installed torch of this version stays, and must be built for the same accelerator."
    gets_torch = "The first command installs the build of torch that matches this variant."
    candidates = " Release candidates share a version, so this replaces any that is installed." * (
        place.channel == "test"
    )
    for name in INSTALLERS:
        keeping, replacing = (_as_one_command(wheel.commands(name, replace_torch=r)) for r in (False, True))
        keep = _Snippet(name, "keep", f"With {name}", keeping, has_torch * bool(sources.torch) + candidates)
        replace = _Snippet(name, "replace", f"With {name}, and torch too", replacing, gets_torch + candidates)
        # A visitor who chose a torch version most likely has it already.
        yield from [keep] if not sources.torch else [keep, replace] if every_torch else [replace, keep]
    torch_first = (
        f"Install torch from {sources.torch_index} first, or pip may take one for another accelerator."
    ) * bool(sources.torch and not every_torch and accelerator_name(place.variant) != "cpu")
    yield _Snippet(
        "requirements", "keep", "In requirements.txt, for pip", wheel.requirements_txt(), torch_first
    )
    torch = "replace" if sources.torch else "keep"
    yield _Snippet("pyproject", torch, "In pyproject.toml, for uv sync", wheel.pyproject_toml())


def _as_one_command(commands: list[str]) -> str:
    """Join commands with `&&`. A long one gets a line for each index, so that no flag is wrapped."""
    broken = (_INDEX_FLAG.sub(r" \\\n  ", text) if len(text) > _WIDTH else text for text in commands)
    return " &&\n".join(broken)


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
