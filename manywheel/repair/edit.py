"""Apply the planned edit to one binary: with our own ELF editor where that is safe, else with patchelf."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from manywheel import process
from manywheel.elf.edit import Changes, plan_writes
from manywheel.elf.image import ByteSource, FileSource
from manywheel.elf.model import LARGEST_PAGE, SMALLEST_PAGE, ElfFile, triplet_of
from manywheel.elf.tables import Write
from manywheel.errors import FaultError
from manywheel.gpucode.trim import apply_trim, verify_trim
from manywheel.repair.plan import BinaryEdit
from manywheel.repair.verify_edit import ElfSnapshot, verify_edit, verify_patch
from manywheel.wheel.zip.splice import Patched


def uses_patchelf_alone(patcher: str) -> bool:
    """Return whether --patcher or MANYWHEEL_PATCHELF turns our own ELF editor off."""
    return patcher in ("patchelf", "lief-patchelf") or bool(os.environ.get("MANYWHEEL_PATCHELF"))


def patch_binary(source: ByteSource, member: str, edit: BinaryEdit) -> Patched | None:
    """Edit a binary in memory, verify the edit, and return the new bytes.

    Returns None if the edit needs a file on disk: to strip it, to trim its GPU code, or for patchelf.
    """
    writes = None if edit.strip or edit.trim else _native_writes(source, edit)
    if writes is None:
        return None
    patched = Patched(source, writes)
    verify_patch(source, patched, edit, member)
    return patched


def edit_binary(path: Path, member: str, edit: BinaryEdit, patchelf_alone: bool) -> None:
    """Edit a file in place, and verify that only the planned things changed."""
    kept_code = apply_trim(path, edit.trim) if edit.trim else b""
    with FileSource(path) as source:
        before = ElfSnapshot.of(source, member)
    # Stripping comes first: strip does not understand the layout that patchelf leaves.
    if edit.strip:
        process.run(
            [_strip_program(before.elf), "--strip-all", path], file=member, fix="repair without --strip"
        )
    naming = replace(edit, strip=False, trim=None)
    if naming and (patchelf_alone or not _patch_file(path, member, naming)):
        with _keeping_the_trailer_last(path, before.elf.trailer_size):
            _run_patchelf(path, member, edit, before.elf)
    with FileSource(path) as source:
        after = ElfSnapshot.of(source, member)
        verify_edit(before, after, edit, member)
        if edit.trim:
            verify_trim(source, after.elf.section_spans, edit.trim, kept_code)


def _native_writes(source: ByteSource, edit: BinaryEdit) -> list[Write] | None:
    rpath = None if edit.rpath is None else ":".join(edit.rpath)
    changes = Changes(edit.soname, edit.replace_needed, edit.remove_needed, rpath, edit.clear_execstack)
    return plan_writes(source, changes)


def _patch_file(path: Path, member: str, edit: BinaryEdit) -> bool:
    """Edit a file with our own editor, and return whether that was possible."""
    with FileSource(path) as source:
        patched = patch_binary(source, member, edit)
    if patched:
        with path.open("r+b") as file:
            for change in patched.difference.changes:
                file.seek(change.offset)
                file.write(change.new)
    return bool(patched)


@contextlib.contextmanager
def _keeping_the_trailer_last(path: Path, size: int) -> Iterator[None]:
    """Repeat a program's appended data after whatever patchelf appends: the program expects it at the end."""
    old_size = path.stat().st_size
    with tempfile.TemporaryFile(dir=path.parent) as trailer:
        with path.open("rb") as file:
            file.seek(old_size - size)
            shutil.copyfileobj(file, trailer)
        yield
        if path.stat().st_size != old_size:
            trailer.seek(0)
            with path.open("ab") as file:
                shutil.copyfileobj(trailer, file)


def _run_patchelf(path: Path, member: str, edit: BinaryEdit, elf: ElfFile) -> None:
    for library in edit.remove_needed:
        if library in elf.version_needs:  # patchelf would leave the versions, and ld.so aborts on that
            cause = f"needs symbol versions from {library}, so its link to that library cannot be removed"
            raise FaultError.of("bad-edit", cause, file=member, fix=f"link it without {library}")
    if edit.rpath and elf.rpath is not None and elf.runpath is not None:
        # If a file has both RPATH and RUNPATH, --set-rpath would leave one of them unchanged.
        process.run([_patchelf_program(), "--remove-rpath", path], file=member)
    arguments = _patchelf_arguments(edit, elf)
    process.run([_patchelf_program(), *arguments, path], file=member)


def _patchelf_arguments(edit: BinaryEdit, elf: ElfFile) -> list[str]:
    arguments = ["--set-soname", edit.soname] if edit.soname else []
    for old, new in edit.replace_needed.items():
        arguments += ["--replace-needed", old, new]
    for name in edit.remove_needed:
        arguments += ["--remove-needed", name]
    if edit.rpath is not None:
        arguments += (
            ["--force-rpath", "--set-rpath", ":".join(edit.rpath)] if edit.rpath else ["--remove-rpath"]
        )
    if edit.clear_execstack:
        arguments.append("--clear-execstack")
    if any(argument.startswith("@") for argument in arguments):  # patchelf would read that file instead
        raise FaultError.of("tool-failed", "patchelf cannot handle a library name that starts with '@'")
    # New segments must suit the largest pages that the file was linked for, whatever this machine's are.
    page_size = min(max(SMALLEST_PAGE, *(load.alignment for load in elf.loads)), LARGEST_PAGE)
    return ["--page-size", str(page_size), *arguments]


def _patchelf_program() -> str:
    return os.environ.get("MANYWHEEL_PATCHELF") or _packaged_patchelf()


@functools.cache
def _packaged_patchelf() -> str:
    """Return the patchelf of the PyPI package. One on PATH may predate 0.19, and corrupt some libraries."""
    from importlib import metadata  # slow to import, and only edits need it

    for distribution in metadata.distributions(name="patchelf"):
        # pip install --target records the place that the program had before it was moved.
        recorded = [file for file in distribution.files or () if file.name == "patchelf"]
        for file in [*map(str, recorded), "bin/patchelf"]:
            if os.path.isfile(path := str(distribution.locate_file(file))):
                return path
    raise FaultError.of(
        "tool-failed", "the patchelf package is not installed", fix="pip install 'patchelf>=0.19'"
    )


def _strip_program(elf: ElfFile) -> str:
    # Cross tools are named like the multiarch folder, except that Debian's for 32-bit x86 start with i686.
    prefix = triplet_of(elf.architecture).replace("i386", "i686")
    candidates = [f"{prefix}-strip", "llvm-strip", "strip"]
    if elf.architecture == platform.machine():
        candidates.reverse()
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return found
    raise FaultError.of(
        "tool-failed", f"--strip needs one of {', '.join(candidates)}", fix="install binutils"
    )
