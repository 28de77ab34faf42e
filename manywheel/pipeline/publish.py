"""Decide what a CI run publishes, and wait until the index lists it."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.config import Config
from manywheel.errors import FaultError
from manywheel.http import Client
from manywheel.matrix import Matrix
from manywheel.pipeline.plan import RunPlan
from manywheel.wheel.filename import WheelName
from manywheel.workflows.render import PAGES_FOLDER, destination_kind

_POLL_SECONDS = 15


def publish_commands(
    config: Config, matrix: Matrix, run: RunPlan, folder: Path, lane: str | None
) -> list[list[str]]:
    """Return the manywheel commands, as argument lists, that carry out a run's publishing action.

    `folder` holds the run's wheels. `lane` is set when one lane publishes its own nightly wheels, as each
    does for an index on S3.
    """
    kind = destination_kind(config)
    pages = [f"--pages={config.publish.get('pages', PAGES_FOLDER)}"] if kind == "github" else []
    wheels = sorted(folder.glob("*.whl"))
    if run.action == "promote":
        variant = config.publish.get("pypi")
        download = [f"--download={folder}", f"--variant={variant}"] if variant else []
        return [["release", "promote", run.version, f"--candidate={run.candidate}", *pages, *download]]
    if run.action == "test":
        return [_publish_command(wheels, run.only, pages)]
    if run.action == "add":
        return [_publish_command(wheels, run.only, [*pages, "--channel=release"])]
    if run.action != "nightly":
        return []
    # A nightly publishes the wheels that exist. The job `complete` is the one that fails for missing lanes.
    names = [WheelName.parse(wheel.name) for wheel in wheels]
    arrived = [build.name for build in matrix.builds if any(map(build.accepts, names))]
    publishing = [_publish_command(wheels, arrived, pages)] if lane or kind != "s3" else []
    prunes = not lane and config.publish.keys() & {"keep_days", "keep_count"}
    return [*publishing, *([["release", "prune", *pages]] if prunes else [])]


def wheels_for_pypi(config: Config, folder: Path) -> list[Path]:
    """Return the wheels of the variant in `publish.pypi`, except those with a plain `linux` tag."""
    variant = config.publish["pypi"]
    names = {wheel: WheelName.parse(wheel.name) for wheel in sorted(folder.glob("*.whl"))}
    chosen = [
        wheel
        for wheel, name in names.items()
        if Version(name.version).local == variant and not name.platforms[0].startswith("linux_")
    ]
    if not chosen:
        raise FaultError.of("wheel-missing", f"has no {variant} wheel that PyPI accepts", file=str(folder))
    return chosen


def wait_for_wheel(index: str, project: str, glob: str, seconds: float) -> None:
    """Wait until an index lists a wheel that matches a glob. GitHub Pages and CDNs can take minutes."""
    url = f"{index.rstrip('/')}/{canonicalize_name(project)}/"
    deadline = time.monotonic() + seconds
    client = Client()
    while True:
        page = client.get(url, allow=(403, 404), headers={"Cache-Control": "no-cache"}).text
        if any(fnmatchcase(unquote(name), glob) for name in re.findall(r"[\w.%+!-]+\.whl", page)):
            return
        left = deadline - time.monotonic()
        if left <= 0:
            cause = f"still does not list {glob} after {seconds:.0f} s"
            raise FaultError.of("not-served", cause, file=url, fix="check `url` under `publish`")
        time.sleep(min(left, _POLL_SECONDS))


def _publish_command(wheels: Sequence[Path], only: Sequence[str], flags: Sequence[str]) -> list[str]:
    if not wheels:
        raise FaultError.of("wheel-missing", "no lane built a wheel, so there is nothing to publish")
    return ["publish", *map(str, wheels), *(f"--only={glob}" for glob in only), *flags]
