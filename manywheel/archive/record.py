"""RECORD: the list of a wheel's files, with their hashes and sizes."""

from __future__ import annotations

import base64
import csv
import io
from collections.abc import Iterable


def encode_digest(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def parse_record(content: bytes) -> dict[str, tuple[str, str]]:
    """Each path's hash and size as written. Raises ValueError if it is not CSV in UTF-8."""
    listed = {}
    try:
        for row in filter(None, csv.reader(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline=""))):
            if len(row) != 3:
                raise ValueError(f"the row for {row[0]} has {len(row)} fields, not 3")
            listed[row[0]] = row[1], row[2]
    except csv.Error as problem:
        raise ValueError(str(problem)) from None
    return listed


def format_record(files: Iterable[tuple[str, bytes, int]], record_name: str) -> bytes:
    """`files` holds each member's name, SHA-256 and size."""
    rows = [f"{_quoted(name)},sha256={encode_digest(digest)},{size}\n" for name, digest, size in files]
    return "".join([*rows, f"{_quoted(record_name)},,\n"]).encode()


def _quoted(name: str) -> str:
    # Before Python 3.13 csv.writer leaves a lone carriage return unquoted unless rows end with one.
    if "," in name or '"' in name or "\n" in name or "\r" in name:
        return '"' + name.replace('"', '""') + '"'
    return name
