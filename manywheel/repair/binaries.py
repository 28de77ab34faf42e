"""Planning all that concerns a wheel's binaries: their needs, names, paths, GPU code and tag."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from manywheel.deps.layout import Binary, Layout
from manywheel.findings import Finding, error, warning
from manywheel.gpucode.trim import TrimPlan
from manywheel.repair.bundle import Naming, place
from manywheel.repair.context import Context
from manywheel.repair.dlopen import dlopen_findings
from manywheel.repair.graph import Graph, Origin
from manywheel.repair.includes import Includes
from manywheel.repair.metadata import data_folder
from manywheel.repair.patterns import Patterns
from manywheel.repair.plan import BundledLibrary, LinkedLibrary
from manywheel.repair.resolve import Resolver
from manywheel.repair.rpath import EditPlanner
from manywheel.repair.runtimes.bundle import RuntimeBundler
from manywheel.repair.runtimes.gpu_code import plan_device_code, rocm_gpus
from manywheel.repair.runtimes.linked import Linked, finish_linking
from manywheel.repair.runtimes.preload import earlier_layout
from manywheel.repair.runtimes.select import doubts_about_options
from manywheel.repair.runtimes.supply import Supply, Survey
from manywheel.repair.supplier import Supplier
from manywheel.repair.tags import Tagger, requested_policy


@dataclass(frozen=True)
class Outcome:
    """What the work on the binaries means for the rest of the wheel."""

    platforms: tuple[str, ...]
    bundled: tuple[BundledLibrary, ...] = ()
    linked: tuple[LinkedLibrary, ...] = ()
    provided: tuple[Binary, ...] = ()
    requirements: tuple[str, ...] = ()
    preloads: tuple[str, ...] = ()
    trim: TrimPlan | None = None


def plan_binaries(context: Context, aliases: Mapping[str, str]) -> Outcome:
    """`aliases` holds each second name of a library in the wheel, and its first."""
    files, findings = context.files, context.findings
    options, environment = context.options, context.environment
    own = {
        name: Binary(environment.path_of(name), name, file.elf) for name, file in files.items() if file.elf
    }
    installed = {environment.path_of(name): own.get(aliases.get(name, name)) for name in files}
    layout = Layout(installed, context.platform.libc)
    resolver, supply = _resolve(context, layout)
    graph = resolver.graph
    gpus = rocm_gpus(context) if supply else ()
    naming = _add_unlinked(context, resolver, supply, gpus)
    findings += dlopen_findings(files, resolver, context.host, context.read)

    placement = place(files, graph, layout, environment, naming)
    placement.aliases.update({alias: own[real] for alias, real in aliases.items()})
    edits = EditPlanner(files, graph, placement, environment, options, layout.libc)
    edits.plan()
    provided = [need for needs in graph.needs.values() for need in needs if need.origin is Origin.PROVIDER]
    linked = Linked()
    if supply:
        for name, need in supply.aliases().items():
            if name not in resolver.own_library_names:
                edits.add_alias(f"{naming.lib_dir}/{name}", need)
                provided.append(need)
        linked = finish_linking(context, supply, graph, gpus)
    trim = plan_device_code(context, supply.uses if supply else ())
    tagger = Tagger(context.platform, graph, options)
    platforms = tagger.choose(context.identity.name.platforms)

    for step in (resolver, placement, edits, tagger):
        findings += step.findings
    findings += context.excluded.unmatched(context.needed, "needed library")
    for patterns in (naming.keep_name, naming.rename):
        findings += patterns.unmatched(
            (library.name for library in placement.bundled), "library being bundled"
        )
    findings += _patcher_findings(context)
    targets = tuple(dict.fromkeys(need.target for need in provided if need.target))
    bundled = tuple(placement.bundled)
    return Outcome(platforms, bundled, _linked(graph), targets, linked.requirements, linked.preloads, trim)


def _resolve(context: Context, layout: Layout) -> tuple[Resolver, Supply | None]:
    """A plain wheel is done after the first walk, and never looks at installed distributions."""
    options = context.options
    policy = requested_policy(context.platform, options) or context.platform.policies[-1]

    def walk(supplier: Supplier) -> Resolver:
        resolver = Resolver(layout, context.host, policy, supplier, context.excluded)
        resolver.resolve_wheel()
        return resolver

    survey = Survey(options.catalog, context.project.name)
    resolver = walk(survey)
    # What is included may need a runtime too. Its files and faults are for the real walk to record.
    Includes(dict(context.files), resolver, context.host, "").add_all(options.include)
    earlier = earlier_layout(context.files, context.read)
    linked_before = {distribution for _, distribution in earlier.values()}
    context.findings.extend(doubts_about_options(context, bool(survey.sightings), linked_before))
    if survey.sightings or options.provider or earlier:
        supply = Supply(context, survey, earlier)
        return walk(supply), supply
    return walk(Supplier(options.catalog)) if options.include else resolver, None


def _add_unlinked(
    context: Context, resolver: Resolver, supply: Supply | None, gpus: tuple[str, ...]
) -> Naming:
    """The `--include`s, and the parts and data of bundled runtimes. They settle the library folder."""
    options, project = context.options, context.identity.name.distribution
    beside_package = None if options.lib_sdir is None else project + options.lib_sdir
    lib_dir = posixpath.normpath(
        options.lib_dir or beside_package or context.project.lib_dir or f"{project}.libs"
    )
    includes = Includes(context.files, resolver, context.host, lib_dir)
    includes.add_all(options.include)
    data: list[tuple[Path, str]] = []
    if supply:
        for use in (use for use in supply.uses if use.is_bundled):
            bundler = RuntimeBundler(use, resolver, supply.toolkits, context.excluded)
            bundler.complete()
            data += bundler.data(gpus, declared=bool(options.rocm_arch))
            context.findings.extend(bundler.findings)
    if "/" not in lib_dir and any(relative.startswith("../") for _, relative in data):
        lib_dir += "/lib"  # or that data would land at the top of site-packages
    for path, relative in data:
        includes.add_data(path, posixpath.normpath(f"{lib_dir}/{relative}"))
    context.findings.extend(includes.findings)
    return Naming(
        lib_dir=lib_dir,
        scripts_dir=f"{project}.scripts",
        data_dir=data_folder(context.identity),
        keep_name=Patterns("--keep-name", options.keep_name),
        rename=Patterns("--rename", options.rename),
        kept_by_project=Patterns("", context.project.keep_names),
    )


def _patcher_findings(context: Context) -> Iterator[Finding]:
    if context.options.patcher == "lief-patchelf":
        yield warning("unknown-patcher", "lief-patchelf is not supported, so patchelf is used")
    elif context.options.patcher == "none":
        for name, file in context.files.items():
            if replace(file.edit, strip=False, trim=None):
                yield error("edit-forbidden", "has to be edited, which --patcher none forbids", file=name)


def _linked(graph: Graph) -> tuple[LinkedLibrary, ...]:
    explained = {need.name: need for needs in graph.needs.values() for need in needs if need.reason}
    return tuple(
        LinkedLibrary(name, need.origin.value, need.reason) for name, need in sorted(explained.items())
    )
