"""List the commands that install a project's other wheels, for the advice that a wheel gives at import."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog.runtimes import version_key
from manywheel.catalog.variants import TORCH, series
from manywheel.config import Config
from manywheel.matrix import Lane, Matrix
from manywheel.matrix.outlets import pypi_name, pypi_names
from manywheel.options.repair import OtherWheel
from manywheel.release.index.install import InstallCommands
from manywheel.release.index.manifest import NIGHTLY, RELEASE, InstallSources, Place
from manywheel.text import without_credentials
from manywheel.wheel.filename import WheelName

_TORCH_PIN = f"{TORCH}==SERIES.*"


def other_wheels(config: Config, matrix: Matrix, wheel: WheelName, arch: str) -> list[OtherWheel]:
    """List the wheels of this version for each torch, in the order in which the preload must try them."""
    version = Version(Version(wheel.version).public)
    lanes = [lane for lane in matrix.lanes if lane.arch == arch and any(map(wheel.fits_python, lane.pythons))]
    lanes.sort(key=lambda lane: version_key(lane.version or "0"), reverse=True)
    is_for_cpu = not wheel.label or not any(
        lane.label == wheel.label and lane.accelerator.has_device for lane in lanes
    )
    exact, compatible, cpu = [], [], []
    for lane in lanes:
        for torch, command in _commands(config, lane, version):
            if not lane.accelerator.has_device:  # it suits any torch, but a user of a GPU wheel wants another
                cpu.append(OtherWheel("" if is_for_cpu else "cpu", "", torch, command))
            for field in lane.accelerator.torch_fields:
                exact.append(OtherWheel(field, lane.version and f"{lane.version}.", torch, command))
                if lane.accelerator.compatible_minors:
                    compatible.append(OtherWheel(field, f"{lane.version.partition('.')[0]}.", torch, command))
    return list(dict.fromkeys([*exact, *compatible, *cpu]))


def _commands(config: Config, lane: Lane, version: Version) -> Iterator[tuple[str, str]]:
    """Yield the command for a lane's wheel with the torch that it is for, and then one for any other."""
    project, url = canonicalize_name(config.project), without_credentials(str(config.publish.get("url", "")))
    torch = series(lane.torch) if lane.torch and not lane.stable_torches else "same"
    # Under another name, the wheel that is installed would stay, and share its files with the new one.
    names = sorted({project, *pypi_names(config).values()})
    uninstall = [f"pip uninstall --yes {' '.join(names)}"] if names[1:] else []
    if url:
        place = Place(NIGHTLY if version.is_devrelease else RELEASE, lane.variant, project)
        place = (lane.label and place.for_every_torch) or place
        wheel = InstallCommands(
            url.rstrip("/"), place, lane.labelled(str(version)), InstallSources(), (_TORCH_PIN,)
        )
        yield torch, " && ".join([*uninstall, *wheel.commands("pip")])
        newer = ["--upgrade", project, _TORCH_PIN, "--extra-index-url", wheel.own_index]
        yield "other", " && ".join([*uninstall, f"pip install {shlex.join(newer)}"])
    elif name := pypi_name(config, lane):
        yield torch, " && ".join([*uninstall, f"pip install {name}=={version} {shlex.quote(_TORCH_PIN)}"])
        yield "other", " && ".join([*uninstall, f"pip install --upgrade {name} {shlex.quote(_TORCH_PIN)}"])
