"""Keeping the credentials in URLs out of reports, which end up in public logs."""

from __future__ import annotations

import re

# A password may hold a slash or an @. Bounded, so that no output makes the search slow.
_USER = re.compile(r"(?<=://)(?:[^\s/:]{0,2000}:(?!\d+/)[^\s?]{0,4000}|[^\s/]{0,4000})@")
_WORD = re.compile(r"\S+")
_CLOSING = "'\"`)>.,:;"


def masked(text: str) -> str:
    return _WORD.sub(_without_query, _USER.sub("****@", text))


def _without_query(word: re.Match[str]) -> str:
    """Installers also print the path of a URL on its own."""
    path, _, rest = word[0].partition("?")
    query = rest.rstrip(_CLOSING)
    return f"{path}?****{rest[len(query) :]}" if query and "/" in path else word[0]
