"""The options of `manywheel run`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manywheel.findings import Finding
from manywheel.options.common import engine_option
from manywheel.options.kinds import IMAGE, SWITCH, Kind, PathValue
from manywheel.options.table import OptionTable, option


@dataclass(frozen=True)
class RunOptions(OptionTable):
    """The options of `manywheel run`. They are about one machine or one call, so none has a config key."""

    wheel_dir: Path = option(
        PathValue("DIR"), Path("wheelhouse"), short="-w", help="the folder for the wheels that pass"
    )
    image: str | None = option(
        IMAGE,
        help="build and test in this image; `none` uses this machine, and no container",
        default_help="each lane's own",
    )
    engine: str | None = engine_option()
    version: str | None = option(
        Kind("V"), help="the wheels' version, or a tag such as v2.14.0-rc2", default_help="the project's own"
    )
    require_device: bool = option(
        SWITCH, False, help="also test each wheel on this machine's GPU or other device, and fail without one"
    )
    dry_run: bool = option(SWITCH, False, help="list the builds and their images, and build nothing")

    def _mistakes(self) -> Iterator[Finding]:
        if self.wheel_dir.exists():
            yield from self._missing_folder("wheel_dir")
