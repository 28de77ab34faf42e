"""Reading the top level of a config file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType

from manywheel.catalog import lanes, runtimes
from manywheel.config import document, sections, spelling
from manywheel.config.fields import Field, Mistakes, integer
from manywheel.config.model import Config
from manywheel.config.targets import read_exclusion, read_target
from manywheel.errors import InputError

FORMAT = 1
KEYS = (
    "format",
    "project",
    "source",
    "install_from",
    "python",
    "targets",
    "exclude",
    "runners",
    "runtimes",
    *sections.SECTIONS,
)


def load(path: Path) -> Config:
    """Read a config, or raise one InputError that holds every mistake in it. No key is required."""
    root = document.read(path)
    if root is None:
        return Config(path)
    mistakes = Mistakes(path)
    given = Field("", root, mistakes).mapping(KEYS)

    def text(key: str, convert: Callable[[str], str]) -> str:
        return (given[key].value(convert) or "") if key in given else ""

    def items(key: str) -> list[Field]:
        return given[key].items() if key in given else []

    if "format" in given:
        _check_format(given["format"], path)
    config = Config(
        path,
        project=text("project", spelling.project),
        source=text("source", spelling.source) or ".",
        install_from=text("install_from", spelling.install_from),
        pythons=given["python"].words(spelling.python) if "python" in given else (),
        targets=tuple(filter(None, map(read_target, items("targets")))),
        exclusions=tuple(map(read_exclusion, items("exclude"))),
        runners=_runners(given["runners"]) if "runners" in given else {},
        repair=sections.read(given.get("repair")),
        check=sections.read(given.get("check")),
        preflight=sections.read(given.get("preflight")),
        runtimes=_runtimes(given["runtimes"]) if "runtimes" in given else {},
    )
    mistakes.raise_if_any()
    return config


def _check_format(field: Field, path: Path) -> None:
    number = field.value(integer)
    if number is not None and number > FORMAT:
        # Raised alone: the keys of a newer format are not mistakes.
        cause = f"this file has format {number}, and this manywheel reads format {FORMAT}"
        raise InputError.of("config-format", cause, file=f"{path}:{field.line}", fix="upgrade manywheel")
    if number is not None and number < 1:
        field.refuse(f"there is no format {number}", f"write `format: {FORMAT}`")


def _runtimes(section: Field) -> Mapping[str, object]:
    additions = section.plain()
    try:
        runtimes.load(additions)
    except runtimes.CatalogError as problem:
        section.mistakes.add(
            section.line, "config-value", str(problem), "see docs/libraries.md for the fields"
        )
        return {}
    return dict(additions)


def _runners(section: Field) -> Mapping[str, tuple[str, ...]]:
    catalog = lanes.load()
    names = {
        alias: arch.name for arch in catalog.architectures.values() for alias in (arch.name, *arch.aliases)
    }
    names |= {entry.name: entry.name for entry in catalog.accelerators.values() if entry.tests}
    runners: dict[str, tuple[str, ...]] = {}
    for key, field in section.mapping(names).items():
        if names[key] in runners:
            field.refuse(f"{names[key]} already has a runner", "keep one of the two", "config-repeated-key")
        if not field.items():
            field.refuse("has no value")
        runners[names[key]] = field.texts()
    return MappingProxyType(runners)
