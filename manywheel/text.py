"""Small text helpers: decoding, writing files, globs, byte counts, short lists of names and masked URLs."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

_PREFIXES = "kMGT"
_DRAFT = re.compile(r"\..+\.(?:ya?ml|json|whl|gz)\.(\d+)\.tmp")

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
    with contextlib.ExitStack() as stack:
        for path, text in reversed(list(texts.items())):  # the stack renames them in the opposite order
            stack.enter_context(whole_file(path)).write_text(text, encoding="utf-8")


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block ends without an error."""
    path = path.resolve()  # a link stays a link
    remove_abandoned_drafts(path.parent)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        draft.replace(path)
    except OSError as problem:
        if problem.filename in (None, str(draft)):
            problem.filename, problem.filename2 = str(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    """Delete the temporary files that `whole_file` left in a folder because its process was killed."""
    for draft in folder.glob(".*.tmp"):
        found = _DRAFT.fullmatch(draft.name)
        if found and not os.path.exists(f"/proc/{found[1]}"):
            draft.unlink(missing_ok=True)


def path_matches(path: str, glob: str) -> bool:
    """Match a path in a repository: `*` stays within one folder, and `**` spans any number of folders.

    A literal path matches too, even if it contains brackets.
    """

    def matches(parts: Sequence[str], wanted: Sequence[str]) -> bool:
        if not parts or not wanted:
            return not parts and not wanted
        if wanted[0] == "**":
            return len(wanted) == 1 or any(matches(parts[skip:], wanted[1:]) for skip in range(len(parts)))
        return fnmatchcase(parts[0], wanted[0]) and matches(parts[1:], wanted[1:])

    return path == glob or matches(path.split("/"), glob.split("/"))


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
