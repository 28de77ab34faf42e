"""Pin GitHub actions to commits, and keep the newer pins that Dependabot or Renovate wrote into the files.

A pin is the commit hash and the version in `uses: NAME@COMMIT # VERSION`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from manywheel import process
from manywheel.catalog.lanes import Action

_USE = re.compile(r"(uses: ([\w.-]+/[\w.-]+)[\w./-]*@)([0-9a-f]{40}) +# *(v?\d+(?:\.\d+)*) *$", re.MULTILINE)
_TAG = re.compile(r"^([0-9a-f]{40})\trefs/tags/(v\d+\.\d+\.\d+)(?:\^\{\})?$", re.MULTILINE)


def reference(pins: Mapping[str, Action], name: str) -> str:
    """Return the `uses:` value for an action, as `NAME@COMMIT # VERSION`.

    `name` may include a folder in the action's repository, as actions/cache/save does.
    """
    pin = pins.get("/".join(name.split("/")[:2]))
    if pin is None:
        raise ValueError(
            f"no commit is known for the action {name}; "
            "give its commit hash and version under `actions` in the config"
        )
    return f"{name}@{pin.commit} # {pin.version}"


def found_in(texts: Iterable[str]) -> dict[str, Action]:
    """Return the newest pin of each action that these workflow texts use."""
    uses = (use for text in texts for use in _USE.finditer(text))
    return {use[2]: Action(use[4], use[3]) for use in sorted(uses, key=lambda use: _numbers(use[4]))}


def upgrade(text: str, pins: Mapping[str, Action]) -> str:
    """Return a workflow's text with each action upgraded to the version in `pins`, if that is higher.

    A different commit for the same version is ignored, so that `--check` reports it as a manual edit.
    """

    def newer(use: re.Match[str]) -> str:
        pin = pins.get(use[2])
        is_newer = pin and _numbers(pin.version) > _numbers(use[4])
        return f"{use[1]}{pin.commit} # {pin.version}" if pin and is_newer else use[0]

    return _USE.sub(newer, text)


def newest_release(repository: str, current: Action) -> Action:
    """Ask GitHub for an action's newest release with the same major version.

    A new major version may take different inputs, so it is never chosen.
    """
    url = f"{os.environ.get('GITHUB_SERVER_URL', 'https://github.com')}/{repository}"
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    listed = process.run(["git", "ls-remote", "--tags", "--", url], file=repository, env=environment)
    # An annotated tag is listed twice, and the second line has its commit.
    commits = {version: commit for commit, version in _TAG.findall(listed)}
    same_major = [version for version in commits if _numbers(version)[0] == _numbers(current.version)[0]]
    newest = max([current.version, *same_major], key=_numbers)
    return current if newest == current.version else Action(newest, commits[newest])


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.lstrip("v").split(".")))
