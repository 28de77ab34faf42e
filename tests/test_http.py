import threading

import pytest

from manywheel.http import Client, HttpError, back_off
from tests.support.mock_server import HANG_UP, MockServer, Reply


@pytest.fixture
def server():
    with MockServer() as mock:
        mock.route("GET", "/file", lambda request: b"0123456789")
        mock.route("POST", "/file", lambda request: Reply(201))
        yield mock


@pytest.fixture
def waits():
    return []


@pytest.fixture
def client(waits):
    return Client(sleep=waits.append, secrets=["hunter2"])


@pytest.mark.parametrize("failure", [Reply(502), Reply(429), HANG_UP, Reply(200, b"0123456789", cut_at=4)])
def test_transient_failures_are_retried_with_growing_waits(server, client, waits, failure):
    server.fail("GET", "/file", failure, times=3)
    assert client.get(f"{server.url}/file").content == b"0123456789"
    assert [low <= wait <= 2 * low for wait, low in zip(waits, (0.5, 1, 2), strict=True)] == [True] * 3


def test_waits_have_jitter():
    assert len({back_off(3) for _ in range(10)}) > 1


def test_it_gives_up(server, client):
    server.fail("GET", "/file", Reply(503, b"down for repair"), times=99)
    with pytest.raises(HttpError, match="503 Service Unavailable: down for repair") as caught:
        client.get(f"{server.url}/file")
    assert (caught.value.status, caught.value.exit_code, len(server.requests)) == (503, 1, 5)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("value", ["42", "Wed, 21 Oct 2015 07:28:42 GMT"])
def test_retry_after_is_obeyed_by_the_servers_clock(server, client, waits, status, value):
    server.fail(
        "GET", "/file", Reply(status, b"", {"Retry-After": value, "Date": "Wed, 21 Oct 2015 07:28:00 GMT"})
    )
    client.get(f"{server.url}/file")
    assert waits == [42]


def test_a_wait_of_hours_is_an_error_that_says_how_long(server, client, waits):
    server.fail("GET", "/file", Reply(429, b"", {"Retry-After": 7200}))
    with pytest.raises(HttpError) as caught:
        client.get(f"{server.url}/file")
    assert "7200 s" in caught.value.findings[0].fix
    assert not waits


def test_a_refusal_is_not_retried_and_may_be_allowed(server, client):
    assert client.get(f"{server.url}/none", allow=[404]).status_code == 404
    with pytest.raises(HttpError, match="404"):
        client.get(f"{server.url}/none")
    assert len(server.requests) == 2


def test_a_body_is_sent_whole_each_time(server, client, tmp_path):
    (body := tmp_path / "body").write_bytes(content := b"wheel" * 5000)
    server.fail("POST", "/file", Reply(500))
    client.request("POST", f"{server.url}/file", body=body)
    assert [request.body for request in server.requests] == [content, content]


@pytest.mark.parametrize("failure", [Reply(502), HANG_UP])
def test_an_unrepeatable_request_is_repeated_only_after_a_rate_limit(server, client, failure):
    server.fail("POST", "/file", Reply(429))
    server.fail("POST", "/file", failure)
    with pytest.raises(HttpError):
        client.request("POST", f"{server.url}/file", repeatable=False)
    assert len(server.requests) == 2


def test_a_broken_download_starts_again(server, client, tmp_path):
    server.fail("GET", "/file", Reply(200, b"x" * 3_000_000, cut_at=2_000_000))
    client.get(f"{server.url}/file", save_to=tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes() == b"0123456789"


def test_a_silent_server_times_out(server):
    done = threading.Event()
    server.route("GET", "/slow", lambda request: done.wait() and HANG_UP)
    try:
        with pytest.raises(HttpError, match="timed out"):
            Client(attempts=1, timeout=(5, 0.05)).get(f"{server.url}/slow")
    finally:
        done.set()


@pytest.mark.parametrize("failure", [Reply(400, b"x" * 297 + b"hunter2"), HANG_UP])
def test_no_secret_reaches_a_message(server, failure):
    server.fail("GET", "/file", failure, times=9)
    notices = []
    client = Client(sleep=lambda _: None, secrets=["hunter2"], on_wait=notices.append)
    with pytest.raises(HttpError) as caught:
        client.get(server.url.replace("//", "//me:password@") + "/file?signature=private")
    said = " ".join([str(caught.value), *notices])
    assert f"{server.url}/file" in said
    assert not any(secret in said for secret in ("hun", "password", "private"))


def test_bad_urls_and_answers_are_clean_errors(server, client):
    with pytest.raises(HttpError, match="not valid"):
        client.get("no-scheme")
    with pytest.raises(HttpError, match="not JSON"):
        client.decode(client.get(f"{server.url}/file"))
