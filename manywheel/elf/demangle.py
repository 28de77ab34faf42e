"""Demangle C++ symbol names with this machine's libstdc++."""

from __future__ import annotations

import ctypes
import functools
import math
import re
from collections import Counter

from manywheel.text import decode

_LONGEST = 1000
_MOST_GROWTH = 1_000_000


def demangle(symbol: str) -> str:
    """Return a C++ symbol's readable name.

    The symbol is returned unchanged if it is not a C++ name, or if this machine has no libstdc++.
    """
    runtime = _runtime()
    if not (runtime and symbol.startswith("_Z") and symbol.isascii() and len(symbol) <= _LONGEST):
        return symbol
    if _growth(symbol) > _MOST_GROWTH:
        return symbol
    text = runtime["__cxa_demangle"]
    text.restype = ctypes.c_void_p
    address = text(symbol.encode(), None, None, None)
    if not address:
        return symbol
    try:
        return decode(ctypes.string_at(address))
    finally:
        runtime.free(ctypes.c_void_p(address))


def _growth(symbol: str) -> int:
    """Estimate how much demangling can expand a name.

    Back references can nest, so a name of 400 bytes can expand to terabytes.
    """
    references = Counter(re.findall(r"(?=(S[0-9A-Z]{0,2}_))", symbol))
    parameters = len(re.findall(r"T\d*_", symbol))
    packs = symbol.count("Dp") + symbol.count("sp") * ("J" in symbol)
    return int(math.prod(count + 1 for count in references.values()) * 2**parameters * 100**packs)


@functools.cache
def _runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
