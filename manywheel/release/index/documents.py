"""Read and write the versioned JSON that an index's manifests, summary and records of builds share."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import Any, TypeVar

from manywheel.errors import InputError

_Type = TypeVar("_Type")


@contextlib.contextmanager
def parsing_document(
    content: bytes, where: str, fix: str, newest_format: int = 1
) -> Iterator[dict[str, Any]]:
    """Parse one of the index's JSON documents, check its format version, and yield its JSON object.

    A missing key or a wrong type inside the `with` block is reported as a damaged file.
    """
    try:
        document = typed(json.loads(content), dict)
        if (version := typed(document["format_version"], int)) > newest_format:
            raise InputError.of(
                "index-too-new",
                f"is in format {version}, and this manywheel reads none after {newest_format}",
                file=where,
                fix="upgrade manywheel",
            )
        yield document
    except (KeyError, TypeError, ValueError, RecursionError) as problem:
        detail = f"it has no key {problem}" if isinstance(problem, KeyError) else str(problem)
        cause = f"is damaged, or was not written by manywheel: {detail}"
        raise InputError.of("index-damaged", cause, file=where, fix=fix) from None


def typed(value: object, kind: type[_Type]) -> _Type:
    """Return `value`, or raise TypeError if it is not an instance of `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.60} is not of type {kind.__name__}")
    return value


def string_list(value: object) -> tuple[str, ...]:
    """Return a JSON list of strings as a tuple, or raise TypeError."""
    return tuple(typed(item, str) for item in typed(value, list))


def dump_document(fields: Mapping[str, object], format_version: int = 1) -> bytes:
    """Serialise one of the index's JSON documents, with one record on each line.

    That keeps diffs short, and is much faster to write than indented JSON.
    """
    parts = [f'"format_version": {format_version}']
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
    """Format a time in UTC, as the index stores it."""
    return moment.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> datetime:
    """Parse a time that `time_text` wrote."""
    return datetime.fromisoformat(text.removesuffix("Z") + "+00:00")
