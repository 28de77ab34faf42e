import pytest

from manywheel.text import masked, without_credentials
from tests.support.tools import manywheel


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://token@host/a.", "at https://****@host/a."),
        ("https://me:p/a@ss@host:1/a", "https://****@host:1/a"),
        ("(http://host/a?k=1&sig=2): no", "(http://host/a?****): no"),
        ("with url: '/simple?token/p/'", "with url: '/simple?****'"),
        ("https://me:p@a?b@host/a", "https://****?****"),
        ("https://host?mail=a@b&token=1", "https://****?****"),
        pytest.param(f"https://me:{'x' * 9000}@host/a", "https://****@host/a", id="a long token"),
        ("http://host:1/a@b https://host/a@b is it a/b? x?y", None),
    ],
)
def test_what_is_masked(text, shown):
    assert masked(text) == (shown or text)


def test_known_secrets_are_masked_outside_urls():
    assert masked("Bearer hunter2 refused", ["", "hunter2"]) == "Bearer **** refused"


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:p w@x@host:1/a?k=1#f", "https://host:1/a"),
        ("https://me:p/w@host/a#f", "https://host/a"),
        ("https://me:pw@host/feed@Release/simple", "https://host/feed@Release/simple"),
        ("https://host:1/feed@Release/simple", "https://host:1/feed@Release/simple"),
        ("https://[::1]:80/feed@Release/simple", "https://[::1]:80/feed@Release/simple"),
        ("https://me:p?w@host/a", "https://****"),
        ("https://host?mail=a@b&token=1", "https://****"),
        ("https://me:pw@[broken/a", "https://[broken/a"),
    ],
)
def test_a_url_without_its_credentials(url, public):
    assert without_credentials(url) == public


@pytest.mark.parametrize("destination", ["s3://key:12/hunter2@bucket", "ftp://host/a?token=hunter2"])
def test_a_bad_destination_is_refused_without_its_secrets(destination):
    done = manywheel("release", "yank", "1.0", "--to", destination, expect=2)
    assert "bad-destination" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize("flags", [["--json"], ["--smoke", "http://127.0.0.1/s.py?secret"]])
def test_a_url_as_an_argument_is_refused_without_its_secrets(flags):
    done = manywheel(
        "preflight", "http://me:secret@127.0.0.1/p-1-py3-none-any.whl?k=secret", *flags, expect=2
    )
    assert "?****" in done.stderr
    assert "secret" not in done.stdout + done.stderr
