"""Where a wheel's bytes go, and what could be saved."""

from __future__ import annotations

import heapq
from dataclasses import dataclass

from manywheel.archive.zipformat import Member
from manywheel.check.device import DeviceCheck
from manywheel.check.subject import Subject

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
