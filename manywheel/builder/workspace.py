"""Set up the folder, the Python environment and the variables of one build, and run commands in them.

The variables tell the project's build which variant, GPUs and version to make. The folder, .manywheel/BUILD,
stays after the build. The next build reuses its environment, and `repair --build` reads it to find the same
torch, toolkit and copy of the source.

`run` and the workflows instead give each Python of a lane the same folder, .manywheel/LANE/build, in turn.
Paths end up in objects, so the compiler cache can share only what was compiled at the same ones.
"""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel import process
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH
from manywheel.config import Config
from manywheel.deps.shared_packages import SharedPackages
from manywheel.deps.torch import TorchBuild, torch_mismatch
from manywheel.environments.pythons import Interpreter
from manywheel.environments.venv import PackageSources, Venv, site_packages
from manywheel.errors import FaultError
from manywheel.gpucode.architectures import fill_in_gpus
from manywheel.matrix import Build, Lane
from manywheel.matrix.stamp import Stamp
from manywheel.repository import without_git_location
from manywheel.source import WORK_FOLDER, project_folder, remove, work_folder

BUILD_FOLDER_VARIABLE = "MANYWHEEL_BUILD_FOLDER"  # the folder to use in place of .manywheel/BUILD
_HANDOVER = "handover.json"
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc")
_YEAR_2000 = 946_684_800

_SCM_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION"
_VERSION_NAMES = ("BUILD_VERSION", "PYTORCH_BUILD_VERSION", "OVERRIDE_PACKAGE_VERSION", _SCM_VERSION)


class Handover(NamedTuple):
    """What a build used, so that `repair --build` and `check --build` can use it too."""

    python: str | None
    variables: Mapping[str, str]  # those of the toolkit
    source_copy: str | None = None


class Workspace:
    """The folder of one build, the Python that runs its backend, and the variables that its commands get."""

    def __init__(self, build_name: str, python: str) -> None:
        in_lane = os.environ.get(BUILD_FOLDER_VARIABLE)
        self.folder = Path(in_lane) if in_lane else work_folder(build_name)
        self.shared_folder = self.folder.parent if in_lane else self.folder  # it outlasts this build
        self.is_in_lane = bool(in_lane)
        self.python = python
        # The first two would let the backend import something that is not in its environment.
        dropped = ("PYTHONPATH", "PYTHONHOME", BUILD_FOLDER_VARIABLE)
        self.variables = {k: v for k, v in without_git_location(os.environ).items() if k not in dropped}
        self._venv: Venv | None = None
        self._for_repair: dict[str, str] = {}
        self._sites: list[str] = []
        self._sites_state: object = None
        # A copy of the source that is no repository must not be taken for a part of the checkout.
        self.variables["GIT_CEILING_DIRECTORIES"] = str(self.folder)
        (self.folder / _HANDOVER).unlink(missing_ok=True)

    def isolate(self, requirements: Iterable[str], *, inherits: bool) -> None:
        """Switch to a virtual environment of this build's own.

        The environment from the last run of this build is reused if it has the same Python and requirements,
        because torch is slow to install. With `inherits`, the Python's own packages stay visible.
        """
        venv = Venv(Interpreter.ask(self.python), self.folder / "venv", has_pip=True, inherits=inherits)
        recipe = "\n".join([self.python, *["inherits"] * inherits, *sorted(requirements)])
        recipe_file = venv.folder / "recipe.txt"
        if not (recipe_file.is_file() and recipe_file.read_text(encoding="utf-8") == recipe):
            venv.create()
            recipe_file.write_text(recipe, encoding="utf-8")
        self._venv, self.python = venv, venv.python
        self.variables["VIRTUAL_ENV"] = str(venv.folder)

    def fresh(self, name: str) -> Path:
        """Return an empty subfolder, deleting what an earlier build left in it."""
        remove(self.folder / name)
        (self.folder / name).mkdir()
        return self.folder / name

    def prepend(self, variable: str, folder: Path) -> None:
        """Put a folder first in a variable such as PATH."""
        self.variables[variable] = os.pathsep.join(filter(None, [str(folder), self.variables.get(variable)]))

    def set_for_repair_too(self, variables: Mapping[str, str]) -> None:
        """Set variables for the build, and also for a later `repair --build`."""
        self.variables.update(variables)
        self._for_repair.update(variables)

    def hand_over(self, source_copy: Path) -> None:
        """Save what this build used, for `repair --build` and `check --build`."""
        record = Handover(self.python, self._for_repair, str(source_copy))._asdict()
        (self.folder / _HANDOVER).write_text(json.dumps(record), encoding="utf-8")

    def distribution(self, name: str) -> metadata.Distribution | None:
        """Find a distribution that is installed for the build's Python."""
        # deps.installed reads only .dist-info. With --no-isolation, torch may be one that conda or setup.py
        # installed with an .egg-info folder.
        return next(iter(metadata.distributions(name=name, path=self.site_folders)), None)

    @property
    def site_folders(self) -> list[str]:
        """The folders with the packages of the build's Python. It is asked again if a .pth file changes."""
        if not self._sites or self._sites_state != self._state_of_sites():
            self._sites = Interpreter.ask(self.python).site_folders
            self._sites_state = self._state_of_sites()
        return self._sites

    def _state_of_sites(self) -> object:
        files = (file for site in self._sites for file in Path(site).glob("*.pth"))
        return self.python, {file: file.lstat().st_mtime_ns for file in files}

    def install(
        self, requirements: Sequence[str], sources: PackageSources, *flags: str, fix: str = ""
    ) -> None:
        """Install into the environment that `isolate` made, with all of the user's pip settings."""
        assert self._venv, "the user's own environment is never installed into"
        # A requirement that is built from its sdist must not take the project's version for its own.
        variables = {name: value for name, value in self.variables.items() if name not in _VERSION_NAMES}
        what = f"installing {', '.join(requirements)}"
        sharing: AbstractContextManager[list[str]] = nullcontext([])
        if self.is_in_lane and not (self._venv.inherits or "--no-deps" in flags):
            shared = SharedPackages(self.shared_folder / "packages", sources)
            sharing = shared.installing(self._venv, list(map(Requirement, requirements)))
        with sharing as more_flags:
            # Compiling all of torch's modules takes longer than the few that a build imports.
            command = self.install_command(requirements, sources, "--no-compile", *flags, *more_flags)
            process.run_in_view(command, what, code="build-failed", env=variables, fix=fix)
            _fix_header_times(site_packages(self._venv.base, self._venv.folder))

    def install_command(self, requirements: Sequence[str], sources: PackageSources, *flags: str) -> list[str]:
        """Return the command with which the environment that `isolate` made installs packages."""
        assert self._venv, "the user's own environment is never installed into"
        return self._venv.install_command(requirements, sources, *flags)

    def run(
        self,
        command: Sequence[str],
        what: str,
        cwd: str | None = None,
        more: Mapping[str, str] | None = None,
        fix: str = "",
    ) -> None:
        """Run a command with the build's variables plus those in `more`. `what` names it in any error."""
        environment = {**self.variables, **(more or {})}
        process.run_in_view(command, what, code="build-failed", env=environment, cwd=cwd, fix=fix)


def _fix_header_times(site: Path) -> None:
    """Give installed headers a time that depends only on their folder.

    For `#pragma once`, gcc takes two headers for one if their contents and their times are equal, and torch
    has such pairs. So the cache's key would otherwise depend on the second in which pip wrote each of them.
    """
    for folder, _, names in os.walk(site):
        seconds = _YEAR_2000 + zlib.crc32(os.fsencode(os.path.relpath(folder, site))) // 16
        for name in names:
            if name.endswith(_HEADER_SUFFIXES):
                os.utime(os.path.join(folder, name), (seconds, seconds), follow_symlinks=False)


def handed_over(build_name: str) -> Handover:
    """Return what a build saved. It is empty if the build has not run here."""
    folder = Path(os.environ.get(BUILD_FOLDER_VARIABLE) or WORK_FOLDER / build_name)
    try:
        return Handover(**json.loads((folder / _HANDOVER).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return Handover(None, {})


def run_hook(config: Config, name: str, variables: Mapping[str, str], source_copy: Path | None) -> None:
    """Run the script that the config gives under `hooks` for this name, at the root of the source's copy."""
    if not (script := config.hooks.get(name)):
        return
    project = project_folder(config, source_copy).absolute()
    variables = {
        **without_git_location(variables),
        "MANYWHEEL_CHECKOUT": os.getcwd(),
        "MANYWHEEL_PROJECT": str(project),
    }
    if version := variables.pop(_SCM_VERSION, ""):  # a hook may install other projects from their source
        variables[f"{_SCM_VERSION}_FOR_{re.sub(r'[-_.]+', '_', config.project).upper()}"] = version
    command = ["bash", "-euo", "pipefail", "-c", "--", script]
    folder = str(source_copy) if source_copy else None
    process.run_in_view(command, f"the {name} hook", code="hook-failed", env=variables, cwd=folder)


def name_of(requirement: str) -> str:
    """Return the canonical name of the distribution that a requirement asks for."""
    return canonicalize_name(Requirement(requirement).name)


def install_requirements(
    workspace: Workspace, lane: Lane, requirements: Sequence[str], catalog: Catalog
) -> None:
    """Install build requirements. torch comes from the variant's own index, and is then pinned."""
    indexes = [lane.parts.toolkit.index] if lane.parts.toolkit.index else []
    if lane.torch_in_image:
        requirements = [text for text in requirements if name_of(text) != TORCH]
    elif torch_requirements := [text for text in requirements if name_of(text) == TORCH]:
        # If pip could see the default index too, it would take the newest torch, whatever its variant.
        index = lane.parts.torch_index(catalog)
        fix = f"check that {index} has this torch for this Python"
        workspace.install(torch_requirements, PackageSources(index), "--no-deps", fix=fix)
        indexes.append(index)
    if torch := checked_torch_version(workspace, lane, catalog):
        # `==2.13.0` would also admit 2.13.0+cpu, which pip prefers as the higher version.
        requirements = [*requirements, f"{TORCH}{'==' if '+' in torch else '==='}{torch}"]
    workspace.install(list(dict.fromkeys(requirements)), PackageSources(extra_index_url=indexes))


def checked_torch_version(workspace: Workspace, lane: Lane, catalog: Catalog) -> str:
    """Return the installed torch's version, or an empty string. Refuse a torch that does not fit the lane."""
    torch = workspace.distribution(TORCH)
    if torch is None:
        return ""
    if mismatch := torch_mismatch(lane.parts, TorchBuild.read(torch.version, str(torch.locate_file("")))):
        built_for = "" if mismatch.kind == "torch version" else f", built for {mismatch.found}"
        cause = f"this build is for {lane.variant}, but its torch is {torch.version}{built_for}"
        index = lane.parts.torch_index(catalog)
        fix = f"install torch from {index}, and check that pip's settings add no other source of torch"
        if lane.torch_in_image:
            fix = "make the target's `version` and `torch` match the image's torch"
        raise FaultError.of("wrong-torch-variant", cause, fix=fix)
    return torch.version


def variables_of(build: Build, stamp: Stamp) -> dict[str, str]:
    """Return a build's environment variables, under the names that PyTorch and its extensions read."""
    lane, accelerator = build.lane, build.lane.accelerator
    variables = {
        "MANYWHEEL_BUILD": build.name,
        "MANYWHEEL_VARIANT": lane.variant,
        "PACKAGE_TYPE": "manywheel",
        "DESIRED_PYTHON": build.python,
        "DESIRED_CUDA": lane.parts.torch_base,
        "CU_VERSION": lane.parts.torch_base,
        "GPU_ARCH_TYPE": lane.gpu_arch_type,
        "GPU_ARCH_VERSION": lane.gpu_arch_version,
        **accelerator.variables,
        **lane.parts.toolkit.variables,
    }
    if gpus := lane.gpus_for(stamp.version):
        variables[accelerator.gpu_variable] = accelerator.gpu_separator.join(gpus)
        templates = {"CUDAARCHS": "{gpus:80-real;90}"} if accelerator.has_ptx else {}
        for name, template in {**templates, **lane.gpu_variables}.items():
            variables[name] = fill_in_gpus(template, gpus, accelerator.gpu_separator)
    if stamp.version:
        variables |= dict.fromkeys(_VERSION_NAMES, lane.labelled(stamp.version))
        variables |= {"PYTORCH_BUILD_NUMBER": "1", "MANYWHEEL_CHANNEL": stamp.channel}
    return variables | {name: text for name, text in lane.variables.items() if name not in lane.gpu_variables}
