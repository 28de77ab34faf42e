"""Read and write the file beside the config in which `manywheel catalog update` records torch's builds."""

from __future__ import annotations

import json
from pathlib import Path

from manywheel.catalog import torch_releases
from manywheel.catalog.torch_releases import TorchReleases
from manywheel.errors import InputError

FORMAT = 1


def path_for(config_path: Path) -> Path:
    """Return the path of a config's catalog file, as in ci/manywheel.catalog.json."""
    return config_path.with_name(f"{config_path.stem}.catalog.json")


def load(path: Path) -> TorchReleases:
    """Read a catalog file. If there is none, nothing has been learned."""
    try:
        document = json.loads(path.read_bytes())
        if document["format_version"] > FORMAT:
            cause = f"has format {document['format_version']}, and this manywheel reads format {FORMAT}"
            raise InputError.of("config-format", cause, file=str(path), fix="upgrade manywheel")
        return torch_releases.parse(document["torch"])
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as problem:
        reason = f"it has no {problem}" if isinstance(problem, KeyError) else problem
        cause = f"cannot be read as a file from `manywheel catalog update`: {reason}"
        fix = "restore it from git; or delete it, and run that command again"
        raise InputError.of("config-catalog", cause, file=str(path), fix=fix) from problem


def dumps(releases: TorchReleases) -> str:
    """Return the file's text. It has no date, so an update that learns nothing changes nothing."""
    return f'{{\n  "format_version": {FORMAT},\n  "torch": {torch_releases.dumps(releases)}\n}}\n'
