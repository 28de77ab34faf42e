"""Change a wheel's name, version, build tag or Python tag, without touching its binaries."""

from __future__ import annotations

import re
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
from manywheel.versions import is_same_project
from manywheel.wheel.metadata import Headers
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
    project: str = "",
) -> Path:
    """Write a copy of the wheel with this version and build tag into `folder`, and return its path.

    With `py3_none`, the copy is also tagged for every Python 3. With `project`, it is that project's wheel.
    """
    threads = usable_cores()
    with ZipReader(wheel) as reader:
        inventory = take_inventory(reader, threads, progress)
        old = inventory.identity
        name, dist_info = names_for_version(
            replace(old.name, distribution=project or old.name.distribution), version
        )
        headers = old.wheel.with_values("Build", filter(None, [build_tag]))
        if py3_none and not name.pythons[-1].startswith("py3"):
            _require_no_extension(inventory)
            name = replace(name, pythons=("py3",), abis=("none",))
            headers = headers.with_values("Tag", name.tags)
        new = Identity(
            replace(name, build=build_tag),
            dist_info,
            _renamed(old.metadata, project).with_values("Version", [version]),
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


def _renamed(metadata: Headers, project: str) -> Headers:
    """Give METADATA another project's name, also where an extra requires the project's other extras."""
    old = metadata.first("Name")
    if not project or is_same_project(old, project):
        return metadata
    lines = (re.split(r"(?=[^\w.-])", line, maxsplit=1) for line in metadata.values("Requires-Dist"))
    required = ["".join([project if is_same_project(name, old) else name, *rest]) for name, *rest in lines]
    return metadata.with_values("Name", [project]).with_values("Requires-Dist", required)


def _require_no_extension(inventory: Inventory) -> None:
    if modules := [name for name, file in inventory.files.items() if file.elf and file.elf.python_modules]:
        cause = f"`py3_none` is set, but the wheel has extension modules for one Python: {first_few(modules)}"
        raise FaultError.of("unexpected-wheel", cause, fix="remove `py3_none`, or use `abi3`")
