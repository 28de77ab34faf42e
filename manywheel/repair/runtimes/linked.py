"""What follows once the needs are resolved to other wheels: the requirements, and the preload."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from manywheel.catalog.variants import TORCH
from manywheel.deps.layout import Binary, Environment
from manywheel.deps.roles import is_module
from manywheel.findings import warning
from manywheel.repair.context import Context
from manywheel.repair.graph import Graph
from manywheel.repair.metadata import declared_requirements
from manywheel.repair.runtimes.link import Provided
from manywheel.repair.runtimes.preload import Preload, add_preload
from manywheel.repair.runtimes.requirements import Declared, Requirements
from manywheel.repair.runtimes.supply import Supply
from manywheel.versions import applies


@dataclass(frozen=True)
class Linked:
    requirements: tuple[str, ...] = ()
    preloads: tuple[str, ...] = ()


def finish_linking(context: Context, supply: Supply, graph: Graph, gpus: Sequence[str]) -> Linked:
    """Adds the preload to the context's files."""
    files, findings, environment = context.files, context.findings, context.environment
    provided = supply.linker.provided

    def with_all_below(binaries: Iterable[Binary]) -> list[Provided]:
        roots = sorted((b for b in binaries if b in provided), key=lambda binary: binary.path)
        return list(dict.fromkeys(other for root in roots for other in supply.linker.closure(provided[root])))

    own = (binary for binary in graph.needs if binary not in graph.bundles)
    reaches = {b: graph.closure([b]) for b in own if not b.elf.is_program and not _is_alias(b)}
    runtimes = [use.runtime.title for use in supply.uses if use.runtime.name != TORCH]
    if len(runtimes) > 1:
        # It picks one of its plugins itself, and loading every runtime would harm it.
        reaches = {binary: reached for binary, reached in reaches.items() if is_module(binary)}
        fix = "build a wheel for each, or --exclude the libraries that users are meant to supply"
        findings.append(
            warning("mixed-runtimes", f"uses {' and '.join(runtimes)}, and needs them all", fix=fix)
        )
    behind_aliases = [need.target for need in supply.aliases().values() if need.target]
    preloaded = with_all_below({*behind_aliases}.union(*reaches.values()))

    requirements = Requirements(_declared(context), context.label, gpus)
    from_torch = {binary for binary, library in provided.items() if library.distribution == TORCH}
    torch_users = [b.elf for b, needs in graph.needs.items() if any(n.target in from_torch for n in needs)]
    wanted = requirements.of(with_all_below({*behind_aliases, *graph.closure(graph.needs)}), torch_users)
    findings += [*supply.linker.findings, *supply.linker.unused_providers(), *requirements.findings]

    entries = (entry for r in supply.catalog.runtimes.values() for entry in (*r.libraries, *r.os_libraries))
    bare_names = {entry.opened_as for entry in entries if entry.bare_name}
    aliases = sorted(
        environment.path_of(n) for n, f in files.items() if f.elf and posixpath.basename(n) in bare_names
    )
    # An earlier repair may have known more about the providers, so its preload stays unless it must change.
    is_settled = supply.was_linked and not (
        wanted.added or graph.bundles or any(f.edit for f in files.values())
    )
    if is_settled or not (preloaded or aliases):
        return Linked(wanted.added)
    modules: dict[str, list[str]] = {}
    for binary, reached in reaches.items():
        if names := {other.file_name for other in reached if other in provided}:
            key = _module_name(binary, environment)
            modules[key] = sorted(names.union(modules.get(key, ())))
    preload = Preload(preloaded, modules, aliases, wanted.by_distribution, supply.torch_variant)
    users = [binary for binary, reached in reaches.items() if reached & {*provided, *graph.bundles}]
    written, warnings = add_preload(files, preload, users, environment, context.read)
    findings += warnings
    return Linked(wanted.added, tuple(written))


def _declared(context: Context) -> Declared:
    declared = declared_requirements(context.identity.metadata, context.options)
    target = (context.platform.architecture, context.identity.name.cpython)
    return Declared(
        [r for r in declared if applies(r, *target)], [r for r in declared if "extra" in str(r.marker)]
    )


def _module_name(binary: Binary, environment: Environment) -> str:
    if not (is_module(binary) and environment.in_site(binary.path)):
        return ""
    return posixpath.relpath(binary.path, environment.site).partition(".")[0].replace("/", ".")


def _is_alias(binary: Binary) -> bool:
    return not binary.elf.imports and len(binary.elf.needed) == 1 and len(binary.elf.loads) == 1
