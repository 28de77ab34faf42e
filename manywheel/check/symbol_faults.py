"""What to say of symbols that nothing defines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from manywheel.check.closure import Load
from manywheel.elf.demangle import demangle
from manywheel.elf.facts import Import
from manywheel.findings import Finding
from manywheel.loader.layout import Binary

_NAMED = 5


def undefined_findings(binary: Binary, symbols: list[Import], load: Load) -> Iterator[Finding]:
    linked = [link.found for link in load.links if link.requester is binary and link.found]
    searched = (
        f"it is not in {', '.join(library.name for library in linked)}"
        if linked
        else "it links no library but the system's"
    )
    others = [library for library in load.mapped if library is not binary]
    other_abi = [symbol for symbol in symbols[:100] if _exists_in_other_abi(symbol.name, others)]
    if other_abi:
        is_new = "cxx11" in other_abi[0].name
        cause = (
            f"was built for another C++ ABI than its libraries: it uses {listed(other_abi)}, and {searched}"
        )
        yield Finding(
            "cxx-abi",
            load.severity,
            cause,
            binary.name,
            f"build it with -D_GLIBCXX_USE_CXX11_ABI={int(not is_new)}",
        )
    if rest := [symbol for symbol in symbols if symbol not in other_abi]:
        fix = "build against the version that the wheel requires, or link the library that defines it"
        yield Finding(
            "missing-symbol", load.severity, f"uses {listed(rest)}, and {searched}", binary.name, fix
        )


def _exists_in_other_abi(symbol: str, libraries: Sequence[Binary]) -> bool:
    """The same qualified name, with std::string spelled the other way."""
    start = re.match(r"_Z(N[KR]?)?", symbol)
    end = start.end() if start else 0
    while start and (length := re.match(r"\d+", symbol[end:])):
        end += length.end() + int(length[0])
        if not start[1]:
            break
    if not start or end == start.end():
        return False
    exports = (name for library in libraries for name in library.elf.exports or ())
    namesakes = [name for name in exports if name.startswith(symbol[:end])]
    if any(
        ("cxx11" in name) == ("cxx11" in symbol) and ("Ss" in name) == ("Ss" in symbol) for name in namesakes
    ):
        return False
    pairs = ((symbol, name) if "cxx11" in symbol else (name, symbol) for name in namesakes)
    # The old string is spelled Ss, and a function that returns the new one gets a tag.
    return any(
        "cxx11" in new and "cxx11" not in old and ("Ss" in old or "B5cxx11" in new) for new, old in pairs
    )


def listed(symbols: Sequence[Import]) -> str:
    names = [
        demangle(symbol.name) + (f"@{symbol.version}" if symbol.version else "")
        for symbol in symbols[:_NAMED]
    ]
    return "; ".join(names) + (f" and {len(symbols) - _NAMED} more" if len(symbols) > _NAMED else "")
