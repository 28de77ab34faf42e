from pathlib import Path

import pytest

from manywheel.config import Config, version_file
from manywheel.errors import InputError


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("version.txt", "\ufeff1.2.0a0\r\n"),
        ("pyproject.toml", '[tool.x]\nversion = "9"\n[project]\nname = "p"\nversion="1.2.0a0" # ours\n'),
        ("setup.cfg", "[metadata]\r\nname = p\r\nversion = 1.2.0a0\r\n"),
        ("setup.py", "min_version = '9'\nsetup(name='p', version='1.2.0a0')"),
        ("__init__.py", '__version__: str = "1.2.0a0"\n'),
    ],
)
def test_the_version_is_found_and_replaced_in_place(name, text):
    Path(name).write_bytes(text.encode())
    assert str(version_file.read(Path(name))) == "1.2.0a0"
    assert version_file.replace(text, name, "2.0") == text.replace("1.2.0a0", "2.0")


def test_a_dynamic_version_is_in_no_file():
    Path("pyproject.toml").write_text('[project]\ndynamic = ["version"]\n[tool.x]\nversion = "9"\n')
    assert version_file.locate(Config(Path("m.yml"))) is None
    with pytest.raises(InputError, match="states no version"):
        version_file.read(Path("pyproject.toml"))
