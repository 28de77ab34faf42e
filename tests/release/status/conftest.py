import pytest

from tests.support.github_actions import REPOSITORY, Actions


@pytest.fixture(autouse=True)
def actions(neutral_environment, monkeypatch):
    with Actions(page_size=3) as mock:
        for name, value in (mock.env | {"GITHUB_REPOSITORY": REPOSITORY}).items():
            monkeypatch.setenv(name, value)
        yield mock
