"""Read and write the pins file, in which `release cut` freezes a release branch's build settings."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from manywheel.errors import InputError
from manywheel.options.kinds import suggest

FORMAT = 1
_KEYS = ("format_version", "images", "gpus", "requirements")
_NAME_AN_IMAGE = "name the image to pin; to build without a container, set `image: none` in the config"


@dataclass(frozen=True)
class Pins:
    """The images, GPU lists and requirements that `release cut` froze. They override the catalog."""

    images: Mapping[str, str] = field(default_factory=dict)  # by Lane.pinned_as
    gpus: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by lane name, such as cu130-x86_64
    requirements: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by variant
    ignored: tuple[tuple[str, str], ...] = ()  # why each other entry of the file has no effect, and the fix

    def dumps(self) -> str:
        """Return the file's text."""
        tables = {"images": self.images, "gpus": self.gpus, "requirements": self.requirements}
        ordered = {name: dict(sorted(table.items())) for name, table in tables.items()}
        return json.dumps({"format_version": FORMAT, **ordered}, indent=2) + "\n"


def path_for(config_path: Path) -> Path:
    """Return the path of a config's pins file, as in ci/manywheel.pins.json."""
    return config_path.with_name(f"{config_path.stem}.pins.json")


def load(path: Path) -> Pins:
    """Read a pins file. If there is none, nothing is pinned."""
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["format_version"] > FORMAT:
            cause = f"has format {document['format_version']}, and this manywheel reads format {FORMAT}"
            raise InputError.of("config-format", cause, file=str(path), fix="upgrade manywheel")
        images = {name: _text(image) for name, image in document.get("images", {}).items()}
        unnamed = [name for name, image in images.items() if image.strip().lower() in ("", "none")]
        ignored = [(f"unknown key `{key}`", suggest(key, _KEYS)) for key in document if key not in _KEYS]
        ignored += [(f"`images` names no image for {name}", _NAME_AN_IMAGE) for name in unnamed]
        pins = Pins(
            images={name: image for name, image in images.items() if name not in unnamed},
            gpus=_lists(document.get("gpus", {})),
            requirements=_lists(document.get("requirements", {})),
            ignored=tuple(ignored),
        )
        for texts in pins.requirements.values():
            list(map(Requirement, texts))  # raises ValueError for one that is not valid
        return pins
    except FileNotFoundError:
        return Pins()
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as problem:
        cause = f"cannot be read as a pins file from `release cut`: {problem}"
        fix = "restore the file from git; if you delete it, builds use the catalog's images and GPU lists"
        raise InputError.of("config-pins", cause, file=str(path), fix=fix) from problem


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.isprintable() or value.startswith("-"):
        raise ValueError(f"{value!r} is not a name")
    return value


def _lists(table: Mapping[str, object]) -> dict[str, tuple[str, ...]]:
    return {
        key: tuple(map(_text, value if isinstance(value, list) else [value])) for key, value in table.items()
    }
