"""torch's name, and what an installed one says about its build. Light enough for every repair to import."""

from __future__ import annotations

import re
from pathlib import Path

TORCH = "torch"
_ASSIGNMENT = re.compile(r"""^(\w+)(?::[^=\n]*)? *= *['"]([^'"]+)['"]""", re.MULTILINE)


def torch_version_module(site: str | Path) -> str:
    """The text of torch/version.py in that site-packages; empty if it cannot be read."""
    try:
        return Path(site, "torch/version.py").read_text(errors="replace")
    except OSError:
        return ""


def torch_facts(version_module: str) -> dict[str, str]:
    """Its fields that are set, such as `cuda`. It is read as text, since importing torch is slow."""
    return dict(_ASSIGNMENT.findall(version_module))
