"""Globs from the command line that remember whether they ever matched."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Iterable

from manywheel.findings import Finding, warning


class Patterns:
    def __init__(self, flag: str, globs: Iterable[str]) -> None:
        self._flag = flag
        self._used = dict.fromkeys(globs, False)

    def matches(self, *names: str) -> bool:
        hits = [glob for glob in self._used if any(fnmatch.fnmatchcase(name, glob) for name in names)]
        self._used.update(dict.fromkeys(hits, True))
        return bool(hits)

    def unmatched(self, candidates: Iterable[str], what: str) -> list[Finding]:
        names = sorted(set(candidates))
        findings = []
        for glob in (glob for glob, used in self._used.items() if not used):
            near = fnmatch.filter(names, f"*{glob}*") or difflib.get_close_matches(glob, names, cutoff=0.75)
            fix = f"did you mean {near[0]}?" if near else ""
            findings.append(warning("pattern-unmatched", f"{self._flag} {glob} matches no {what}", fix=fix))
        return findings
