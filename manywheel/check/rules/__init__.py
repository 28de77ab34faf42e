"""The rules of `manywheel check`, which repair also runs on its result.

A rule is a function that takes a `CheckedWheel` and yields findings. To add one, write it in the module for
its subject, list it below, and add its code to manywheel/codes.json.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.rules import (
    builder,
    contents,
    files,
    gpu,
    installing,
    libraries,
    metadata,
    neighbours,
    python_abi,
    symbols,
    tags,
)
from manywheel.findings import Finding

Rule = Callable[[CheckedWheel], Iterable[Finding]]

RULES_FOR_EVERY_WHEEL: tuple[Rule, ...] = (
    installing.text_files_are_utf8,
    installing.some_interpreter_accepts_the_tags,
    metadata.versions_agree,
    metadata.tags_agree,
    metadata.requirements_parse,
    metadata.some_python_can_install,
    metadata.licence_files_exist,
    files.archive_installs,
    installing.members_install_under_their_names,
    installing.entry_points_work,
    files.size_is_within_budget,
)
RULES_FOR_LINUX: tuple[Rule, ...] = (
    gpu.declared_gpus_have_code,
    gpu.declared_gpus_have_data,
    gpu.release_has_no_ptx,
)
RULES_FOR_OTHER_SYSTEMS: tuple[Rule, ...] = (tags.other_systems_modules_suit_the_tags,)
RULES_FOR_BINARIES: tuple[Rule, ...] = (
    libraries.libraries_are_found,
    libraries.providers_are_known,
    symbols.symbols_are_defined,
    tags.platform_matches,
    tags.policy_is_followed,
    tags.modules_suit_the_python_tag,
    python_abi.stable_abi_is_kept,
    python_abi.stable_abi_of_torch_is_kept,
    python_abi.modules_suit_free_threading,
    files.modules_have_their_entry_point,
    files.binaries_can_load,
    files.libraries_are_shipped_once,
    files.binaries_are_not_in_purelib,
    builder.host_libraries_are_left_out,
    builder.no_sanitizer_is_linked,
    builder.bundled_libraries_need_no_builder,
    gpu.cpu_wheel_has_no_gpu_code,
    gpu.sonames_fit_the_label,
)
# These give only warnings about what the build did, so repair does not spend time on them.
ADVICE_FOR_EVERY_WHEEL: tuple[Rule, ...] = (
    installing.scripts_start,
    tags.pure_wheel_has_no_windows_module,
    contents.top_level_is_the_projects_own,
    contents.standard_library_is_not_repeated,
    contents.nothing_private_is_shipped,
    contents.no_bytecode_is_shipped,
    contents.wheel_is_not_empty,
    contents.path_files_are_portable,
)
ADVICE_FOR_BINARIES: tuple[Rule, ...] = (
    tags.every_machine_of_the_tag_runs_it,
    python_abi.pybind11_matches_torch,
    neighbours.static_tls_is_small,
    neighbours.cxx_runtime_is_the_systems,
    neighbours.system_libraries_are_not_shadowed,
    neighbours.openmp_runtime_is_single,
    neighbours.arithmetic_is_left_alone,
    builder.opened_libraries_are_found,
    builder.required_providers_are_new_enough,
)


def run_rules(wheel: CheckedWheel) -> Iterator[Finding]:
    """Yield the findings of every rule that applies to the wheel."""
    rules = [*RULES_FOR_EVERY_WHEEL, *(RULES_FOR_LINUX if wheel.is_for_linux else RULES_FOR_OTHER_SYSTEMS)]
    rules += RULES_FOR_BINARIES if wheel.platform else ()
    if wheel.archive:
        rules += [*ADVICE_FOR_EVERY_WHEEL, *(ADVICE_FOR_BINARIES if wheel.platform else ())]
    for rule in rules:
        yield from rule(wheel)


def is_ignored_by(entry: str, finding: Finding) -> bool:
    """Tell whether an `--ignore` entry, which is CODE or CODE:GLOB, covers a finding."""
    code, _, glob = (part.strip() for part in entry.partition(":"))
    is_there = not glob or fnmatchcase(finding.file, glob) or finding.file.startswith(f"{glob.rstrip('/')}/")
    return finding.code == code and is_there
