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

from corpus.check import auditwheel_tag, best_tag, check_wheel, compare_errors, compare_tags, errors_of
from corpus.repair import repair_as_published, unrepair_and_repair
from corpus.wheels import Entry, FetchError, environment, fetch, load


def main() -> int:
    """Test the chosen wheels, print a line for each and the totals, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m corpus", description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="only the wheels whose pin or platform contains one of these"
    )
    parser.add_argument("--no-repair", action="store_true", help="skip the repairs")
    arguments = parser.parse_args()
    entries = [e for e in load() if not arguments.words or any(w in str(e) for w in arguments.words)]
    if not entries:
        parser.error("no wheel matches")
    counts = Counter(wheels=len(entries), failed=0)
    for entry in entries:
        try:
            with environment(entry) as python:
                problems = list(_problems(entry, python, counts, repair=not arguments.no_repair))
        except FetchError as error:
            problems = [f"cannot be fetched: {error}"]
        except Exception:
            problems = [traceback.format_exc()]
        counts["failed"] += bool(problems)
        print(f"{'FAIL' if problems else 'ok  '} {entry}", flush=True)
        for problem in problems:
            print(textwrap.indent(problem, "     "), flush=True)
    print(", ".join(f"{what}: {count}" for what, count in counts.items()))
    return 1 if counts["failed"] else 0


def _problems(entry: Entry, python: str, counts: Counter[str], *, repair: bool) -> Iterator[str]:
    wheel = fetch(entry)
    report = check_wheel(wheel, python)
    errors = errors_of(report)
    ours, theirs = best_tag(report), auditwheel_tag(wheel)
    counts["binaries"] += report.to_json()["binaries"]
    counts.update({"with errors": bool(errors), "same tag": ours == theirs})
    yield from compare_errors(entry, errors)
    yield from compare_tags(entry, ours, theirs)
    if not repair:
        return
    yield from repair_as_published(entry, wheel, python, counts)
    if entry.repair and not entry.platform.endswith(platform.machine()):
        counts["repairs not run on this processor"] += 1
    elif entry.repair:
        counts["repairs"] += 1
        # Preflight imports it, so this one must be the build for the running Python.
        native = fetch(replace(entry, python=f"{sys.version_info.major}.{sys.version_info.minor}"))
        yield from unrepair_and_repair(check_wheel(native, python), python, entry.allow)


if __name__ == "__main__":
    sys.exit(main())
