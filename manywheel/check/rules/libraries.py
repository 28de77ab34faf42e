"""Check that the loader finds every library on a user's machine, and explain each one that it does not."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from manywheel.catalog.runtimes import Runtime, version_key
from manywheel.catalog.variants import TORCH, runtime_version
from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.heuristics import earlier_loader, likely_providers
from manywheel.codes import RUN_REPAIR
from manywheel.deps.layout import Binary, is_test
from manywheel.deps.load_simulation import Failure
from manywheel.findings import Finding, error, note, warning
from manywheel.text import first_few


class _Diagnosis(NamedTuple):
    code: str
    cause: str  # continues "needs NAME, "
    fix: str = RUN_REPAIR
    is_certain: bool = True  # the load is sure to fail


def libraries_are_found(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report each DT_NEEDED entry that the loader will not find, or finds only in some load orders."""
    diagnosed = [(failure, _diagnose(wheel, failure)) for failure in wheel.loads.failures.values()]
    failing = {failure.load.root for failure, diagnosis in diagnosed if diagnosis.is_certain}
    vital = _vital_libraries(wheel, failing)
    for (load, link, lineage), (code, why, fix, is_certain) in diagnosed:
        report = error if is_certain and (load.root.is_entry_point or load.root in vital) else warning
        cause = f"needs {link.name}, {why}{lineage.reached_by(link.requester)}"
        yield report(code, cause, file=link.requester.name, fix=fix)
    for link in wheel.loads.found_by_luck.values():
        cause = f"finds {link.name} only because another file has loaded it first"
        yield warning("load-order", cause, file=link.requester.name, fix=RUN_REPAIR)


def providers_are_known(wheel: CheckedWheel) -> Iterator[Finding]:
    """Note what was assumed about other distributions, and warn if torch is linked but not required."""
    loads = wheel.loads
    for assumption, files in loads.assumed.items():
        yield note("assumed", f"assuming that {assumption.value}, for {first_few(files, 1)}")
    used = [library for binary, library in loads.provided.items() if binary in loads.links]
    if unread := sorted({library.distribution for library in used if not library.installed}):
        cause = (
            f"no build of {', '.join(unread)} that suits this wheel is installed here, so its libraries were"
            " looked up in the catalog, and the symbols of the binaries that load them were not checked"
        )
        yield note("provider-not-read", cause, fix=_how_to_read(wheel, unread))
    if any(library.distribution == TORCH for library in used) and not wheel.providers.requires(TORCH):
        yield warning(
            "missing-requirement", "links torch, but does not list it in Requires-Dist", fix=RUN_REPAIR
        )


def _vital_libraries(wheel: CheckedWheel, failing: set[Binary]) -> set[Binary]:
    """Return the libraries that a wheel with no extension module opens by path, if none of them loads.

    If one does load, the others may be optional, as when a wheel has a library for each accelerator.
    """
    if not failing or wheel.loads.essential:
        return set()
    libraries = (b for b in wheel.layout.binaries if not (b.elf.is_program or is_test(b.name)))
    opened = set(filter(wheel.sources.loader_of, libraries))
    return opened if opened <= failing else set()


def _diagnose(wheel: CheckedWheel, failure: Failure) -> _Diagnosis:
    if failure.link.obstacle:
        cause = "but its search path leads to a file of that name that is not a library"
        return _Diagnosis("unreachable-library", cause, "leave that file out of the wheel")
    name = posixpath.basename(failure.link.name)
    if failure.link.name in failure.link.requester.elf.auxiliary:
        cause = "the target of its auxiliary filter; without that, it falls back on its own functions"
        fix = f"repair it on a machine that has {name}, or pass --exclude {name} if the fallback is enough"
        return _Diagnosis("missing-library", cause, fix, is_certain=False)
    return _out_of_reach(wheel, failure, name) or _absent(wheel, failure, name)


def _out_of_reach(wheel: CheckedWheel, failure: Failure, name: str) -> _Diagnosis | None:
    """Explain a library that the wheel or a requirement has, but that no search path leads to."""
    own = wheel.layout.libraries.get(name)
    is_asked = not own or wheel.rules.catalog.matches(name)
    provided = next(iter(wheel.providers.candidates(name)), None) if is_asked else None
    library = own[0] if own else provided.binary if provided else None
    if library is None:
        return None
    is_unlisted = provided and not (
        provided.runtime and provided.distribution in provided.runtime.distributions
    )
    if provided and is_unlisted and not failure.load.root.elf.is_program:
        first = f"`import` of {provided.distribution}"
    else:
        first = earlier_loader(wheel, failure.load, library, needed_as=name)
    if first:
        return _Diagnosis("load-order", f"which it finds only if {first} has loaded it", is_certain=False)
    if library.file_name != name and not provided:
        return _Diagnosis("unreachable-library", f"but it is shipped under another name, as {library.name}")
    return _Diagnosis("unreachable-library", f"but no search path leads to {library.name}")


def _absent(wheel: CheckedWheel, failure: Failure, name: str) -> _Diagnosis:
    """Explain a library that neither the wheel nor any requirement is known to have."""
    for runtime, entry in wheel.rules.catalog.matches(name):
        if entry.distribution and not entry.generic and not _predates_wheels(wheel.label, runtime):
            is_optional = wheel.providers.is_in_an_extra(entry.distribution, runtime)
            lack = "only an extra requires" if is_optional else "the wheel does not require"
            cause = f"which is in {entry.distribution}, but {lack} that distribution"
            return _Diagnosis("missing-requirement", cause, is_certain=not is_optional)
    if likely := likely_providers(wheel, failure):
        cause = f"which may come from {' or '.join(likely)}"
        return _Diagnosis("unverified-library", cause, _how_to_read(wheel, likely), is_certain=False)
    fix = f"{RUN_REPAIR}, or pass --exclude {name} if users supply it"
    if not (unread := wheel.providers.unread):
        cause = "which is not in the wheel or its requirements, and not on the tag's allow-list"
        return _Diagnosis("missing-library", cause, fix)
    cause = (
        "which is not in the wheel or on the tag's allow-list, and nothing suggests that a requirement has it"
    )
    fix += f"; if {first_few(unread)} may have it, {_how_to_read(wheel, unread)}"
    return _Diagnosis("missing-library", cause, fix)


def _predates_wheels(label: str, runtime: Runtime) -> bool:
    """Tell whether the label names a version older than the runtime's first wheels, such as ROCm 7.2.

    No requirement could supply the libraries of such a version.
    """
    labelled = runtime_version(runtime, label)
    return labelled is not None and all(version_key(labelled) < version_key(v) for v in runtime.versions)


def _how_to_read(wheel: CheckedWheel, distributions: Sequence[str]) -> str:
    reasons = filter(None, map(wheel.providers.why_unread, distributions))
    return "; ".join(["pass --python with a Python that has the wheel's requirements installed", *reasons])
