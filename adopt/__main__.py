"""Fetch each project, run `manywheel init`, change a few lines of its config, and run `manywheel run`."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin

import requests
import yaml
from packaging.utils import canonicalize_name, parse_sdist_filename
from pip._internal.models.index import PyPI

from manywheel.environments.venv import pip_settings
from manywheel.text import size_text

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / ".cache/adopt"
MOST_CHANGES = 5
MANYWHEEL = [sys.executable, "-m", "manywheel"]


def main() -> int:
    """Adopt the chosen projects, print a line for each build, and return the exit status."""
    projects = yaml.safe_load(Path(__file__).with_name("projects.yml").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(prog="python -m adopt", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(projects)}")
    parser.add_argument("--git", metavar="URL", help="clone a project that has no sdist from here instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - projects.keys():
        parser.error(f"unknown project {min(unknown)}")
    os.environ.setdefault("CONTAINERS_CONF", str(ROOT / "ci/containers.conf"))
    failures = 0
    for name in arguments.names or projects:
        project, folder = projects[name], FOLDER / name
        shutil.rmtree(folder, ignore_errors=True)
        if "sdist" in project:
            unpack_sdist(name, project["sdist"], folder)
        else:
            subprocess.run(["git", "clone", "--quiet", arguments.git or project["git"], folder], check=True)
            subprocess.run(["git", "checkout", "--quiet", project["ref"]], cwd=folder, check=True)
        subprocess.run([*MANYWHEEL, "init"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        config = folder / "ci/manywheel.yml"
        config.write_text(changed(config.read_text(encoding="utf-8"), project["changes"]), encoding="utf-8")
        for build, image in project["runs"].items():
            result = run(folder, build, f"localhost/manywheel-test/{image}")
            print(f"{name} {build}, with {len(project['changes'])} changed lines: {result}", flush=True)
            failures += not result.startswith("passed")
    return 1 if failures else 0


def unpack_sdist(name: str, version: str, folder: Path) -> None:
    """Download an sdist from pip's index and unpack it. `pip download` would run its setup.py."""
    page = f"{pip_settings().get('index-url', PyPI.simple_url).rstrip('/')}/{canonicalize_name(name)}/"
    links = re.findall(r'href="([^"#]+\.tar\.gz)', requests.get(page, timeout=60).text)
    link = next(link for link in links if link.endswith(f"-{version}.tar.gz"))
    archive = FOLDER / link.rpartition("/")[2]
    assert parse_sdist_filename(archive.name)[0] == canonicalize_name(name)
    FOLDER.mkdir(parents=True, exist_ok=True)
    archive.write_bytes(requests.get(urljoin(page, link), timeout=600).content)
    shutil.unpack_archive(archive, FOLDER)
    (FOLDER / archive.name.removesuffix(".tar.gz")).rename(folder)


def changed(config: str, changes: dict[str, str]) -> str:
    """Replace a few lines of a config. `init` must have pointed to each, with a comment on it or above it."""
    lines = config.splitlines()
    if len(changes) > MOST_CHANGES:
        raise SystemExit(f"{len(changes)} changes are more than {MOST_CHANGES}")
    for start, new in changes.items():
        found = [at for at, line in enumerate(lines) if line.lstrip().startswith(start)]
        at = found[-1] if found else 0  # of several targets, the last is for the newest toolkit
        if not (found and ("#" in lines[at] or lines[at - 1].lstrip().startswith("#"))):
            raise SystemExit(f"init points to no line that starts with {start}")
        lines[at] = lines[at].partition(start)[0] + new
    return "\n".join(lines) + "\n"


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
