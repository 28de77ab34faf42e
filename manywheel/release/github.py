"""A client for GitHub's REST API, which handles the token, pagination and rate limits."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import requests

from manywheel.errors import InputError
from manywheel.http import Bearer, Client, HttpError, retry_after, server_time
from manywheel.text import without_credentials

PUBLIC_API = "https://api.github.com"
API_VERSION = "2022-11-28"
_SECONDARY_LIMIT_WAIT = 60


class GitHub(Client):
    """A GitHub API session. Its methods take a path such as `/repos/o/r`, or a full URL that the API gave."""

    def __init__(self, api_url: str = PUBLIC_API, token: str = "", **options: Any) -> None:
        super().__init__(secrets=[token], **options)
        if not re.fullmatch(r"[!-~]*", token):
            raise InputError.of(
                "github-token",
                "the GitHub token contains a space or another invalid character",
                fix="set GITHUB_TOKEN to the token alone",
            )
        if not re.fullmatch(r"https?://[^/\s]+(/\S*)?", api_url) or not _origin(api_url)[1]:
            raise InputError.of(
                "github-url", f"GITHUB_API_URL is not an http(s) URL: {without_credentials(api_url)}"
            )
        self.api_url = api_url.rstrip("/")
        self.has_token = bool(token)
        self._bearer = Bearer(token) if token else None
        scheme, host = _origin(api_url)
        # github.com and ghe.com have a separate host for uploads. Enterprise Server uses the API's host.
        self._trusted = {(scheme, host), (scheme, re.sub(r"^api\.", "uploads.", host))}
        self.session.headers["Accept"] = "application/vnd.github+json"
        self.session.headers["X-GitHub-Api-Version"] = API_VERSION

    @classmethod
    def from_environment(cls, **options: Any) -> GitHub:
        """Create a client from GITHUB_API_URL, and GITHUB_TOKEN or GH_TOKEN."""
        token = os.environ.get("GITHUB_TOKEN", "").strip() or os.environ.get("GH_TOKEN", "").strip()
        return cls(os.environ.get("GITHUB_API_URL") or PUBLIC_API, token, **options)

    def call(self, method: str, url: str, **options: Any) -> Any:
        """Send a request and return its JSON, or None for an empty body or a status listed in `allow`."""
        response = self.request(method, url, **options)
        return self.decode(response) if response.ok and response.content else None

    def pages(
        self, url: str, *, key: str = "", params: Mapping[str, str | int] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield each item of a paginated list. If the response is an object, `key` names the list in it."""
        query: Mapping[str, str | int] | None = {"per_page": 100, **(params or {})}
        seen = set()
        while url and url not in seen:
            seen.add(url)
            response = self.get(url, params=query)
            items = self.decode(response)
            if key:
                items = items.get(key) if isinstance(items, dict) else None
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise HttpError.of(
                    "http-failed",
                    f"GET {without_credentials(response.url)}: the response is not a GitHub listing",
                )
            yield from items
            url, query = response.links.get("next", {}).get("url", ""), None

    def resolve(self, url: str) -> str:
        """Turn an API path into a URL, and strip the `{?name,label}` template from an upload URL."""
        return self.api_url + url if url.startswith("/") else re.sub(r"\{[^{}]*\}$", "", url)

    def credentials(self, url: str) -> Bearer | None:
        """Return the token, but only for GitHub's API and upload hosts."""
        return self._bearer if _origin(url) in self._trusted else None

    def rate_limit_wait(self, response: requests.Response, attempt: int) -> float | None:
        """Return the seconds to wait after a primary or secondary rate limit, or None for other responses."""
        if response.status_code not in (403, 429):
            return None
        if (asked := retry_after(response)) is not None:
            return asked
        reset = response.headers.get("X-RateLimit-Reset", "")
        if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return max(0.0, int(reset) - server_time(response)) + 1
        if response.status_code == 429 or "rate limit" in response.text.lower():
            return _SECONDARY_LIMIT_WAIT * 2.0 ** (attempt - 1)
        return None

    def explain(self, response: requests.Response) -> tuple[str, str]:
        """Return GitHub's error message, and what the user can do about it."""
        try:
            document = response.json()
            detail = "; ".join([document["message"], *map(_describe, document.get("errors") or [])])
        except (ValueError, TypeError, KeyError):
            detail = super().explain(response)[0]
        status = response.status_code
        if status in (401, 403, 404, 429) and not self.has_token:
            return detail, "set GITHUB_TOKEN, to see private repositories and to get a higher rate limit"
        if status == 401:
            return detail, "the token is wrong or has expired: set GITHUB_TOKEN to a valid one"
        if status in (403, 404) and self.rate_limit_wait(response, 1) is None:
            return detail, "check the repository's name, and that the token has permission for it"
        return detail, ""


def _describe(problem: object) -> str:
    if isinstance(problem, dict):
        return str(problem.get("message") or f"{problem.get('field', '')} {problem.get('code', '')}".strip())
    return str(problem)


def _origin(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.scheme, parts.netloc.lower()
