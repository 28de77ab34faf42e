"""The lines of a config that is being drafted, and their text as YAML.

A suggestion is a line with `#` directly before its key, and is valid once that `#` is deleted. A comment in
words has a space after its `#`.
"""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

ITEM = "-"  # as a key, this makes a line an item of a list
_WIDTH = 110
_NOT_TEXT = ("null", "true", "false", "yes", "no", "on", "off")


@dataclass
class Line:
    """One key of the config. Without a key, it is only a comment that is worth a look."""

    key: str = ""
    value: object = None
    why: str = ""
    is_sure: bool = True  # otherwise it is written as a suggestion
    children: list[Line] = field(default_factory=list)  # in place of a value


def note(text: str) -> Line:
    """Return a comment that is worth a look."""
    return Line(why=text, is_sure=False)


def section(key: str, children: Sequence[Line]) -> list[Line]:
    """Return a key with these lines under it, or nothing if there are none. No key is repeated."""
    taken: dict[str, Line] = {}
    for line in sorted(children, key=lambda line: not line.is_sure):
        taken.setdefault(line.key, line)
    lines = []
    for line in children:
        if line.key in ("", ITEM) or taken[line.key] is line:
            lines.append(line)
        elif line.value != taken[line.key].value:
            lines.append(note(f"{line.why.rstrip('.')}. That would be {line.key}: {flow(line.value)}"))
    keyed = [line for line in lines if line.key]
    if any(line.is_sure for line in keyed) or (len(keyed) > 1 and keyed[0].key != ITEM):
        return [Line(key, children=lines)]
    if not keyed:
        return lines
    why = " ".join(dict.fromkeys(line.why for line in keyed))
    suggestion = Line(key, _as_value(keyed), why, is_sure=False)
    return [*(line for line in lines if not line.key), suggestion]


def count_comments(lines: Sequence[Line]) -> int:
    """Count the suggestions, and the comments that are worth a look."""
    return sum(count_comments(line.children) if line.is_sure else 1 for line in lines)


def render(lines: Sequence[Line], indent: str = "") -> Iterator[str]:
    """Yield the text of each line, with the comments that explain it."""
    for line in lines:
        start = ITEM if line.key == ITEM else f"{flow(line.key)}:"
        if line.is_sure and line.children:
            yield from _comment(line.why, indent)
            inner = list(render(line.children, indent + "  "))
            yield from (
                [f"{indent}- {inner[0].lstrip()}", *inner[1:]]
                if line.key == ITEM
                else [indent + start, *inner]
            )
            continue
        value = _as_value(line.children) if line.children else line.value
        text = f"{indent}{'' if line.is_sure else '#'}{start} {flow(value)}"
        if line.is_sure and line.why and len(text + line.why) + 3 <= _WIDTH:
            yield f"{text} {next(_comment(line.why, ''))}"
        else:
            yield from _comment(line.why, indent)
            yield from [text] if line.key else []


def flow(value: object) -> str:
    """Return a value as YAML on one line, quoted where it has to be."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    text = str(value)
    if re.fullmatch(r"[\w/]([\w./+:@-]*\w)?", text, re.ASCII) and text.lower() not in _NOT_TEXT:
        return text
    style = "'" if '"' in text and "'" not in text and text.isprintable() else '"'
    return yaml.safe_dump(text, default_style=style, allow_unicode=True, width=sys.maxsize).rstrip("\n")


def _as_value(lines: Sequence[Line]) -> object:
    """Return lines as one value. If some of them are sure, the others are left out."""
    keyed = [line for line in lines if line.key]
    kept = [line for line in keyed if line.is_sure] or keyed
    values = [_as_value(line.children) if line.children else line.value for line in kept]
    return values if kept[0].key == ITEM else dict(zip((line.key for line in kept), values, strict=True))


def _comment(text: str, indent: str) -> Iterator[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    rows = textwrap.wrap(printable, _WIDTH - len(indent) - 2, break_long_words=False, break_on_hyphens=False)
    return (f"{indent}# {row}" for row in rows)
