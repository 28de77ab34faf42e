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
        ("meson.build", "project('p', 'c',\n  meson_version: '9', version: '1.2.0a0')"),
        ("CMakeLists.txt", "cmake_minimum_required(VERSION 9)\nproject(p VERSION 1.2.0a0 LANGUAGES C)"),
        ("Cargo.toml", '[package]\nversion = "1.2.0a0"\n[dependencies.x]\nversion = "9"'),
        ("__init__.py", '__version__: str = "1.2.0a0"\n'),
    ],
)
def test_the_version_is_found_and_replaced_in_place(name, text):
    Path(name).write_bytes(text.encode())
    assert str(version_file.read(Path(name))) == "1.2.0a0"
    assert version_file.replace(text, name, "2.0") == text.replace("1.2.0a0", "2.0")


@pytest.mark.parametrize(
    "pyproject",
    [
        '[tool.setuptools.dynamic]\nversion = {attr = "p.__version__"}',
        '[tool.setuptools.dynamic]\nversion = {file = "src/p/__init__.py"}',
        '[tool.hatch.version]\npath = "src/p/__init__.py"',
        '[tool.scikit-build.metadata.version]\nprovider = "x"\ninput = "src/p/__init__.py"',
        '[tool.scikit-build]\nmetadata.version.input = "src/p/__init__.py"',
    ],
)
def test_the_file_that_a_backend_reads_is_found(pyproject):
    Path("pyproject.toml").write_text(pyproject)
    Path("CMakeLists.txt").write_text("project(p VERSION 9)")
    Path("src/p").mkdir(parents=True)
    Path("src/p/__init__.py").write_text("__version__ = '1.2'")
    assert version_file.locate(Config(Path("m.yml"))) == Path("src/p/__init__.py")


def test_a_dynamic_version_is_in_no_file():
    Path("pyproject.toml").write_text('[project]\ndynamic = ["version"]\n[tool.x]\nversion = "9"\n')
    assert version_file.locate(Config(Path("m.yml"))) is None
    with pytest.raises(InputError, match="states no version"):
        version_file.read(Path("pyproject.toml"))
