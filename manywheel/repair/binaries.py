"""Planning all that concerns a wheel's binaries: their needs, names, paths, GPU code and tag."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog.runtimes import Project
from manywheel.check.assumptions import TORCH
from manywheel.check.device import cuda_version
from manywheel.device.trim import TrimPlan
from manywheel.findings import Finding, error, warning
from manywheel.inventory import Identity
from manywheel.loader.host import Host
from manywheel.loader.layout import Binary, Environment, Layout
from manywheel.loader.names import is_gpu_runtime
from manywheel.loader.platform import Platform
from manywheel.repair import metadata, sbom
from manywheel.repair.dlopen import dlopen_findings
from manywheel.repair.edits import EditPlanner
from manywheel.repair.gpu import device_code
from manywheel.repair.gpu.bundling import RuntimeBundler
from manywheel.repair.gpu.linked import Linked, finish_linking
from manywheel.repair.gpu.preload import earlier_layout
from manywheel.repair.gpu.requirements import Declared
from manywheel.repair.gpu.supply import Supply, Survey
from manywheel.repair.graph import Graph, Origin
from manywheel.repair.includes import Includes
from manywheel.repair.options import RepairOptions
from manywheel.repair.patterns import Patterns
from manywheel.repair.placement import Naming, place
from manywheel.repair.plan import BundledLibrary, LinkedLibrary, PlannedFile
from manywheel.repair.resolve import Resolver, Supplier
from manywheel.repair.staging import Staged
from manywheel.repair.tags import Tagger, requested_policy
from manywheel.versions import applies, is_release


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


class BinaryPlanner:
    """Changes `staged.files` into the files to write, and adds to `staged.findings`."""

    def __init__(
        self,
        staged: Staged,
        identity: Identity,
        platform: Platform,
        options: RepairOptions,
        excluded: Patterns,
        read: Callable[[PlannedFile], bytes],
    ) -> None:
        self._staged, self._files, self._findings = staged, staged.files, staged.findings
        self._identity = identity
        self._platform = platform
        self._options = options
        self._excluded = excluded
        self._read = read
        self._environment = Environment(identity.name)
        self._host = Host(platform, options.search)
        self._catalog = options.catalog
        name = canonicalize_name(identity.name.distribution)
        self._project = self._catalog.project(name) or Project(name)
        self._label = Version(metadata.new_version(identity, options)).local or ""
        self._layout = self._staged_layout()

    def plan(self) -> Outcome:
        resolver, supply = self._resolve()
        graph = resolver.graph
        gpus = self._rocm_gpus()
        naming = self._add_extras(resolver, supply, gpus)

        self._findings += dlopen_findings(self._files, resolver, self._host, self._read)

        placement = place(self._files, graph, self._layout, self._environment, naming)
        for alias in self._staged.aliases:
            if real := self._layout.files[self._environment.path_of(alias)]:
                placement.aliases[alias] = real
        edits = EditPlanner(self._files, graph, placement, self._environment, self._options)
        edits.plan()
        linked = Linked()
        provided = [
            need for needs in graph.needs.values() for need in needs if need.origin is Origin.PROVIDER
        ]
        if supply:
            for name, need in supply.aliases().items():
                if name not in resolver.own_library_names:
                    edits.add_alias(f"{naming.lib_dir}/{name}", need)
                    provided.append(need)
            linked = finish_linking(
                supply, self._files, graph, self._environment, self._declared(), gpus, self._read
            )
            self._findings += [
                *supply.findings,
                *supply.linker.findings,
                *supply.linker.unused_providers(),
                *linked.findings,
            ]
        trim = self._trim(supply)
        tagger = Tagger(self._platform, graph, self._options)
        platforms = tagger.choose(self._identity.name.platforms)

        for step in (resolver, placement, edits, tagger):
            self._findings += step.findings
        needed = {name for binary in graph.needs for name in binary.elf.needed}
        self._findings += self._excluded.unmatched(needed, "needed library")
        for patterns in (naming.keep_name, naming.rename):
            self._findings += patterns.unmatched((b.name for b in placement.bundled), "library being bundled")
        self._findings += self._patcher_findings()
        targets = tuple(dict.fromkeys(need.target for need in provided if need.target))
        return Outcome(
            platforms,
            tuple(placement.bundled),
            _linked(graph),
            targets,
            linked.requirements,
            linked.preloads,
            trim,
        )

    def _staged_layout(self) -> Layout:
        path_of, aliases = self._environment.path_of, self._staged.aliases
        binaries = {
            name: Binary(path_of(name), name, file.elf) for name, file in self._files.items() if file.elf
        }
        return Layout({path_of(name): binaries.get(aliases.get(name, name)) for name in self._files})

    def _resolve(self) -> tuple[Resolver, Supply | None]:
        """A plain wheel is done after the first walk, and never looks at installed distributions."""
        options = self._options
        policy = requested_policy(self._platform, options) or self._platform.policies[-1]

        def walk(supplier: Supplier) -> Resolver:
            resolver = Resolver(self._layout, self._host, policy, supplier, self._excluded)
            resolver.resolve_wheel()
            return resolver

        survey = Survey(self._catalog, self._project.name)
        resolver = walk(survey)
        # What is included may need a runtime too. Its files and faults are for the real walk to record.
        Includes(dict(self._files), resolver, self._host, "").add_all(options.include)
        earlier = earlier_layout(self._files, self._read)
        self._findings += self._unmet_wishes(survey, bool(earlier))
        if not (survey.sightings or options.provider or earlier):
            return walk(Supplier(self._catalog)) if options.include else resolver, None
        supply = Supply(
            survey,
            earlier,
            self._project,
            self._label,
            self._platform,
            self._host,
            self._environment,
            options,
        )
        return walk(supply), supply

    def _unmet_wishes(self, survey: Survey, was_linked: bool) -> Iterator[Finding]:
        """Options that cannot have their usual effect on this wheel."""
        mode, runtimes = self._options.runtime, self._catalog.runtimes.values()
        old_label = Version(self._identity.name.version).local or ""
        versions = ((runtime.version_in(old_label), runtime.version_in(self._label)) for runtime in runtimes)
        if was_linked and (
            mode.startswith("bundle") or any(old and new and old != new for old, new in versions)
        ):
            cause = "is already linked to a runtime's wheels, and its requirements would be left untrue"
            yield error("already-linked", cause, fix="repair the wheel as its build left it")
        shipped = (name for name, file in self._files.items() if file.elf)
        if mode == "bundle-all" and not (
            survey.sightings or any(is_gpu_runtime(n, self._catalog) for n in shipped)
        ):
            yield warning(
                "no-runtime",
                "links no GPU runtime, so --runtime bundle-all does nothing",
                fix="use --include",
            )
        torch = self._catalog.runtimes[TORCH].libraries
        needed = {name for file in self._files.values() if file.elf for name in file.elf.needed}
        if self._project.name != TORCH and any(
            self._excluded.matches(n) for n in needed & {t.name for t in torch if not t.generic}
        ):
            cause = "--exclude hides that it links torch, so it gets no pin, and maybe a second libgomp"
            yield warning("torch-excluded", cause, fix="drop those --exclude options: torch is never bundled")

    def _declared(self) -> Declared:
        declared = metadata.declared_requirements(self._identity.metadata, self._options)
        target = (self._platform.architecture, self._identity.name.cpython)
        return Declared(
            [r for r in declared if applies(r, *target)], [r for r in declared if "extra" in str(r.marker)]
        )

    def _rocm_gpus(self) -> tuple[str, ...]:
        return device_code.rocm_gpus(
            device_code.project_code(self._files, self._catalog).values(), self._options
        )

    def _add_extras(self, resolver: Resolver, supply: Supply | None, gpus: tuple[str, ...]) -> Naming:
        """What nothing links: the `--include`s, and the parts and data of bundled runtimes."""
        options, project = self._options, self._identity.name.distribution
        beside_package = None if options.lib_sdir is None else project + options.lib_sdir
        lib_dir = posixpath.normpath(
            options.lib_dir or beside_package or self._project.lib_dir or f"{project}.libs"
        )
        includes = Includes(self._files, resolver, self._host, lib_dir)
        includes.add_all(options.include)
        data: list[tuple[Path, str]] = []
        for use in supply.uses if supply else ():
            if supply and use.mode in ("bundle", "bundle-all"):
                bundler = RuntimeBundler(use, resolver, supply.toolkits, self._excluded)
                bundler.complete()
                data += bundler.data(gpus, declared=bool(options.rocm_arch))
                self._findings += bundler.findings
        if "/" not in lib_dir and any(relative.startswith("../") for _, relative in data):
            lib_dir += "/lib"  # or that data would land at the top of site-packages
        for path, relative in data:
            includes.add_data(path, posixpath.normpath(f"{lib_dir}/{relative}"))
        self._findings += includes.findings
        return Naming(
            lib_dir=lib_dir,
            scripts_dir=f"{project}.scripts",
            data_dir=metadata.data_folder(self._identity),
            keep_name=Patterns("--keep-name", options.keep_name),
            rename=Patterns("--rename", options.rename),
            kept_by_project=Patterns("", self._project.keep_names),
        )

    def _trim(self, supply: Supply | None) -> TrimPlan:
        needed = sorted({name for file in self._files.values() if file.elf for name in file.elf.needed})
        toolkits = [
            use.version for use in (supply.uses if supply else ()) if use.runtime.accelerator == "cuda"
        ]
        version = next(filter(None, toolkits), None) or cuda_version(self._catalog, self._label, needed)
        trim, findings = device_code.plan_device_code(
            self._files,
            self._catalog,
            sbom.bundled_before(self._files, self._identity, self._read),
            self._options,
            (version, self._platform.architecture),
            is_release(self._identity.name.version),
        )
        self._findings += findings
        return trim

    def _patcher_findings(self) -> list[Finding]:
        findings = []
        if self._options.patcher == "lief-patchelf":
            findings.append(warning("unknown-patcher", "lief-patchelf is not supported, so patchelf is used"))
        return findings + [
            error("edit-forbidden", "has to be edited, which --patcher none forbids", file=name)
            for name, file in self._files.items()
            if self._options.patcher == "none" and replace(file.edit, strip=False, trim=None)
        ]


def _linked(graph: Graph) -> tuple[LinkedLibrary, ...]:
    outside = {need.name: need for needs in graph.needs.values() for need in needs if need.reason}
    return tuple(
        LinkedLibrary(name, need.origin.value, need.reason) for name, need in sorted(outside.items())
    )
