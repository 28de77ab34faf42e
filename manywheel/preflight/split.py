"""The same distributions, each under a prefix of its own, as in Nix, Bazel or a layered environment."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from manywheel.deps.layout import is_within
from manywheel.findings import Finding
from manywheel.preflight.contents import Contents, Distribution
from manywheel.preflight.interpreter import Interpreter
from manywheel.preflight.venv import create_environment, site_packages


def split_sites(interpreter: Interpreter, contents: Contents, folder: Path) -> Interpreter:
    python = create_environment(interpreter, folder / "env")
    lines = []
    for distribution in contents.distributions.values():
        prefix = folder / "prefixes" / distribution.name
        site = site_packages(interpreter, prefix)
        _link_files(distribution, str(site), str(prefix), symbolic=interpreter.read_only)
        lines.append(f"import site; site.addsitedir({str(site)!a})\n")
    (site_packages(interpreter, folder / "env") / "split.pth").write_text("".join(lines))
    return Interpreter.ask(python, interpreter.emulator, interpreter.read_only)


def when_split(finding: Finding) -> Finding:
    cause = f"with each distribution in its own folder, {finding.cause}"
    if finding.severity != "error":
        return replace(finding, cause=cause)
    fix = "a relative RPATH cannot reach another distribution there; `manywheel repair --provider DIST` can"
    return replace(finding, code="split-sites-failed", cause=cause, fix=fix)


def _link_files(distribution: Distribution, site: str, prefix: str, symbolic: bool) -> None:
    """Folders are real, so that `..` cannot lead back. A hard link would alter the original's inode."""
    made = set()
    for name, source in distribution.files.items():
        destination = os.path.normpath(os.path.join(site, name))
        if not is_within(destination, prefix) or not os.path.isfile(source) or os.path.lexists(destination):
            continue
        if (parent := os.path.dirname(destination)) not in made:
            os.makedirs(parent, exist_ok=True)
            made.add(parent)
        try:
            (os.symlink if symbolic else os.link)(source, destination)
        except OSError:  # a file system without hard links
            os.symlink(source, destination)
