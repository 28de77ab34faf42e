"""The rules of `manywheel check`, which repair also runs on its result.

A rule is a function that takes a `CheckedWheel` and yields findings. To add one, write it in the module for
its subject, list it below, and add its code to manywheel/codes.json.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.rules import files, gpu, libraries, metadata, symbols, tags
from manywheel.findings import Finding

Rule = Callable[[CheckedWheel], Iterable[Finding]]

RULES_FOR_EVERY_WHEEL: tuple[Rule, ...] = (
    metadata.versions_agree,
    metadata.tags_agree,
    metadata.requirements_parse,
    metadata.some_python_can_install,
    metadata.licence_files_exist,
    files.archive_installs,
    files.size_is_within_budget,
    gpu.declared_gpus_have_code,
    gpu.declared_gpus_have_data,
    gpu.release_has_no_ptx,
)
RULES_FOR_BINARIES: tuple[Rule, ...] = (
    libraries.libraries_are_found,
    libraries.providers_are_known,
    symbols.symbols_are_defined,
    tags.platform_matches,
    tags.policy_is_followed,
    tags.modules_suit_the_python_tag,
    files.modules_have_their_entry_point,
    files.binaries_can_load,
    files.libraries_are_shipped_once,
    files.binaries_are_not_in_purelib,
    gpu.cpu_wheel_has_no_gpu_code,
)


def run_rules(wheel: CheckedWheel) -> Iterator[Finding]:
    """Yield the findings of every rule that applies to the wheel."""
    for rule in (*RULES_FOR_EVERY_WHEEL, *(RULES_FOR_BINARIES if wheel.platform else ())):
        yield from rule(wheel)


def is_ignored_by(entry: str, finding: Finding) -> bool:
    """Tell whether an `--ignore` entry, which is CODE or CODE:GLOB, covers a finding."""
    code, _, glob = (part.strip() for part in entry.partition(":"))
    is_there = not glob or fnmatchcase(finding.file, glob) or finding.file.startswith(f"{glob.rstrip('/')}/")
    return finding.code == code and is_there
