"""Parse and validate one value as a user typed it, whether in a flag, a variable or the config.

Each parser takes text and returns the value, or raises BadValue.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Sequence

from manywheel.errors import InputError
from manywheel.text import parse_size

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LARGEST_INTEGER = 10**18


class BadValue(Exception):
    """A value is not valid. The caller adds where it came from."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.fix = fix


def suggest(word: str, known: Collection[str]) -> str:
    """Return the fix for an unknown word: the closest known word, or else all of them."""
    return did_you_mean(word, known) or f"use one of: {', '.join(known)}"


def did_you_mean(word: str, known: Collection[str]) -> str:
    """Return a question that names the closest known word, or "" if none is close."""
    import difflib

    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.7 if len(word) < 4 else 0.6)
    return f"did you mean `{nearest[0]}`?" if nearest else ""


def boolean(text: str) -> bool:
    """Parse true or false, or YAML's other words for them."""
    if text.lower() not in _BOOLEANS:
        raise BadValue(f"`{text}` is neither true nor false")
    return _BOOLEANS[text.lower()]


def integer(text: str, least: int = -_LARGEST_INTEGER, most: int = _LARGEST_INTEGER) -> int:
    """Parse a whole number within these bounds."""
    try:
        value = int(text)
    except ValueError:
        raise BadValue(f"`{text}` is not a whole number") from None
    if value < least:
        raise BadValue(f"must be at least {least}, not {text}")
    if value > most:
        raise BadValue(f"must be at most {most}, not {text}")
    return value


def positive(text: str) -> int:
    """Parse a whole number from 1 up."""
    return integer(text, least=1)


def duration(text: str, unit: str, most: float = math.inf) -> float:
    """Parse a number of seconds or days that is above 0."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and value > 0):
        raise BadValue(f"`{text}` is not a number of {unit} above 0")
    if value > most:
        raise BadValue(f"must be at most {most} {unit}, not {text}")
    return value


def size(text: str) -> str:
    """Validate a size such as 850MB. It stays text, so that messages can repeat it."""
    if parse_size(text) is None:
        raise BadValue(f"`{text}` is not a size", "write it as 850MB")
    return text


def requirement(text: str) -> str:
    """Validate a PEP 508 requirement."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except (InvalidRequirement, RecursionError, SyntaxError) as problem:
        raise BadValue(f"`{text}` is not a requirement: {str(problem).splitlines()[0]}") from None
    return text


def cuda_arch(text: str) -> str:
    """Parse one NVIDIA compute capability, so that sm_80 becomes 8.0."""
    from manywheel.gpucode.architectures import parse_cuda_archs

    return _gpu(parse_cuda_archs, text)


def rocm_arch(text: str) -> str:
    """Parse one AMD GPU target, such as gfx942."""
    from manywheel.gpucode.architectures import parse_rocm_archs

    return _gpu(parse_rocm_archs, text)


def _gpu(parse: Callable[[str], Sequence[object]], text: str) -> str:
    try:
        return str(parse(text)[0])
    except InputError as problem:
        raise BadValue(problem.findings[0].cause, problem.findings[0].fix) from None


def split_words(text: str) -> list[str]:
    """Split a list that is typed as `a, b`, `a;b` or `a b`."""
    return re.findall(r"[^,;\s]+", text)
