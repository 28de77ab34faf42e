"""Choose the oldest platform tag that a wheel satisfies, and name the files and symbols that decide it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from manywheel.catalog.system import recent_glibc_functions
from manywheel.deps.layout import Binary
from manywheel.deps.origins import Origin, Rules
from manywheel.deps.policy import PlatformTag, Policy
from manywheel.deps.resolve import Graph
from manywheel.elf.demangle import demangle
from manywheel.elf.model import ElfFile
from manywheel.text import first_few

_RELR_VERSION, _PRIVATE_VERSION = "GLIBC_ABI_DT_RELR", "GLIBC_PRIVATE"


class Violation(NamedTuple):
    """One way in which a binary needs more of a user's system than a policy allows."""

    code: Literal["symbol-too-new", "library-not-allowed", "symbol-forbidden", "isa-level"]
    policy: Policy
    binary: Binary
    library: str = ""
    version: str = ""
    symbol: str = ""  # one that is forbidden, or that has no version and is missing from this glibc

    @property
    def symbols(self) -> list[str]:
        """The symbols that are at fault, as the linker spells them."""
        if not self.version:
            return [self.symbol] if self.symbol else []
        wanted = self.library, self.version
        return sorted(s.name for s in self.binary.elf.imports if (s.library, s.version) == wanted)

    @property
    def cause(self) -> str:
        """What is wrong, worded to follow the binary's name."""
        tag = self.policy.tag
        if self.code == "library-not-allowed":
            return f"needs {self.library}, which is not on the allow-list of {tag}"
        if self.code == "symbol-forbidden":
            name = demangle(self.symbol)
            return f"uses {name} from {self.library}, which not every {tag} system exports"
        if self.code == "isa-level":
            return f"needs an x86-64-v{self.binary.elf.isa_level} processor, but the tag admits every x86_64"
        if self.symbol:
            since, formerly_in = recent_glibc_functions()[self.symbol]
            lack = f"is in {formerly_in} before glibc {since}, without linking that library"
            lack = lack if formerly_in else f"only glibc {since} and later have"
            return f"calls {self.symbol}, which {lack}; on the older systems of {tag} it does not load"
        if not self.library:
            return f"has packed relocations (DT_RELR), which need glibc 2.36; {tag} admits older versions"
        what = first_few(f"{demangle(name)}@{self.version}" for name in self.symbols) or self.version
        if self.version == _PRIVATE_VERSION:
            return f"needs {what}, which is internal to glibc and can change in any release"
        return f"needs {what} from {self.library}, which is newer than {tag} allows"

    @property
    def fix(self) -> str:
        """How to make this binary satisfy the tag."""
        if self.code == "library-not-allowed":
            return f"bundle it with `manywheel repair --plat {self.policy.tag}`"
        if self.code == "symbol-forbidden":
            return f"avoid that symbol, or link {self.library} statically"
        if self.code == "isa-level":
            return "build it for the baseline processor, or pass --disable-isa-ext-check"
        if self.symbol:
            formerly_in = recent_glibc_functions()[self.symbol].formerly_in
            flag = formerly_in.partition(".")[0].replace("lib", "-l", 1)
            return (
                f"link it with {flag}" if flag else f"avoid {self.symbol}, or declare it weak and test for it"
            )
        if self.version == _PRIVATE_VERSION:
            return "avoid that symbol, or declare it weak and test for it"
        if not self.library:
            return "link it with -z nopack-relative-relocs"
        return f"build it in a {self.policy.tag} image"


class TagVerdict(NamedTuple):
    """The oldest tag that a wheel satisfies, and why it satisfies no older one."""

    policy: Policy | None  # None if the wheel satisfies no tag
    reasons: tuple[Violation, ...]  # against the next older policy, or the newest if `policy` is None
    is_certain: bool  # False if a library is missing, since bundling it may call for a newer tag


def best_tag(graph: Graph, rules: Rules) -> TagVerdict:
    """Find the oldest policy that all of the binaries in the graph follow."""
    # musl has no symbol versions, so only the caller or the wheel's own tag can vouch for an older one.
    candidates = rules.platform.policies if rules.platform.libc == "glibc" else (rules.policy,)
    best = ruled_out = None
    for policy in candidates:
        if is_true(policy, graph, rules):
            best = policy
            break
        ruled_out = policy
    reasons = tuple(violations(ruled_out, graph, rules)) if ruled_out else ()
    return TagVerdict(best, reasons, not graph.having(Origin.MISSING))


def is_true(policy: Policy, graph: Graph, rules: Rules) -> bool:
    """Tell whether all of the binaries in the graph follow a policy."""
    return not any(violations(policy, graph, rules))


def violations(policy: Policy, graph: Graph, rules: Rules) -> Iterator[Violation]:
    """Yield each way in which a binary breaks a policy. Only libraries that come from the system count."""
    for binary, dependencies in graph.by_requester.items():
        elf = binary.elf
        for library in (d.name for d in dependencies if d.origin is Origin.SYSTEM):
            too_new = [v for v in elf.version_needs.get(library, ()) if not policy.allows_version(v)]
            # Every glibc defines this version, so only a symbol that must be found can stop the load.
            if _PRIVATE_VERSION in too_new and all(
                s.weak for s in elf.imports if s.version == _PRIVATE_VERSION
            ):
                too_new.remove(_PRIVATE_VERSION)
            if too_new:
                yield Violation("symbol-too-new", policy, binary, library, max(too_new, key=_version_order))
            if not policy.allows_library(library):
                yield Violation("library-not-allowed", policy, binary, library)
            if forbidden := policy.forbidden_symbols.get(library):
                for symbol in elf.imports:
                    if symbol.name in forbidden and not symbol.weak and symbol.library in ("", library):
                        yield Violation("symbol-forbidden", policy, binary, library, "", symbol.name)
        if rules.platform.libc == "glibc":
            for name in _functions_missing_from_glibc(policy, binary, graph):
                yield Violation("symbol-too-new", policy, binary, "libc.so.6", symbol=name)
        # An old glibc silently skips these relocations, unless the linker added the version that stops it.
        if has_unmarked_relr(elf) and not policy.allows_version(_RELR_VERSION):
            yield Violation("symbol-too-new", policy, binary)
        if rules.check_isa and elf.isa_level > 1:
            yield Violation("isa-level", policy, binary)


def _functions_missing_from_glibc(policy: Policy, binary: Binary, graph: Graph) -> Iterator[str]:
    """Yield the functions that a binary leaves to chance, and that the policy's glibc does not supply.

    A function gets no symbol version if no library defined it when the binary was linked.
    """
    recent, tag = recent_glibc_functions(), PlatformTag.parse(policy.tag)
    for name in sorted(binary.elf.unversioned_imports & recent.keys()):
        since, formerly_in = recent[name]
        is_too_new = tag and tag.libc_version < tuple(_version_order(since))
        # What a provider or a user's library loads in turn is not known, so it may supply the function.
        suppliers = (formerly_in, Origin.PROVIDER, Origin.EXCLUDED, Origin.MISSING)
        if is_too_new and not (
            graph.defines(name) or any(binary in graph.loaded_beside(s) for s in suppliers)
        ):
            yield name


def has_unmarked_relr(elf: ElfFile) -> bool:
    """Tell whether a file has packed relocations (DT_RELR), but does not ask for GLIBC_ABI_DT_RELR."""
    if not (elf.has_packed_relocations and elf.needed):
        return False
    return not any(_RELR_VERSION in versions for versions in elf.version_needs.values())


def _version_order(version: str) -> list[int]:
    # A version without a number, such as GLIBC_PRIVATE, counts as the newest.
    return [int(number) for number in re.findall(r"\d+", version)] or [999]
