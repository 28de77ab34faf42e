"""Merge the findings that have one cause, and put the most serious first."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from manywheel.findings import SEVERITIES, Finding

# One step of the build causes each of these in all its files, although the details differ from file to file.
_ONE_CAUSE = frozenset(
    (
        *("abi-violation", "build-path", "duplicate-library", "foreign-binary", "isa-level", "load-order"),
        *("misaligned-segment", "path-clash", "record", "script-header", "symbol-too-new", "wrong-python"),
        *("bad-member-name", "bundled-host-library", "damaged-elf", "page-size", "zip-structure"),
    )
)
_SONAME = re.compile(r"(?<![\w.+-])([\w.+-]+\.so)(\.\d+)+")


def by_cause(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return one finding for each cause. It names the first file, and has the others in `also`."""
    groups: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
        # Later lines say how the file is reached.
        detail = "" if finding.code in _ONE_CAUSE else finding.cause.partition("\n")[0]
        # A wheel that has a plugin for each version of a library lacks them all for one reason.
        fix, detail = (_SONAME.sub(r"\1", text) for text in (finding.fix, detail))
        key = (finding.severity, finding.code, fix, detail) if finding.file else finding
        groups.setdefault(key, []).append(finding)
    return tuple(map(_merged, groups.values()))


def _merged(group: Sequence[Finding]) -> Finding:
    first, *others = group
    fix = _SONAME.sub(r"'\1*'", first.fix) if any(other.fix != first.fix for other in others) else first.fix
    return replace(first, fix=fix, also=tuple((other.file, other.cause) for other in others))
