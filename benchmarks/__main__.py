"""Time a repair of raw torch beside its peers. Exits with 1 if a target is missed or a contender fails."""

from __future__ import annotations

import argparse
import json
import platform
import re
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import CONTENDERS, TARGETS
from benchmarks.measure import ContenderError, Measurement, measure
from ci.fetch_inputs import CACHE, find
from ci.raw_torch import PUBLISHED, cached_raw_wheel
from manywheel.cores import usable_cores

RESULTS = CACHE / "bench.json"


def describe_setup(wheel: Path) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    tools = ", ".join(
        f"{name} {version(name)}" for name in ("manywheel", "auditwheel", "patchelf", "zlib-ng")
    )
    return {
        "machine": f"{model[1] if model else platform.machine()}, {usable_cores()} usable cores",
        "tools": f"Python {platform.python_version()}, {tools}",
        "input": f"{wheel.name}, {wheel.stat().st_size / 1e6:.1f} MB",
    }


def run_contenders(names: list[str], wheel: Path) -> tuple[dict[str, Measurement], dict[str, str]]:
    with wheel.open("rb") as file:  # so that the first contender does not pay for a cold page cache
        while file.read(1 << 20):
            pass
    results, failures = {}, {}
    for contender in CONTENDERS:
        if contender.name in names:
            print(f"running {contender.description}", file=sys.stderr)
            try:
                results[contender.name] = measure(contender, wheel, CACHE)
            except ContenderError as error:
                failures[contender.name] = str(error)
                print(f"{contender.name} failed: {error}", file=sys.stderr)
    return results, failures


def main() -> int:
    names = [contender.name for contender in CONTENDERS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", action="extend", choices=names, help="run just these contenders")
    chosen = parser.parse_args().only or names
    source = find(PUBLISHED["cpu"])
    if source is None:
        parser.error("torch has not been downloaded; run: python ci/fetch_inputs.py bench")
    wheel = cached_raw_wheel(source, "cpu")

    setup = describe_setup(wheel)
    print(*(f"{key}: {value}" for key, value in setup.items()), sep="\n", flush=True)
    results, failures = run_contenders(chosen, wheel)
    rows = report.figures(results)
    print("", report.table(rows), "", *(report.describe(target, rows) for target in TARGETS), sep="\n")

    verdicts = [report.verdict(target, rows) for target in TARGETS]
    document = {
        **setup,
        "contenders": {name: {**rows[name], "run_seconds": results[name].run_seconds} for name in rows},
        "failures": failures,
        "targets": [{**asdict(target), "verdict": report.verdict(target, rows)} for target in TARGETS],
    }
    RESULTS.write_text(json.dumps(document, indent=2) + "\n")
    print(f"\nwrote {RESULTS}")
    return 1 if failures or "missed" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
