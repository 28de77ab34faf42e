"""Fetch one of the projects in projects.yml, and give it the config that `manywheel init` writes."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import requests
import yaml
from packaging.utils import canonicalize_name, parse_sdist_filename
from pip._internal.models.index import PyPI

from manywheel.environments.venv import pip_settings

ROOT = Path(__file__).resolve().parents[1]
PROJECTS: dict[str, Any] = yaml.safe_load(
    Path(__file__).with_name("projects.yml").read_text(encoding="utf-8")
)
MOST_CHANGES = 5
MANYWHEEL = [sys.executable, "-m", "manywheel"]


def adopt(name: str, folder: Path, git: str | None) -> None:
    """Put a project and its config into a folder. `git` replaces the address of one that has no sdist."""
    project = PROJECTS[name]
    shutil.rmtree(folder, ignore_errors=True)
    if "sdist" in project:
        unpack_sdist(name, project["sdist"], folder)
    else:
        subprocess.run(["git", "clone", "--quiet", git or project["git"], folder], check=True)
        subprocess.run(["git", "checkout", "--quiet", project["ref"]], cwd=folder, check=True)
    subprocess.run([*MANYWHEEL, "init"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    config = folder / "ci/manywheel.yml"
    config.write_text(changed(config.read_text(encoding="utf-8"), project["changes"]), encoding="utf-8")


def unpack_sdist(name: str, version: str, folder: Path) -> None:
    """Download an sdist from pip's index and unpack it. `pip download` would run its setup.py."""
    page = f"{pip_settings().get('index-url', PyPI.simple_url).rstrip('/')}/{canonicalize_name(name)}/"
    links = re.findall(r'href="([^"#]+\.tar\.gz)', requests.get(page, timeout=60).text)
    link = next(link for link in links if link.endswith(f"-{version}.tar.gz"))
    archive = folder.parent / link.rpartition("/")[2]
    assert parse_sdist_filename(archive.name)[0] == canonicalize_name(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    archive.write_bytes(requests.get(urljoin(page, link), timeout=600).content)
    shutil.unpack_archive(archive, folder.parent)
    (folder.parent / archive.name.removesuffix(".tar.gz")).rename(folder)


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
