"""The wheel that a published index really hands out."""

from __future__ import annotations

import filecmp
import re
from pathlib import Path

from manywheel import process
from manywheel.errors import FaultError
from manywheel.preflight.environment import installer_variables, pip_command
from manywheel.preflight.interpreter import Interpreter

# No other source may answer. pip skips a variable that is empty, and reads a space as an empty list.
_THIS_INDEX_ALONE = {"PIP_NO_INDEX": "0", "PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}


def without_password(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "****@", url)


def download(requirement: str, index: str, base: Interpreter, folder: Path, pre: bool) -> Path:
    command = [*pip_command("download", base, base.executable), f"--index-url={index}", f"--dest={folder}"]
    command += ["--no-deps", "--no-cache-dir", "--only-binary=:all:", *(["--pre"] if pre else [])]
    done = process.capture([*command, requirement], installer_variables() | _THIS_INDEX_ALONE)
    if done.returncode:
        cause = f"pip could not get a wheel of {requirement} from {without_password(index)}"
        raise FaultError.of("not-on-index", process.with_output(cause, done.stderr or done.stdout))
    return next(folder.glob("*.whl"))


def require_same(wheel: Path, arrived: Path, index: str) -> None:
    if arrived.name != wheel.name:
        what = f"{arrived.name} instead"
    elif not filecmp.cmp(wheel, arrived, shallow=False):
        what = "other bytes under this name"
    else:
        return
    raise FaultError.of(
        "index-wheel-differs",
        f"{without_password(index)} gives users {what}",
        fix="publish this wheel under a new version or build tag, and withdraw any that outranks it",
    )
