"""METADATA and WHEEL: e-mail style headers, edited without disturbing any other byte."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from manywheel import limits
from manywheel.errors import InputError

_BLANK_LINE = re.compile(r"^\r?\n", re.MULTILINE)
_HUGE_NUMBER = re.compile(r"(?<!\d)\d{640}")  # Python may refuse to convert it, wherever it is compared
_FIELD_END = re.compile(r"\n(?![ \t])")


@dataclass(frozen=True)
class Headers:
    fields: tuple[str, ...]  # each as written, with its continuation lines and line ending
    body: str

    @classmethod
    def parse(cls, content: bytes) -> Headers:
        text = content.decode("utf-8-sig", "surrogateescape")
        blank = _BLANK_LINE.search(text)
        head, body = (text[: blank.start()], text[blank.start() :]) if blank else (text, "")
        head += "" if head.endswith("\n") or not head else "\n"
        found = itertools.islice(_FIELD_END.finditer(head), limits.value("metadata-fields") + 1)
        ends = [match.end() for match in found]
        limits.enforce("metadata-fields", len(ends), at_least=True)
        if _HUGE_NUMBER.search(head):
            raise InputError.of("not-a-wheel", "its metadata holds a number with hundreds of digits")
        return cls(tuple(head[start:end] for start, end in itertools.pairwise([0, *ends])), body)

    def __bytes__(self) -> bytes:
        return "".join([*self.fields, self.body]).encode("utf-8", "surrogateescape")

    def values(self, key: str) -> list[str]:
        return [_value(field) for field in self.fields if _has_key(field, key)]

    def first(self, key: str) -> str:
        return next(iter(self.values(key)), "")

    def with_values(self, key: str, values: Iterable[str]) -> Headers:
        """Replace every field of this key, at the place of the first."""
        values = list(values)
        if values == self.values(key):
            return self
        ending = "\r\n" if self.fields and self.fields[0].endswith("\r\n") else "\n"
        at = next((i for i, field in enumerate(self.fields) if _has_key(field, key)), len(self.fields))
        others = [field for field in self.fields if not _has_key(field, key)]
        return replace(
            self, fields=(*others[:at], *(f"{key}: {value}{ending}" for value in values), *others[at:])
        )


def _has_key(field: str, key: str) -> bool:
    return field[: len(key) + 1].lower() == f"{key.lower()}:"


def _value(field: str) -> str:
    return field.partition(":")[2].replace("\r\n", "").replace("\n", "").strip()
