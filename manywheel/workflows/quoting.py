"""Keeping text from the config as text, through YAML and through `${{ }}`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

import jinja2


def literal(text: str) -> str:
    """Actions expands `${{` inside any YAML string. An expression that yields those characters is inert."""
    return text.replace("${{", "${{ '${{' }}")


def quote(value: object) -> str:
    """A YAML string. Any other value is first written as JSON, for `fromJSON`."""
    if isinstance(value, jinja2.Undefined):
        value = str(value)  # raises, with the name that is missing
    text = literal(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    if '"' in text and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return json.dumps(text, ensure_ascii=False)


def lines(items: Iterable[str], indent: int) -> str:
    """A YAML block with one item on each line, for `mapfile`. The config admits no line breaks."""
    rows = [" " * indent + literal(item) for item in items]
    return "\n".join(["|-", *rows]) if rows else '""'


def job_id(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
