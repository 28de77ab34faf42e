"""From a wheel's inventory and the options to a `Plan`. Reads this machine, and changes nothing."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from manywheel.archive.directory import parent_folders
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.inventory import Identity, Inventory
from manywheel.loader.host import Host
from manywheel.loader.layout import Binary, Environment, Layout
from manywheel.loader.platform import Platform, detect_platform
from manywheel.repair import metadata, provenance
from manywheel.repair.edits import EditPlanner
from manywheel.repair.graph import Graph, Origin
from manywheel.repair.includes import Includes
from manywheel.repair.options import RepairOptions
from manywheel.repair.patterns import Patterns
from manywheel.repair.placement import Naming, place
from manywheel.repair.plan import BundledLibrary, LinkedLibrary, Plan, PlannedFile
from manywheel.repair.resolve import Resolver, needed_names
from manywheel.repair.runtimes import Runtimes
from manywheel.repair.sbom import record_bundled
from manywheel.repair.staging import Staged, stage
from manywheel.repair.tags import Tagger, requested_policy

_OUTSIDE = (Origin.SYSTEM, Origin.DRIVER, Origin.EXCLUDED)


@dataclass
class _Outcome:
    """What the work on the binaries means for the rest of the wheel."""

    platforms: tuple[str, ...]
    bundled: list[BundledLibrary] = field(default_factory=list)
    linked: list[LinkedLibrary] = field(default_factory=list)


def plan_repair(inventory: Inventory, options: RepairOptions, read: Callable[[PlannedFile], bytes]) -> Plan:
    """Raises with every problem at once. `read` fetches the few small files whose text matters."""
    old = inventory.identity
    binaries = [file.elf for file in inventory.files.values() if file.elf]
    platform = detect_platform(old.name, binaries, options.requested_tag and options.requested_tag.libc)
    excluded = Patterns("--exclude", options.exclude)
    staged = stage(inventory, platform, Environment(old.name), excluded)
    findings = staged.findings
    if platform:
        outcome = _plan_binaries(staged, old, platform, options, excluded)
    else:
        outcome = _Outcome(old.name.platforms)
        if not options.allow_pure_python_wheel and not has_errors(findings):
            fix = "check that the build compiled its extensions, or pass --allow-pure-python-wheel"
            findings.append(error("pure-wheel", "has no binary to repair", fix=fix))
    new = metadata.new_identity(old, outcome.platforms, options, findings)
    if has_errors(findings):
        raise (InputError if any(finding.code == "usage" for finding in findings) else FaultError)(*findings)

    files = metadata.under_identity(staged.files, old, new)
    bundled = [replace(b, destination=metadata.final_name(b.destination, old, new)) for b in outcome.bundled]
    origins = provenance.trace([library.source for library in bundled], options.search.root)
    record_bundled(files, new, bundled, origins, read)
    if unlicensed := [library.name for library in bundled if not origins[library.source].licences]:
        cause = f"no licence text was found for {', '.join(unlicensed)}"
        fix = "unless it is your own code, ship the text with --include FILE=FOLDER"
        findings.append(note("no-licence-text", cause, fix=fix))
    return Plan(new.name, new.dist_info, files, tuple(bundled), tuple(outcome.linked), tuple(findings))


def _plan_binaries(
    staged: Staged, identity: Identity, platform: Platform, options: RepairOptions, excluded: Patterns
) -> _Outcome:
    files, findings = staged.files, staged.findings
    environment = Environment(identity.name)
    layout = _layout(staged, environment)
    host = Host(platform, options.search)
    runtimes = Runtimes(identity)
    naming = _naming(identity, options, runtimes)

    policy = requested_policy(platform, options) or platform.policies[-1]
    resolver = Resolver(layout, host, policy, runtimes, excluded)
    resolver.resolve_wheel()
    includes = Includes(files, resolver, host, runtimes, naming.lib_dir)
    for item in options.include:
        includes.add(item)
    graph = resolver.graph

    placement = place(files, graph, layout, environment, naming, runtimes)
    for alias in staged.aliases:
        if real := layout.files[environment.path_of(alias)]:
            placement.aliases[alias] = real
    edits = EditPlanner(files, graph, placement, environment, options)
    edits.plan()
    tagger = Tagger(platform, graph, options)
    platforms = tagger.choose(identity.name.platforms)

    for step in (resolver, includes, placement, edits, tagger):
        findings += step.findings
    findings += excluded.unmatched(needed_names(graph.needs), "needed library")
    for patterns in (naming.keep_name, naming.rename):
        findings += patterns.unmatched(
            (library.name for library in placement.bundled), "library being bundled"
        )
    for name in sorted(files.keys() & parent_folders(set(files))):
        findings.append(error("name-clash", "would be both a file and a folder", file=name))
    findings += _patcher_findings(files, options)
    return _Outcome(platforms, placement.bundled, _linked(graph))


def _layout(staged: Staged, environment: Environment) -> Layout:
    binaries = {
        name: Binary(environment.path_of(name), name, file.elf)
        for name, file in staged.files.items()
        if file.elf
    }
    return Layout(
        {environment.path_of(name): binaries.get(staged.aliases.get(name, name)) for name in staged.files}
    )


def _naming(identity: Identity, options: RepairOptions, runtimes: Runtimes) -> Naming:
    project = identity.name.distribution
    beside_package = None if options.lib_sdir is None else project + options.lib_sdir
    return Naming(
        lib_dir=posixpath.normpath(
            options.lib_dir or beside_package or runtimes.lib_dir or f"{project}.libs"
        ),
        scripts_dir=f"{project}.scripts",
        data_dir=metadata.data_folder(identity),
        keep_name=Patterns("--keep-name", options.keep_name),
        rename=Patterns("--rename", options.rename),
    )


def _linked(graph: Graph) -> list[LinkedLibrary]:
    outside = {need.name: need for needs in graph.needs.values() for need in needs if need.origin in _OUTSIDE}
    return [LinkedLibrary(name, need.origin.value, need.reason) for name, need in sorted(outside.items())]


def _patcher_findings(files: dict[str, PlannedFile], options: RepairOptions) -> list[Finding]:
    if options.patcher == "lief-patchelf":
        return [warning("unknown-patcher", "lief-patchelf is not supported, so patchelf is used")]
    return [
        error("edit-forbidden", "has to be edited, which --patcher none forbids", file=name)
        for name, file in files.items()
        if options.patcher == "none" and replace(file.edit, strip=False)
    ]
