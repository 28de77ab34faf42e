"""Why a need was not met, and what the loads rested on."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from manywheel.catalog.runtimes import Runtime, version_key
from manywheel.catalog.variants import TORCH
from manywheel.check.closure import Closure, Unmet
from manywheel.check.heuristics import earlier_loader, likely_suppliers
from manywheel.check.subject import Subject
from manywheel.codes import RUN_REPAIR
from manywheel.findings import Finding, note, warning
from manywheel.text import first_few


class _Diagnosis(NamedTuple):
    code: str
    cause: str
    fix: str = RUN_REPAIR
    is_certain: bool = True  # the load is sure to fail


def closure_findings(subject: Subject, closure: Closure) -> Iterator[Finding]:
    for unmet in closure.unmet.values():
        load, link, lineage = unmet
        code, cause, fix, is_certain = _diagnose(subject, closure, unmet)
        if link.requester is not load.root:
            cause += f"\nreached by {lineage.describe(link.requester)}"
        severity = load.severity if is_certain else "warning"
        yield Finding(code, severity, f"needs {link.name}, {cause}", link.requester.name, fix)
    for link in closure.met_by_order_alone.values():
        cause = f"finds {link.name} only because another file has loaded it first"
        yield warning("load-order", cause, file=link.requester.name, fix=RUN_REPAIR)
    for assumption, files in closure.assumed.items():
        yield note("assumed", f"{assumption}, for {first_few(files, 1)}")
    used = {closure.offers[b] for load in closure.loads for b in load.mapped if b in closure.offers}
    if unread := sorted({offer.distribution for offer in used if not offer.installed}):
        cause = f"the catalog stands in for {', '.join(unread)}"
        cause += ", so no symbols were checked in what is loaded with that"
        yield note("provider-not-read", cause, fix=closure.providers.how_to_read(unread))
    if any(offer.distribution == TORCH for offer in used) and not closure.providers.requires(TORCH):
        yield warning("missing-requirement", "links torch, but does not require it", fix=RUN_REPAIR)


def _diagnose(subject: Subject, closure: Closure, unmet: Unmet) -> _Diagnosis:
    if unmet.link.obstacle:
        return _Diagnosis("unreachable-library", "but meets a file of that name that is not a library")
    name = posixpath.basename(unmet.link.name)
    return _out_of_reach(closure, unmet, name) or _absent(subject, closure, unmet, name)


def _out_of_reach(closure: Closure, unmet: Unmet, name: str) -> _Diagnosis | None:
    offer = next(iter(closure.providers.offers(name)), None)
    library = closure.by_name.get(name) or (offer.binary if offer else None)
    if library is None:
        return None
    if offer and not offer.is_in_catalog and not unmet.load.root.elf.is_program:
        first = f"`import` of {offer.distribution}"
    else:
        first = earlier_loader(closure, unmet.load, library, needed_as=name)
    if first:
        return _Diagnosis("load-order", f"which it finds only if {first} has loaded it", is_certain=False)
    if library.file_name != name and not offer:
        return _Diagnosis("unreachable-library", f"but it is shipped under another name, as {library.name}")
    return _Diagnosis("unreachable-library", f"but no search path leads to {library.name}")


def _predates_wheels(label: str, runtime: Runtime) -> bool:
    """ROCm 7.2 never came as wheels, so no requirement would help a wheel that is labelled for it."""
    labelled = runtime.version_in(label)
    return labelled is not None and all(version_key(labelled) < version_key(v) for v in runtime.versions)


def _absent(subject: Subject, closure: Closure, unmet: Unmet, name: str) -> _Diagnosis:
    providers = closure.providers
    for runtime, entry in subject.options.catalog.matches(name):
        if entry.distribution and not entry.generic and not _predates_wheels(subject.label, runtime):
            is_optional = providers.is_optional(entry.distribution, runtime)
            lack = "only an extra requires" if is_optional else "the wheel does not require"
            cause = f"which is in {entry.distribution}, but {lack} that"
            return _Diagnosis("missing-requirement", cause, is_certain=not is_optional)
    if likely := likely_suppliers(subject, closure, unmet):
        cause = f"which may come from {' or '.join(likely)}"
        return _Diagnosis("unverified-library", cause, providers.how_to_read(likely), is_certain=False)
    fix = f"{RUN_REPAIR}, or pass --exclude {name} if users supply it"
    if not providers.unread:
        return _Diagnosis("missing-library", "which is not in the wheel, its requirements or the policy", fix)
    cause = "which is not in the wheel or the policy, and nothing suggests that a requirement has it"
    fix += f"; if {first_few(providers.unread)} may have it, {providers.how_to_read(providers.unread)}"
    return _Diagnosis("missing-library", cause, fix)
