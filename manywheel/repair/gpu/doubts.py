"""Labels and options that do not fit the runtimes that a wheel uses."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from packaging.version import Version

from manywheel.catalog.runtimes import Catalog, version_key
from manywheel.catalog.torch import TORCH
from manywheel.findings import Finding, error, warning
from manywheel.loader.names import is_gpu_runtime
from manywheel.repair.context import Context
from manywheel.repair.gpu.selection import Circumstances, Use


def doubts_about_options(
    context: Context, needs_runtime: bool, linked_before: Collection[str]
) -> Iterator[Finding]:
    mode, catalog = context.options.runtime, context.options.catalog
    linked = [
        r for r in catalog.runtimes.values() if r.name != TORCH and r.distributions.keys() & linked_before
    ]
    old_label = Version(context.identity.name.version).local or ""
    versions = [(runtime.version_in(old_label), runtime.version_in(context.label)) for runtime in linked]
    if (linked and mode.startswith("bundle")) or any(old and new and old != new for old, new in versions):
        cause = "is already linked to a runtime's wheels, and its requirements would be left untrue"
        yield error("already-linked", cause, fix="repair the wheel as its build left it")
    ships_runtime = (is_gpu_runtime(name, catalog) for name, file in context.files.items() if file.elf)
    if mode == "bundle-all" and not needs_runtime and not any(ships_runtime):
        cause = "links no GPU runtime, so --runtime bundle-all does nothing"
        yield warning("no-runtime", cause, fix="ship what it opens at run time with --include")
    of_torch = context.needed & {
        entry.name for entry in catalog.runtimes[TORCH].libraries if not entry.generic
    }
    if context.project.name != TORCH and any(map(context.excluded.matches, of_torch)):
        cause = "--exclude hides that it links torch, so it gets no pin, and maybe a second libgomp"
        yield warning("torch-excluded", cause, fix="drop those --exclude options: torch is never bundled")


def doubts_about_uses(catalog: Catalog, uses: Sequence[Use], facts: Circumstances) -> Iterator[Finding]:
    links_torch = any(use.runtime.name == TORCH for use in uses)
    for use in uses:
        yield from _doubts(use, links_torch, facts)
    named = [runtime for runtime in catalog.runtimes.values() if runtime.version_in(facts.label)]
    gpus = [use for use in uses if use.runtime.label]
    if named and gpus and not any(use.runtime in named for use in gpus):
        cause = f"is labelled {facts.label}, but needs {gpus[0].needed[0]} of {gpus[0].runtime.title}"
        fix = "build with the right toolkit, or correct the label with --local-version"
        yield error("wrong-variant", cause, fix=fix)


def _doubts(use: Use, links_torch: bool, facts: Circumstances) -> Iterator[Finding]:
    runtime = use.runtime
    oldest = next(iter(runtime.versions), None)
    is_too_old = use.version and oldest and version_key(use.version) < version_key(oldest)
    if use.mode == "link" and runtime.bound == "minor" and is_too_old:
        cause = f"is for version {use.version}, but {runtime.title} starts at {oldest}"
        yield error("wrong-variant", cause, fix="use --runtime bundle")
    if use.is_bundled:
        for variable in facts.toolkits.mistaken_homes(runtime):
            yield warning(
                "no-such-toolkit", f"{variable} is not a folder, so it is not used", fix="correct or unset it"
            )
        if links_torch:
            cause = f"bundles {runtime.title}, although torch will load a copy of its own"
            yield warning("second-runtime", cause, fix="use --runtime link")
    if runtime.name != TORCH and facts.label.partition(".")[0] == "cpu":
        yield warning("wrong-variant", f"is labelled cpu, but needs {runtime.title}", fix="correct the label")
