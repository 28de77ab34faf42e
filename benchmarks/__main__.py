"""Time manywheel beside the tools that it replaces. Exit with 1 if a target is missed or a command fails."""

from __future__ import annotations

import argparse
import json
import platform
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks import docs, report
from benchmarks.contenders import BY_NAME, CONTENDERS, TARGETS, Contender
from benchmarks.inputs import INPUTS
from benchmarks.measure import ContenderError, InputError, Measurement, compile_sources, measure
from ci.fetch_inputs import CACHE
from manywheel import __version__
from manywheel.threads import usable_cores

RESULTS = CACHE / "bench.json"


def describe_setup() -> dict[str, str]:
    """Describe the machine and the versions of the tools, for the report."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    tools = ", ".join(
        f"{name} {version(name)}" for name in ("auditwheel", "patchelf", "zlib-ng", "deflate", "pip")
    )
    return {
        "machine": f"{model[1] if model else platform.machine()}, {usable_cores()} usable cores",
        "tools": f"Python {platform.python_version()}, manywheel {__version__}, {tools}",
    }


def make_inputs(contenders: list[Contender], scratch: Path) -> dict[str, Path]:
    """Make the wheels that these contenders run on, and return them by the input's name."""
    wheels = {}
    for name in dict.fromkeys(contender.input for contender in contenders):
        (scratch / name).mkdir()
        wheels[name] = INPUTS[name].make(scratch / name)
    return wheels


def run_contenders(
    contenders: list[Contender], wheels: Mapping[str, Path]
) -> tuple[dict[str, Measurement], dict[str, str]]:
    """Measure each contender. Return the measurements and the error messages, by the contender's name."""
    results, failures = {}, {}
    for contender in contenders:
        print(f"running {contender.name}: {contender.description}", file=sys.stderr)
        wheel = wheels[contender.input]
        with wheel.open("rb") as file:  # load it into the page cache before the clock starts
            while file.read(1 << 20):
                pass
        try:
            results[contender.name] = measure(contender, wheel, CACHE)
        except ContenderError as error:
            failures[contender.name] = str(error)
            print(f"{contender.name} failed: {error}", file=sys.stderr)
    return results, failures


def run(names: list[str], update_docs: bool) -> int:
    """Measure the named contenders, print and save the results, and return the exit status."""
    if update_docs:
        docs.require_updatable(docs.PAGE, names)  # fail before the minutes of measuring
    setup = describe_setup()
    compile_sources()
    chosen = [contender for contender in CONTENDERS if contender.name in names]
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE) as scratch:
        wheels = make_inputs(chosen, Path(scratch))
        inputs = {name: INPUTS[name].describe(wheel) for name, wheel in wheels.items()}
        results, failures = run_contenders(chosen, wheels)
    rows = report.figures(results)
    text = report.render(setup, inputs, rows)

    verdicts = [report.verdict(target, rows) for target in TARGETS]
    document = {
        **setup,
        "inputs": inputs,
        "contenders": {name: {**rows[name], "run_seconds": results[name].run_seconds} for name in rows},
        "failures": failures,
        "targets": [{**asdict(target), "verdict": report.verdict(target, rows)} for target in TARGETS],
    }
    RESULTS.write_text(json.dumps(document, indent=2) + "\n")
    print(f"\n{text}\n\nwrote {RESULTS}", flush=True)
    if update_docs:
        picture = docs.PAGE.with_suffix(".svg")
        docs.update(docs.PAGE, results, f"![Our times beside the peers']({picture.name})\n\n{text}")
        picture.write_text(docs.chart(rows))
        print(f"wrote {docs.PAGE}")
    return 1 if failures or "missed" in verdicts else 0


def main(arguments: list[str] | None = None) -> int:
    """Parse the command line, and run the benchmark."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=BY_NAME, help="run only these contenders"
    )
    parser.add_argument(
        "--update-docs", action="store_true", help="write the results of a full run into docs/benchmarks.md"
    )
    options = parser.parse_args(arguments)
    try:
        return run(options.only or list(BY_NAME), options.update_docs)
    except (InputError, docs.DocsError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
