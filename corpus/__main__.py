"""Check published wheels, compare tags with auditwheel, and repair some of them again."""

from __future__ import annotations

import argparse
import platform
import sys
import textwrap
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from corpus.agreement import agreement_faults
from corpus.auditwheel_show import auditwheel_tag
from corpus.entries import Entry, load
from corpus.environment import environment
from corpus.fetch import FetchError, fetch
from corpus.round_trip import round_trip_faults
from corpus.verdict import best_tag, checked, error_faults, errors_of, tag_faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m corpus", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the wheels whose pin or platform has one of these")
    parser.add_argument("--no-repair", action="store_true", help="skip the repairs")
    arguments = parser.parse_args()
    entries = [e for e in load() if not arguments.words or any(w in str(e) for w in arguments.words)]
    if not entries:
        parser.error("no wheel matches")
    counts = Counter(wheels=len(entries), failed=0)
    for entry in entries:
        try:
            with environment(entry) as python:
                faults = list(_faults(entry, python, counts, repair=not arguments.no_repair))
        except FetchError as problem:
            faults = [f"cannot be fetched: {problem}"]
        except Exception:
            faults = [traceback.format_exc()]
        counts["failed"] += bool(faults)
        print(f"{'FAIL' if faults else 'ok  '} {entry}", flush=True)
        for fault in faults:
            print(textwrap.indent(fault, "     "), flush=True)
    print(", ".join(f"{what}: {count}" for what, count in counts.items()))
    return 1 if counts["failed"] else 0


def _faults(entry: Entry, python: str, counts: Counter[str], *, repair: bool) -> Iterator[str]:
    wheel = fetch(entry)
    report = checked(wheel, python)
    errors = errors_of(report)
    ours, theirs = best_tag(report), auditwheel_tag(wheel)
    counts["binaries"] += report.to_json()["binaries"]
    counts.update({"with errors": bool(errors), "same tag": ours == theirs})
    yield from error_faults(entry, errors)
    yield from tag_faults(entry, ours, theirs)
    if not repair:
        return
    yield from agreement_faults(entry, wheel, python, counts)
    if entry.repair and not entry.platform.endswith(platform.machine()):
        counts["repairs not run on this processor"] += 1
    elif entry.repair:
        counts["repairs"] += 1
        # Preflight imports it, so this one must be the build for the running Python.
        native = fetch(replace(entry, python=f"{sys.version_info.major}.{sys.version_info.minor}"))
        yield from round_trip_faults(checked(native, python), python, entry.allow)


if __name__ == "__main__":
    sys.exit(main())
