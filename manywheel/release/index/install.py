"""The commands that install one variant, whatever the installer's default index holds.

Installers take the highest version from all their indexes together. Only a local label tells a build of ours
from one of the same name elsewhere; what has none is fetched first, alone, from the one index that is right.
"""

from __future__ import annotations

import re
import shlex

from manywheel.release.index.layout import TEST, UNLABELLED_VARIANT, Place, version_of
from manywheel.release.index.summary import Newest

INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}
UNKNOWN_URL = "<URL of this page>"
_WIDTH = 90
_INDEX_FLAG = re.compile(r" (?=--(extra-)?index)")


def install_commands(place: Place, newest: Newest, installer: str, base_url: str) -> list[str]:
    """To be run in order. An exact pin admits a pre-release, so none needs --pre, which would admit all."""
    needs = newest.needs
    own_index = f"{base_url or UNKNOWN_URL}/{place.root}"
    pin = f"{place.project}=={newest.version}"
    steps = []
    if needs.torch:
        # Any torch serves a CPU build, so one that is installed may stay.
        serves_any = place.variant.partition(".")[0] == UNLABELLED_VARIANT
        force = [] if serves_any else ["--force-reinstall"]
        steps.append([*needs.torch, "--no-deps", *force, "--index-url", needs.torch_index])
    # Candidates share a version, so an installer would keep the one that it has.
    if place.channel == TEST or not version_of(newest.version).local:
        steps.append([pin, "--no-deps", "--force-reinstall", "--index-url", own_index])
    extras = [word for index in (own_index, *needs.indexes) for word in ("--extra-index-url", index)]
    # Otherwise uv stops at the first index that knows a name, or that answers 403 as S3 does.
    strategy = ["--index-strategy", "unsafe-best-match"] if installer == "uv" else []
    steps.append([pin, *extras, *strategy])
    return [f"{INSTALLERS[installer]} {shlex.join(step)}" for step in steps]


def as_one_command(commands: list[str]) -> str:
    """A long one gets a line for each index, so that a browser does not break it inside a flag."""
    broken = (_INDEX_FLAG.sub(r" \\\n  ", text) if len(text) > _WIDTH else text for text in commands)
    return " &&\n".join(broken)
