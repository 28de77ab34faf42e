"""Read and write the files in .dist-info: METADATA, WHEEL, and RECORD with its hashes."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel import limits
from manywheel.errors import InputError

TEXT_FILES = ("METADATA", "WHEEL", "entry_points.txt")  # in .dist-info; installers read them as plain UTF-8
_BLANK_LINE = re.compile(r"^\r?\n", re.MULTILINE)
_HUGE_NUMBER = re.compile(r"(?<!\d)\d{640}")  # int() may refuse so many digits when a version is compared
_FIELD_END = re.compile(r"\n(?![ \t])")


@dataclass(frozen=True)
class Headers:
    """The email-style fields of METADATA or WHEEL. Editing one field leaves every other byte unchanged."""

    fields: tuple[str, ...]  # each as written, with its continuation lines and line ending
    body: str

    @classmethod
    def parse(cls, content: bytes) -> Headers:
        """Split a file into its fields and its body. Bytes that are not UTF-8 survive a round trip."""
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
        """Return the value of every field with this name, ignoring the name's case."""
        return [_value(field) for field in self.fields if _has_key(field, key)]

    def first(self, key: str) -> str:
        """Return the value of the first field with this name, or "" if there is none."""
        return next((_value(field) for field in self.fields if _has_key(field, key)), "")

    def with_values(self, key: str, values: Iterable[str]) -> Headers:
        """Return a copy with all fields of this name replaced by `values`, at the first one's position."""
        values = list(values)
        if values == self.values(key):
            return self
        ending = "\r\n" if self.fields and self.fields[0].endswith("\r\n") else "\n"
        at = next((i for i, field in enumerate(self.fields) if _has_key(field, key)), len(self.fields))
        others = [field for field in self.fields if not _has_key(field, key)]
        return replace(
            self, fields=(*others[:at], *(f"{key}: {value}{ending}" for value in values), *others[at:])
        )


def parse_record(content: bytes) -> dict[str, tuple[str, str]]:
    """Return the hash and size that RECORD lists for each path. Raise ValueError unless it is UTF-8 CSV."""
    return {path: (digest, size) for path, digest, size in record_rows(content)}


def record_rows(content: bytes) -> Iterator[list[str]]:
    """Yield RECORD's rows of path, hash and size. Raise ValueError unless it is UTF-8 CSV."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    try:
        for count, row in enumerate(filter(None, csv.reader(lines)), 1):
            limits.enforce("members", count, "RECORD", at_least=True)
            if len(row) != 3:
                raise ValueError(f"the row for {row[0]} has {len(row)} fields, not 3")
            yield row
    except csv.Error as problem:
        raise ValueError(str(problem)) from None


def format_record(files: Iterable[tuple[str, bytes, int]], record_name: str) -> bytes:
    """Return the contents of RECORD, given each member's name, SHA-256 digest and size."""
    record = io.BytesIO()
    for name, digest, size in files:
        record.write(f"{_quoted(name)},sha256={encode_digest(digest)},{size}\n".encode())
    record.write(f"{_quoted(record_name)},,\n".encode())
    return record.getvalue()


def file_sha256(path: Path) -> bytes:
    """Return the SHA-256 digest of a file on disk, without holding the file in memory."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while window := file.read(1 << 20):
            digest.update(window)
    return digest.digest()


def encode_digest(digest: bytes) -> str:
    """Encode a digest as RECORD requires: URL-safe base64 without padding."""
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def _has_key(field: str, key: str) -> bool:
    return field[: len(key) + 1].lower() == f"{key.lower()}:"


def _value(field: str) -> str:
    return field.partition(":")[2].replace("\r\n", "").replace("\n", "").strip()


def _quoted(name: str) -> str:
    # Before Python 3.13 csv.writer leaves a lone carriage return unquoted unless rows end with one.
    if "," in name or '"' in name or "\n" in name or "\r" in name:
        return '"' + name.replace('"', '""') + '"'
    return name
