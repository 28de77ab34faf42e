"""The ways in which a binary asks more of a system than a policy promises."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from manywheel.deps.policy import Policy
from manywheel.elf.demangle import demangle
from manywheel.elf.model import ElfFile

_RELR_VERSION = "GLIBC_ABI_DT_RELR"
_SYMBOLS_NAMED = 3


class Violation(NamedTuple):
    code: str
    cause: str
    fix: str


def complies(policy: Policy, elf: ElfFile, from_system: Collection[str], *, check_isa: bool = True) -> bool:
    """`from_system` holds the needed libraries that the user's system will supply."""
    return not (
        _too_new_versions(policy, elf, from_system)
        or any(_other_violations(policy, elf, from_system, check_isa))
    )


def violations(
    policy: Policy, elf: ElfFile, from_system: Collection[str], *, check_isa: bool = True
) -> Iterator[Violation]:
    for library, version in _too_new_versions(policy, elf, from_system):
        names = sorted(s.name for s in elf.imports if (s.library, s.version) == (library, version))
        more = f" and {len(names) - _SYMBOLS_NAMED} more" if len(names) > _SYMBOLS_NAMED else ""
        what = ", ".join(f"{demangle(name)}@{version}" for name in names[:_SYMBOLS_NAMED]) + more or version
        yield Violation(
            "symbol-too-new",
            f"needs {what} from {library}, which {policy.tag} does not promise",
            f"build it in a {policy.tag} image",
        )
    yield from _other_violations(policy, elf, from_system, check_isa)


def _too_new_versions(policy: Policy, elf: ElfFile, from_system: Collection[str]) -> list[tuple[str, str]]:
    """For each library, the newest version that the policy lacks."""
    found = []
    for library, versions in elf.version_needs.items():
        if library in from_system and (lacking := [v for v in versions if not policy.allows_version(v)]):
            found.append(
                (library, max(lacking, key=lambda v: [int(n) for n in re.findall(r"\d+", v)] or [999]))
            )
    return found


def _other_violations(
    policy: Policy, elf: ElfFile, from_system: Collection[str], check_isa: bool
) -> Iterator[Violation]:
    for library in from_system:
        if not policy.allows_library(library):
            yield Violation(
                "library-not-allowed", f"needs {library}, which {policy.tag} does not promise", "bundle it"
            )
        if forbidden := policy.forbidden_symbols.get(library):
            for symbol in elf.imports:
                if symbol.name in forbidden and not symbol.weak and symbol.library in ("", library):
                    name = demangle(symbol.name)
                    cause = f"uses {name} from {library}, which not every {policy.tag} system exports"
                    yield Violation("symbol-forbidden", cause, f"avoid it, or link {library} statically")
    # Old glibc skips these relocations without a word, and not every linker adds the version that stops it.
    marked = any(_RELR_VERSION in versions for versions in elf.version_needs.values())
    if elf.has_packed_relocations and elf.needed and not marked and not policy.allows_version(_RELR_VERSION):
        cause = f"has packed relocations (DT_RELR), which need glibc 2.36; {policy.tag} is older"
        yield Violation("symbol-too-new", cause, "link it with -z nopack-relative-relocs")
    if check_isa and elf.isa_level > 1:
        yield Violation(
            "isa-level",
            f"needs an x86-64-v{elf.isa_level} processor, but the tag promises to run on every x86_64",
            "build it for the baseline, or pass --disable-isa-ext-check",
        )
