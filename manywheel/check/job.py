"""Checking wheels: one inventory for each, then every rule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from manywheel.check.closure import Closure
from manywheel.check.report import CheckReport, weigh
from manywheel.check.rules import files, python, tags
from manywheel.check.rules.gpu import DeviceCheck
from manywheel.check.rules.libraries import closure_findings
from manywheel.check.rules.metadata import Siblings
from manywheel.check.rules.symbols import SymbolCheck
from manywheel.check.subject import Subject
from manywheel.deps.policy import detect_platform
from manywheel.errors import FaultError, ManywheelError
from manywheel.findings import Finding, warning
from manywheel.options.check import CheckOptions
from manywheel.progress import SILENT, Progress
from manywheel.threads import usable_cores
from manywheel.wheel.scan import take_inventory
from manywheel.wheel.zip.reader import ZipReader


def check_wheels(
    wheels: Sequence[Path], options: CheckOptions, progress: Progress = SILENT
) -> Iterator[CheckReport]:
    siblings = Siblings()
    for wheel in dict.fromkeys(wheels):
        progress.subject(wheel.name)
        try:
            with ZipReader(wheel) as reader:
                report = _check(reader, options, siblings, progress)
        except OSError as problem:
            report = CheckReport(
                wheel, FaultError.from_os_error(problem).findings, refused_with=FaultError.exit_code
            )
        except ManywheelError as problem:
            report = CheckReport(wheel, problem.findings, refused_with=problem.exit_code)
        finally:
            progress.pause()
        yield report


def unmatched_patterns(reports: Sequence[CheckReport], options: CheckOptions) -> list[Finding]:
    ignored = [finding for report in reports for finding in report.ignored]
    needed = {name for report in reports for name in report.needed}
    causes = [
        f"ignoring {entry} changes nothing in these wheels"
        for entry in options.ignore
        if not any(_ignores(entry, finding) for finding in ignored)
    ]
    causes += [
        f"excluding {glob} changes nothing: these wheels need no such library"
        for glob in options.exclude
        if not any(fnmatchcase(name, glob) for name in needed)
    ]
    return [warning("pattern-unmatched", cause, fix="correct it, or take it out") for cause in causes]


def _check(reader: ZipReader, options: CheckOptions, siblings: Siblings, progress: Progress) -> CheckReport:
    inventory = take_inventory(reader, options.jobs or usable_cores(), progress, symbols="all")
    elves = {name: file.elf for name, file in inventory.files.items() if file.elf}
    platform = detect_platform(inventory.identity.name, elves, trust_binaries=True)
    subject = Subject(reader, inventory, platform, options)
    device = DeviceCheck(subject)
    findings = [
        *tags.identity_findings(inventory.identity),
        *python.requires_python_findings(inventory.identity),
        *files.archive_findings(subject),
        *device.findings(),
    ]
    best = None
    needed: frozenset[str] = frozenset()
    if platform:
        closure = Closure(subject, platform)
        best = tags.best_policy(subject, platform)
        findings += [*closure_findings(subject, closure), *SymbolCheck(subject, platform, closure).findings()]
        findings += tags.platform_findings(subject, platform, best)
        findings += [
            *python.suffix_findings(subject),
            *python.module_name_findings(subject, closure),
        ]
        findings += files.binary_findings(subject, closure.essential)
        needed = frozenset(link.name for load in closure.loads for link in load.links)
    findings += siblings.compare(inventory.identity)
    is_ignored = {finding: any(_ignores(entry, finding) for entry in options.ignore) for finding in findings}
    return CheckReport(
        reader.path,
        findings=tuple(finding for finding, ignored in is_ignored.items() if not ignored),
        ignored=tuple(finding for finding, ignored in is_ignored.items() if ignored),
        identity=inventory.identity,
        binaries=len(subject.binaries),
        best_tag=best.tag if best else None,
        gpus=tuple(device.rows()),
        weight=weigh(subject, device),
        needed=needed,
    )


def _ignores(entry: str, finding: Finding) -> bool:
    code, _, glob = (part.strip() for part in entry.partition(":"))
    is_there = not glob or fnmatchcase(finding.file, glob) or finding.file.startswith(f"{glob.rstrip('/')}/")
    return finding.code == code and is_there
