"""The HTTP client for all requests. It has timeouts and retries, and keeps credentials out of errors."""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Callable, Collection, Mapping
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import requests

from manywheel import __version__
from manywheel.errors import FaultError
from manywheel.findings import error
from manywheel.text import masked, without_credentials

TRANSIENT_STATUSES = (408, 500, 502, 503, 504)
_TRANSIENT_PROBLEMS = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
_DETAIL_SHOWN = 300


class HttpError(FaultError):
    """A request failed, and will not be retried any more."""

    status: int | None = None
    """The HTTP status, or None if there was no response."""


class Client:
    """An HTTP session that retries transient failures.

    A subclass adapts it to one service by overriding `resolve`, `credentials`, `rate_limit_wait` and
    `explain`.
    """

    def __init__(
        self,
        *,
        secrets: Collection[str] = (),
        attempts: int = 5,
        rate_limit_attempts: int = 0,  # if a rate limit deserves more attempts than other failures
        timeout: tuple[float, float] = (15, 120),
        longest_wait: float = 900,
        sleep: Callable[[float], None] | None = None,
        on_wait: Callable[[str], None] | None = None,
    ) -> None:
        self.secrets = [secret for secret in secrets if secret]
        self.attempts = attempts
        self.rate_limit_attempts = max(attempts, rate_limit_attempts)
        self.timeout = timeout
        self.longest_wait = longest_wait
        self.sleep = sleep or time.sleep
        self.on_wait = on_wait
        self.session = requests.Session()
        self.session.headers["User-Agent"] = f"manywheel/{__version__}"

    def close(self) -> None:
        """Close the session's connections."""
        self.session.close()

    def request(
        self,
        method: str,
        url: str,
        *,
        params: Mapping[str, str | int] | None = None,
        headers: Mapping[str, str] | None = None,
        json: object = None,
        body: Path | None = None,
        auth: requests.auth.AuthBase | None = None,
        allow: Collection[int] = (),
        repeatable: bool = True,
        save_to: Path | None = None,
    ) -> requests.Response:
        """Send a request, and return the response if its status is below 400 or in `allow`.

        Any other outcome raises HttpError. A request that is not `repeatable` is retried only after a rate
        limit, when the server has not acted on it. With `save_to`, the response is streamed to that file.
        """
        url = self.resolve(url)
        options = {"params": params, "headers": headers, "json": json, "auth": auth or self.credentials(url)}
        attempt = 0
        while True:
            attempt += 1
            wait: float | None = None
            most_attempts = self.attempts
            try:
                response = self._send(method, url, body, save_to, options)
            except (requests.RequestException, ValueError) as problem:
                failure = self._failure(method, url, _root_cause(problem))
                is_transient = isinstance(problem, _TRANSIENT_PROBLEMS)
                if repeatable and is_transient and not isinstance(problem, requests.exceptions.SSLError):
                    wait = back_off(attempt)
            else:
                wait = self.rate_limit_wait(response, attempt)
                if wait is None and (response.ok or response.status_code in allow):
                    return response
                failure = self._status_error(method, url, response, wait)
                most_attempts = self.attempts if wait is None else self.rate_limit_attempts
                if wait is None and repeatable and response.status_code in TRANSIENT_STATUSES:
                    wait = max(retry_after(response) or 0, back_off(attempt))
            if wait is None or wait > self.longest_wait or attempt >= most_attempts:
                raise failure
            if self.on_wait:
                self.on_wait(f"{failure}; trying again in {wait:.0f} s")
            self.sleep(wait)

    def get(self, url: str, **options: Any) -> requests.Response:
        """Send a GET request, with the options of `request`."""
        return self.request("GET", url, **options)

    def decode(self, response: requests.Response) -> Any:
        """Parse a response as JSON, or raise HttpError."""
        try:
            return response.json()
        except ValueError:
            raise self._failure(
                response.request.method or "", response.url, "the response is not JSON"
            ) from None

    def resolve(self, url: str) -> str:
        """Return the full URL to request. A subclass may expand a relative path here."""
        return url

    def credentials(self, url: str) -> requests.auth.AuthBase | None:
        """Return the authentication to send to this URL, if any."""
        return None

    def rate_limit_wait(self, response: requests.Response, attempt: int) -> float | None:
        """Return the seconds to wait if the response is a rate limit, or else None."""
        if response.status_code != 429:
            return None
        asked = retry_after(response)
        return back_off(attempt) if asked is None else asked

    def explain(self, response: requests.Response) -> tuple[str, str]:
        """Return the message in an error response, and what the user can do about it."""
        return ("" if "html" in response.headers.get("Content-Type", "") else response.text), ""

    def _send(
        self, method: str, url: str, body: Path | None, save_to: Path | None, options: Mapping[str, Any]
    ) -> requests.Response:
        with contextlib.ExitStack() as stack:
            # The file is opened for each attempt. An empty one would go in chunks, which some servers refuse.
            data = stack.enter_context(body.open("rb")) if body and body.stat().st_size else None
            response = self.session.request(
                method, url, data=data, timeout=self.timeout, stream=bool(save_to), **options
            )
            if save_to and response.ok:
                with response, save_to.open("wb") as file:
                    file.writelines(response.iter_content(1 << 20))
            else:
                _ = response.content  # read here, so that a truncated response is retried
            return response

    def _status_error(
        self, method: str, url: str, response: requests.Response, wait: float | None
    ) -> HttpError:
        detail, fix = self.explain(response)
        detail = " ".join(masked(detail, self.secrets).split())[:_DETAIL_SHOWN]
        cause = ": ".join(filter(None, (f"{response.status_code} {response.reason}".strip(), detail)))
        if wait is not None:
            fix = "; ".join(filter(None, (f"this is a rate limit: try again in {wait:.0f} s", fix)))
        failure = self._failure(method, url, cause, fix)
        failure.status = response.status_code
        return failure

    def _failure(self, method: str, url: str, cause: str, fix: str = "") -> HttpError:
        cause = masked(f"{method} {without_credentials(url)}: {cause}", self.secrets)
        return HttpError(error("http-failed", cause, fix=fix))


class Bearer(requests.auth.AuthBase):
    """Bearer-token authentication.

    Unlike a plain header, it is not overridden by ~/.netrc. It is dropped on a redirect to another host.
    """

    def __init__(self, token: str) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the Authorization header to a request."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def back_off(attempt: int) -> float:
    """Return the seconds to wait before a retry, which double with each attempt.

    Random jitter keeps jobs that failed together from retrying together.
    """
    return min(2.0 ** (attempt - 1), 30) * random.uniform(0.5, 1)


def retry_after(response: requests.Response) -> float | None:
    """Return the seconds that the Retry-After header asks for, whether it holds a number or a date."""
    value = response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    moment = _timestamp(value)
    return None if moment is None else max(0.0, moment - server_time(response))


def server_time(response: requests.Response) -> float:
    """Return the server's time. Deadlines in its headers use its clock, which may differ from ours."""
    return _timestamp(response.headers.get("Date", "")) or time.time()


def _timestamp(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None


def _root_cause(problem: BaseException) -> str:
    """Describe a failure without the library's own message, which quotes the URL or header in full."""
    if isinstance(problem, requests.Timeout):
        return "timed out"
    if isinstance(problem, ValueError):
        return "the URL or a header is not valid"
    if isinstance(problem, requests.TooManyRedirects):
        return "too many redirects"
    while deeper := problem.__cause__ or problem.__context__:
        problem = deeper
    if isinstance(problem, TimeoutError):
        return "timed out"
    return getattr(problem, "strerror", None) or "the response was truncated or damaged"
