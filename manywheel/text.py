"""Small text helpers: decoding, writing files, byte counts, short lists of names and masked URLs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

_PREFIXES = "kMGT"

# The user and password of a URL. A password may contain an unquoted slash or @. Only a slash lets the search
# run on into the next URL, so that case has a length limit, which keeps the search linear.
_USER_IN_TEXT = re.compile(r"(?<=://)(?:[^\s/:[]*:(?!\d+/)[^\s?]{0,4000}@(?:[^\s/]*@)?|[^\s/]*@)")
_USER_IN_URL = re.compile(r"(?<=://)(?:[^/]*|[^/:[]*:(?!\d+/).*)@")
_WORD = re.compile(r"\S+")
_CLOSING = "'\"`)>.,:;"


def decode(data: bytes) -> str:
    """Turn bytes into text that is shown or searched. Bytes that are not UTF-8 become U+FFFD."""
    return data.decode("utf-8-sig", "replace")


def write_whole(texts: Mapping[Path, str]) -> None:
    """Write files under temporary names, and rename them once all are whole."""
    targets = {path.resolve(): text for path, text in texts.items()}  # a link stays a link
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in targets}
    try:
        for path, text in targets.items():
            drafts[path].write_text(text, encoding="utf-8")
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror, str(path)) from None  # not the temporary name
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def parse_size(text: str) -> int | None:
    """Parse a size such as 850MB (decimal) or 850MiB (binary) into bytes, or return None if it is not one."""
    match = re.fullmatch(r"\s*(\d{1,30}(?:\.\d+)?)\s*(?:([kMGT])(i?))?B?\s*", text, re.IGNORECASE)
    if not match:
        return None
    power = _PREFIXES.lower().index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def size_text(byte_count: int) -> str:
    """Format a byte count for people to read, such as 18.4 MB."""
    for power, prefix in reversed(list(enumerate(_PREFIXES, start=1))):
        if byte_count >= 1000**power:
            return f"{byte_count / 1000**power:.1f} {prefix}B"
    return f"{byte_count} bytes"


def count(number: int, singular: str, plural: str = "") -> str:
    """Return a number with its noun, as in "1 wheel" or "2 wheels"."""
    return f"{number} {singular if number == 1 else plural or singular + 's'}"


def first_few(names: Iterable[str], shown: int = 3) -> str:
    """Join the first few names and count the rest, as in "a, b, c and 4 more"."""
    names = list(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def masked(text: str, secrets: Iterable[str] = ()) -> str:
    """Return `text` with asterisks in place of the `secrets`, and of each URL's user, password and query."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "****")
    return _WORD.sub(_without_query, _USER_IN_TEXT.sub(_user_replacer("****@"), text))


def without_credentials(url: str) -> str:
    """Return one URL without its user, password, query and fragment, so that it can be shown or stored."""
    return re.split(r"[?#]", _USER_IN_URL.sub(_user_replacer(""), url), maxsplit=1)[0]


def _user_replacer(replacement: str) -> Callable[[re.Match[str]], str]:
    # After a ? or #, the @ may be inside a query and not after a password, so the rest is hidden too.
    return lambda user: "****?" if re.search(r"[?#]", user[0]) else replacement


def _without_query(word: re.Match[str]) -> str:
    """Mask the query in a word that looks like a URL, or like a URL's path, which installers also print."""
    path, _, rest = word[0].partition("?")
    query = rest.rstrip(_CLOSING)
    return f"{path}?****{rest[len(query) :]}" if query and "/" in path else word[0]
