"""Keeping text from the config as text, through YAML and through `${{ }}`."""

from __future__ import annotations

import json
import re
import textwrap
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


def as_expression(texts: Iterable[str]) -> str:
    """A list for `runs-on`, where actionlint takes a literal label that it does not know for a mistake."""
    escaped = re.sub(r"['{}:#]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(list(texts)))
    return f"${{{{ fromJSON('{escaped}') }}}}"


def lines(items: Iterable[str], indent: int) -> str:
    """A YAML block with one item on each line. The config admits no line breaks."""
    rows = [" " * indent + literal(item) for item in items]
    return "\n".join(["|-", *rows]) if rows else '""'


def steps(text: str) -> str:
    """A hook's steps, however they were indented, as whole lines of a job."""
    body = textwrap.dedent(str(text)).strip("\n")
    return textwrap.indent(body, " " * 6) + "\n" if body.strip() else ""


def job_id(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
