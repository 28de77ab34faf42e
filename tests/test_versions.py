import pytest

from manywheel.versions import is_release


@pytest.mark.parametrize(
    "version", ["2.14.0", "2.14.0rc2", "v2.14.0-rc2", "1.0.post1", "1.0+cu130", "1.0+dev"]
)
def test_releases(version):
    assert is_release(version)


@pytest.mark.parametrize(
    "version",
    [None, "", "main", "2.15.0.dev20261101+cu130", "2.15.0a0+git1", "1.0b1", "1.0rc1.dev1", "1.0a1.post1"],
)
def test_not_releases(version):
    assert not is_release(version)
