"""What the templates are given."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from manywheel import __version__
from manywheel.catalog import lanes
from manywheel.config import DEFAULT_PATH, Config
from manywheel.config.jobs import PUBLISHER
from manywheel.matrix import DeviceTest, Lane, Matrix
from manywheel.matrix.lanes import HOSTED_MINUTES
from manywheel.workflows import action_pins, quoting

INSTALL_VARIABLE = "MANYWHEEL_INSTALL_FROM"
PAGES_FOLDER = "pages"


def variables(
    config: Config, matrix: Matrix, root: Path, pins: Mapping[str, lanes.Action]
) -> dict[str, object]:
    catalog = lanes.load()
    default_runner = catalog.architectures[catalog.default_arch].runner
    tested = {lane.accelerator.name: lane.accelerator for lane in matrix.lanes if lane.device_runner}
    device_jobs: dict[str, list[lanes.Accelerator]] = {}
    for accelerator in tested.values():
        device_jobs.setdefault(accelerator.test_job, []).append(accelerator)
    publisher = config.runners.get(PUBLISHER)
    return {
        "config": config,
        "config_path": (inside(config.path, root) or DEFAULT_PATH).as_posix(),
        "default_config_path": DEFAULT_PATH.as_posix(),
        "matrix": matrix,
        "catalog": catalog,
        "version": __version__,
        "install_from": config.install_from.replace("{version}", __version__),
        "install_variable": INSTALL_VARIABLE,
        "default_runner": default_runner,
        "publish_runner": quoting.as_expression(publisher) if publisher else default_runner,
        # zizmor would have `$/` for `./`, which neither actionlint nor act can read.
        "local": "# zizmor: ignore[self-repository]",
        "hosted_minutes": HOSTED_MINUTES,
        "device_jobs": device_jobs,
        "host_groups": [group for accelerator in tested.values() for group in accelerator.host_groups],
        "destination": destination_kind(config),
        "pages_folder": config.publish.get("pages", PAGES_FOLDER),
        "action": partial(action_pins.reference, pins),
        "docker_options": _docker_options,
        "summary": _summary,
    }


def destination_kind(config: Config) -> str:
    """s3, github or folder; empty if nothing is published."""
    scheme, separator, _ = str(config.publish.get("to", "")).partition("://")
    return scheme.lower() if separator else scheme and "folder"


def inside(path: Path, root: Path) -> Path | None:
    # The file itself may be a link: the jobs must use the name that the repository has for it.
    located, base = path.parent.resolve() / path.name, root.resolve()
    return located.relative_to(base) if located.is_relative_to(base) else None


def _docker_options(accelerator: lanes.Accelerator) -> str:
    return " ".join([*accelerator.docker_options, *(f"--group-add={g}" for g in accelerator.host_groups)])


def _summary(group: Lane | DeviceTest) -> str:
    """What the jobs will read from the config, for whoever reviews a change to it."""
    parts = [f"Python {' '.join(group.pythons)}"]
    if isinstance(group, Lane):
        parts += ["abi3" * group.abi3, group.plat, group.gpu_list, group.ptx and f"ptx {group.ptx}"]
        parts += [f"torch {group.torch}"] * (group.torch.count(".") > 1)
    return " | ".join(filter(None, parts))
