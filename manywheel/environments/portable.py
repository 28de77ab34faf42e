"""Pack what a container needs from this machine: manywheel itself, and the settings that reach an index.

manywheel and its dependencies are copied, not installed, so a container needs no pip or network to run them.
The few compiled modules among them are optional, so the copy works with any Python and processor.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.environments.venv import pip_variables, search_uv
from manywheel.errors import InputError

INSIDE = Path("/manywheel")  # where a container sees the packed folder
_PACKAGE = Path(__file__).parents[1]
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
# These name files that would hide the image's own if they were mounted at the same path, so they are copied.
_COPIED = (
    *("PIP_CERT", "PIP_CLIENT_CERT", "SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT", "NETRC"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "UV_CONFIG_FILE"),
)
_UV_SETTINGS = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONSTRAINT", "UV_OFFLINE"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST", "UV_HTTP_", "UV_EXCLUDE_NEWER"),
)
_NAME_PLACES = ("INDEX", "INDEX_URL", "PYPI_URL", "FIND_LINKS", "CONSTRAINT")


@dataclass(frozen=True)
class Pack:
    """A folder to mount at `INSIDE`, the variables to set, and the local packages that those refer to."""

    folder: Path
    variables: dict[str, str]
    package_folders: tuple[Path, ...]


def pack(folder: Path) -> Pack:
    """Fill an empty folder with manywheel and the user's certificates, and collect the user's settings."""
    library = folder / "lib"
    shutil.copytree(_PACKAGE, library / _PACKAGE.name)
    for distribution in _dependencies():
        _copy_distribution(distribution, library)
    (folder / "bin").mkdir()
    if uv := search_uv():
        (folder / "bin/uv").symlink_to(os.path.realpath(uv))
    variables = {name: value for name, value in pip_variables().items() if "CACHE" not in name}
    for name, value in {"NETRC": os.path.expanduser("~/.netrc"), **os.environ}.items():
        if name.lower() in _PROXIES or name in _COPIED or name.startswith(_UV_SETTINGS):
            variables[name] = value
    for name in _COPIED:
        original = os.path.expanduser(variables.pop(name, ""))
        if original and os.path.exists(original):
            _copy_setting(Path(original), folder / name)
            variables[name] = str(INSIDE / name)
    places = [
        word for name, text in variables.items() if name.endswith(_NAME_PLACES) for word in text.split()
    ]
    return Pack(folder, variables, (*local_folders(places), *map(Path, [os.path.realpath(uv)] if uv else [])))


def local_folders(places: Iterable[str]) -> Iterator[Path]:
    """Yield what must be mounted so that these paths and URLs of packages also work in a container."""
    for place in places:
        is_file_url = place.startswith("file:")
        if "://" in place and not is_file_url:
            continue
        path = Path(unquote(urlsplit(place).path) if is_file_url else os.path.expanduser(place)).absolute()
        if path.exists():
            # The pages of a local index usually link to files in a folder beside it.
            yield path.parent if path.name == "simple" and len(path.parts) > 3 else path
            yield from (link.resolve() for link in path.glob("*") if link.is_symlink() and link.is_file())


def _dependencies() -> Iterator[metadata.Distribution]:
    """Yield the installed distributions that manywheel requires, directly or not."""
    waiting, seen = ["manywheel"], {"manywheel"}
    while waiting:
        name = waiting.pop()
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            cause = f"{name} is not installed beside manywheel, so it cannot be copied into a container"
            raise InputError.of("usage", cause, fix="install manywheel with pip, pipx or uv") from None
        if name != "manywheel":
            yield distribution
        for requirement in map(Requirement, distribution.requires or ()):
            is_needed = not requirement.marker or requirement.marker.evaluate({"extra": ""})
            if is_needed and (required := canonicalize_name(requirement.name)) not in seen:
                seen.add(required)
                waiting.append(required)


def _copy_distribution(distribution: metadata.Distribution, library: Path) -> None:
    for file in distribution.files or ():
        if file.parts[0] == ".." and file.name != "patchelf":
            continue
        copy = library / ("bin/patchelf" if file.parts[0] == ".." else file)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # bytecode may be listed and missing
            shutil.copy2(str(distribution.locate_file(file)), copy)


def _copy_setting(original: Path, copy: Path) -> None:
    if not original.is_dir():
        shutil.copyfile(original, copy)
        return
    copy.mkdir()
    for file in (path for path in original.iterdir() if path.is_file() and os.access(path, os.R_OK)):
        shutil.copyfile(file, copy / file.name)
