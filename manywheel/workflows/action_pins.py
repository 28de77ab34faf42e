"""The commit of each action: the catalog's, the config's, or a newer one found in the files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from manywheel import process
from manywheel.catalog.lanes import Action

_USE = re.compile(r"(uses: ([\w.-]+/[\w.-]+)[\w./-]*@)([0-9a-f]{40}) +# *(v?\d+(?:\.\d+)*) *$", re.MULTILINE)
_TAG = re.compile(r"^([0-9a-f]{40})\trefs/tags/(v\d+\.\d+\.\d+)(?:\^\{\})?$", re.MULTILINE)


def reference(pins: Mapping[str, Action], name: str) -> str:
    """`name` may go on into the repository, as actions/cache/save does."""
    pin = pins.get("/".join(name.split("/")[:2]))
    if pin is None:
        raise ValueError(f"there is no pin for the action {name}; add one under `actions` in the config")
    return f"{name}@{pin.commit} # {pin.version}"


def found_in(texts: Iterable[str]) -> dict[str, Action]:
    """The newest pin of each action."""
    uses = (use for text in texts for use in _USE.finditer(text))
    return {use[2]: Action(use[4], use[3]) for use in sorted(uses, key=lambda use: _numbers(use[4]))}


def raised(text: str, pins: Mapping[str, Action]) -> str:
    """Only a higher version counts: another commit under the same version is drift, not a bump."""

    def newer(use: re.Match[str]) -> str:
        pin = pins.get(use[2])
        is_newer = pin and _numbers(pin.version) > _numbers(use[4])
        return f"{use[1]}{pin.commit} # {pin.version}" if pin and is_newer else use[0]

    return _USE.sub(newer, text)


def newest_release(repository: str, current: Action) -> Action:
    """Within the same major version, since the next may take other inputs."""
    url = f"{os.environ.get('GITHUB_SERVER_URL', 'https://github.com')}/{repository}"
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    listed = process.run(["git", "ls-remote", "--tags", "--", url], file=repository, env=environment)
    # An annotated tag is listed twice, and its commit comes second.
    commits = {version: commit for commit, version in _TAG.findall(listed)}
    same_major = [version for version in commits if _numbers(version)[0] == _numbers(current.version)[0]]
    newest = max([current.version, *same_major], key=_numbers)
    return current if newest == current.version else Action(newest, commits[newest])


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.lstrip("v").split(".")))
