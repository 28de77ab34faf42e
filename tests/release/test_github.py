import pytest

from manywheel.errors import InputError
from manywheel.http import HttpError
from manywheel.release.github import GitHub
from tests.support.github_api import TOKEN, GitHubApi, primary_limit, secondary_limit
from tests.support.mock_server import MockServer, Reply

ITEMS = [{"id": number} for number in range(7)]


@pytest.fixture
def api():
    with GitHubApi(page_size=3) as mock:
        mock.route("GET", "/items", lambda request: mock.page(request, ITEMS))
        mock.route("GET", "/runs", lambda request: mock.page(request, ITEMS, "runs"))
        yield mock


@pytest.fixture
def waits():
    return []


@pytest.fixture
def github(api, waits):
    return GitHub(api.url, TOKEN, sleep=waits.append)


def test_paging_follows_links_and_keeps_the_query(api, github):
    assert list(github.pages("/items")) == ITEMS
    assert list(github.pages("/runs", key="runs", params={"branch": "a&b"})) == ITEMS
    assert api.requests[-1].query == {"branch": "a&b", "per_page": "100", "page": "3"}
    with pytest.raises(HttpError, match="not a GitHub listing"):
        list(github.pages("/runs"))


def test_pages_are_fetched_only_when_needed(api, github):
    next(github.pages("/items"))
    assert len(api.requests) == 1


@pytest.mark.parametrize("variable", ["GITHUB_TOKEN", "GH_TOKEN"])
def test_settings_come_from_the_environment_and_beat_netrc(api, monkeypatch, tmp_path, variable):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("GITHUB_API_URL", api.url + "/")
    monkeypatch.setenv(variable, TOKEN + "\n")
    GitHub.from_environment().call("GET", "/items")
    headers = api.requests[0].headers
    assert (headers["Authorization"], headers["X-GitHub-Api-Version"]) == (f"Bearer {TOKEN}", "2022-11-28")


@pytest.mark.parametrize("status", [403, 429])
def test_rate_limits_are_waited_out(api, github, waits, status):
    api.fail("GET", "/items", secondary_limit(status=status), times=2)
    api.fail("GET", "/items", secondary_limit(7, status))
    api.fail("GET", "/items", primary_limit(300, status))
    assert github.call("GET", "/items") == ITEMS[:3]
    assert waits[:3] == [60, 120, 7]
    assert 240 < waits[3] <= 301


def test_a_plain_refusal_is_not_a_rate_limit(api, github, waits):
    api.fail("GET", "/items", Reply(403, {"message": "Resource not accessible by integration"}))
    with pytest.raises(HttpError, match="not accessible") as caught:
        github.call("GET", "/items")
    assert "permission" in caught.value.findings[0].fix
    assert not waits


def test_validation_errors_are_spelled_out_without_the_token(api, github):
    errors = [{"field": "name", "code": "already_exists"}, f"sent {TOKEN}"]
    api.fail("POST", "/items", Reply(422, {"message": "Validation Failed", "errors": errors}))
    with pytest.raises(HttpError, match=r"Validation Failed; name already_exists; sent \*{4}$"):
        github.call("POST", "/items")
    assert github.call("GET", "/none", allow=[404]) is None


def test_the_token_stays_with_the_api(api, github):
    with MockServer() as other:
        other.route("GET", "/blob", lambda request: [])
        api.route("GET", "/asset", lambda request: Reply(302, b"", {"Location": f"{other.url}/blob"}))
        api.route("GET", "/list", lambda request: Reply(200, [], {"Link": f'<{other.url}/blob>; rel="next"'}))
        github.get("/asset")
        github.get(f"{other.url}/blob")
        list(github.pages("/list"))
        assert [request.headers["Authorization"] for request in other.requests] == [None] * 3


def test_the_upload_host_gets_the_token():
    github = GitHub(token=TOKEN)
    url = github.resolve("https://uploads.github.com/repos/o/r/releases/1/assets{?name,label}")
    assert url.endswith("/assets")
    assert github.credentials(url)
    assert not github.credentials(url.replace("https", "http"))
    assert not github.credentials("https://uploads.github.com.example/")


def test_unusable_settings_are_input_errors():
    with pytest.raises(InputError) as caught:
        GitHub(token="secret\nvalue")
    assert "secret" not in str(caught.value)
    with pytest.raises(InputError, match="GITHUB_API_URL"):
        GitHub("github.example")
