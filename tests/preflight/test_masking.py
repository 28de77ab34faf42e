import pytest

from manywheel.text import masked
from tests.support.tools import manywheel


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://token@host/a.", "at https://****@host/a."),
        ("https://me:p/a@ss@host:1/a", "https://****@host:1/a"),
        ("(http://host/a?k=1&sig=2): no", "(http://host/a?****): no"),
        ("with url: '/simple?token/p/'", "with url: '/simple?****'"),
        ("http://host:1/a@b https://host/a@b is it a/b? x?y", None),
    ],
)
def test_what_is_masked(text, shown):
    assert masked(text) == (shown or text)


@pytest.mark.parametrize("flags", [["--json"], ["--smoke", "http://127.0.0.1/s.py?secret"]])
def test_a_url_as_an_argument_is_refused_without_its_secrets(flags):
    done = manywheel(
        "preflight", "http://me:secret@127.0.0.1/p-1-py3-none-any.whl?k=secret", *flags, expect=2
    )
    assert "?****" in done.stderr
    assert "secret" not in done.stdout + done.stderr
