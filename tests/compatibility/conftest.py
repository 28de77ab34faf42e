import tarfile

import pytest

from tests.compatibility.comparison import Comparison
from tests.compatibility.installation import RELEASED_COMMIT, Installation
from tests.support.repository import neutral_git
from tests.support.tools import REPOSITORY, run, tool, unavailable


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The released manywheel, installed from this repository's history."""
    folder = tmp_path_factory.mktemp("released")
    archive = folder / "source.tar"
    if run(tool("git"), "archive", "-o", archive, RELEASED_COMMIT, cwd=REPOSITORY, expect=None).returncode:
        unavailable(f"the released commit {RELEASED_COMMIT[:7]} (`git fetch --unshallow` gets it)")
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder / "source")
    return Installation(folder / "source", folder)


@pytest.fixture(scope="session")
def today(released, tmp_path_factory):
    """This checkout, installed in the same way, so that files are tested where users find them."""
    return Installation(REPOSITORY, tmp_path_factory.mktemp("today"))


@pytest.fixture
def both(released, today, neutral_environment, monkeypatch, tmp_path):
    neutral_git(monkeypatch, tmp_path)
    return Comparison(released, today, tmp_path / "work")
