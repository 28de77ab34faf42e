"""Running the scripts that the config gives under `hooks`."""

from __future__ import annotations

from collections.abc import Mapping

from manywheel import process
from manywheel.config import Config


def run_hook(config: Config, name: str, variables: Mapping[str, str]) -> None:
    if script := config.hooks.get(name):
        command = ["bash", "-euo", "pipefail", "-c", "--", script]
        process.run_in_view(command, f"the {name} hook", code="hook-failed", env=variables)
