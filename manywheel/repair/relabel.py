"""Change a wheel's version and build tag, without touching its binaries or their dependencies."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from manywheel.options.repair import RepairOptions
from manywheel.progress import SILENT, Progress
from manywheel.repair.metadata import names_for_version, under_identity
from manywheel.repair.plan import PLAIN, PlannedFile, RepairPlan
from manywheel.repair.write import WheelBuilder
from manywheel.threads import usable_cores
from manywheel.wheel.scan import UNLISTED_IN_RECORD, Identity, take_inventory
from manywheel.wheel.zip.reader import ZipReader


def relabel(wheel: Path, folder: Path, version: str, build_tag: str, progress: Progress = SILENT) -> Path:
    """Write a copy of the wheel with this version and build tag into `folder`, and return its path."""
    threads = usable_cores()
    with ZipReader(wheel) as reader:
        inventory = take_inventory(reader, threads, progress)
        old = inventory.identity
        name, dist_info = names_for_version(old.name, version)
        new = Identity(
            replace(name, build=build_tag),
            dist_info,
            old.metadata.with_values("Version", [version]),
            old.wheel.with_values("Build", filter(None, [build_tag])),
        )
        outdated = {f"{old.dist_info}/{name}" for name in UNLISTED_IN_RECORD}
        # The whole mode is kept, so that a symbolic link is still a link when the wheel is repaired.
        files = {
            name: PlannedFile(file, file.member.mode or PLAIN)
            for name, file in inventory.files.items()
            if name not in outdated
        }
        plan = RepairPlan(new.name, new.dist_info, under_identity(files, old, new))
        return WheelBuilder(reader, plan, RepairOptions(wheel_dir=folder), threads, progress).write([wheel])
