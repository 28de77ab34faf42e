"""RECORD: the list of a wheel's files, with their hashes and sizes."""

from __future__ import annotations

import base64
import csv
import io
from collections.abc import Iterable, Iterator

from manywheel import limits


def encode_digest(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def parse_record(content: bytes) -> dict[str, tuple[str, str]]:
    """Each path's hash and size as written. Raises ValueError if it is not CSV in UTF-8."""
    return {path: (digest, size) for path, digest, size in record_rows(content)}


def record_rows(content: bytes) -> Iterator[list[str]]:
    """`parse_record`, a row at a time."""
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
    """`files` holds each member's name, SHA-256 and size."""
    record = io.BytesIO()
    for name, digest, size in files:
        record.write(f"{_quoted(name)},sha256={encode_digest(digest)},{size}\n".encode())
    record.write(f"{_quoted(record_name)},,\n".encode())
    return record.getvalue()


def _quoted(name: str) -> str:
    # Before Python 3.13 csv.writer leaves a lone carriage return unquoted unless rows end with one.
    if "," in name or '"' in name or "\n" in name or "\r" in name:
        return '"' + name.replace('"', '""') + '"'
    return name
