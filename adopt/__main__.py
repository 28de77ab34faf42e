"""Fetch each project, run `manywheel init`, change a few lines of its config, and run `manywheel run`."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from adopt.projects import MANYWHEEL, PROJECTS, ROOT, adopt
from manywheel.text import size_text

FOLDER = ROOT / ".cache/adopt"


def main() -> int:
    """Adopt the chosen projects, print a line for each build, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m adopt", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(PROJECTS)}")
    parser.add_argument("--git", metavar="URL", help="clone a project that has no sdist from here instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - PROJECTS.keys():
        parser.error(f"unknown project {min(unknown)}")
    os.environ.setdefault("CONTAINERS_CONF", str(ROOT / "ci/containers.conf"))
    failures = 0
    for name in arguments.names or PROJECTS:
        project, folder = PROJECTS[name], FOLDER / name
        adopt(name, folder, arguments.git)
        for build, image in project["runs"].items():
            result = run(folder, build, f"localhost/manywheel-test/{image}")
            print(f"{name} {build}, with {len(project['changes'])} changed lines: {result}", flush=True)
            failures += not result.startswith("passed")
    return 1 if failures else 0


def run(folder: Path, build: str, image: str) -> str:
    """Run one build, and describe its result."""
    command = [*MANYWHEEL, "run", build, f"--image={image}", "--json"]
    report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout)
    if "builds" not in report:
        return "could not start"
    (row,) = report["builds"]
    size = f", {size_text(row['size'])}" if row["size"] else ""
    return f"{row['result']} in {row['seconds']:.0f} s{size}"


if __name__ == "__main__":
    sys.exit(main())
