import pytest

from tests.support.repository import FILES, Repository, neutral_git


@pytest.fixture(autouse=True)
def git_settings(monkeypatch, tmp_path):
    neutral_git(monkeypatch, tmp_path)


@pytest.fixture
def repo(neutral_environment, git_settings, monkeypatch, tmp_path):
    """A git repository, made the current folder. It has no generated workflows until a test commits them."""
    repository = Repository.create(tmp_path / "a: b")
    repository.commit(FILES)
    monkeypatch.chdir(repository.path)
    return repository


@pytest.fixture
def origin(repo, tmp_path):
    remote = Repository.create(tmp_path / "origin.git", "--bare")
    repo.git("remote", "add", "origin", remote.path)
    repo.git("push", "-qu", "origin", "main")
    return remote
