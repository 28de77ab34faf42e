"""Plan a repair from a scanned wheel and the options. This reads the machine, and changes nothing.

Each step returns a value, and the functions here put those values together.
"""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from manywheel import limits
from manywheel.catalog.system import why_left_to_the_host
from manywheel.catalog.variants import TORCH, series
from manywheel.deps.host import Host, SearchSettings
from manywheel.deps.installed import Distribution
from manywheel.deps.layout import Environment, install_conflicts
from manywheel.deps.names import Globs
from manywheel.deps.origins import Rules
from manywheel.deps.policy import Platform, PlatformTag, detect_platform
from manywheel.deps.resolve import Graph
from manywheel.deps.tags import TagVerdict
from manywheel.deps.torch import keeps_to_stable_abi, variant_label
from manywheel.elf.read import read_elf_file
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.gpucode.trim import TrimPlan
from manywheel.options.repair import RepairOptions, split_include
from manywheel.repair import metadata
from manywheel.repair.bundle import place_libraries
from manywheel.repair.check_planned import check_planned
from manywheel.repair.dependencies import OPTIONAL_TARGET, linked_libraries, resolve_libraries
from manywheel.repair.gpu_code import plan_gpu_code
from manywheel.repair.normalize import Normalized, normalize
from manywheel.repair.plan import (
    BundledLibrary,
    Context,
    Files,
    LinkedLibrary,
    PlannedFile,
    ReadFile,
    RepairPlan,
    Stream,
)
from manywheel.repair.rpath import plan_edits
from manywheel.repair.runtimes.preload import plan_preload
from manywheel.repair.runtimes.requirements import plan_requirements
from manywheel.repair.sbom import plan_sbom
from manywheel.repair.tags import choose_tags, policy_to_repair_for
from manywheel.wheel.scan import Identity, Inventory, WheelFile
from manywheel.wheel.zip.directory import name_problems


class _Binaries(NamedTuple):
    """The outcome of the steps that deal with binaries."""

    files: Files
    platforms: tuple[str, ...]
    bundled: tuple[BundledLibrary, ...] = ()
    linked: tuple[LinkedLibrary, ...] = ()
    requirements: tuple[str, ...] = ()
    preloads: tuple[str, ...] = ()
    trim: TrimPlan | None = None
    graph: Graph | None = None
    tag: TagVerdict | None = None
    installed: Mapping[str, Distribution] | None = None  # where providers were looked for
    findings: Sequence[Finding] = ()


def plan_repair(inventory: Inventory, options: RepairOptions, stream: Stream) -> RepairPlan:
    """Plan the repair of one wheel. The plan's findings hold every problem, and not only the first.

    `stream` yields the content of a file, for the few whose content matters.
    """
    options, about_torch = _with_torch_of_build(inventory, options)
    if (source := options.sources.get("local_version")) and source.name == "--local-version":
        options = replace(options, variant=None)  # a flag wins over what --build implies
    old, read = inventory.identity, _bounded_reader(stream)
    platform = _platform_of(inventory, options)
    excluded = Globs("--exclude", options.exclude)
    wheel = normalize(inventory, platform, excluded, stream, keep_copies=options.keep_copies)
    binaries = _Binaries(wheel.files, old.name.platforms)
    if platform:
        binaries = _plan_binaries(_context(old, wheel, platform, excluded, options, read))
    findings = [
        *about_torch,
        *wheel.findings,
        *binaries.findings,
        *install_conflicts(binaries.files, Environment(old.name)),
    ]
    is_pure = not any(file.elf for file in binaries.files.values())
    if is_pure and not options.allow_pure_python_wheel and not has_errors(findings):
        fix = "check that the build compiled its extensions, or pass --allow-pure-python-wheel"
        findings.append(error("pure-wheel", "has no binary to repair", fix=fix))
    new, about_metadata = metadata.new_identity(old, binaries.platforms, binaries.requirements, options)
    findings += about_metadata

    files = metadata.under_identity(binaries.files, old, new)
    bundled = [replace(b, destination=metadata.final_name(b.destination, old, new)) for b in binaries.bundled]
    if not has_errors(findings):
        sbom, about_licences = plan_sbom(
            files, new, bundled, SearchSettings(sysroot=options.sysroot).root, read
        )
        files = {**files, **sbom}
        findings += [*about_licences, *name_problems([*files, f"{new.dist_info}/RECORD"])]
    if not has_errors(findings):
        for_check = _excluding_by_name(options, binaries.linked)
        findings += check_planned(new, files, stream, platform, for_check, binaries.installed, findings)
    return RepairPlan(
        new.name,
        new.dist_info,
        files,
        tuple(bundled),
        binaries.linked,
        metadata.added_requirements(old, new),
        binaries.preloads,
        binaries.trim,
        tuple(findings),
        binaries.graph,
        binaries.tag,
    )


def _with_torch_of_build(inventory: Inventory, options: RepairOptions) -> tuple[RepairOptions, list[Finding]]:
    """Require the torch that `--build` names, even if nothing links it; for the stable ABI, from there on."""
    variant = options.variant
    if not (variant and variant.torch):
        return options, []
    binaries = {name: file.elf for name, file in inventory.files.items() if file.elf}
    findings = []
    is_stable = variant.stable_abi or keeps_to_stable_abi(binaries.values())
    if is_stable and not variant.stable_abi:
        cause = "uses only torch's stable ABI, so one wheel could serve every torch from the oldest on"
        findings.append(note("stable-abi", cause, fix="set `torch_stable_abi: true` in the config"))
    bound = f">={series(variant.torch)}" if is_stable else f"=={series(variant.torch)}.*"
    # A pre-release is pinned when it is linked.
    required = [] if variant.torch_channel else [f"{TORCH}{bound}"]
    return replace(options, require=(*options.require, *required)), findings


def _plan_binaries(context: Context) -> _Binaries:
    resolution = resolve_libraries(context)
    graph, linker = resolution.graph, resolution.linker
    placement = place_libraries(context, resolution)
    files = {**context.files, **resolution.data, **placement.files}
    edits = plan_edits(context, resolution, placement, files)
    files = {**files, **edits.files}
    requirements = plan_requirements(context, graph, linker, resolution.rocm_gpus)
    preload = plan_preload(context, graph, linker, requirements, files)
    files = {name: file for name, file in {**files, **preload.files}.items() if name not in preload.removed}
    gpu_code = plan_gpu_code(context, files, linker.selection.uses)
    files = {**files, **gpu_code.files}
    tags = choose_tags(context, graph)

    steps = (resolution, requirements, preload, gpu_code, placement, edits, tags)
    findings = [finding for step in steps for finding in step.findings]
    return _Binaries(
        files,
        tags.platforms,
        placement.bundled,
        linked_libraries(context, graph),
        requirements.added,
        preload.modules,
        gpu_code.trim,
        graph,
        tags.verdict,
        linker.selection.installed or None,
        [*findings, *_patcher_findings(context.options.patcher, files)],
    )


def _context(
    identity: Identity,
    wheel: Normalized,
    platform: Platform,
    excluded: Globs,
    options: RepairOptions,
    read: ReadFile,
) -> Context:
    policy = policy_to_repair_for(platform, options.plat, identity.name.platforms)
    included = tuple(os.path.basename(split_include(text)[0]) for text in options.include)
    rules = Rules(platform, policy, options.catalog, excluded, not options.disable_isa_ext_check, included)
    library_path = options.library_path + (options.ld_library_path if options.ldpaths is None else ())
    host = Host(platform, SearchSettings(library_path, options.ldpaths, options.sysroot))
    label = variant_label(Version(metadata.new_version(identity, options)).local or "", options.variant)
    return Context(identity, label, wheel.files, wheel.aliases, options, rules, host, read)


def _platform_of(inventory: Inventory, options: RepairOptions) -> Platform | None:
    """Return the platform to repair for, or None if the wheel has no binaries and gets none.

    A pure wheel that is given libraries with --include takes the platform of --plat, or this machine's.
    """
    tag = PlatformTag.parse(options.plat)
    binaries = {name: file.elf for name, file in inventory.files.items() if file.elf}
    platform = detect_platform(inventory.identity.name, binaries, tag.libc if tag else None)
    if platform or not options.include:
        return platform
    if tag and tag.libc:
        return Platform(tag.architecture, tag.libc)
    python = read_elf_file(os.path.realpath(sys.executable))
    return Platform(tag.architecture if tag else os.uname().machine, (python and python.libc) or "glibc")


def _excluding_by_name(options: RepairOptions, linked: Iterable[LinkedLibrary]) -> RepairOptions:
    """Return the options with each excluded library added to `exclude` by name.

    Check's rules see only the wheel, so they cannot apply a pattern that matched a library's folder.
    """
    excluded = (library for library in linked if library.origin == "excluded")
    # The rules have something to say about the libraries that are left out without the user's asking.
    asked = (
        lib.name for lib in excluded if lib.reason != OPTIONAL_TARGET and not why_left_to_the_host(lib.name)
    )
    names = list(map(glob.escape, asked))
    return replace(options, exclude=(*options.exclude, *names)) if names else options


def _bounded_reader(stream: Stream) -> ReadFile:
    def read(file: PlannedFile) -> bytes:
        if isinstance(file.source, WheelFile) and not file.elf:  # the search of a binary has its own limit
            limits.enforce("metadata-size", file.size, file.source.member.name)
        return b"".join(stream(file))

    return read


def _patcher_findings(patcher: str, files: Files) -> Iterator[Finding]:
    if patcher == "lief-patchelf":
        yield warning("unknown-patcher", "lief-patchelf is not supported, so patchelf is used")
    elif patcher == "none":
        for name, file in files.items():
            if replace(file.edit, strip=False, trim=None):
                yield error("edit-forbidden", "has to be edited, which --patcher none forbids", file=name)
