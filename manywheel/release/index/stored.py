"""What the stored JSON documents share: a format version, strict types, and one record on each line."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import Any, TypeVar

from manywheel.errors import InputError

FORMAT_VERSION = 1
_Type = TypeVar("_Type")


@contextlib.contextmanager
def reading(content: bytes, where: str, fix: str) -> Iterator[dict[str, Any]]:
    """Yields the document. Whatever is missing or mistyped inside the block becomes one clear error."""
    try:
        document = typed(json.loads(content), dict)
        if (version := typed(document["format_version"], int)) > FORMAT_VERSION:
            raise InputError.of(
                "index-too-new",
                f"is in format {version}, and this manywheel knows only format {FORMAT_VERSION}",
                file=where,
                fix="upgrade manywheel",
            )
        yield document
    except (KeyError, TypeError, ValueError, RecursionError) as problem:
        detail = f"it has no {problem}" if isinstance(problem, KeyError) else str(problem)
        cause = f"is damaged, or was not written by manywheel: {detail}"
        raise InputError.of("index-damaged", cause, file=where, fix=fix) from None


def typed(value: object, kind: type[_Type]) -> _Type:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.60} is not of type {kind.__name__}")
    return value


def texts(value: object) -> tuple[str, ...]:
    return tuple(typed(item, str) for item in typed(value, list))


def written(fields: Mapping[str, object]) -> bytes:
    """One line for each record keeps a diff short, and is far quicker to write than indented JSON."""
    parts = [f'"format_version": {FORMAT_VERSION}']
    for key, value in fields.items():
        if isinstance(value, list) and value:
            text = "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        elif isinstance(value, dict) and value:
            lines = (f"{json.dumps(name)}: {json.dumps(value[name])}" for name in sorted(value))
            text = "{\n  " + ",\n  ".join(lines) + "\n }"
        else:
            text = json.dumps(value)
        parts.append(f'"{key}": {text}')
    return ("{\n " + ",\n ".join(parts) + "\n}\n").encode()


def time_text(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.removesuffix("Z") + "+00:00")
