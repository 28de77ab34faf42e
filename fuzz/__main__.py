"""`python -m fuzz [TARGET...]`: fuzz each parser in turn, with atheris unless told otherwise."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fuzz.targets import TARGETS
from tests.support.tools import CACHE, REPOSITORY


def main() -> int:
    """Run the chosen targets, and return 1 if any failed."""
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; default: all")
    add("--seconds", type=int, default=60, help="for each target; default: 60")
    add("--seeded", type=int, metavar="RUNS", help="use the repeatable mutator instead, this many times")
    add("--replay", type=Path, metavar="FILE", help="run one saved input instead")
    add(
        "--findings",
        type=Path,
        default=CACHE / "fuzz",
        metavar="DIR",
        help="for the corpus and failing inputs",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")
    findings = arguments.findings.absolute()
    findings.mkdir(parents=True, exist_ok=True)
    if arguments.replay:
        mode, *values = "replay", arguments.replay.absolute()
    elif arguments.seeded:
        mode, *values = "seeded", arguments.seeded, findings
    else:
        mode, *values = "guided", arguments.seconds, findings
    failed = [
        target for target in arguments.targets or TARGETS if not _passes(mode, target, findings, *values)
    ]
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


def _passes(mode: str, target: str, findings: Path, *values: object) -> bool:
    """Run one target in a child process, since libFuzzer exits the process that it runs in."""
    print(f"fuzzing {target}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="fuzz-") as scratch:
        variables = {**os.environ, "PYTHONPATH": str(REPOSITORY), "TMPDIR": scratch, "PYTHONHASHSEED": "0"}
        command = [sys.executable, "-m", "fuzz.worker", mode, target, *map(str, values)]
        started = time.time()
        exit_code = subprocess.run(command, cwd=scratch, env=variables, check=False).returncode
    return not exit_code and all(
        path.stat().st_mtime < started for path in findings.glob(f"{target}-failure-*")
    )


if __name__ == "__main__":
    raise SystemExit(main())
