"""A tiny library that stands in for a symbolic link, which a wheel cannot hold.

It has no code. It answers to one name and needs the real library under another, so whichever name a
process asks for, one copy is mapped, and `dlsym` on the alias finds the real library's symbols.
"""

from __future__ import annotations

from manywheel.elf import dynamic as dt
from manywheel.elf.facts import Target
from manywheel.elf.writer import tiny_library


def alias_library(name: str, real_name: str, search_path: str, target: Target, flags: int = 0) -> bytes:
    """`flags` are the real library's e_flags, which carry the float ABI on some machines."""
    names = [(dt.DT_NEEDED, real_name), (dt.DT_SONAME, name), (dt.DT_RPATH, search_path)]
    return tiny_library(target, flags, names)
