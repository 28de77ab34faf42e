"""`manywheel show`: report where each of a wheel's libraries comes from, and which tag repair would give it.

It plans a real repair without writing anything, so its report matches what repair then does.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from manywheel.deps.policy import PlatformTag
from manywheel.deps.resolve import Dependency, Graph
from manywheel.deps.tags import TagVerdict, Violation
from manywheel.errors import InputError, report_each
from manywheel.findings import Finding, has_errors
from manywheel.options.repair import RepairOptions
from manywheel.progress import SILENT, Progress
from manywheel.repair.job import scan_and_plan
from manywheel.wheel.filename import LEGACY_GLIBC
from manywheel.wheel.zip.reader import ZipReader


@dataclass(frozen=True)
class ShowReport:
    """The dependencies and the tag of one wheel."""

    input: Path
    exit_code: int  # 0 whenever the wheel could be analysed, even if repair would refuse it
    findings: tuple[Finding, ...]  # what repair would report
    graph: Graph | None = None  # None if the wheel has no binaries, or could not be read
    verdict: TagVerdict | None = None
    platform_tags: tuple[str, ...] = ()  # empty if repair would refuse the wheel

    @property
    def tag(self) -> str | None:
        """The most compatible of the tags that repair would write, spelled as in PEP 600."""

        def age(tag: str) -> tuple[tuple[int, ...], bool]:
            parsed = PlatformTag.parse(tag)
            return parsed.libc_version if parsed else (), tag.partition("_")[0] in LEGACY_GLIBC

        return min(self.platform_tags, key=age, default=None)

    def to_json(self) -> dict[str, object]:
        """Return this wheel's object in `--json`."""
        verdict = self.verdict
        return {
            "input": str(self.input),
            "exit_code": self.exit_code,
            "tag": self.tag,
            "platform_tags": list(self.platform_tags),
            "best_tag": verdict.policy.tag if verdict and verdict.policy else None,
            "decided_by": [_violation_json(violation) for violation in verdict.reasons] if verdict else [],
            "dependencies": [_dependency_json(each) for each in self.graph.dependencies]
            if self.graph
            else [],
            "findings": [finding.to_json() for finding in self.findings],
        }


def show_wheels(
    wheels: Sequence[Path], options: RepairOptions, progress: Progress = SILENT
) -> Iterator[ShowReport]:
    """Yield a report for each wheel. A wheel that cannot be read does not stop the others."""
    return report_each(
        wheels,
        lambda wheel: _show(wheel, options, progress),
        lambda wheel, problem: ShowReport(wheel, problem.exit_code, problem.findings),
        progress,
    )


def path_of(dependency: Dependency) -> str | None:
    """Return a library's name in the wheel or its path on this machine, or None if it is in neither."""
    if dependency.provider:
        return dependency.provider.host_path
    return dependency.target.name if dependency.target else None


def _show(wheel: Path, options: RepairOptions, progress: Progress) -> ShowReport:
    with ZipReader(wheel) as reader:
        plan = scan_and_plan(reader, options, progress)
    if mistakes := [finding for finding in plan.findings if finding.code == "usage"]:
        raise InputError(*mistakes)
    tags = () if has_errors(plan.findings) else plan.name.platforms
    return ShowReport(wheel, 0, plan.findings, plan.graph, plan.tag, tags)


def _dependency_json(dependency: Dependency) -> dict[str, object]:
    return {
        "requester": dependency.requester.name,
        "name": dependency.name,
        "origin": dependency.origin.value,
        "path": path_of(dependency),
        "provider": dependency.provider.distribution if dependency.provider else None,
    }


def _violation_json(violation: Violation) -> dict[str, object]:
    return {
        "rules_out": violation.policy.tag,
        "code": violation.code,
        "file": violation.binary.name,
        "library": violation.library or None,
        "version": violation.version or None,
        "symbols": violation.symbols,
    }
