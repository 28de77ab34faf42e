"""Generating the preload module, and hooking it into the packages that need it."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from manywheel.catalog.runtimes import version_key
from manywheel.check.assumptions import PRELOAD_MODULE, TORCH
from manywheel.findings import Finding, warning
from manywheel.loader.layout import Binary, Environment
from manywheel.repair.gpu.hook import with_first_statement
from manywheel.repair.gpu.linking import Provided
from manywheel.repair.gpu.selection import Use
from manywheel.repair.plan import PlannedFile

_STATEMENT = f"from . import {PRELOAD_MODULE}"
_TEMPLATE = Path(__file__).with_name("preload_template.py")
_TORCH_VERSION_FIELDS = {"cuda": "cuda", "rocm": "hip"}


@dataclass(frozen=True)
class Preload:
    linked: Sequence[Provided]  # leaf first
    essential: frozenset[Provided]  # extension modules cannot load without these
    aliases: Sequence[str]  # installed paths
    uses: Sequence[Use]
    requirements: Mapping[str, str]
    label: str

    def source(self, folder: str) -> bytes:
        """The module for the package that is installed in this folder."""
        libraries = [
            (p.binary.file_name, p.folder, p.distribution, self._command(p) if p in self.essential else "")
            for p in self.linked
            if p.distribution != TORCH and (p.entry is None or p.entry.role == "preload")
        ]
        values = {
            "TORCH": ascii(self._torch()),
            "LIBRARIES": _tuple_of(libraries),
            "ALIASES": _tuple_of([posixpath.relpath(alias, folder) for alias in self.aliases]),
        }
        pattern = re.compile(rf"^({'|'.join(values)}): .*$", re.MULTILINE)
        return pattern.sub(
            lambda found: f"{found[1]} = {values[found[1]]}", _TEMPLATE.read_text("utf-8")
        ).encode()

    def _command(self, provided: Provided) -> str:
        facts = provided.use.runtime.distributions[provided.distribution] if provided.use else None
        index = f" --extra-index-url {facts.index}" if facts and facts.index else ""
        return f"pip install {shlex.quote(self.requirements[provided.distribution])}{index}"

    def _torch(self) -> tuple[object, ...] | None:
        parts = [provided for provided in self.linked if provided.distribution == TORCH]
        if not parts or not parts[0].use:
            return None
        requirement = self.requirements[TORCH]
        files = sorted(
            p.binary.file_name for p in parts if p in self.essential and p.entry and p.entry.accelerator
        )
        accelerators = {p.entry.accelerator for p in parts if p in self.essential and p.entry}
        gpu = next((use for use in self.uses if use.runtime.accelerator in accelerators), None)
        runtime = _runtime_major(gpu) if gpu else ()
        command = f"pip install --force-reinstall {shlex.quote(requirement)}"
        if files and (variant := re.match(r"cu\d+|rocm\d+\.\d+|xpu", self.label)):
            command += (
                f" --index-url {parts[0].use.runtime.distributions[TORCH].index.format(variant=variant[0])}"
            )
        return requirement, *_series_allowed(Requirement(requirement)), tuple(files), runtime, command


def has_preload(members: Iterable[str]) -> bool:
    return any(name.endswith(f"/{PRELOAD_MODULE}.py") for name in members)


def add_preload(
    files: dict[str, PlannedFile],
    preload: Preload,
    users: Iterable[Binary],
    environment: Environment,
    read: Callable[[PlannedFile], bytes],
) -> tuple[list[str], list[Finding]]:
    """Hook the outermost package around each of `users`. Returns the modules written, and the warnings."""
    members = {environment.path_of(name): name for name in files if name.endswith("/__init__.py")}
    packages = {posixpath.dirname(path) for path in members if environment.in_site(path)}
    homes = {user: _outermost(user.folder, packages) for user in users}
    hooked = set(filter(None, homes.values()))
    if None in homes.values():  # some package of the wheel is what imports or opens it
        hooked |= {package for package in packages if _outermost(package, packages) == package}
    written, problems = [], {}
    for package in sorted(hooked):
        member = members[f"{package}/__init__.py"]
        try:
            changed = with_first_statement(source := read(files[member]), _STATEMENT)
        except SyntaxError as problem:
            problems[member] = f"cannot be given the preload, as it is not valid Python ({problem})"
            continue
        folder = posixpath.dirname(member)
        if changed != source:
            files[member] = replace(files[member], source=changed)
            for stale in [name for name in files if name.startswith(f"{folder}/__pycache__/__init__.")]:
                del files[stale]
        files[f"{folder}/{PRELOAD_MODULE}.py"] = PlannedFile(preload.source(package))
        written.append(f"{folder}/{PRELOAD_MODULE}.py")
    for user, home in homes.items():
        if home is None and (user.elf.python_modules or not hooked):
            problems[user.name] = "is in no package with an __init__.py, so it can rely only on its RPATH"
    fix = "it loads when all is installed in one site-packages; move it into a package to lift that limit"
    return written, [warning("no-preload", cause, file=name, fix=fix) for name, cause in problems.items()]


def _outermost(folder: str, packages: set[str]) -> str | None:
    around = [package for package in packages if f"{folder}/".startswith(f"{package}/")]
    return min(around, key=len, default=None)


def _runtime_major(use: Use) -> tuple[str, ...]:
    """The field of torch.version to compare, the major that it must have, and what to call that."""
    majors = {version_key(version)[0] for version in ([use.version] if use.version else use.runtime.versions)}
    field = _TORCH_VERSION_FIELDS.get(use.runtime.accelerator)
    if not field or len(majors) != 1:
        return ()
    return field, str(*majors), f"{use.runtime.title.split()[0]} {min(majors)}"


def _series_allowed(requirement: Requirement) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The oldest and newest X.Y; empty where the requirement leaves it open."""
    bounds = {specifier.operator: version_key(specifier.version) for specifier in requirement.specifier}
    oldest = bounds.get("==") or bounds.get(">=") or ()
    is_one_series = "==" in bounds or (oldest and bounds.get("<") == (oldest[0], oldest[1] + 1))
    return oldest, oldest if is_one_series else ()


def _tuple_of(rows: Sequence[object]) -> str:
    return "".join(["(\n", *(f"    {row!a},\n" for row in rows), ")"]) if rows else "()"
