"""Faults of single files, and of the archive."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from manywheel.check.subject import Subject
from manywheel.codes import RUN_REPAIR
from manywheel.deps.layout import Binary, install_conflicts, is_portable, split_scheme
from manywheel.deps.names import unhashed
from manywheel.deps.policy import is_libpython
from manywheel.deps.roles import is_entry_point, is_module
from manywheel.findings import Finding, Severity, error, warning
from manywheel.text import parse_size, size_text
from manywheel.wheel.scan import damage_of
from manywheel.wheel.zip.audit import oddities

_BEFORE_LICENCE_FILES = ("", "1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3")
_STANDARD_LOADER = re.compile(r"(/usr)?/lib(32|64)?/ld[\w.-]+")


def archive_findings(subject: Subject) -> Iterator[Finding]:
    files = subject.inventory.files
    yield from (
        error("record", cause, file=name, fix=RUN_REPAIR) for name, cause in subject.inventory.record_faults
    )
    yield from (
        error("zip-structure", cause, file=name, fix=RUN_REPAIR) for name, cause in oddities(subject.reader)
    )
    yield from install_conflicts(files, subject.environment)
    yield from _licence_files(subject)
    for name, file in files.items():
        if file.member.is_symlink:
            report = error if ".so" in name.rpartition("/")[2] else warning
            yield report("symlink", "is a link, which pip installs as a text file", file=name, fix=RUN_REPAIR)
        elif damage := damage_of(name, file):
            yield Finding(
                "damaged-elf", "error" if damage.matters else "warning", damage.cause, name, "build it again"
            )
    budget = parse_size(subject.options.max_size or "")
    if budget is not None and subject.reader.size > budget:
        cause = f"is {size_text(subject.reader.size)}, which is over the budget of {size_text(budget)}"
        yield error("over-budget", cause, fix="`manywheel check` shows where the bytes go")


def _licence_files(subject: Subject) -> Iterator[Finding]:
    """License-File names a place from metadata 2.4 on. Before that, each backend used it in its own way."""
    identity = subject.inventory.identity
    if identity.metadata.first("Metadata-Version") in _BEFORE_LICENCE_FILES:
        return
    for declared in identity.metadata.values("License-File"):
        name = f"{identity.dist_info}/licenses/{declared}"
        if name not in subject.inventory.files:
            cause = "is a License-File in METADATA, but is not in the wheel, so PyPI refuses it"
            yield warning("metadata-mismatch", cause, file=name, fix="correct license-files, and build again")


def binary_findings(subject: Subject, essential: Collection[Binary]) -> Iterator[Finding]:
    """A fault is an error in `essential` binaries: those that users import or run, and what they link."""
    for binary in subject.binaries:
        severity: Severity = "error" if binary in essential else "warning"
        yield from _search_path(binary, severity)
        yield from _loadability(binary, severity)
        yield from _misplaced(subject, binary, severity)
    yield from _duplicates(subject)
    is_pure = subject.inventory.identity.wheel.first("Root-Is-Purelib").lower() == "true"
    in_purelib = (
        b for b in subject.binaries if split_scheme(b.name)[0] in ("purelib", *([""] if is_pure else []))
    )
    if first := next(in_purelib, None):
        cause = "installs into purelib, which some systems keep apart from compiled code"
        yield warning("binary-in-purelib", cause, file=first.name, fix=RUN_REPAIR)


def _search_path(binary: Binary, severity: Severity) -> Iterator[Finding]:
    elf = binary.elf
    entries = list(dict.fromkeys(elf.search_path))
    # To glibc an empty entry means the current folder, unless it is the whole path. musl skips it.
    if elf.search_path == ("",) or elf.libc == "musl":
        entries = [entry for entry in entries if entry]
    if places := [
        entry or "the current folder" for entry in entries if not is_portable(entry, binary.folder)
    ]:
        cause = f"looks for libraries in {', '.join(places)}, where a user's machine may have anything"
        yield warning("build-path", cause, file=binary.name, fix=RUN_REPAIR)
    if elf.is_program and elf.interpreter and not _STANDARD_LOADER.fullmatch(elf.interpreter):
        cause = f"runs only where there is a loader at {elf.interpreter}"
        yield Finding("build-path", severity, cause, binary.name, "link it with the system's standard loader")


def _loadability(binary: Binary, severity: Severity) -> Iterator[Finding]:
    elf = binary.elf
    if elf.has_executable_stack and not elf.is_program and elf.libc != "musl":
        cause = "asks for an executable stack, so glibc 2.41 and later refuse to load it"
        fix = "link it with -z noexecstack, or use `manywheel repair --clear-execstack`"
        yield Finding("executable-stack", severity, cause, binary.name, fix)
    if misaligned := elf.misaligned_loads:
        # Only a mismatch within a page stops every loader.
        is_fatal = any((load.address - load.offset) % 0x1000 for load in misaligned)
        loaders = "every loader" if is_fatal else "glibc before 2.35"
        cause = f"has a segment whose offset and address disagree, which {loaders} refuses"
        fix = "repair the original with patchelf 0.19 or newer, and never strip after patchelf"
        yield Finding("misaligned-segment", severity, cause, binary.name, fix)
    if name := next(filter(is_libpython, elf.needed), None):
        cause = f"links {name}, which many interpreters lack"
        yield Finding(
            "libpython", severity if is_module(binary) else "warning", cause, binary.name, RUN_REPAIR
        )


def _misplaced(subject: Subject, binary: Binary, severity: Severity) -> Iterator[Finding]:
    name = unhashed(binary.name)
    if subject.options.catalog.is_driver(name):
        cause = "is part of a GPU driver, and works only with the kernel module of the same version"
        yield Finding("bundled-driver", severity, cause, binary.name, "repair the original with manywheel")
    if is_libpython(name):
        cause = "is a second Python, which crashes the first if both are loaded"
        yield Finding("libpython", severity, cause, binary.name, "repair the original with manywheel")
    if (
        binary.elf.is_program
        and ".so" not in name
        and not subject.inventory.files[binary.name].member.mode & 0o111
    ):
        report = error if is_entry_point(binary) else warning
        yield report(
            "not-executable",
            "is a program without its execute bit",
            file=binary.name,
            fix="keep modes when zipping",
        )


def _duplicates(subject: Subject) -> Iterator[Finding]:
    first: dict[object, Binary] = {}
    for binary in subject.binaries:
        elf = binary.elf
        if elf.is_program or elf.python_modules:
            continue
        same_bytes = first.setdefault(subject.inventory.files[binary.name].sha256, binary)
        # A repair tool's copy differs from the original in its soname, but not in its build ID.
        same_build = first.setdefault(elf.build_id or binary, binary)
        if other := next((other for other in (same_bytes, same_build) if other is not binary), None):
            cause = f"is {other.name} again; if both are loaded, each has its own globals"
            if elf.soname and (elf.soname, binary.folder) == (other.elf.soname, other.folder):
                # What was a link before zipping. The loader maps one file for each soname.
                size = size_text(subject.inventory.files[binary.name].member.size)
                cause = f"is a full copy of {other.name}, which takes another {size}"
            yield warning(
                "duplicate-library",
                cause,
                file=binary.name,
                fix="ship one; `manywheel repair` merges copies in one folder",
            )
