"""What all of GitHub's REST API has in common, written from its documentation. Subclasses add routes."""

import time
from urllib.parse import urlencode

from tests.support.mock_server import MockServer, Reply

TOKEN = "ghs_mockTokenThatMustNeverBeShown"


class GitHubApi(MockServer):
    """`page_size` caps `per_page`, so that a few items need several pages."""

    def __init__(self, page_size=100):
        super().__init__()
        self.page_size = page_size

    @property
    def env(self):
        return {"GITHUB_API_URL": self.url, "GITHUB_TOKEN": TOKEN}

    def answer(self, request):
        if not request.headers.get("User-Agent"):
            return Reply(403, {"message": "A User-Agent header is required"})
        if request.headers.get("X-GitHub-Api-Version", "2022-11-28") != "2022-11-28":
            return Reply(400, {"message": "Unsupported API version"})
        credentials = request.headers.get("Authorization")
        if credentials not in (None, f"Bearer {TOKEN}"):
            return Reply(401, {"message": "Bad credentials"})
        if not credentials and request.method not in ("GET", "HEAD"):
            return Reply(401, {"message": "Requires authentication"})
        return super().answer(request)

    def page(self, request, items, key=None):
        """One page of a listing, with its Link header. `key` wraps it in an object, as Actions does."""
        size = min(int(request.query.get("per_page", 30)), self.page_size)
        number, last = int(request.query.get("page", 1)), max(1, -(-len(items) // size))
        links = {"prev": number - 1, "first": 1} if number > 1 else {}
        links |= {"next": number + 1, "last": last} if number < last else {}
        header = ", ".join(
            f'<{self.url}{request.path}?{urlencode(request.query | {"page": to})}>; rel="{name}"'
            for name, to in links.items()
        )
        part = items[(number - 1) * size : number * size]
        body = {"total_count": len(items), key: part} if key else part
        return Reply(200, body, {"Link": header} if header else {})


def primary_limit(resets_in, status=403):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + resets_in}
    return Reply(status, {"message": "API rate limit exceeded for installation"}, headers)


def secondary_limit(retry_after=None, status=403):
    headers = {"X-RateLimit-Remaining": 900} | ({} if retry_after is None else {"Retry-After": retry_after})
    return Reply(status, {"message": "You have exceeded a secondary rate limit."}, headers)
