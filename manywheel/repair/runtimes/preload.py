"""Add a preload to the packages that link other wheels' libraries.

The preload is a generated module that loads those libraries when the package is imported. It finds them
where an RPATH cannot, as when there are several site-packages folders.
"""

from __future__ import annotations

import functools
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.catalog import runtimes
from manywheel.catalog.runtimes import version_key
from manywheel.catalog.variants import TORCH
from manywheel.deps.layout import PRELOAD_MODULE, Binary, Environment
from manywheel.deps.providers import ProvidedLibrary
from manywheel.deps.resolve import Graph
from manywheel.elf.model import ElfFile
from manywheel.findings import Finding, warning
from manywheel.options.repair import OtherWheel
from manywheel.repair.plan import Context, Files, PlannedFile
from manywheel.repair.runtimes.link import OPENMP, Linker
from manywheel.repair.runtimes.preload_module import preload_source, with_first_statement
from manywheel.repair.runtimes.requirements import LinkRequirements
from manywheel.repair.runtimes.select import TorchVariant

_SHARED_NAMESPACE = re.compile(rb"\b(extend_path|declare_namespace)\(")


class PreloadPlan(NamedTuple):
    """The Python files that are added, changed or removed to give packages their preload."""

    modules: tuple[str, ...] = ()  # the preload modules that are written
    files: Files = MappingProxyType({})  # those, and each __init__.py that now imports one
    removed: Collection[str] = ()  # the stale bytecode of those __init__.py files
    findings: Sequence[Finding] = ()


class _Preload(NamedTuple):
    libraries: Sequence[ProvidedLibrary]  # dependencies first
    modules: Mapping[str, Collection[str]]  # by extension module, the libraries that it links
    aliases: Sequence[str]  # installed paths
    requirements: Mapping[str, str]
    torch_variant: TorchVariant | None
    other_wheels: Sequence[OtherWheel]

    def source(self, package_folder: str) -> bytes:
        # torch goes first, so that it loads the runtime that it was built for.
        ordered = sorted(self.libraries, key=lambda library: library.distribution != TORCH)
        tables: dict[str, Sequence[object]] = {
            "LIBRARIES": [
                (p.binary.file_name, p.folder, p.distribution, _when(p), self._install_command(p))
                for p in ordered
            ],
            "MODULES": [(module, tuple(sorted(names))) for module, names in sorted(self.modules.items())],
            "ALIASES": [posixpath.relpath(alias, package_folder) for alias in self.aliases],
            "OTHER_WHEELS": list(map(tuple, self.other_wheels)),
        }
        return preload_source(self._torch(), tables)

    def _install_command(self, library: ProvidedLibrary) -> str:
        requirement = shlex.quote(self.requirements[library.distribution])
        if library.distribution != TORCH:
            index = _public_index(library.distribution)
            return f"pip install {requirement}" + (f" --extra-index-url {index}" if index else "")
        variant = self.torch_variant and self.torch_variant.labelled
        where = f" --index-url {variant.torch_index(_stock_catalog())}" if variant else ""
        return f"pip install {requirement}{where}"

    def _torch(self) -> tuple[object, ...] | None:
        if TORCH not in self.requirements:
            return None
        variant = self.torch_variant
        runtime = (variant.field, variant.major, variant.title) if variant and variant.major else ()
        return self.requirements[TORCH], *_series_allowed(Requirement(self.requirements[TORCH])), runtime


def plan_preload(
    context: Context, graph: Graph, linker: Linker, requirements: LinkRequirements, files: Files
) -> PreloadPlan:
    """Decide what the preload loads, and which packages get it. `files` is the wheel after its edits."""
    selection, environment, linked = linker.selection, context.environment, linker.linked(graph)
    if not (selection.uses or selection.earlier or linked):
        return PreloadPlan()
    importable = {
        binary
        for binary in context.layout.binaries
        if not binary.elf.is_program and not _is_alias(binary.elf)
    }
    findings = []
    if len(titles := [use.runtime.title for use in selection.uses if use.runtime.name != TORCH]) > 1:
        # Such a package picks one of its plugins itself, and loading every runtime would harm it.
        importable = {binary for binary in importable if binary.is_module}
        fix = "build a wheel for each runtime, or --exclude the libraries that users are meant to supply"
        findings.append(
            warning("mixed-runtimes", f"uses {' and '.join(titles)}, and needs them all", fix=fix)
        )
    modules: dict[str, set[str]] = {}
    needed = list(linker.bare_name_aliases.values())
    for library in linked.values():
        users = graph.dependents([library.binary]) & importable
        needed += [library] if users else []
        for user in users:
            modules.setdefault(_module_name(user, environment), set()).add(library.binary.file_name)

    aliases = sorted(environment.path_of(name) for name in _bare_name_aliases(context, files))
    # An earlier repair may have known more about the providers, so its preload stays unless it must change.
    changes_something = requirements.added or graph.host_libraries or any(f.edit for f in files.values())
    if (selection.earlier and not changes_something) or not (needed or aliases):
        return PreloadPlan(findings=findings)
    preload = _Preload(
        linker.with_dependencies(needed),
        modules,
        aliases,
        requirements.by_distribution,
        selection.torch_variant,
        _other_wheels(context) if TORCH in requirements.by_distribution else (),
    )
    users = graph.dependents([*linked, *graph.host_libraries]) & importable
    plan = _add_to_packages(context, files, preload, sorted(users, key=lambda user: user.path))
    return plan._replace(findings=[*findings, *plan.findings])


def _bare_name_aliases(context: Context, files: Files) -> Iterator[str]:
    """Yield the aliases that must be loaded before anything can open them by a name such as libnuma.so."""
    catalog = context.rules.catalog.runtimes.values()
    always = {e.opened_as for r in catalog for e in (*r.libraries, *r.os_libraries) if e.bare_name}
    bundled = {e.opened_as for r in catalog if r.bare_names for e in r.libraries if e.role == "preload"}
    for name, file in files.items():
        file_name = posixpath.basename(name)
        if file.elf and (file_name in always or (file_name in bundled and _is_alias(file.elf))):
            yield name


def _other_wheels(context: Context) -> list[OtherWheel]:
    """List the wheels to suggest beside the wrong torch. Without a config, only another release is left."""
    wheel = context.identity.name
    known = context.options.other_wheels(wheel, context.rules.platform.architecture)
    command = f"pip install --upgrade {canonicalize_name(wheel.distribution)} '{TORCH}==SERIES.*'"
    return known or [OtherWheel("", "", "other", command)]


def _add_to_packages(
    context: Context, files: Files, preload: _Preload, users: Iterable[Binary]
) -> PreloadPlan:
    """Put the preload into the outermost package around each of `users`."""
    environment = context.environment
    inits = {posixpath.dirname(environment.path_of(n)): n for n in files if n.endswith("/__init__.py")}
    outermost: dict[str, bytes] = {}
    for folder in sorted(filter(environment.in_site, inits)):
        if not _package_around(folder, outermost):
            source = context.read(files[inits[folder]])
            # Other wheels overwrite the __init__.py of a namespace that they share.
            if not _SHARED_NAMESPACE.search(source):
                outermost[folder] = source
    homes = {user: _package_around(user.folder, outermost) for user in users}
    # A binary that is in no package is presumably imported or opened by one of them.
    packages = set(outermost) if None in homes.values() else set(filter(None, homes.values()))
    changed: dict[str, PlannedFile] = {}
    modules, stale, problems = [], set[str](), {}
    for package in sorted(packages):
        member, folder = inits[package], posixpath.dirname(inits[package])
        try:
            source = with_first_statement(outermost[package], f"from . import {PRELOAD_MODULE}")
        except SyntaxError as problem:
            problems[member] = f"cannot be given the preload, because it is not valid Python ({problem})"
            continue
        if source != outermost[package]:
            changed[member] = replace(files[member], source=source)
            stale.update(name for name in files if name.startswith(f"{folder}/__pycache__/__init__."))
        modules.append(f"{folder}/{PRELOAD_MODULE}.py")
        changed[modules[-1]] = PlannedFile(preload.source(package))
    for user, home in homes.items():
        if home is None and (user.elf.python_modules or not packages):
            problems[user.name] = "is in no package with an __init__.py, so it can rely only on its RPATH"
    fix = (
        "no change is needed if users install everything into one site-packages;"
        " otherwise put the binary in a package with a valid __init__.py"
    )
    findings = [warning("no-preload", cause, file=name, fix=fix) for name, cause in problems.items()]
    return PreloadPlan(tuple(modules), changed, stale, findings)


@functools.cache
def _stock_catalog() -> runtimes.Catalog:
    """Load the catalog without the config's changes. An index named there may be private, or hold a token."""
    return runtimes.load()


def _public_index(distribution: str) -> str:
    listed = (runtime.distributions.get(distribution) for runtime in _stock_catalog().runtimes.values())
    return next((entry.index for entry in listed if entry), "")


def _package_around(folder: str, packages: Iterable[str]) -> str | None:
    return next((package for package in packages if f"{folder}/".startswith(f"{package}/")), None)


def _module_name(binary: Binary, environment: Environment) -> str:
    """Return a module's dotted name, or an empty string for a binary that is opened by its path."""
    if not (binary.is_module and environment.in_site(binary.path)):
        return ""
    return posixpath.relpath(binary.path, environment.site).partition(".")[0].replace("/", ".")


def _is_alias(elf: ElfFile) -> bool:
    return not elf.imports and len(elf.needed) == 1 and len(elf.loads) == 1


def _when(library: ProvidedLibrary) -> str:
    # torch's OpenMP alone needs no `import torch`, and works with any version.
    if library.distribution == TORCH and (library.runtime or library.binary.file_name != OPENMP):
        return "torch for a GPU" if library.entry and library.entry.accelerator else "torch"
    return "first" if library.entry is None or library.entry.role == "preload" else "on demand"


def _series_allowed(requirement: Requirement) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the oldest and the newest MAJOR.MINOR that a requirement allows. An open end is empty."""
    exact = (s for s in requirement.specifier if re.match(r"\d+\.\d", s.version))
    bounds = {specifier.operator: version_key(specifier.version) for specifier in exact}
    oldest = bounds.get("==") or bounds.get(">=") or ()
    is_one_series = "==" in bounds or (oldest and bounds.get("<") == (oldest[0], oldest[1] + 1))
    return oldest, oldest if is_one_series else ()
