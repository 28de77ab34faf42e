"""What a binary is to its users: a module, a script, or part of the tests."""

from __future__ import annotations

import re

from manywheel.deps.layout import SCRIPTS, Binary

_TEST_FOLDER = re.compile(r"(^|/)tests?/")


def module_name(binary: Binary) -> str:
    stem = binary.file_name.partition(".")[0]
    return binary.folder.rpartition("/")[2] if stem == "__init__" else stem


def is_module(binary: Binary) -> bool:
    """Whether `import` can reach it: it has the entry point that its name calls for."""
    return binary.file_name.endswith(".so") and module_name(binary) in binary.elf.python_modules


def is_test(member: str) -> bool:
    return bool(_TEST_FOLDER.search(member))


def is_entry_point(binary: Binary) -> bool:
    """What users import or run. If one of these cannot load, they are hurt."""
    # repair and auditwheel move a script to NAME.scripts/, and leave a launcher in its place.
    is_moved = binary.name.partition("/")[0].endswith(".scripts")
    is_script = binary.elf.is_program and (binary.folder == SCRIPTS or is_moved)
    return is_script or (is_module(binary) and not is_test(binary.name))


# What an extension may count on having happened before it is loaded.


PRELOAD_MODULE = "_manywheel_preload"
