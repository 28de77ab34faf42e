"""Run check's rules on the wheel that a repair is about to write, without reading its binaries again.

The rules see each binary as its planned edit will leave it. `verify_edit` later confirms that the real edit
matches the plan.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from manywheel.check.checked_wheel import CheckedFile, CheckedWheel
from manywheel.check.rules import is_ignored_by, run_rules
from manywheel.deps.installed import Distribution
from manywheel.deps.origins import Origin
from manywheel.deps.policy import Platform
from manywheel.findings import Finding, error
from manywheel.options.repair import RepairOptions
from manywheel.repair.plan import Files, PlannedFile
from manywheel.wheel.scan import Identity, WheelFile

_WILL_NOT_LOAD = frozenset(
    {
        "missing-library",
        "unreachable-library",
        "missing-symbol",
        "missing-version",
        "cxx-abi",
        "misaligned-segment",
        "unloadable",
        "wrong-module-name",
    }
)
_TAG_IS_UNTRUE = frozenset(
    {
        "symbol-too-new",
        "symbol-forbidden",
        "library-not-allowed",
        "isa-level",
        "wrong-architecture",
        "wrong-python",
    }
)
# The planner reports these itself, and it also reads the GPU code of the libraries that it bundles.
_ALREADY_JUDGED = frozenset({"no-device-code", "gpu-not-served"})
_CAUSED_BY_BUNDLING = frozenset(
    {"bundled-host-library", "compiled-in-path", "host-library", "sanitizer", "self-checking-library"}
)
_NO_LOADER_TAKES_IT = frozenset({"misaligned-segment", "unloadable"})


def check_planned(
    identity: Identity,
    files: Files,
    stream: Callable[[PlannedFile], Iterable[bytes]],
    platform: Platform | None,
    options: RepairOptions,
    installed: Mapping[str, Distribution] | None,
    reported: Collection[Finding],
) -> list[Finding]:
    """Return what check would report on the repaired wheel, except what is already `reported`.

    An error stays an error if the wheel would not load or would not satisfy its tag. Other errors become
    warnings. Of check's warnings, only those about a binary that cannot load or about bundling are kept.
    """
    checked = {name: _as_written(file) for name, file in files.items()}
    wheel = CheckedWheel(
        identity, checked, lambda name: stream(files[name]), platform, options, installed=installed
    )
    known = {(finding.code, finding.file) for finding in reported}
    findings = []
    for finding in dict.fromkeys([*_unreachable(wheel), *run_rules(wheel)]):
        if any(is_ignored_by(entry, finding) for entry in options.ignore):
            continue
        if finding.code in _ALREADY_JUDGED:
            continue
        if _is_fatal(finding, wheel, files, options):
            entry = ":".join(filter(None, [finding.code, finding.file]))
            fix = f"{finding.fix}; if you know that the wheel works, pass --ignore {shlex.quote(entry)}"
            findings.append(replace(finding, severity="error", cause=_with_sources(finding, files), fix=fix))
        elif (finding.code, finding.file) in known:
            continue
        elif finding.severity == "error":
            fix = "; ".join(filter(None, [finding.fix, "until then, `manywheel check` fails this wheel"]))
            findings.append(replace(finding, severity="warning", fix=fix))
        elif finding.code in _WILL_NOT_LOAD | _CAUSED_BY_BUNDLING:
            findings.append(finding)
    return findings


def _is_fatal(finding: Finding, wheel: CheckedWheel, files: Files, options: RepairOptions) -> bool:
    if finding.code in _NO_LOADER_TAKES_IT and isinstance(files[finding.file].source, Path):
        return True  # a bundled library is meant to be loaded, even if no extension module links it
    if finding.severity != "error":
        return False
    if finding.code == "missing-library":  # unless the caller chose to leave a provider to the user
        return not options.drop_require
    if finding.code == "missing-symbol":  # unless a requirement that is not installed here may define it
        return not wheel.providers.unread
    return finding.code in _WILL_NOT_LOAD | _TAG_IS_UNTRUE | {"bad-encoding", "not-stable-abi"}


def _with_sources(finding: Finding, files: Files) -> str:
    """Return a finding's cause, followed by the source path of each bundled library that it names.

    The wheel is not written, so the user cannot look at the bundled copies.
    """
    text = f"{finding.file} {finding.cause}"
    named = ((name, f.source) for name, f in files.items() if isinstance(f.source, Path) and name in text)
    return "\n".join([finding.cause, *(f"{name} would be a copy of {source}" for name, source in named)])


def _as_written(file: PlannedFile) -> CheckedFile:
    source = file.source
    if isinstance(source, WheelFile):
        size, elf, code = source.member.size, source.elf, source.device_code
    else:
        size, elf, code = file.size, file.elf, None
    return CheckedFile(size, file.permissions, file.edit.applied_to(elf) if elf and file.edit else elf, code)


def _unreachable(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report each binary, even a test's, that would not load by its own search path.

    This is stricter than `manywheel check`.
    """
    if wheel.platform is None:
        return
    for failure in wheel.loads.failures.values():
        if failure.link.obstacle and not failure.load.root.is_entry_point:
            cause = f"needs {failure.link.name}, but finds a file of that name that is not a library"
            fix = "leave that file out of the wheel"
            yield error("unloadable", cause, file=failure.link.requester.name, fix=fix)
    for dependency in wheel.graph.having(Origin.WHEEL):
        # The system, or a provider, may supply a library of which the wheel also has a copy.
        if not (
            dependency.is_on_own_path
            or wheel.rules.policy.allows_library(dependency.name)
            or wheel.rules.catalog.matches(dependency.file_name)
        ):
            fix = "this is a bug in manywheel; please report it"
            yield error(
                "unloadable", f"would not find {dependency.name}", file=dependency.requester.name, fix=fix
            )
