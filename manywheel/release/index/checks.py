"""Running `check` on what is about to be published, each wheel against its own build's promises."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from manywheel.check.job import check_wheels
from manywheel.check.options import CheckOptions
from manywheel.check.siblings import Siblings
from manywheel.findings import Finding
from manywheel.progress import Progress
from manywheel.release.index.intake import Wheel


def check_findings(
    wheels: Sequence[Wheel], options_for: Callable[[Wheel], CheckOptions], progress: Progress
) -> Iterator[Finding]:
    """Only the errors: warnings were for whoever built the wheel."""
    siblings = {wheel.place: Siblings() for wheel in wheels}
    for wheel in wheels:
        options = options_for(wheel)
        (report,) = check_wheels([wheel.path], options, progress)
        ignored = {entry.partition(":")[0].strip() for entry in options.ignore}
        disagreements = [f for f in siblings[wheel.place].compare(wheel.identity) if f.code not in ignored]
        for finding in (*report.findings, *disagreements):
            if finding.severity == "error":
                yield replace(finding, file=": ".join(filter(None, (wheel.file.name, finding.file))))
