"""Byte counts as people write and read them."""

from __future__ import annotations

import re

_PREFIXES = "kMGT"


def parse_size(text: str) -> int | None:
    """850MB is decimal, as indexes count; 850MiB is binary."""
    match = re.fullmatch(r"\s*(\d{1,30}(?:\.\d+)?)\s*(?:([kMGT])(i?))?B?\s*", text, re.IGNORECASE)
    if not match:
        return None
    power = _PREFIXES.lower().index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def size_text(byte_count: int) -> str:
    for power, prefix in reversed(list(enumerate(_PREFIXES, start=1))):
        if byte_count >= 1000**power:
            return f"{byte_count / 1000**power:.1f} {prefix}B"
    return f"{byte_count} bytes"
