"""One build's own folder, Python environment and variables. They stay, so that repair can read them."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from manywheel import process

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
