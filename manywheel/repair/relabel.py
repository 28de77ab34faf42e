"""Change a wheel's version, build tag or Python tag, without touching its binaries or their dependencies."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from manywheel.errors import FaultError
from manywheel.options.repair import RepairOptions
from manywheel.progress import SILENT, Progress
from manywheel.repair.metadata import names_for_version, under_identity
from manywheel.repair.plan import PLAIN, PlannedFile, RepairPlan
from manywheel.repair.write import WheelBuilder
from manywheel.text import first_few
from manywheel.threads import usable_cores
from manywheel.wheel.scan import UNLISTED_IN_RECORD, Identity, Inventory, take_inventory
from manywheel.wheel.zip.reader import ZipReader


def relabel(
    wheel: Path,
    folder: Path,
    version: str,
    build_tag: str,
    progress: Progress = SILENT,
    *,
    py3_none: bool = False,
) -> Path:
    """Write a copy of the wheel with this version and build tag into `folder`, and return its path.

    With `py3_none`, the copy is also tagged for every Python 3.
    """
    threads = usable_cores()
    with ZipReader(wheel) as reader:
        inventory = take_inventory(reader, threads, progress)
        old = inventory.identity
        name, dist_info = names_for_version(old.name, version)
        headers = old.wheel.with_values("Build", filter(None, [build_tag]))
        if py3_none and not name.pythons[-1].startswith("py3"):
            _require_no_extension(inventory)
            name = replace(name, pythons=("py3",), abis=("none",))
            headers = headers.with_values("Tag", name.tags)
        new = Identity(
            replace(name, build=build_tag),
            dist_info,
            old.metadata.with_values("Version", [version]),
            headers,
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


def _require_no_extension(inventory: Inventory) -> None:
    if modules := [name for name, file in inventory.files.items() if file.elf and file.elf.python_modules]:
        cause = f"`py3_none` is set, but the wheel has extension modules for one Python: {first_few(modules)}"
        raise FaultError.of("unexpected-wheel", cause, fix="remove `py3_none`, or use `abi3`")
