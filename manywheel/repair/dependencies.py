"""Resolve every library that the repaired wheel must load, and report the problems with them.

`deps.resolve` does the resolving. This module adds the libraries that nothing links: those of `--include`,
and those that a bundled GPU runtime opens with dlopen.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from manywheel.catalog.system import why_left_to_the_host
from manywheel.deps.layout import Binary
from manywheel.deps.loader_search import missing_versions
from manywheel.deps.origins import Origin, host_paths
from manywheel.deps.policy import is_libpython
from manywheel.deps.resolve import Dependency, Graph, Resolver
from manywheel.findings import Finding, error, note, warning
from manywheel.repair.gpu_code import rocm_gpus
from manywheel.repair.includes import IncludedLibrary, add_data, add_included_libraries, read_includes
from manywheel.repair.normalize import is_damaged
from manywheel.repair.plan import Context, Files, LinkedLibrary
from manywheel.repair.runtimes.bundle_extras import complete_runtime
from manywheel.repair.runtimes.link import Linker
from manywheel.repair.runtimes.select import select_runtimes

OPTIONAL_TARGET = "the target of an auxiliary filter, which this machine does not have"
_LARGEST_SEARCHED = 64 << 20
_LIBRARY_NAME = re.compile(rb"lib[\w.+-]{1,200}\.so[.\d]*(?=\0)")


class Resolution(NamedTuple):
    """Where every library comes from, and which other files of this machine go into the wheel."""

    graph: Graph
    linker: Linker
    included: Sequence[IncludedLibrary]  # the libraries that are opened by name, as with dlopen
    opened: Sequence[Binary]  # the libraries that every caller of dlopen must be able to find
    data: Files  # the files that are not libraries
    lib_dir: str
    rocm_gpus: tuple[str, ...]
    findings: Sequence[Finding]


def resolve_libraries(context: Context) -> Resolution:
    """Resolve the wheel's dependencies, then those of what is included or opened at run time."""
    requests = read_includes(context)
    selection = select_runtimes(context, requests.libraries)
    linker = Linker(context, selection)
    resolver = Resolver(context.layout, context.rules, linker, context.host)
    includes = add_included_libraries(context, resolver, requests.libraries)
    gpus = rocm_gpus(context) if selection.uses else ()
    runtimes = [
        complete_runtime(context, use, resolver, selection.toolkits, gpus)
        for use in selection.uses
        if use.is_bundled
    ]
    graph = resolver.graph()

    lib_dir = context.lib_dir
    runtime_data = [item for runtime in runtimes for item in runtime.data]
    if "/" not in lib_dir and any(relative.startswith("../") for _, relative in runtime_data):
        lib_dir += "/lib"  # otherwise that data would land at the top of site-packages
    placed = [(path, posixpath.normpath(f"{lib_dir}/{relative}")) for path, relative in runtime_data]
    data, clashes = add_data(context.files, [*requests.data, *placed])
    included = [*includes.libraries, *(library for runtime in runtimes for library in runtime.libraries)]
    findings = [
        *selection.findings,
        *(finding for runtime in runtimes for finding in runtime.findings),
        *requests.findings,
        *includes.findings,
        *clashes,
        *_dlopen_findings(context, graph, included, includes.opened),
        *linker.findings(graph),
        *(finding for d in graph.dependencies for finding in _dependency_findings(context, graph, linker, d)),
        *_unmatched_excludes(context, graph, [name for runtime in runtimes for name in runtime.excluded]),
    ]
    return Resolution(graph, linker, included, includes.opened, data, lib_dir, gpus, findings)


def linked_libraries(context: Context, graph: Graph) -> tuple[LinkedLibrary, ...]:
    """List, for the report, each library that is not bundled and why."""
    linked = {}
    for dependency in graph.dependencies:
        if reason := _reason(context, graph, dependency):
            # In the report, libpython under a program counts as excluded.
            origin = Origin.EXCLUDED if dependency.origin is Origin.INTERPRETER else dependency.origin
            linked[dependency.name] = LinkedLibrary(dependency.name, origin.value, reason)
    return tuple(library for _, library in sorted(linked.items()))


def is_dropped(graph: Graph, dependency: Dependency) -> bool:
    """Tell whether repair removes this DT_NEEDED entry: a module must not link libpython."""
    is_embedding = graph.lineage.root(dependency.requester).elf.is_program
    return dependency.origin is Origin.INTERPRETER and not is_embedding


def _reason(context: Context, graph: Graph, dependency: Dependency) -> str:
    origin, provider = dependency.origin, dependency.provider
    if provider:
        version = provider.installed.version if provider.installed else None
        source = f"read from the installed {version}" if version else "according to the catalog"
        return f"{provider.distribution} has it in {provider.folder} ({source})"
    if origin is Origin.WHEEL and dependency.target and not dependency.is_on_own_path:
        return f"the wheel has it in {posixpath.dirname(dependency.target.name) or 'its root'}"
    if origin is Origin.SYSTEM:
        return "on the allow-list of the platform tag"
    if origin is Origin.DRIVER:
        return "part of the driver, which must match the user's machine"
    if origin is Origin.EXCLUDED:
        is_by_option = dependency.other_copies or context.rules.excluded.matches_library(dependency.name)
        if is_by_option:
            return "--exclude"
        if why := why_left_to_the_host(dependency.file_name):
            return f"it must be the user's own, because {why}"
        is_auxiliary = dependency.name in dependency.requester.elf.auxiliary
        return OPTIONAL_TARGET if is_auxiliary else "only an optional plugin needs it"
    return (
        "a program embeds Python"
        if origin is Origin.INTERPRETER and not is_dropped(graph, dependency)
        else ""
    )


def _dependency_findings(
    context: Context, graph: Graph, linker: Linker, need: Dependency
) -> Iterator[Finding]:
    requester, name, target, file = need.requester, need.name, need.target, need.requester.name
    if need.origin is Origin.MISSING:
        cause = f"needs {name}, which is neither in the wheel nor on this machine"
        if passed_over := context.host.passed_over.get(need.file_name):
            cause += f" ({passed_over})"
        fix = f"{linker.advice(name)}, or pass --exclude {name} if users get it some other way"
        yield error("missing-library", cause + graph.lineage.reached_by(requester), file=file, fix=fix)
    elif is_dropped(graph, need):
        cause = f"links {name}, which many Python installations do not have, so repair removes the link"
        yield warning("libpython", cause, file=file, fix="link without -lpython")
    elif need.origin is Origin.INTERPRETER:
        yield warning(
            "libpython", f"embeds Python, so it will run only where the system has {name}", file=file
        )
    elif need.origin is Origin.EXCLUDED and need.other_copies:
        if not context.rules.excluded.may_match_path_of(need.file_name):
            cause = f"needs {name}, which --exclude leaves out because of its folder on this machine"
            fix = f"a wheel does not record that folder, so give `manywheel check` --exclude {need.file_name}"
            yield warning("missing-library", cause, file=file, fix=fix)
    elif need.origin is Origin.SYSTEM and need.other_copies:
        cause = f"will get the system's {need.file_name}, not {need.other_copies[0].name}"
        fix = "if the system's copy will not do, ship yours in the wheel and link with an RPATH to it"
        yield warning("system-copy-used", cause, file=file, fix=fix)
    elif need.origin is Origin.WHEEL and target:
        in_wheel = context.layout.libraries.get(need.file_name, ())
        for linked in (copy for copy in need.other_copies if copy not in in_wheel):
            cause = (
                f"gets the wheel's {target.name}, but was linked against another build of it, {linked.name}"
            )
            fix = "if it needs the build that it was linked against, take the wheel's copy out of the wheel"
            yield warning("different-library", cause, file=file, fix=fix)
        if others := [copy for copy in need.other_copies if copy in in_wheel]:
            cause = (
                f"needs {need.file_name}; the wheel has {len(others) + 1} copies, and it gets {target.name}"
            )
            yield warning("ambiguous-library", cause, file=file, fix="link it with an RPATH to the right one")
    if need.origin is Origin.EXCLUDED and requester not in graph.host_libraries:
        folders = [folder for folder in requester.build_paths if not context.host.is_system_folder(folder)]
        if library := context.host.find_in(need.file_name, folders):
            cause = f"no longer looks for the excluded {need.file_name} in {library.folder}"
            fix = "users must have it in a system folder or in LD_LIBRARY_PATH"
            yield note("build-path", cause, file=file, fix=fix)
    if target and (lacking := missing_versions(requester, name, target)):
        cause = f"needs symbol version {', '.join(lacking)} of {name}, which {target.name} lacks"
        fix = f"start LD_LIBRARY_PATH with the folder of the {need.file_name} that the build used"
        yield error("library-too-old", cause, file=file, fix=fix)


def _dlopen_findings(
    context: Context, graph: Graph, included: Sequence[IncludedLibrary], opened: Sequence[Binary]
) -> Iterator[Finding]:
    """Report libraries that dlopen may not find after the repair. No DT_NEEDED entry lists these."""
    callers = [binary for binary in graph.by_requester if binary.elf.opens_libraries]
    shipped = {*context.layout.libraries, *(library.opened_as for library in included)}
    for caller in (caller for caller in callers if caller not in graph.host_libraries):
        yield from _opened_from_build_folders(context, caller, shipped)
    placed = {library.binary for library in included if library.destination}
    for library in opened if not callers else ():
        if (
            library in graph.host_libraries
            and library not in placed
            and graph.lineage.root(library) is library
        ):
            name = graph.host_libraries[library][0]
            cause = f"no binary calls dlopen, so nothing will find the included {name} by its name"
            yield note("include-by-path", cause, fix="give ctypes its path in the wheel")


def _opened_from_build_folders(context: Context, caller: Binary, shipped: set[str]) -> Iterator[Finding]:
    host, file = context.host, context.files[caller.name]
    folders = [f for f in caller.build_paths if os.path.isdir(f) and not host.is_system_folder(f)]
    if not folders or file.size > _LARGEST_SEARCHED:
        return
    mentioned = set(map(os.fsdecode, _LIBRARY_NAME.findall(context.read(file))))
    for name in sorted(mentioned - shipped - {*caller.elf.needed, caller.elf.soname}):
        is_users = is_libpython(name) or context.rules.catalog.is_driver(name)
        if not is_users and (library := host.find_in(name, folders)):
            cause = f"seems to dlopen {name} from {library.folder}, which repair removes from its RPATH"
            yield warning("dlopen-path-dropped", cause, file=caller.name, fix=f"pass --include {name}")


def _unmatched_excludes(context: Context, graph: Graph, left_out: Sequence[str]) -> list[Finding]:
    if not context.rules.excluded.patterns:
        return []
    names = {
        *left_out,
        *(posixpath.basename(name) for name, f in context.files.items() if is_damaged(name, f)),
    }
    for dependency in graph.dependencies:
        names.update((dependency.name, dependency.file_name, f"/{dependency.file_name}"))
        names.update(path for copy in dependency.other_copies for path in host_paths(copy))
    return context.rules.excluded.unmatched(names, "needed library")
