"""What a check found, for people and for `--json`. schema.json describes the latter."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from pathlib import Path

from manywheel.check.rules.gpu import DeviceCheck, GpuRow
from manywheel.check.subject import Subject
from manywheel.errors import FaultError
from manywheel.findings import Finding, has_errors
from manywheel.wheel.scan import Identity
from manywheel.wheel.zip.directory import Member

_LARGEST_SHOWN = 10


@dataclass(frozen=True)
class Weight:
    size: int
    unpacked_size: int
    largest: tuple[Member, ...]
    savings: dict[str, int]  # unpacked bytes, by the flag of `repair` that would save them

    def to_json(self) -> dict[str, object]:
        return {
            "size": self.size,
            "unpacked_size": self.unpacked_size,
            "largest": [
                {"file": m.name, "size": m.compressed_size, "unpacked_size": m.size} for m in self.largest
            ],
            "savings": self.savings,
        }


def weigh(subject: Subject, device: DeviceCheck) -> Weight:
    members = subject.reader.members
    strippable = (binary.elf for binary in subject.binaries if not binary.elf.was_rearranged)
    sections = (section for elf in strippable for section in elf.sections)
    savings = {
        "--strip": sum(
            s.size for s in sections if s.name in (".symtab", ".strtab") or s.name.startswith(".debug_")
        ),
        "--ptx strip": device.trim("strip").ptx_bytes,
        "--prune-archs": device.trim("keep", prune=True).pruned_bytes,
    }
    largest = heapq.nlargest(_LARGEST_SHOWN, members, key=lambda member: member.compressed_size)
    return Weight(subject.reader.size, sum(member.size for member in members), tuple(largest), savings)


@dataclass(frozen=True)
class CheckReport:
    input: Path
    findings: tuple[Finding, ...]
    ignored: tuple[Finding, ...] = ()
    refused_with: int = 0  # the exit code, if the wheel could not be read
    identity: Identity | None = None
    binaries: int = 0
    best_tag: str | None = None
    gpus: tuple[GpuRow, ...] = ()
    weight: Weight | None = None
    needed: frozenset[str] = frozenset()  # every library that its loads ask for

    @property
    def exit_code(self) -> int:
        return self.refused_with or (FaultError.exit_code if has_errors(self.findings) else 0)

    def to_json(self) -> dict[str, object]:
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
