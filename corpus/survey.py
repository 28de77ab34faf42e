"""Check the wheels in survey.yml, beside abi3audit, twine check and check-wheel-contents. Run `make survey`.

It fails on an error that the list does not confirm, if over a third of the wheels get a warning, or if
another tool reports something that check should and does not.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.report import markdown
from corpus.check import compare_errors, errors_of
from corpus.wheels import Entry, environment, fetch, load
from manywheel import api

LIST = Path(__file__).with_name("survey.yml")
# For each rule of another tool, the code that check reports it with. docs/check.md explains those with none.
COUNTERPARTS = {
    "abi3audit": "abi-violation",
    "twine error": "pypi-refuses",
    "twine no description": "no-description",
    "twine no content type": "",
    "W001": "bytecode",
    "W002": "",
    "W003": "stray-files",
    "W004": "",
    "W005": "stray-files",
    "W006": "stray-files",
    "W007": "",
    "W008": "empty-wheel",
    "W009": "",
    "W010": "",
}

_Found = Iterator[tuple[str, str]]  # a rule, and the file name of a wheel that breaks it


def main() -> int:
    """Print what each tool finds and how long it takes, and return 1 if check falls short."""
    parser = argparse.ArgumentParser(prog="python -m corpus.survey", description=__doc__)
    parser.add_argument("--show", nargs="+", default=[], metavar="CODE", help="print these findings")
    parser.add_argument("--no-peers", action="store_true", help="run only check")
    arguments = parser.parse_args()
    wheels = {fetch(entry): entry for entry in load(LIST)}
    with environment(Entry("", "")) as python:
        reports = {wheel: api.check(wheel, python=python, pypi=True)[0] for wheel in wheels}
        rows = [["Tool", "Wheels", "Seconds"]]
        abi3 = [wheel for wheel in wheels if "-abi3" in wheel.name]
        for chosen in () if arguments.no_peers else (list(wheels), abi3):
            rows.append(
                ["check --pypi", *_timed(["manywheel", "check", "--pypi", "--python", python], chosen)[1]]
            )
    problems = [
        f"{entry}: {problem}"
        for wheel, entry in wheels.items()
        for problem in compare_errors(entry, errors_of(reports[wheel]))
    ]
    for wheel, report in reports.items():
        for finding in (finding for finding in report.findings if finding.code in arguments.show):
            print(f"{finding.severity}[{finding.code}] {wheel.name}: {finding}")
    tally = Counter(pair for r in reports.values() for pair in {(f.severity, f.code) for f in r.findings})
    print(markdown([["Severity", "Code", "Wheels"], *([*key, str(n)] for key, n in sorted(tally.items()))]))
    warned = sum(any(f.severity == "warning" for f in report.findings) for report in reports.values())
    print(f"{warned} of {len(wheels)} wheels get a warning")
    problems += ["over a third of the wheels get a warning"] * (3 * warned > len(wheels))
    if not arguments.no_peers:
        found = _run_peers(list(wheels), abi3, rows)
        problems += _compare(found, {wheel.name: (entry, reports[wheel]) for wheel, entry in wheels.items()})
        print(markdown(rows))
    print(*problems, sep="\n")
    return 1 if problems else 0


def _run_peers(wheels: Sequence[Path], abi3: Sequence[Path], rows: list[list[str]]) -> dict[str, set[str]]:
    peers: list[tuple[list[str], Sequence[Path], Callable[[str], _Found]]] = [
        (["abi3audit", "--report"], abi3, _read_abi3audit),
        (["twine", "--no-color", "check"], wheels, _read_twine),
        (["check_wheel_contents", "--no-config"], wheels, _read_wheel_contents),
    ]
    found = defaultdict(set)
    for command, chosen, read in peers:
        output, row = _timed(command, chosen)
        rows.append([command[0], *row])
        for rule, wheel in read(output):
            found[rule].add(wheel)
    return found


def _compare(found: Mapping[str, set[str]], ours: Mapping[str, tuple[Entry, api.Report]]) -> Iterator[str]:
    rows = [["Rule", "Wheels", "check's code", "Of those, check reports"]]
    for rule, code in COUNTERPARTS.items():
        wheels = found.get(rule, set())
        shared = {wheel for wheel in wheels if any(f.code == code for f in ours[wheel][1].findings)}
        rows.append([rule, str(len(wheels)), code or "-", str(len(shared)) if code else "-"])
        for entry in (ours[wheel][0] for wheel in sorted(wheels - shared) if code):
            if rule not in entry.not_reported:
                yield f"{entry}: {rule} is not reported, and no reason is recorded"
    print(markdown(rows))


def _timed(command: Sequence[str], wheels: Sequence[Path]) -> tuple[str, list[str]]:
    """Run a tool on all the wheels in one call. Return its output, and its row of the table of times.

    twine stops at a wheel with invalid metadata, so it is started again on the rest.
    """
    output, left, start = "", list(wheels), time.perf_counter()
    while left:
        words = [sys.executable, "-m", *command, *left]
        done = subprocess.run(
            words, capture_output=True, text=True, check=False, env=os.environ | {"COLUMNS": "999"}
        )
        rest = [wheel for wheel in left if wheel.name not in done.stdout]
        if "Traceback" in done.stderr or rest == left:
            sys.exit(f"{command[0]} failed:\n{done.stdout[-1000:]}{done.stderr[-2000:]}")
        output, left = output + done.stdout, rest
    return output, [str(len(wheels)), f"{time.perf_counter() - start:.1f}"]


def _read_abi3audit(output: str) -> _Found:
    for wheel, spec in json.loads(output)["specs"].items():
        results = [binary["result"] for binary in spec["wheel"]]
        if any(result["non_abi3_symbols"] or result["future_abi3_objects"] for result in results):
            yield "abi3audit", Path(wheel).name


def _read_twine(output: str) -> _Found:
    for part in output.split("Checking ")[1:]:
        wheel = Path(part.partition(": ")[0]).name
        marks = {
            "error": "ERROR",
            "no description": "`long_description` missing",
            "no content type": "type` missing",
        }
        yield from ((f"twine {rule}", wheel) for rule, mark in marks.items() if mark in part)


def _read_wheel_contents(output: str) -> _Found:
    return ((rule, wheel) for wheel, rule in re.findall(r"([^/\n]+\.whl): (W\d+)", output))


if __name__ == "__main__":
    sys.exit(main())
