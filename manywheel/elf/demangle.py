"""C++ symbol names as their authors wrote them, by this machine's C++ runtime."""

from __future__ import annotations

import ctypes
import functools

_LONGEST = 1000  # the demangler's output can grow much faster than its input


def demangle(symbol: str) -> str:
    """The symbol itself if it is not C++, or if there is no libstdc++ here."""
    runtime = _runtime()
    if not (runtime and symbol.startswith("_Z") and symbol.isascii() and len(symbol) <= _LONGEST):
        return symbol
    text = runtime["__cxa_demangle"]
    text.restype = ctypes.c_void_p
    address = text(symbol.encode(), None, None, None)
    if not address:
        return symbol
    try:
        return ctypes.string_at(address).decode(errors="replace")
    finally:
        runtime.free(ctypes.c_void_p(address))


@functools.cache
def _runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
