"""A client for GitHub's REST API, which handles the token, pagination and rate limits."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import requests

from manywheel.errors import InputError
from manywheel.http import Bearer, Client, HttpError, retry_after, server_time
from manywheel.text import without_credentials

PUBLIC_API = "https://api.github.com"
OIDC_URL_VARIABLE = "ACTIONS_ID_TOKEN_REQUEST_URL"
API_VERSION = "2022-11-28"
_SECONDARY_LIMIT_WAIT = 60
# GitHub allows 500 writes an hour, and each wheel takes two. A job can wait, unlike a person.
_PATIENCE_IN_CI = {"longest_wait": 3900, "rate_limit_attempts": 8}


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
        patience = _PATIENCE_IN_CI if os.environ.get("CI") else {}
        return cls(os.environ.get("GITHUB_API_URL") or PUBLIC_API, token, **(patience | options))

    def call(self, method: str, url: str, *, having: Collection[str] = (), **options: Any) -> Any:
        """Send a request and return its JSON, or None for an empty body or a status listed in `allow`.

        With `having`, a successful response must be an object with those keys.
        """
        response = self.request(method, url, **options)
        document = self.decode(response) if response.ok and response.content else None
        if response.ok and having and not _has_keys(document, having):
            raise self._unexpected(response, "what was asked for")
        return document

    def pages(
        self,
        url: str,
        *,
        key: str = "",
        params: Mapping[str, str | int] | None = None,
        having: Collection[str] = (),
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
            if not isinstance(items, list) or not all(_has_keys(item, having) for item in items):
                raise self._unexpected(response, "a GitHub listing")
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

    def _unexpected(self, response: requests.Response, wanted: str) -> HttpError:
        cause = f"the response is not {wanted}: {' '.join(self.explain(response)[0].split())[:200]}"
        failure = self._failure(response.request.method or "", response.url, cause.rstrip(": "))
        failure.status = response.status_code
        return failure


def oidc_token(audience: str) -> str:
    """Ask the runner for a token that proves this job's identity. The job needs `id-token: write`."""
    url, secret = os.environ[OIDC_URL_VARIABLE], os.environ.get("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "")
    with contextlib.closing(GitHub(url, secret)) as client:
        return str(client.call("GET", url, params={"audience": audience}, having=["value"])["value"])


def _has_keys(document: object, keys: Collection[str]) -> bool:
    return isinstance(document, dict) and all(document.get(key) is not None for key in keys)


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
