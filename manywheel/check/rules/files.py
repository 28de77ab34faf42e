"""Check the archive and each file on its own: names, permissions, search paths and loadable segments."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.codes import RUN_REPAIR
from manywheel.deps.layout import Binary, install_conflicts, is_portable, is_test, split_scheme
from manywheel.deps.names import Globs, unhashed
from manywheel.deps.policy import is_libpython
from manywheel.deps.tags import has_unmarked_relr
from manywheel.elf.model import ElfFile
from manywheel.findings import Finding, Severity, error, warning
from manywheel.gpucode.read import KPACK_SECTION
from manywheel.text import first_few, parse_size, size_text
from manywheel.wheel.scan import WheelFile, damage_of
from manywheel.wheel.zip.audit import oddities

_STANDARD_LOADER = re.compile(r"(/usr)?/lib(32|64)?/ld[\w.-]+")
_MODULE_FILE = re.compile(r"(?!\d)\w+(?P<abi>\.(cpython-[\w-]+|pypy[\w-]+|abi3t?))?\.so")
_SMALLEST_PAGE = 0x1000


def archive_installs(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report what makes an installer refuse the archive, or install it wrongly."""
    if wheel.archive is None:  # repair writes none of these faults
        return
    reader, inventory = wheel.archive
    for name, cause in inventory.record_faults:
        yield error("record", cause, file=name, fix=RUN_REPAIR)
    for name, cause in oddities(reader):
        yield error("zip-structure", cause, file=name, fix=RUN_REPAIR)
    yield from install_conflicts(wheel.files, wheel.environment)
    excluded = Globs("--exclude", wheel.options.exclude)
    for name, file in inventory.files.items():
        if file.member.is_symlink:
            report = error if ".so" in posixpath.basename(name) else warning
            cause = "is a symbolic link, which pip installs as a text file"
            yield report("symlink", cause, file=name, fix=RUN_REPAIR)
        elif wheel.is_for_linux and (finding := damaged_elf(name, file, excluded)):
            yield finding


def damaged_elf(name: str, file: WheelFile, excluded: Globs) -> Finding | None:
    """Report a file that starts like an ELF file but cannot be read. For test data it is only a warning."""
    if not (damage := damage_of(name, file)):
        return None
    file_name = posixpath.basename(name)
    if damage.matters and not excluded.matches(file_name):
        fix = f"build it again; if it is only test data, pass --exclude {file_name}"
        return error("damaged-elf", damage.cause, file=name, fix=fix)
    return warning("damaged-elf", damage.cause, file=name, fix="build it again, unless it is only test data")


def size_is_within_budget(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a wheel that is larger than `--max-size`."""
    return over_budget(wheel.archive.reader.size if wheel.archive else 0, wheel.options.max_size)


def over_budget(size: int, max_size: str | None) -> Iterator[Finding]:
    """Report a wheel or an sdist of this size, if that is over `--max-size`."""
    if (budget := parse_size(max_size or "")) is not None and size > budget:
        cause = f"is {size_text(size)}, which is over the budget of {size_text(budget)}"
        yield error(
            "over-budget", cause, fix="`manywheel check` lists the largest files and what a repair could save"
        )


def why_not_strippable(elf: ElfFile) -> str:
    """Return the reason that stripping a binary is not safe, or an empty string if it is safe."""
    if elf.trailer_size:
        return "it has data appended, which strip would delete"
    if KPACK_SECTION in elf.section_spans:
        return "kpack has moved its GPU code out, and strip breaks such a file"
    return (
        "a tool such as patchelf has moved its tables, and strip can break such a file"
        if elf.was_rearranged
        else ""
    )


def bytes_to_strip(binaries: Iterable[ElfFile]) -> int:
    """Return how many unpacked bytes `repair --strip` would remove from these binaries."""
    sections = (section for elf in binaries if not why_not_strippable(elf) for section in elf.sections)
    return sum(s.size for s in sections if s.name in (".symtab", ".strtab") or s.name.startswith(".debug_"))


def modules_have_their_entry_point(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a file that is named like an extension module, but whose PyInit_ function has another name.

    A file with no PyInit_ at all is fine, because setuptools names plain libraries like modules too.
    """
    needed = {dependency.name for dependency in wheel.graph.dependencies}
    for load in wheel.loads.loads:
        binary, name = load.root, load.root.module_name
        form = _MODULE_FILE.fullmatch(binary.file_name)
        if not (form and binary.elf.python_modules) or binary.is_module or binary.file_name in needed:
            continue
        # Python's lookup continues into the libraries that the file links.
        if any(name in mapped.elf.python_modules for mapped in wheel.loads.mapped_by(load)):
            continue
        is_imported = form["abi"] or wheel.sources.imports(name)
        if not is_imported and name.startswith("lib"):
            continue
        is_certain = is_imported and not is_test(binary.name) and not wheel.sources.loader_of(binary)
        defined = first_few(f"PyInit_{module}" for module in binary.elf.python_modules)
        yield (error if is_certain else warning)(
            "wrong-module-name",
            f"cannot be imported as {name}: it defines {defined}, but not PyInit_{name}",
            file=binary.name,
            fix="give the module the same name in its source and in the build",
        )


def binaries_can_load(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report what is wrong with each binary on its own, such as a build path or an executable stack.

    A fault that stops a binary from loading is an error if users import, run or load that binary.
    """
    for binary in wheel.layout.binaries:
        severity: Severity = "error" if binary in wheel.loads.essential else "warning"
        yield from _build_paths(binary, severity)
        yield from _refused_by_the_loader(binary, severity)
        yield from _belongs_to_the_users_machine(wheel, binary, severity)
        is_program = binary.elf.is_program and ".so" not in binary.file_name
        if is_program and not wheel.files[binary.name].mode & 0o111:
            report = error if binary.is_entry_point else warning
            cause, fix = "is a program without its execute bit", "keep the file's mode when zipping the wheel"
            yield report("not-executable", cause, file=binary.name, fix=fix)


def libraries_are_shipped_once(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a library that is in the wheel twice."""
    first: dict[object, Binary] = {}
    for binary in wheel.layout.binaries:
        elf, file = binary.elf, wheel.files[binary.name]
        if elf.is_program or elf.python_modules:
            continue
        same_bytes = first.setdefault(file.sha256 or binary, binary)
        # A repair tool's copy differs from the original in its soname, but not in its build ID.
        same_build = first.setdefault(elf.build_id or binary, binary)
        if other := next((other for other in (same_bytes, same_build) if other is not binary), None):
            cause = f"is the same library as {other.name}; if both are loaded, each has its own globals"
            if elf.soname and (elf.soname, binary.folder) == (other.elf.soname, other.folder):
                # It was a symbolic link before zipping. The loader maps only one file for each soname.
                cause = f"is a full copy of {other.name}, which takes another {size_text(file.size)}"
            fix = "ship only one; `manywheel repair` merges the copies in one folder"
            yield warning("duplicate-library", cause, file=binary.name, fix=fix)


def binaries_are_not_in_purelib(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report the first binary that installs into purelib, the folder for pure Python code."""
    is_pure = wheel.identity.wheel.first("Root-Is-Purelib").lower() == "true"
    schemes = ("purelib", "") if is_pure else ("purelib",)
    if first := next((b for b in wheel.layout.binaries if split_scheme(b.name)[0] in schemes), None):
        cause = "installs into purelib, which some systems keep apart from compiled code"
        yield warning("binary-in-purelib", cause, file=first.name, fix=RUN_REPAIR)


def _build_paths(binary: Binary, severity: Severity) -> Iterator[Finding]:
    elf = binary.elf
    entries = list(dict.fromkeys(elf.search_path))
    # To glibc an empty entry means the current folder, unless it is the whole path. musl skips it.
    if elf.search_path == ("",) or elf.libc == "musl":
        entries = [entry for entry in entries if entry]
    if places := [
        entry or "the current folder" for entry in entries if not is_portable(entry, binary.folder)
    ]:
        cause = f"looks for libraries in {', '.join(places)}, so users may get a wrong library, or none"
        yield warning("build-path", cause, file=binary.name, fix=RUN_REPAIR)
    if elf.is_program and elf.interpreter and not _STANDARD_LOADER.fullmatch(elf.interpreter):
        cause = f"runs only on machines that have a dynamic loader at {elf.interpreter}"
        yield Finding("build-path", severity, cause, binary.name, "link it with the system's standard loader")


def _refused_by_the_loader(binary: Binary, severity: Severity) -> Iterator[Finding]:
    elf = binary.elf
    if elf.has_executable_stack and not elf.is_program and elf.libc != "musl":
        cause = "asks for an executable stack, so glibc 2.41 and later refuse to load it"
        fix = "link it with -z noexecstack, or use `manywheel repair --clear-execstack`"
        yield Finding("executable-stack", severity, cause, binary.name, fix)
    if misaligned := elf.misaligned_loads:
        is_fatal = any((load.address - load.offset) % _SMALLEST_PAGE for load in misaligned)
        loaders = "every loader" if is_fatal else "glibc before 2.35"
        cause = (
            f"has a PT_LOAD segment whose offset and address are aligned differently, which {loaders} refuses"
        )
        fix = "link it again; if it was edited, use patchelf 0.19 or newer, and never strip after patchelf"
        yield Finding("misaligned-segment", severity, cause, binary.name, fix)
    # glibc checks this only in files that link libc and have symbol versions.
    if has_unmarked_relr(elf) and elf.version_needs and any(n.startswith("libc.so.") for n in elf.needed):
        cause = "has packed relocations (DT_RELR) without the version GLIBC_ABI_DT_RELR, so no glibc loads it"
        fix = "link it with -z pack-relative-relocs instead of --pack-dyn-relocs=relr, or with neither"
        yield Finding("unloadable", severity, cause, binary.name, fix)
    if name := next(filter(is_libpython, elf.needed), None):
        cause = f"links {name}, which many Python installations do not have"
        yield Finding(
            "libpython", severity if binary.is_module else "warning", cause, binary.name, RUN_REPAIR
        )


def _belongs_to_the_users_machine(
    wheel: CheckedWheel, binary: Binary, severity: Severity
) -> Iterator[Finding]:
    name, fix = unhashed(binary.name), "leave it out of the wheel; `manywheel repair` never bundles it"
    if not binary.elf.is_program and wheel.rules.is_driver(name):
        cause = "is part of a GPU driver, and works only with the kernel module of the same version"
        yield Finding("bundled-driver", severity, cause, binary.name, fix)
    if is_libpython(name):
        cause = "is a copy of the Python interpreter, and loading it into another Python causes crashes"
        yield Finding("libpython", severity, cause, binary.name, fix)
