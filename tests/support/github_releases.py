"""A stand-in for GitHub's releases API, written from its documentation. It has never met the real one."""

import contextlib
import hashlib
import itertools
import json
import re
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.support.served import Handler, serve

TOKEN = "github-token-that-no-log-may-show"
REPOSITORY = "owner/repo"
_API = f"/repos/{REPOSITORY}"


class GitHubReleases:
    def __init__(self):
        self.url = ""
        self.releases = {}  # by id
        self.assets = {}  # by id
        self.tags = {}  # the commit of each
        self.commits = {}  # those that were made through the API
        self.repository = {"id": 1, "private": False}
        self.site = {"url": "x", "build_type": "legacy", "source": {"branch": "gh-pages", "path": "/"}}
        self.branches = {"gh-pages": {}}  # the files of each
        self.releases_are_immutable = False
        self.requests = []
        self.page_size = 3
        self.reports_digests = True
        self.kept_in_names = r"\w.+-"
        self._mishaps = []
        self._ids = itertools.count(1)

    def use(self, monkeypatch):
        monkeypatch.setenv("GITHUB_API_URL", self.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.delenv("GH_TOKEN", raising=False)
        return f"github://{REPOSITORY}"

    def fail(self, pattern, status, *, message="", headers=(), effect="none", times=1):
        """The next requests that match. `effect` is none, full, or starter for half an upload."""
        self._mishaps += [(pattern, status, message, dict(headers), effect)] * times

    def names(self):
        return sorted(asset["name"] for asset in self.assets.values())

    def respond(self, request):
        address = urlsplit(request.path)
        line = f"{request.command} {address.path}"
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append(line)
        if public := re.fullmatch(rf"/{REPOSITORY}/releases/download/([^/]+)/([^/]+)", address.path):
            return self._download(request, *map(unquote, public.groups()))
        if (given := request.headers.get("Authorization")) != f"Bearer {TOKEN}":
            return _send(request, 401, {"message": f"Bad credentials: {given}"})
        query = {key: values[0] for key, values in parse_qs(address.query).items()}
        mishap = next((mishap for mishap in self._mishaps if re.search(mishap[0], line)), None)
        if not mishap:
            return _send(request, *self._route(request, address.path, query, body))
        self._mishaps.remove(mishap)
        _, status, message, headers, effect = mishap
        if effect != "none":
            created = self._route(request, address.path, query, body)[1]
            if effect == "starter":
                self.assets[created["id"]] |= {"state": "starter", "content": b""}
        return _send(request, status, {"message": message}, headers) if status else None  # hang up

    def _route(self, request, path, query, body):
        missing = 404, {"message": "Not Found"}
        match request.command, path.removeprefix(_API).strip("/").split("/"):
            case "GET", [""]:
                return 200, self.repository
            case "GET", ["pages"] if self.site:
                return 200, self.site
            case "POST", ["pages", "builds"]:
                return 201, {"status": "queued"}
            case "GET", ["branches", branch] if branch in self.branches:
                return 200, {"name": branch}
            case "GET", ["contents", *parts] if "/".join(parts) in self.branches.get(query["ref"], {}):
                return 200, self.branches[query["ref"]]["/".join(parts)]
            case "POST", ["git", "trees" | "commits"]:
                self.commits[name := hashlib.sha1(body).hexdigest()] = json.loads(body)
                return 201, {"sha": name}
            case "POST", ["git", "refs"]:
                fields = json.loads(body)
                if (tag := fields["ref"].removeprefix("refs/tags/")) in self.tags:
                    return 422, {"message": "Reference already exists"}
                self.tags[tag] = fields["sha"]
                return 201, fields
            case "PATCH", ["releases", number] if int(number) in self.releases:
                release = self.releases[int(number)]
                release |= json.loads(body)
                release["immutable"] = self.releases_are_immutable and not release["draft"]
                return 200, release
            case "GET", ["releases"]:
                return self._page(path, query, list(reversed(self.releases.values())))
            case "POST", ["releases"]:
                return self.create_release(json.loads(body))
            case "GET", ["releases", "tags", tag]:
                return (200, self._tagged(tag)) if self._tagged(tag) else missing
            case "GET", ["releases", "assets", number] if int(number) in self.assets:
                assert request.headers["Accept"] == "application/octet-stream"
                return 302, None, {"Location": self._shown(self.assets[int(number)])["browser_download_url"]}
            case "GET", ["releases", number, "assets"] if int(number) in self.releases:
                return self._page(path, query, [self._shown(asset) for asset in self._of(int(number))])
            case "POST", ["releases", number, "uploads"] if int(number) in self.releases:
                return self._upload(int(number), query["name"], body)
            case "DELETE", ["releases", "assets", number] if self.assets.pop(int(number), None):
                return 204, None
            case "DELETE", ["releases", number] if self.releases.pop(int(number), None):
                self.assets = {key: a for key, a in self.assets.items() if a["release"] != int(number)}
                return 204, None
            case "DELETE", ["git", "refs", "tags", tag]:
                existed = self.tags.pop(tag, None)
                return (204, None) if existed else (422, {"message": "Reference does not exist"})
        return missing

    def create_release(self, fields):
        if self._tagged(fields["tag_name"]):
            return _already_exists("tag_name")
        number = next(self._ids)
        upload_url = f"{self.url}{_API}/releases/{number}/uploads{{?name,label}}"
        self.releases[number] = {**fields, "id": number, "upload_url": upload_url}
        self.releases[number]["immutable"] = self.releases_are_immutable and not fields.get("draft")
        self.tags.setdefault(fields["tag_name"], fields.get("target_commitish", "the default branch"))
        return 201, self.releases[number]

    def _upload(self, release, name, content):
        name = re.sub(rf"[^{self.kept_in_names}]", ".", name)
        if self.releases[release]["immutable"]:
            return 422, {"message": "Cannot upload assets to an immutable release."}
        if any(asset["name"] == name for asset in self._of(release)):
            return _already_exists("name")
        number = next(self._ids)
        asset = {"id": number, "release": release, "name": name, "state": "uploaded", "content": content}
        self.assets[number] = asset
        return 201, self._shown(asset)

    def _download(self, request, tag, name):
        release = self._tagged(tag)
        found = [asset for asset in self._of(release and release["id"]) if asset["name"] == name]
        return request.answer(200, found[0]["content"]) if found else request.answer(404)

    def _page(self, path, query, items):
        size, number = min(int(query.get("per_page", 30)), self.page_size), int(query.get("page", 1))
        following = {"Link": f'<{self.url}{path}?per_page={size}&page={number + 1}>; rel="next"'}
        return (
            200,
            items[size * (number - 1) : size * number],
            following if len(items) > size * number else {},
        )

    def _tagged(self, tag):
        published = (release for release in self.releases.values() if not release.get("draft"))
        return next((release for release in published if release["tag_name"] == tag), None)

    def _of(self, release):
        return [asset for asset in self.assets.values() if asset["release"] == release]

    def _shown(self, asset):
        tag = self.releases[asset["release"]]["tag_name"]
        digest = f"sha256:{hashlib.sha256(asset['content']).hexdigest()}"
        return {
            **{key: asset[key] for key in ("id", "name", "state")},
            "created_at": "2026-01-02T03:04:05Z",
            "size": len(asset["content"]),
            "digest": digest if self.reports_digests else None,
            "browser_download_url": f"{self.url}/{REPOSITORY}/releases/download/{tag}/{quote(asset['name'])}",
        }


def _already_exists(field):
    return 422, {"message": "Validation Failed", "errors": [{"code": "already_exists", "field": field}]}


def _send(request, status, document, headers=()):
    body = (
        document
        if isinstance(document, bytes)
        else b""
        if document is None
        else json.dumps(document).encode()
    )
    request.answer(status, body, {"Content-Type": "application/json", **dict(headers)})


@contextlib.contextmanager
def serve_github_releases():
    github = GitHubReleases()

    class Api(Handler):
        def do_GET(self):
            github.respond(self)

        do_POST = do_PATCH = do_DELETE = do_GET

    with serve(Api) as github.url:
        yield github
