"""Read typed values from YAML nodes, which still know their lines and the text as it was typed.

A mistake is recorded and reading goes on, so that all of a file's mistakes are reported together.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.options.kinds import BadValue, split_words, suggest

T = TypeVar("T")
TAG_PREFIX = "tag:yaml.org,2002:"


class Mistakes:
    """The mistakes found so far in one config file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Keyed by finding, because a YAML alias would otherwise repeat the mistakes of its anchor.
        self._lines: dict[Finding, int] = {}

    def add(self, line: int, code: str, cause: str, fix: str = "") -> None:
        """Record a mistake on this line."""
        self._lines[error(code, cause, file=f"{self.path}:{line}", fix=fix)] = line

    def raise_if_any(self) -> None:
        """Raise one InputError with every mistake, in the order of their lines."""
        if self._lines:
            raise InputError(*sorted(self._lines, key=self._lines.__getitem__))


@dataclass(frozen=True)
class Field:
    """One value in the config: its YAML node, and the name of its key."""

    name: str
    node: yaml.Node
    mistakes: Mistakes

    @property
    def line(self) -> int:
        """The line on which the value starts, counting from 1."""
        return int(self.node.start_mark.line) + 1

    @property
    def place(self) -> str:
        """The file and the line, as in ci/manywheel.yml:3."""
        return f"{self.mistakes.path}:{self.line}"

    @property
    def is_scalar(self) -> bool:
        """Whether this is one value, and not a list or a mapping."""
        return isinstance(self.node, yaml.ScalarNode)

    def refuse(self, cause: str, fix: str = "", code: str = "config-value") -> None:
        """Record a mistake in this value."""
        self.mistakes.add(self.line, code, f"{self.name}: {cause}" if self.name else cause, fix)

    def value(self, convert: Callable[[str], T]) -> T | None:
        """Parse one value. If it is not valid, record the mistake and return None."""
        if not self.is_scalar:
            shape = "a list" if isinstance(self.node, yaml.SequenceNode) else "a mapping"
            self.refuse(f"expected one value, found {shape}")
        elif is_null(self.node) or not self.node.value.strip():
            self.refuse("has no value")
        elif not self.node.value.strip().isprintable():
            self.refuse(f"{self.node.value!r} holds a line break or an invisible character")
        else:
            try:
                return convert(self.node.value.strip())
            except BadValue as problem:
                self.refuse(str(problem), problem.fix)
        return None

    def items(self) -> list[Field]:
        """Return a list's items. One value counts as a list of one, and no value as an empty list."""
        if isinstance(self.node, yaml.SequenceNode):
            return [Field(self.name, node, self.mistakes) for node in self.node.value]
        return [] if is_null(self.node) else [self]

    def required_items(self) -> list[Field]:
        """Return a list's items, and record a mistake if it has none."""
        if not self.items():
            self.refuse("has no value")
        return self.items()

    def verbatim(self) -> str:
        """Return text exactly as typed, with its spaces and line breaks. It may be empty."""
        if not self.is_scalar:
            self.refuse("expected text, found a list or a mapping", "put the text in quotes")
        elif re.search("[\0\ud800-\udfff]", self.node.value):
            self.refuse("holds a NUL or an invalid Unicode character")
        else:
            return str(self.node.value)
        return ""

    def labels(self) -> tuple[str, ...]:
        """Return a list of names that may hold spaces. It may also be typed as `a, b`."""
        return tuple(part.strip() for text in self.texts() for part in text.split(",") if part.strip())

    def texts(self) -> tuple[str, ...]:
        """Return a list's items as strings, without splitting them at commas."""
        return tuple(text for item in self.items() if (text := item.value(str)))

    def words(self, convert: Callable[[str], str]) -> tuple[str, ...]:
        """Parse a list of distinct words. It may also be typed as `a, b` or `a;b`."""
        found: dict[str, None] = {}
        for item in self.required_items():
            for typed in item.value(_split) or ():
                try:
                    word = convert(typed)
                except BadValue as problem:
                    item.refuse(str(problem), problem.fix)
                    continue
                if word in found:
                    item.refuse(f"{word} is listed twice")
                found[word] = None
        return tuple(found)

    def plain(self) -> Any:
        """Return plain dicts, lists and strings for other code to validate. An empty value becomes `{}`."""
        if isinstance(self.node, yaml.SequenceNode):
            return [item.plain() for item in self.items()]
        if isinstance(self.node, yaml.ScalarNode):
            return {} if is_null(self.node) else self.node.value
        return {key: field.plain() for key, field in self.named().items()}

    def named(self) -> Entries:
        """Return the entries of a mapping whose keys the user chooses, such as variable names."""
        return self._entries(None, {})

    def mapping(self, known: Collection[str], fixes: Mapping[str, str] | None = None) -> Entries:
        """Return the entries of a mapping with fixed keys, spelled in lower case with underscores.

        `fixes` holds the advice for keys that are not known here, but that people are likely to try.
        """
        return self._entries(known, fixes or {})

    def _entries(self, known: Collection[str] | None, fixes: Mapping[str, str]) -> Entries:
        if is_null(self.node):
            return Entries()
        if not isinstance(self.node, yaml.MappingNode):
            fix = f"the keys are: {', '.join(known)}" if known else ""
            self.refuse("expected lines of the form `key: value`", fix)
            return Entries()
        merged: dict[str, Field] = {}
        entries: dict[str, Field] = {}
        lines: dict[str, int] = {}
        for key_node, node in self.node.value:
            if key_node.tag == TAG_PREFIX + "merge":
                for base in Field(self.name, node, self.mistakes).items():
                    merged = base._entries(known, fixes) | merged
                continue
            key_field = Field(self.name, key_node, self.mistakes)
            if not (typed := key_field.value(str)):
                continue
            key = typed if known is None else typed.lower().replace("-", "_")
            if known is not None and key not in known:
                fix = "put a space after the colon" if ":" in key else fixes.get(key) or suggest(key, known)
                if self.node.flow_style and is_null(node) and ":" not in key:
                    fix = "inside braces, a list needs brackets: [a, b]"
                key_field.refuse(f"unknown key `{typed}`", fix, "config-unknown-key")
            elif key in entries:
                cause = f"`{typed}` is already set on line {lines[key]}"
                key_field.refuse(cause, "keep one of the two", "config-repeated-key")
            else:
                entries[key] = Field(key, node, self.mistakes)
                lines[key] = key_field.line
        return Entries(merged | entries)


class Entries(dict[str, Field]):
    """A mapping's fields. Its readers return an empty result for a key that is left out."""

    def read(self, key: str, reader: Callable[[Field], T]) -> T | None:
        """Read a key's field with this function."""
        return reader(self[key]) if key in self else None

    def value(self, key: str, convert: Callable[[str], T]) -> T | None:
        """Parse the value of a key that holds a single value."""
        return self[key].value(convert) if key in self else None

    def words(self, key: str, convert: Callable[[str], str]) -> tuple[str, ...]:
        """Parse a key's list of distinct words."""
        return self[key].words(convert) if key in self else ()

    def listed(self, key: str) -> list[Field]:
        """Return the items of a key's list."""
        return self[key].items() if key in self else []


def is_null(node: yaml.Node) -> bool:
    """Tell whether a node has no value, as in `key:` or `key: null`."""
    return node.tag == TAG_PREFIX + "null"


def _split(text: str) -> list[str]:
    if words := split_words(text):
        return words
    raise BadValue("has no value")
