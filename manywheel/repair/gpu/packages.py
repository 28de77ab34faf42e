"""Putting the preload into the packages that need it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from manywheel.check.assumptions import PRELOAD_MODULE
from manywheel.findings import Finding, warning
from manywheel.loader.layout import Binary, Environment
from manywheel.repair.gpu.hook import with_first_statement
from manywheel.repair.gpu.preload import Preload
from manywheel.repair.plan import PlannedFile

_STATEMENT = f"from . import {PRELOAD_MODULE}"
_SHARED_NAMESPACE = re.compile(rb"\b(extend_path|declare_namespace)\(")


def add_preload(
    files: dict[str, PlannedFile],
    preload: Preload,
    users: Iterable[Binary],
    environment: Environment,
    read: Callable[[PlannedFile], bytes],
) -> tuple[list[str], list[Finding]]:
    """Hook the outermost package around each of `users`. Returns the modules written, and the warnings."""
    inits = {posixpath.dirname(environment.path_of(n)): n for n in files if n.endswith("/__init__.py")}
    outermost: dict[str, bytes] = {}
    for folder in sorted(filter(environment.in_site, inits)):
        # Other wheels overwrite the __init__.py of a namespace that they share.
        if not _around(folder, outermost) and not _SHARED_NAMESPACE.search(
            source := read(files[inits[folder]])
        ):
            outermost[folder] = source
    homes = {user: _around(user.folder, outermost) for user in users}
    # What is in no package is imported or opened by one of them.
    hooked = set(outermost) if None in homes.values() else set(filter(None, homes.values()))
    written, problems = [], {}
    for package in sorted(hooked):
        member = inits[package]
        try:
            changed = with_first_statement(outermost[package], _STATEMENT)
        except SyntaxError as problem:
            problems[member] = f"cannot be given the preload, as it is not valid Python ({problem})"
            continue
        folder = posixpath.dirname(member)
        if changed != outermost[package]:
            files[member] = replace(files[member], source=changed)
            for stale in [name for name in files if name.startswith(f"{folder}/__pycache__/__init__.")]:
                del files[stale]
        written.append(f"{folder}/{PRELOAD_MODULE}.py")
        files[written[-1]] = PlannedFile(preload.source(package))
    for user, home in homes.items():
        if home is None and (user.elf.python_modules or not hooked):
            problems[user.name] = "is in no package with an __init__.py, so it can rely only on its RPATH"
    fix = "it loads when all is installed in one site-packages; move it into a package to lift that limit"
    return written, [warning("no-preload", cause, file=name, fix=fix) for name, cause in problems.items()]


def _around(folder: str, packages: Iterable[str]) -> str | None:
    return next((package for package in packages if f"{folder}/".startswith(f"{package}/")), None)
