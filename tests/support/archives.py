"""Wheels and sdists as other tools zip them, and what the real installers make of them."""

import hashlib
import io
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

from manywheel.wheel.metadata import format_record
from tests.support.project import members
from tests.support.tools import run, tool

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n'
PYPROJECT += '[project]\nname = "p"\nversion = "1"\n'
PKG_INFO = "Metadata-Version: 2.2\nName: p\nVersion: 1\n"


def rezipped(wheel, edits=None, rename=lambda name: name):
    """Write a wheel again with a correct RECORD. `edits` has a function of its bytes for some members."""
    files = {name: (edits or {}).get(name, bytes)(data) for name, data in members(wheel).items()}
    record = next(name for name in files if name.endswith(".dist-info/RECORD"))
    rows = [
        (name, hashlib.sha256(data).digest(), len(data)) for name, data in files.items() if name != record
    ]
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in (files | {record: format_record(rows, record)}).items():
            archive.writestr(rename(name), data)
    return wheel


def sdist(files=None, name="p-1.tar.gz", top="p-1/"):
    """Write an sdist into dist/. Each file is text, a TarInfo for a special member, or None to omit it."""
    usual = {"PKG-INFO": PKG_INFO, "pyproject.toml": PYPROJECT, "p/__init__.py": ""}
    Path("dist").mkdir(exist_ok=True)
    with tarfile.open(Path("dist", name), "w:gz") as archive:
        for file, content in (usual | (files or {})).items():
            if isinstance(content, tarfile.TarInfo):
                content.name = top + file
                archive.addfile(content)
            elif content is not None:
                member = tarfile.TarInfo(top + file)
                member.size = len(content.encode())
                archive.addfile(member, io.BytesIO(content.encode()))
    return Path("dist", name).absolute()


def auditwheel(project, wheel, *flags, env=None):
    """Repair a wheel with auditwheel, and return the result."""
    variables = {**os.environ, "PATH": f"{Path(tool('patchelf')).parent}:{os.environ['PATH']}", **(env or {})}
    run(
        sys.executable,
        "-m",
        "auditwheel",
        "repair",
        wheel,
        "-w",
        project.root / "peer",
        *flags,
        env=variables,
    )
    (output,) = (project.root / "peer").iterdir()
    return output


def pip_install(*files):
    """Install into by-pip/, and return what site-packages then has, or None if pip refuses."""
    command = [sys.executable, "-m", "pip", "install", "--no-compile", "--no-build-isolation"]
    return _install(
        [*command, "--prefix=by-pip", "--ignore-installed", "--no-warn-script-location"], "by-pip", files
    )


def uv_install(*files):
    """Install into by-uv/, and return what site-packages then has, or None if uv refuses."""
    return _install(
        [tool("uv"), "pip", "install", "--python", sys.executable, "--prefix=by-uv"], "by-uv", files
    )


def _install(command, prefix, files):
    shutil.rmtree(prefix, ignore_errors=True)
    if run(*command, "--no-deps", *files, expect=None).returncode:
        return None
    (site,) = Path(prefix).glob("lib/*/site-packages")
    found = (str(path.relative_to(site)) for path in site.rglob("*") if path.is_file())
    return sorted(name for name in found if ".dist-info/" not in name)
