"""One build's own folder, Python environment and variables. They stay, so that repair can read them."""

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
from manywheel.errors import FaultError
from manywheel.matrix import Lane

ROOT = Path(".manywheel")
_HANDOVER = "handover.json"


class Workspace:
    def __init__(self, build_name: str, python: str) -> None:
        self.folder = (ROOT / build_name).absolute()
        self.python = python
        # Either would let the backend import something that is not in its environment.
        self.variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        self._for_repair: dict[str, str] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        (ROOT / ".gitignore").write_text("*\n")
        (self.folder / _HANDOVER).unlink(missing_ok=True)

    def isolate(self, requirements: Iterable[str]) -> None:
        """Reuses the last environment if it was asked for in the same words: torch is slow to install."""
        venv = self.folder / "venv"
        recipe, recipe_file = "\n".join([self.python, *sorted(requirements)]), venv / "recipe.txt"
        if not (recipe_file.is_file() and recipe_file.read_text(encoding="utf-8") == recipe):
            process.run([self.python, "-m", "venv", "--clear", venv], name="venv", env=self.variables)
            recipe_file.write_text(recipe, encoding="utf-8")
        self.python = str(venv / "bin/python")
        self.variables["VIRTUAL_ENV"] = str(venv)

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        return self.folder / name

    def prepend(self, variable: str, folder: Path) -> None:
        self.variables[variable] = os.pathsep.join(filter(None, [str(folder), self.variables.get(variable)]))

    def set_for_repair_too(self, variables: Mapping[str, str]) -> None:
        self.variables.update(variables)
        self._for_repair.update(variables)

    def hand_over(self) -> None:
        record = {"python": self.python, "variables": self._for_repair}
        (self.folder / _HANDOVER).write_text(json.dumps(record), encoding="utf-8")

    def distribution(self, name: str) -> metadata.Distribution | None:
        path = process.run([self.python, "-I", "-c", "import sys; print(*sys.path, sep='\\n')"])
        return next(iter(metadata.distributions(name=name, path=path.splitlines())), None)

    def install(self, requirements: Sequence[str], *flags: str, fix: str = "") -> None:
        if requirements:
            # Without --upgrade, the old setuptools that some Pythons put into a new environment would stay.
            command = [self.python, "-m", "pip", "install", "--upgrade", "--disable-pip-version-check"]
            self.run(
                [*command, *flags, "--", *requirements], f"installing {', '.join(requirements)}", fix=fix
            )

    def run(
        self,
        command: Sequence[str],
        what: str,
        cwd: str | None = None,
        more: Mapping[str, str] | None = None,
        fix: str = "",
    ) -> None:
        environment = {**self.variables, **(more or {})}
        process.run_in_view(command, what, code="build-failed", env=environment, cwd=cwd, fix=fix)


def handed_over(build_name: str) -> tuple[str | None, dict[str, str]]:
    """The Python environment and the toolkit of that build, if it has run here."""
    try:
        record = json.loads((ROOT / build_name / _HANDOVER).read_text(encoding="utf-8"))
        return record["python"], record["variables"]
    except (OSError, ValueError, KeyError):
        return None, {}


# Running the scripts that the config gives under `hooks`.


def run_hook(config: Config, name: str, variables: Mapping[str, str]) -> None:
    if script := config.hooks.get(name):
        command = ["bash", "-euo", "pipefail", "-c", "--", script]
        process.run_in_view(command, f"the {name} hook", code="hook-failed", env=variables)


# Installing what the backend needs. torch comes from the variant's own index, and is held to it.


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def install(workspace: Workspace, lane: Lane, requirements: Sequence[str], catalog: Catalog) -> None:
    indexes = [lane.parts.toolkit.index] if lane.parts.toolkit.index else []
    torches = [text for text in requirements if name_of(text) == TORCH]
    if torches:
        # Beside the default index, pip would take whichever torch is newest, whatever its variant.
        index = lane.parts.torch_index(catalog)
        fix = f"see that {index} has it for this Python"
        workspace.install(torches, "--no-deps", f"--index-url={index}", fix=fix)
        indexes.append(index)
    if torch := torch_version(workspace, lane, catalog):
        requirements = [*requirements, f"{TORCH}=={torch}"]
    workspace.install(list(dict.fromkeys(requirements)), *(f"--extra-index-url={url}" for url in indexes))


def torch_version(workspace: Workspace, lane: Lane, catalog: Catalog) -> str:
    """Of the installed torch, once it is seen to be the lane's; empty if there is none."""
    torch = workspace.distribution(TORCH)
    if torch is None:
        return ""
    if mismatch := torch_mismatch(lane.parts, TorchBuild.read(torch.version, str(torch.locate_file("")))):
        cause = f"this build is for {lane.variant}, but its torch is {torch.version}: {mismatch}"
        fix = f"take torch from {lane.parts.torch_index(catalog)}; pip's own settings may lead elsewhere"
        raise FaultError.of("wrong-torch-variant", cause, fix=fix)
    return torch.version
