"""What else in a wheel may have loaded a library by the time that it is needed."""

from __future__ import annotations

from manywheel.check.closure import Closure, Load
from manywheel.check.roles import is_entry_point, is_module
from manywheel.loader.layout import Binary


def earlier_loader(closure: Closure, load: Load, library: Binary, needed_as: str = "") -> str:
    """The file's name, or nothing. Users do not run the tests first, so those excuse no entry point."""
    if load.root.elf.is_program:
        return ""
    with_tests = not is_entry_point(load.root)
    others = [
        other.root
        for other in closure.loads
        if other is not load and not other.root.elf.is_program and library in other.mapped
    ]
    for root in others:
        if is_entry_point(root) or (with_tests and is_module(root)):
            return root.name
    if not is_module(load.root):
        return ""
    # What is opened by its path answers to its soname alone.
    itself = [library] if needed_as in ("", library.elf.soname) else []
    openers = (
        closure.sources.loader_of(binary, with_tests=with_tests)
        for binary in (*itself, *(root for root in others if root is not library))
    )
    return next(filter(None, openers), "")
