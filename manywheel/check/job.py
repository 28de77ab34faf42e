"""Check wheels and sdists: scan each one once, run every rule on it, and collect the results in a report.

schema.json describes the report as `--json` prints it.
"""

from __future__ import annotations

import heapq
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel import limits
from manywheel.check import sdist
from manywheel.check.causes import by_cause
from manywheel.check.checked_wheel import Archive, CheckedFile, CheckedWheel
from manywheel.check.rules import is_ignored_by, run_rules
from manywheel.check.rules.files import bytes_to_strip, over_budget
from manywheel.check.rules.gpu import GpuRow, compiled_for, gpu_rows, possible_trim
from manywheel.check.together import Together
from manywheel.codes import all_codes
from manywheel.deps.names import Globs
from manywheel.deps.policy import detect_platform
from manywheel.errors import FaultError, InputError, ManywheelError, report_each
from manywheel.findings import Finding, note, warning
from manywheel.options.check import CheckOptions
from manywheel.progress import SILENT, Progress
from manywheel.text import first_few
from manywheel.threads import usable_cores
from manywheel.wheel.filename import SDIST_SUFFIX
from manywheel.wheel.scan import Identity, take_inventory
from manywheel.wheel.zip.directory import Member
from manywheel.wheel.zip.reader import ZipReader

_LARGEST_SHOWN = 10
_SAVING_FLAGS = ("--strip", "--ptx strip", "--prune-archs")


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
    exit_code: int = 0  # what this file alone would give
    identity: Identity | None = None
    binaries: int = 0
    best_tag: str | None = None
    gpus: tuple[GpuRow, ...] = ()
    weight: Weight | None = None
    needed: frozenset[str] = frozenset()  # every library name that `--exclude` could apply to
    gpu_code: tuple[str, ...] = ()  # what its kernels are compiled for, such as sm_90a or gfx942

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


def expand_folders(paths: Sequence[Path]) -> tuple[list[Path], list[Finding]]:
    """Replace each folder by the wheels and sdists in it. Also return a note about its other files."""
    files, notes = [], []
    for path in paths:
        inside = sorted(each for each in path.iterdir() if each.name[0] != ".") if path.is_dir() else []
        found = [each for each in inside if each.name.endswith((".whl", SDIST_SUFFIX))]
        files += found or [path]
        if found and (others := sorted(each.name for each in {*inside} - {*found})):
            cause = f"only wheels and {SDIST_SUFFIX} files are taken, and not {first_few(others)}"
            notes.append(note("file-skipped", cause, file=f"{path}/"))
    return files, notes


def check_wheels(
    wheels: Sequence[Path], options: CheckOptions, progress: Progress = SILENT
) -> Iterator[CheckReport]:
    """Yield a report for each wheel or sdist. A file that cannot be read does not stop the others."""
    job = _Check(options, Together() if len(wheels) > 1 else None, progress)

    def failed(wheel: Path, problem: ManywheelError) -> CheckReport:
        return CheckReport(wheel, problem.findings, exit_code=problem.exit_code)

    return report_each(wheels, job.check, failed, progress)


def exit_code_for(findings: Iterable[Finding], options: CheckOptions) -> int:
    """Return 1 if there is an error, or with `--strict` a warning, and otherwise 0."""
    failing = ("error", "warning") if options.strict else ("error",)
    return FaultError.exit_code if any(finding.severity in failing for finding in findings) else 0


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


class _Check:
    """Checks the files of one call. `together` is None if there is only one."""

    def __init__(self, options: CheckOptions, together: Together | None, progress: Progress) -> None:
        self._options, self._together, self._progress = options, together, progress
        # A budget in the config is for the project's own index, and says nothing about what PyPI has granted.
        self._has_own_size_limit = bool(options.max_size) and not options.source("max_size").place
        self._pypi = None
        if options.pypi:
            from manywheel.check import pypi  # slow to import

            pypi.require_extra()
            self._pypi = pypi

    def check(self, path: Path) -> CheckReport:
        if path.is_dir():
            raise InputError.of(
                "unreadable-input", "has no wheel and no sdist", fix="build first, or name the right folder"
            )
        if path.name.endswith(SDIST_SUFFIX):
            return self._check_sdist(sdist.read_sdist(path))
        with ZipReader(path) as reader:
            return self._check_wheel(reader)

    def _check_sdist(self, source: sdist.Sdist) -> CheckReport:
        findings = list(sdist.sdist_findings(source))
        findings += over_budget(source.size, self._options.max_size)
        findings += self._pypi.refusals_of_sdist(source, self._has_own_size_limit) if self._pypi else ()
        findings += self._together.add_sdist(source) if self._together else ()
        unpacked_size = sum(member.size for member in source.members.values())
        savings = dict.fromkeys(_SAVING_FLAGS, 0)
        return replace(
            self._report(source.path, findings), weight=Weight(source.size, unpacked_size, (), savings)
        )

    def _check_wheel(self, reader: ZipReader) -> CheckReport:
        options = self._options
        inventory = take_inventory(reader, options.jobs or usable_cores(), self._progress, symbols="all")
        identity, scanned = inventory.identity, inventory.files
        elves = {name: file.elf for name, file in scanned.items() if file.elf}
        is_for_linux = identity.name.is_for("linux")
        wheel = CheckedWheel(
            identity,
            {
                name: CheckedFile(file.member.size, file.member.mode, file.elf, file.device_code, file.sha256)
                for name, file in scanned.items()
            },
            lambda name: reader.stream(scanned[name].member),
            detect_platform(identity.name, elves, trust_binaries=True) if is_for_linux else None,
            options,
            Archive(reader, inventory),
        )
        # Whether a rule reads the Python code depends on the wheel, and a limit must not.
        limits.enforce("source-size", sum(wheel.source_sizes.values()))
        findings = list(run_rules(wheel))
        if self._pypi:
            refusals = list(self._pypi.refusals_of_wheel(wheel, self._has_own_size_limit))
            now_errors = {replace(finding, severity="warning") for finding in refusals}
            findings = [
                *(f for f in findings if f not in now_errors and f.code != "unportable-tag"),
                *refusals,
            ]
        findings += self._together.add_wheel(wheel) if self._together else ()
        needed = {posixpath.basename(finding.file) for finding in findings if finding.code == "damaged-elf"}
        if wheel.platform:
            needed.update(link.name for links in wheel.loads.links.values() for link in links)
            needed.update(*wheel.opened_libraries.values())
        return replace(
            self._report(reader.path, findings),
            identity=identity,
            binaries=len(wheel.layout.binaries) if wheel.platform else 0,
            best_tag=wheel.tag.policy.tag if wheel.platform and wheel.tag.policy else None,
            gpus=tuple(gpu_rows(wheel)) if is_for_linux else (),
            weight=_weigh(wheel, reader),
            needed=frozenset(needed),
            gpu_code=compiled_for(wheel) if is_for_linux else (),
        )

    def _report(self, path: Path, found: Iterable[Finding]) -> CheckReport:
        findings, entries = dict.fromkeys(found), self._options.ignore
        ignored = {f: None for f in findings if any(is_ignored_by(entry, f) for entry in entries)}
        kept = by_cause(finding for finding in findings if finding not in ignored)
        return CheckReport(path, kept, tuple(ignored), exit_code_for(kept, self._options))


def _weigh(wheel: CheckedWheel, reader: ZipReader) -> Weight:
    binaries = wheel.layout.binaries if wheel.platform else ()
    sizes = (
        bytes_to_strip(binary.elf for binary in binaries),
        possible_trim(wheel, "strip").ptx_bytes,
        possible_trim(wheel, "keep", prune=True).pruned_bytes,
    )
    savings = dict(zip(_SAVING_FLAGS, sizes, strict=True))
    largest = heapq.nlargest(_LARGEST_SHOWN, reader.members, key=lambda member: member.compressed_size)
    return Weight(reader.size, sum(member.size for member in reader.members), tuple(largest), savings)
