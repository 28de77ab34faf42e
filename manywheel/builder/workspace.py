"""Set up the folder, the Python environment and the variables of one build, and run commands in them.

The variables tell the project's build which variant, GPUs and version to make. The folder, .manywheel/BUILD,
stays after the build. The next build reuses its environment, and `repair --build` reads it to find the same
torch and toolkit.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel import process
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH
from manywheel.config import Config
from manywheel.deps.torch import TorchBuild, torch_mismatch
from manywheel.environments.pythons import Interpreter
from manywheel.environments.venv import PackageSources, Venv
from manywheel.errors import FaultError
from manywheel.gpucode.architectures import fill_in_gpus
from manywheel.matrix import Build, Lane
from manywheel.matrix.stamp import Stamp

ROOT = Path(".manywheel")
_HANDOVER = "handover.json"

_VERSION_NAMES = (
    "BUILD_VERSION",
    "PYTORCH_BUILD_VERSION",
    "OVERRIDE_PACKAGE_VERSION",
    "SETUPTOOLS_SCM_PRETEND_VERSION",
)


class Workspace:
    """The folder of one build, the Python that runs its backend, and the variables that its commands get."""

    def __init__(self, build_name: str, python: str) -> None:
        self.folder = (ROOT / build_name).absolute()
        self.python = python
        # Either variable would let the backend import something that is not in its environment.
        self.variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        self._venv: Venv | None = None
        self._for_repair: dict[str, str] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        (ROOT / ".gitignore").write_text("*\n", encoding="utf-8")
        (self.folder / _HANDOVER).unlink(missing_ok=True)

    def isolate(self, requirements: Iterable[str]) -> None:
        """Switch to a virtual environment of this build's own.

        The environment from the last run of this build is reused if it has the same Python and requirements,
        because torch is slow to install.
        """
        venv = Venv(Interpreter.ask(self.python), self.folder / "venv", has_pip=True)
        recipe, recipe_file = "\n".join([self.python, *sorted(requirements)]), venv.folder / "recipe.txt"
        if not (recipe_file.is_file() and recipe_file.read_text(encoding="utf-8") == recipe):
            venv.create()
            recipe_file.write_text(recipe, encoding="utf-8")
        self._venv, self.python = venv, venv.python
        self.variables["VIRTUAL_ENV"] = str(venv.folder)

    def fresh(self, name: str) -> Path:
        """Return an empty subfolder, deleting what an earlier build left in it."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        return self.folder / name

    def prepend(self, variable: str, folder: Path) -> None:
        """Put a folder first in a variable such as PATH."""
        self.variables[variable] = os.pathsep.join(filter(None, [str(folder), self.variables.get(variable)]))

    def set_for_repair_too(self, variables: Mapping[str, str]) -> None:
        """Set variables for the build, and also for a later `repair --build`."""
        self.variables.update(variables)
        self._for_repair.update(variables)

    def hand_over(self) -> None:
        """Save the build's Python and toolkit variables, for `repair --build` and `check --build` to use."""
        record = {"python": self.python, "variables": self._for_repair}
        (self.folder / _HANDOVER).write_text(json.dumps(record), encoding="utf-8")

    def distribution(self, name: str) -> metadata.Distribution | None:
        """Find a distribution that is installed for the build's Python."""
        # deps.installed reads only .dist-info. With --no-isolation, torch may be one that conda or setup.py
        # installed with an .egg-info folder.
        sites = Interpreter.ask(self.python).site_folders
        return next(iter(metadata.distributions(name=name, path=sites)), None)

    def install(
        self, requirements: Sequence[str], sources: PackageSources, *flags: str, fix: str = ""
    ) -> None:
        """Install into the environment that `isolate` made, with all of the user's pip settings."""
        assert self._venv, "the user's own environment is never installed into"
        command = self._venv.install_command(requirements, sources, *flags)
        self.run(command, f"installing {', '.join(requirements)}", fix=fix)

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


def handed_over(build_name: str) -> tuple[str | None, dict[str, str]]:
    """Return the Python and toolkit variables that a build saved, or `(None, {})` if it has not run here."""
    try:
        record = json.loads((ROOT / build_name / _HANDOVER).read_text(encoding="utf-8"))
        return record["python"], record["variables"]
    except (OSError, ValueError, KeyError):
        return None, {}


def run_hook(config: Config, name: str, variables: Mapping[str, str]) -> None:
    """Run the script that the config gives under `hooks` for this name, if there is one."""
    if script := config.hooks.get(name):
        command = ["bash", "-euo", "pipefail", "-c", "--", script]
        process.run_in_view(command, f"the {name} hook", code="hook-failed", env=variables)


def name_of(requirement: str) -> str:
    """Return the canonical name of the distribution that a requirement asks for."""
    return canonicalize_name(Requirement(requirement).name)


def install_requirements(
    workspace: Workspace, lane: Lane, requirements: Sequence[str], catalog: Catalog
) -> None:
    """Install build requirements. torch comes from the variant's own index, and is then pinned."""
    indexes = [lane.parts.toolkit.index] if lane.parts.toolkit.index else []
    if torch_requirements := [text for text in requirements if name_of(text) == TORCH]:
        # If pip could see the default index too, it would take the newest torch, whatever its variant.
        index = lane.parts.torch_index(catalog)
        fix = f"check that {index} has this torch for this Python"
        workspace.install(torch_requirements, PackageSources(index), "--no-deps", fix=fix)
        indexes.append(index)
    if torch := checked_torch_version(workspace, lane, catalog):
        requirements = [*requirements, f"{TORCH}=={torch}"]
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
        "DESIRED_CUDA": lane.parts.base,
        "CU_VERSION": lane.parts.base,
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
