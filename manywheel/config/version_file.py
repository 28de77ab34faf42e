"""Find and replace the version number in a project's source, without running any of its code."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from manywheel.config.model import Config
from manywheel.errors import InputError
from manywheel.text import decode

SETTINGS_FILES = ("pyproject.toml", "setup.cfg")
_VERSION = r"(?P<version>\d[\w.!+-]*)"
_WHOLE_FILE = re.compile(rf"\A\ufeff?\s*v?{_VERSION}\s*\Z")
_NAME = r"(?:__version__|version|VERSION)(?: *: *str)?"
_ASSIGNMENT = re.compile(rf"""(?:^|[(,\ufeff])[ \t]*{_NAME}[ \t]*=[ \t]*["']?{_VERSION}""", re.MULTILINE)
_PROJECT_CALL = re.compile(
    rf"""^\s*project\s*\([^)]*?\bversion[\s:]+["']?{_VERSION}""", re.MULTILINE | re.IGNORECASE
)
# The settings by which setuptools, hatch and scikit-build-core name the file that has the version.
_ATTRIBUTE = re.compile(r"""^version\s*=\s*\{?\s*attr\s*[=:]\s*["']?([\w.]+)\.\w+""", re.MULTILINE)
_FILE = re.compile(
    r"""version(?:\][^\[]*?^|\.|\s*=\s*\{\s*)(?:path|input|file)\s*=\s*["']([^"']+)""", re.MULTILINE
)
# Search only these tables. The others may hold the version of a tool or a dependency.
_TABLES = {".toml": r"project|tool\.poetry|package|workspace\.package", ".cfg": "metadata"}


def locate(config: Config, root: Path = Path()) -> Path | None:
    """Return the file that states the project's version, or None if none does, as with setuptools-scm."""
    if config.release.version_file:
        return root / config.release.version_file
    settings = (root / config.source / name for name in SETTINGS_FILES)
    paths = (root / name for name in candidates(config, [_text(path) for path in settings if path.is_file()]))
    return next((path for path in paths if path.is_file() and find(_text(path), path.name)), None)


def candidates(config: Config, settings_texts: Iterable[str]) -> list[str]:
    """List the files that may state the version, likeliest first, given the texts of SETTINGS_FILES."""
    settings = "\n".join(settings_texts)
    names = ["pyproject.toml", *_FILE.findall(settings)]
    for module in (name.replace(".", "/") for name in _ATTRIBUTE.findall(settings)):
        names += (f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "/__init__.py"))
    names += ("version.txt", "VERSION", "setup.cfg", "setup.py")
    if not re.search("setuptools.scm|hatch.vcs|versioneer", settings):  # these use git tags instead
        names += ("meson.build", "Cargo.toml", "CMakeLists.txt")
    paths = (posixpath.normpath(posixpath.join(config.source, name)) for name in names)
    return [path for path in paths if not path.startswith(("/", "../"))]


def read(path: Path) -> Version:
    """Return the version that a file states."""
    try:
        return Version(_require(_text(path), str(path))["version"])
    except OSError as problem:
        raise InputError.of("version-file", problem.strerror or str(problem), file=str(path)) from problem


def replace(text: str, name: str, new: str) -> str:
    """Return the text of the file called `name`, with its version replaced."""
    start, end = _require(text, name).span("version")
    return text[:start] + new + text[end:]


def find(text: str, name: str) -> re.Match[str] | None:
    """Find the version in the text of the file called `name`. The match's group `version` holds it."""
    spans = [(0, len(text))]
    if tables := _TABLES.get(Path(name).suffix):
        table = rf"^\ufeff?[ \t]*\[(?:{tables})\].*?(?=^[ \t]*\[|\Z)"
        spans = [found.span() for found in re.finditer(table, text, re.MULTILINE | re.DOTALL)]
    pattern = _PROJECT_CALL if Path(name).name in ("meson.build", "CMakeLists.txt") else _ASSIGNMENT
    matches = [_WHOLE_FILE.match(text), *(m for span in spans for m in pattern.finditer(text, *span))]
    return next((match for match in matches if match and _is_version(match["version"])), None)


def _require(text: str, name: str) -> re.Match[str]:
    if found := find(text, name):
        return found
    fix = 'name a file that holds only the version, or one that has a line such as version = "1.2.0"'
    raise InputError.of("version-file", "states no version", file=name, fix=fix)


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _text(path: Path) -> str:
    return decode(path.read_bytes())
