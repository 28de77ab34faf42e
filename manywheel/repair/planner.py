"""From a wheel's inventory and the options to a `Plan`. Reads this machine, and changes nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace

from manywheel import limits
from manywheel.deps.layout import Environment, install_conflicts
from manywheel.deps.policy import Platform, detect_platform
from manywheel.elf.read import read_elf_file
from manywheel.errors import FaultError, InputError
from manywheel.findings import error, has_errors, note
from manywheel.options.repair import RepairOptions
from manywheel.repair import metadata, sbom
from manywheel.repair.binaries import Outcome, plan_binaries
from manywheel.repair.context import Context
from manywheel.repair.normalize import stage
from manywheel.repair.patterns import Patterns
from manywheel.repair.plan import Plan, PlannedFile
from manywheel.repair.sbom import record_bundled
from manywheel.wheel.scan import Inventory, WheelFile, requirements
from manywheel.wheel.zip.directory import name_problems


def plan_repair(inventory: Inventory, options: RepairOptions, read: Callable[[PlannedFile], bytes]) -> Plan:
    """Raises with every problem at once. `read` fetches the few small files whose text matters."""
    old = inventory.identity
    read = _bounded(read)
    binaries = {name: file.elf for name, file in inventory.files.items() if file.elf}
    platform = detect_platform(old.name, binaries, options.requested_tag and options.requested_tag.libc)
    excluded = Patterns("--exclude", options.exclude)
    staged = stage(inventory, platform, excluded, keep_copies=options.keep_copies)
    findings = staged.findings
    if options.include and not platform:
        platform = _platform_to_include_for(options)
    outcome = Outcome(old.name.platforms)
    if platform:
        outcome = plan_binaries(
            Context(old, platform, options, excluded, read, staged.files, findings), staged.aliases
        )
    findings += install_conflicts(staged.files, Environment(old.name))
    is_pure = not any(file.elf for file in staged.files.values())
    if is_pure and not options.allow_pure_python_wheel and not has_errors(findings):
        fix = "check that the build compiled its extensions, or pass --allow-pure-python-wheel"
        findings.append(error("pure-wheel", "has no binary to repair", fix=fix))
    new = metadata.new_identity(old, outcome.platforms, outcome.requirements, options, findings)
    if has_errors(findings):
        raise (InputError if any(finding.code == "usage" for finding in findings) else FaultError)(*findings)

    files = metadata.under_identity(staged.files, old, new)
    bundled = [replace(b, destination=metadata.final_name(b.destination, old, new)) for b in outcome.bundled]
    origins = sbom.trace([library.source for library in bundled], options.search.root)
    record_bundled(files, new, bundled, origins, read)
    if problems := name_problems([*files, f"{new.dist_info}/RECORD"]):
        raise FaultError(*problems)
    if unlicensed := [library.name for library in bundled if not origins[library.source].licences]:
        cause = f"no licence text was found for {', '.join(unlicensed)}"
        fix = "unless it is your own code, ship the text with --include FILE=FOLDER"
        findings.append(note("no-licence-text", cause, fix=fix))
    before = requirements(old.metadata)
    return Plan(
        new.name,
        new.dist_info,
        files,
        tuple(bundled),
        outcome.linked,
        outcome.provided,
        tuple(str(added) for added in requirements(new.metadata) if added not in before),
        outcome.preloads,
        outcome.trim,
        tuple(findings),
    )


def _bounded(read: Callable[[PlannedFile], bytes]) -> Callable[[PlannedFile], bytes]:
    def read_text(file: PlannedFile) -> bytes:
        if isinstance(file.source, WheelFile) and not file.elf:  # the search of a binary has its own bound
            limits.enforce("metadata-size", file.size, file.source.member.name)
        return read(file)

    return read_text


def _platform_to_include_for(options: RepairOptions) -> Platform:
    """A pure wheel that is given libraries becomes one for `--plat`, else for this machine."""
    tag = options.requested_tag
    if tag and tag.libc:
        return Platform(tag.architecture, tag.libc)
    python = read_elf_file(os.path.realpath(sys.executable))
    return Platform(tag.architecture if tag else os.uname().machine, (python and python.libc) or "glibc")
