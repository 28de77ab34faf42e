"""Finding and running real programs, manywheel among them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = REPOSITORY / ".cache"


def unavailable(what):
    """A laptop may lack a toolchain; CI may not."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must not skip")
    pytest.skip(f"{what} is missing")


def tool(name):
    folders = [Path(sys.executable).parent, CACHE / "tools/bin", os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or unavailable(name)


def run(*command, expect=0, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    if expect is not None:
        assert done.returncode == expect, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def copy_checkout(folder):
    """What a clone would hold if everything were committed."""
    listed = run(tool("git"), "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).stdout
    for name in (name for name in listed.splitlines() if (REPOSITORY / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name)
    return folder


def manywheel(*arguments, expect=0, env=None, **options):
    variables = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    done = run(sys.executable, "-m", "manywheel", *arguments, expect=expect, env=variables, **options)
    runs_the_wheel = arguments[0] in ("preflight", "run") or {"--preflight", "--here"} & {
        *map(str, arguments)
    }
    assert "Traceback" not in done.stderr or (runs_the_wheel and "manywheel/cli/" not in done.stderr)
    return done


def manywheel_json(*arguments, **options):
    return json.loads(manywheel(*arguments, "--json", **options).stdout)
