"""The wheel that a published index really hands out."""

from __future__ import annotations

import filecmp
import re
from pathlib import Path

from manywheel import process
from manywheel.errors import FaultError, UntestableError
from manywheel.preflight.child import read_text
from manywheel.preflight.environment import pip_command
from manywheel.preflight.installer_settings import installer_variables
from manywheel.preflight.interpreter import Interpreter

_OTHER_SOURCES = ("PIP_NO_INDEX", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")
# pip tells only its log why it had no answer. A 404 is an answer: the project is not there.
_NO_ANSWER = re.compile(r"Could not fetch URL \S+: (?!404 )(.*) - skipping")


def download(requirement: str, index: str, base: Interpreter, folder: Path, pre: bool) -> Path:
    folder.mkdir()
    log = folder / "log"
    command = [*pip_command("download", base, base.executable), f"--index-url={index}", f"--dest={folder}"]
    command += ["--no-deps", "--no-cache-dir", "--only-binary=:all:", f"--log={log}", *["--pre"] * pre]
    variables = {
        name: value for name, value in installer_variables("download").items() if name not in _OTHER_SOURCES
    }
    done = process.capture([*command, requirement], variables)
    if done.returncode and "a different python" in done.stderr.lower():
        # Fetch it all the same: its own metadata will say which Python it needs.
        done = process.capture([*command, "--ignore-requires-python", requirement], variables)
    if not done.returncode:
        return next(folder.glob("*.whl"))
    if no_answer := _NO_ANSWER.search(read_text(log)):
        cause = f"the index {index} could not be read: {no_answer[1]}"
        raise UntestableError.of(
            "index-unreachable", cause, fix="check the URL, the network and the credentials"
        )
    cause = f"pip could not get a wheel of {requirement} from {index}"
    raise FaultError.of("not-on-index", process.with_output(cause, done.stderr or done.stdout))


def require_same(wheel: Path, arrived: Path, index: str) -> None:
    if arrived.name != wheel.name:
        what = f"{arrived.name} instead"
    elif not filecmp.cmp(wheel, arrived, shallow=False):
        what = "other bytes under this name"
    else:
        return
    raise FaultError.of(
        "index-wheel-differs",
        f"{index} gives users {what}",
        fix="publish this wheel under a new version or build tag, and withdraw any that outranks it",
    )
