"""Check for what works on the machine that built the wheel, only because of what that machine has."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from manywheel.catalog import system
from manywheel.catalog.variants import TORCH
from manywheel.check.checked_wheel import CheckedWheel
from manywheel.deps.floors import version_floors
from manywheel.deps.layout import Binary
from manywheel.deps.names import looks_bundled, unhashed
from manywheel.deps.origins import Origin
from manywheel.findings import Finding, note, warning
from manywheel.text import decode, first_few
from manywheel.wheel.scan import requirements

_CRYPTO_LIBRARIES = ("libcrypto.", "libssl.", "libgcrypt.", "libgnutls.", "libnettle.", "libhogweed.")
_NAME_OF_CHECKSUM = re.compile(rb"\.hmac\0")


def host_libraries_are_left_out(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a bundled library that has to match the user's machine, and note those that users must have."""
    catalog = wheel.rules.catalog
    for binary in filter(lambda binary: looks_bundled(binary.name), wheel.layout.binaries):
        name = unhashed(binary.name)
        if why := system.why_left_to_the_host(name):
            fix = "repair the original wheel with `manywheel repair`, which leaves it to the user's machine"
            cause = f"does not work when it is bundled, because {why}"
            yield warning("bundled-host-library", cause, file=binary.name, fix=fix)
        elif (why := system.why_bundling_is_doubtful(name)) and not catalog.matches(name):
            fix = (
                f"if users have it, repair the original wheel with --exclude '{name.partition('.so')[0]}.so*'"
            )
            cause = f"may not work on other systems when it is bundled, because {why}"
            yield warning("bundled-host-library", cause, file=binary.name, fix=fix)
    left = (d.file_name for d in wheel.graph.having(Origin.EXCLUDED))
    if names := sorted(
        {n for n in left if system.why_left_to_the_host(n) and not wheel.rules.excluded.matches(n)}
    ):
        cause = f"users must have {first_few(names)} on their systems, since a bundled copy would not work"
        yield note("host-library", cause, fix="say so in the project's installation instructions")


def no_sanitizer_is_linked(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a library that needs the runtime of AddressSanitizer or ThreadSanitizer."""
    for binary in wheel.loaded_into_python:
        if any(
            name.startswith(("libasan.", "libasan-", "libtsan.", "libtsan-")) for name in binary.elf.needed
        ):
            cause = "was built with a sanitizer, so the import fails unless LD_PRELOAD names its runtime"
            fix = "build it without -fsanitize; bundling the runtime does not help"
            yield warning("sanitizer", cause, file=binary.name, fix=fix)


def bundled_libraries_need_no_builder(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a bundled library that looks for files, or for its checksum, where only the builder has them."""
    for library in filter(lambda binary: looks_bundled(binary.name), wheel.layout.binaries):
        name = unhashed(library.name)
        if known := system.compiled_in_path(name):
            yield from _compiled_in_path(wheel, library, known)
        has_checksum = f"{posixpath.dirname(library.name)}/.{library.file_name}.hmac" in wheel.files
        if name.startswith(_CRYPTO_LIBRARIES) and _NAME_OF_CHECKSUM.search(wheel.constants_of(library)):
            cause = "checks its own bytes on a machine in FIPS mode, and aborts the process there, since "
            cause += (
                "the repair changed them" if has_checksum else "it is edited and its .hmac file is missing"
            )
            yield warning("self-checking-library", cause, file=library.name, fix=system.SELF_CHECK_FIX)


def opened_libraries_are_found(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a GPU library that a binary opens by name when it is used, and that only a toolkit supplies."""
    shipped = {*wheel.graph.library_names, *wheel.layout.libraries, *map(unhashed, wheel.layout.libraries)}
    for binary, opened in wheel.opened_libraries.items():
        problems = {name: _why_not_opened(wheel, binary, name) for name in sorted(opened - shipped)}
        # Code that tries several versions of a library is content with any of them.
        found = {name.partition(".so")[0] for name in (*shipped, *(n for n in problems if not problems[n]))}
        if lacking := [name for name in problems if name.partition(".so")[0] not in found]:
            cause = f"opens {first_few(lacking)} when it is used, but {problems[lacking[0]]}, "
            cause += "so that fails for users who have no toolkit"
            fix = (
                f"link it to {lacking[0]} too, so that `manywheel repair` adds the requirement and the path; "
                f"or bundle it with --include {lacking[0]}; "
                f"or pass --exclude {lacking[0]} if that use is optional"
            )
            yield warning("opened-library", cause, file=binary.name, fix=fix)


def required_providers_are_new_enough(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a requirement that admits a version of a provider which lacks a symbol that the wheel uses."""
    for name, floor in version_floors(wheel.graph).items():
        if not floor.is_ensured_by(wheel.providers.declared, wheel.label):
            cause = (
                f"uses {floor.symbol}, which {name} has since {floor}, "
                "but the requirements admit older versions; "
                'users who already have one get "undefined symbol"'
            )
            fix = f"require {name}>={floor}, as `manywheel repair` does"
            yield warning("provider-too-old", cause, file=floor.user.name, fix=fix)


def _compiled_in_path(
    wheel: CheckedWheel, library: Binary, known: system.CompiledInPath
) -> Iterator[Finding]:
    if not (found := re.search(rb"\0(" + known.pattern.encode() + rb")[:\0]", wheel.constants_of(library))):
        return
    users = [d.requester for d in wheel.graph.having(Origin.WHEEL) if d.target is library]
    signs = known.signs_of_the_fix
    required = {requirement.name for requirement in requirements(wheel.identity.metadata)}
    if required & {*signs} or wheel.sources.mentions_any(signs):
        return
    if any(sign.encode() in text for text in map(wheel.constants_of, users) for sign in signs):
        return
    cause = (
        f"looks for {known.holds} in {decode(found[1])}, a path of the builder; without it, {known.otherwise}"
    )
    # A library that only other bundled libraries link may be there for a feature that nobody uses.
    report = warning if any(not looks_bundled(user.name) for user in users) else note
    yield report("compiled-in-path", cause, file=library.name, fix=known.fix)


def _why_not_opened(wheel: CheckedWheel, binary: Binary, name: str) -> str:
    """Say why dlopen will not find a GPU library. The text is empty if it may, and for other libraries."""
    matches = [(r, e) for r, e in wheel.rules.catalog.matches(name) if e.distribution and not e.generic]
    if not matches or wheel.rules.excluded.matches(name):
        return ""
    providers = wheel.providers
    if not (library := next(iter(providers.candidates(name)), None)):
        is_optional = any(providers.is_in_an_extra(entry.distribution, runtime) for runtime, entry in matches)
        return "" if is_optional else f"the wheel does not require {matches[0][1].distribution}"
    is_loaded = providers.requires(TORCH) and providers.is_loaded_by_torch(library)
    is_loaded = is_loaded or wheel.sources.preloads(name)
    is_loaded = is_loaded or wheel.sources.mentions_any([name.partition(".so")[0], "pathfinder"])
    if is_loaded or providers.find_reachable(name, [binary]):
        return ""
    return f"no search path leads to {library.folder}"
