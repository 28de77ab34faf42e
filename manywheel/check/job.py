"""Check wheels: scan each one once, run every rule on it, and collect the results in a report.

schema.json describes the report as `--json` prints it.
"""

from __future__ import annotations

import heapq
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from manywheel.check.checked_wheel import Archive, CheckedFile, CheckedWheel
from manywheel.check.rules import is_ignored_by, run_rules
from manywheel.check.rules.files import bytes_to_strip
from manywheel.check.rules.gpu import GpuRow, gpu_rows, possible_trim
from manywheel.check.rules.metadata import Siblings
from manywheel.codes import all_codes
from manywheel.deps.names import Globs
from manywheel.deps.policy import detect_platform
from manywheel.errors import FaultError, ManywheelError, report_each
from manywheel.findings import Finding, has_errors, warning
from manywheel.options.check import CheckOptions
from manywheel.progress import SILENT, Progress
from manywheel.threads import usable_cores
from manywheel.wheel.scan import Identity, take_inventory
from manywheel.wheel.zip.directory import Member
from manywheel.wheel.zip.reader import ZipReader

_LARGEST_SHOWN = 10


@dataclass(frozen=True)
class Weight:
    """A wheel's size, its largest files, and how many bytes a repair could save."""

    size: int
    unpacked_size: int
    largest: tuple[Member, ...]
    savings: dict[str, int]  # unpacked bytes, by the flag of `repair` that would save them

    def to_json(self) -> dict[str, object]:
        """Return the sizes as they appear in `--json`."""
        return {
            "size": self.size,
            "unpacked_size": self.unpacked_size,
            "largest": [
                {"file": m.name, "size": m.compressed_size, "unpacked_size": m.size} for m in self.largest
            ],
            "savings": self.savings,
        }


@dataclass(frozen=True)
class CheckReport:
    """The findings about one wheel, with its best tag, its GPU table and its size."""

    input: Path
    findings: tuple[Finding, ...]
    ignored: tuple[Finding, ...] = ()
    refused_with: int = 0  # the exit code, if the wheel could not be read
    identity: Identity | None = None
    binaries: int = 0
    best_tag: str | None = None
    gpus: tuple[GpuRow, ...] = ()
    weight: Weight | None = None
    needed: frozenset[str] = frozenset()  # every library name that `--exclude` could apply to

    @property
    def exit_code(self) -> int:
        """The exit code that this wheel alone would give."""
        return self.refused_with or (FaultError.exit_code if has_errors(self.findings) else 0)

    def to_json(self) -> dict[str, object]:
        """Return this wheel's object in `--json`."""
        return {
            "input": str(self.input),
            "exit_code": self.exit_code,
            "binaries": self.binaries,
            "best_tag": self.best_tag,
            "gpus": [row.to_json() for row in self.gpus],
            "weight": self.weight and self.weight.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
            "ignored": [finding.to_json() for finding in self.ignored],
        }


def check_wheels(
    wheels: Sequence[Path], options: CheckOptions, progress: Progress = SILENT
) -> Iterator[CheckReport]:
    """Yield a report for each wheel. A wheel that cannot be read does not stop the others."""
    siblings = Siblings()

    def check(wheel: Path) -> CheckReport:
        with ZipReader(wheel) as reader:
            return _check(reader, options, siblings, progress)

    def failed(wheel: Path, problem: ManywheelError) -> CheckReport:
        return CheckReport(wheel, problem.findings, refused_with=problem.exit_code)

    return report_each(wheels, check, failed, progress)


def unmatched_patterns(reports: Sequence[CheckReport], options: CheckOptions) -> list[Finding]:
    """Warn about each `ignore` entry and `exclude` glob that had no effect on any of these wheels."""
    ignored = [finding for report in reports for finding in report.ignored]
    needed = {name for report in reports for name in report.needed}
    # repair reads the config's `check.ignore` too.
    of_repair_alone = (
        {row.code for row in all_codes() if "check" not in row.commands} if options.ignore else ()
    )
    causes = [
        f"ignoring {entry} changes nothing in these wheels"
        for entry in options.ignore
        if not any(is_ignored_by(entry, finding) for finding in ignored)
        and entry.partition(":")[0].strip() not in of_repair_alone
    ]
    for pattern in options.exclude:
        glob = Globs("--exclude", (pattern,))
        if not any(glob.matches_library(name) or glob.may_match_path_of(name) for name in needed):
            causes.append(f"excluding {pattern} changes nothing: these wheels need no such library")
    return [warning("pattern-unmatched", cause, fix="correct it, or remove it") for cause in causes]


def _check(reader: ZipReader, options: CheckOptions, siblings: Siblings, progress: Progress) -> CheckReport:
    inventory = take_inventory(reader, options.jobs or usable_cores(), progress, symbols="all")
    identity, scanned = inventory.identity, inventory.files
    elves = {name: file.elf for name, file in scanned.items() if file.elf}
    wheel = CheckedWheel(
        identity,
        {
            name: CheckedFile(file.member.size, file.member.mode, file.elf, file.device_code, file.sha256)
            for name, file in scanned.items()
        },
        lambda name: reader.stream(scanned[name].member),
        detect_platform(identity.name, elves, trust_binaries=True),
        options,
        Archive(reader, inventory),
    )
    findings = dict.fromkeys([*run_rules(wheel), *siblings.compare(identity)])
    ignored = {f: None for f in findings if any(is_ignored_by(entry, f) for entry in options.ignore)}
    needed = {posixpath.basename(finding.file) for finding in findings if finding.code == "damaged-elf"}
    if wheel.platform:
        needed.update(link.name for links in wheel.loads.links.values() for link in links)
    return CheckReport(
        reader.path,
        findings=tuple(finding for finding in findings if finding not in ignored),
        ignored=tuple(ignored),
        identity=identity,
        binaries=len(wheel.layout.binaries) if wheel.platform else 0,
        best_tag=wheel.tag.policy.tag if wheel.platform and wheel.tag.policy else None,
        gpus=tuple(gpu_rows(wheel)),
        weight=_weigh(wheel, reader),
        needed=frozenset(needed),
    )


def _weigh(wheel: CheckedWheel, reader: ZipReader) -> Weight:
    binaries = wheel.layout.binaries if wheel.platform else ()
    savings = {
        "--strip": bytes_to_strip(binary.elf for binary in binaries),
        "--ptx strip": possible_trim(wheel, "strip").ptx_bytes,
        "--prune-archs": possible_trim(wheel, "keep", prune=True).pruned_bytes,
    }
    largest = heapq.nlargest(_LARGEST_SHOWN, reader.members, key=lambda member: member.compressed_size)
    return Weight(reader.size, sum(member.size for member in reader.members), tuple(largest), savings)
