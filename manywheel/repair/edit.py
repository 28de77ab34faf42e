"""Prepare one new or changed member for writing: edit it, verify the edit, and compress the result.

A binary is edited with our own ELF editor where that is safe, and with patchelf otherwise.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import platform
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from manywheel import process
from manywheel.elf.edit import Changes, plan_writes
from manywheel.elf.image import ByteSource, BytesSource, FileSource, Image
from manywheel.elf.model import LARGEST_PAGE, SMALLEST_PAGE, ElfFile, triplet_of
from manywheel.errors import FaultError
from manywheel.gpucode.trim import apply_trim, verify_trim
from manywheel.options.repair import RepairOptions
from manywheel.repair.plan import BinaryEdit, PlannedFile
from manywheel.repair.verify_edit import ElfSnapshot, verify_edit, verify_patch
from manywheel.wheel.scan import WheelFile
from manywheel.wheel.zip.reader import MemberView, ZipReader
from manywheel.wheel.zip.splice import Difference, PageSums, Patched, splice, windows
from manywheel.wheel.zip.writer import Packed, Packer, Tally, file_windows

LARGE = 24 << 20  # a larger member is compressed while it is written, and not into memory
_KEPT = 4 << 20  # bytes cached at each end of a member that is being edited
_FALLBACK_FIX = (
    "manywheel's own editor could not make room in this file either; link it with a longer RPATH, "
    "which can then be replaced in place, and with the linker's default script"
)


class PreparedMember(NamedTuple):
    """A member that is ready to be written, with what is needed to verify it afterwards."""

    packed: Packed
    sha256: Callable[[], bytes]  # known once it is written; with a `difference`, the hash before the edit
    difference: Difference | None = None


def windows_of(reader: ZipReader, file: PlannedFile) -> Iterable[bytes]:
    """Return a planned file's content before any edit, in windows of bounded size."""
    if isinstance(file.source, WheelFile):
        return reader.stream(file.source.member)
    return [file.source] if isinstance(file.source, bytes) else file_windows(file.source)


class MemberPreparer:
    """Edits and compresses members, reusing the input's deflate blocks where it can."""

    def __init__(self, reader: ZipReader, packer: Packer, options: RepairOptions) -> None:
        self._reader = reader
        self._packer = packer
        self._large_lock = threading.Lock()
        self._may_splice = options.zip_compression_level is None
        self._options = options
        self._patchelf_alone = _uses_patchelf_alone(options)

    def prepare_ahead(self, name: str, file: PlannedFile) -> PreparedMember | None:
        """Prepare a member on any thread, before the writer reaches it, using little memory and no disk.

        Returns None for a large file that has to be read whole. Those wait for `prepare_now`, so that only
        one at a time is on disk and in patchelf.
        """
        if file.edit and not self._patchelf_alone and (view := self._spliceable(file)):
            # One large binary at a time: its tables take tens of megabytes, and editing holds the GIL anyway.
            with self._large_lock if file.size > LARGE else contextlib.nullcontext():
                if patched := patch_binary(view, name, file.edit):
                    return self._spliced_patch(view, file, patched)
        if file.size > LARGE:
            return None
        with self.prepare_now(name, file) as ready:
            return ready._replace(packed=ready.packed._replace(compressed=list(ready.packed.compressed)))

    @contextlib.contextmanager
    def prepare_now(self, name: str, file: PlannedFile) -> Iterator[PreparedMember]:
        """Prepare the member that the writer has reached.

        Write it before the `with` block ends, because it is compressed as it is written.
        """
        if not file.edit:
            yield self._compressed(windows_of(self._reader, file), file.size)
            return
        if not self._patchelf_alone and not self._spliceable(file):  # else `prepare_ahead` has tried this
            with self._opened(file) as source:
                if patched := patch_binary(source, name, file.edit):
                    yield self._compressed_patch(file, patched)
                    return
        with tempfile.TemporaryDirectory(prefix="manywheel-") as folder:
            path = Path(folder, "binary")  # never a name from the wheel, which could read as an option
            with path.open("wb") as extracted:
                extracted.writelines(windows_of(self._reader, file))
            view = self._spliceable(file)
            with FileSource(path) as source:
                old_sums = view and PageSums(windows(source))
            edit_binary(path, name, file.edit, self._options)
            with FileSource(path) as source:
                if view and old_sums:
                    yield self._spliced_file(view, old_sums, source)
                else:
                    yield self._compressed(windows(source), source.size)

    def _spliceable(self, file: PlannedFile) -> MemberView | None:
        """Return a view of the file if it comes from the wheel and its deflate blocks may be reused."""
        return self._view(file.source) if self._may_splice and isinstance(file.source, WheelFile) else None

    def _view(self, source: WheelFile) -> MemberView:
        return MemberView(self._reader, source.member, _KEPT, source.checkpoints)

    def _opened(self, file: PlannedFile) -> contextlib.AbstractContextManager[ByteSource]:
        if isinstance(file.source, Path):
            return FileSource(file.source)
        source = BytesSource(file.source) if isinstance(file.source, bytes) else self._view(file.source)
        return contextlib.nullcontext(source)

    def _compressed(self, plain: Iterable[bytes], size: int) -> PreparedMember:
        tally = Tally()
        packed = Packed(
            self._packer.method, size, self._packer.compress(tally.over(plain)), lambda: tally.crc
        )
        return PreparedMember(packed, lambda: tally.sha256)

    def _compressed_patch(self, file: PlannedFile, patched: Patched) -> PreparedMember:
        ready = self._compressed(windows(patched), patched.size)
        # A MemberView checks no CRC, so the result is verified against the hash from the first pass.
        if isinstance(source := file.source, WheelFile):
            return PreparedMember(ready.packed, lambda: source.sha256, difference=patched.difference)
        return ready

    def _spliced_patch(self, view: MemberView, file: PlannedFile, patched: Patched) -> PreparedMember:
        assert isinstance(file.source, WheelFile)
        difference, old_hash = patched.difference, file.source.sha256
        pieces = splice(view, patched, [(at.offset, at.end) for at in difference.changes], self._packer)
        fits = sum(piece.fresh_size for piece in pieces) <= LARGE
        # Compressing the changed pieces now lets the view and its cache be freed.
        parts = [
            list(piece.compressed) if fits and piece.fresh_size else piece.compressed for piece in pieces
        ]
        crc = difference.crc_after(view.member.crc)
        packed = Packed(self._packer.method, patched.size, itertools.chain(*parts), lambda: crc)
        return PreparedMember(packed, lambda: old_hash, difference)

    def _spliced_file(self, view: MemberView, old_sums: PageSums, source: FileSource) -> PreparedMember:
        tally = Tally()
        changed = old_sums.differences(PageSums(tally.over(windows(source))))
        parts = (piece.compressed for piece in splice(view, source, changed, self._packer))
        packed = Packed(self._packer.method, source.size, itertools.chain(*parts), lambda: tally.crc)
        return PreparedMember(packed, lambda: tally.sha256)


def _uses_patchelf_alone(options: RepairOptions) -> bool:
    """Return whether --patcher or MANYWHEEL_PATCHELF turns our own ELF editor off."""
    return options.patcher in ("patchelf", "lief-patchelf") or bool(options.patchelf)


def patch_binary(source: ByteSource, member: str, edit: BinaryEdit) -> Patched | None:
    """Edit a binary in memory, verify the edit, and return the new bytes.

    Returns None if the edit needs a file on disk: to strip it, to trim its GPU code, to keep appended data
    at its end, or for patchelf.
    """
    patched = None if edit.strip or edit.trim else _patched(source, member, edit)
    if patched and patched.size > source.size:
        image = Image(source)
        image.read_segments()
        return None if image.trailer_size(image.read_sections()) else patched
    return patched


def edit_binary(path: Path, member: str, edit: BinaryEdit, options: RepairOptions) -> bool:
    """Edit a file in place, and verify that only the planned things changed. Return False if patchelf ran."""
    kept_code = apply_trim(path, edit.trim) if edit.trim else b""
    with FileSource(path) as source:
        before = ElfSnapshot.of(source, member)
    # Stripping comes first: strip does not understand the layout that patchelf leaves.
    if edit.strip:
        process.run(
            [_strip_program(before.elf), "--strip-all", path], file=member, fix="repair without --strip"
        )
    naming = replace(edit, strip=False, trim=None)
    with _keeping_the_trailer_last(path, before.elf.trailer_size):
        is_native = not naming or (not _uses_patchelf_alone(options) and _patch_file(path, member, naming))
        if not is_native:
            fix = (
                "leave the choice of editor to manywheel" if _uses_patchelf_alone(options) else _FALLBACK_FIX
            )
            _run_patchelf(options.patchelf or _packaged_patchelf(), path, member, edit, before.elf, fix)
    with FileSource(path) as source:
        after = ElfSnapshot.of(source, member)
        verify_edit(before, after, edit, member)
        if edit.trim:
            verify_trim(source, after.elf.section_spans, edit.trim, kept_code)
    return is_native


def _patched(source: ByteSource, member: str, edit: BinaryEdit) -> Patched | None:
    """Make and verify an edit with our own editor, or return None if the file's layout needs patchelf."""
    rpath = None if edit.rpath is None else ":".join(edit.rpath)
    changes = Changes(edit.soname, edit.replace_needed, edit.remove_needed, rpath, edit.clear_execstack)
    if (writes := plan_writes(source, changes)) is None:
        return None
    patched = Patched(source, writes)
    verify_patch(source, patched, edit, member)
    return patched


def _patch_file(path: Path, member: str, edit: BinaryEdit) -> bool:
    """Edit a file with our own editor, and return whether that was possible."""
    with FileSource(path) as source:
        patched = _patched(source, member, edit)
    if patched:
        with path.open("r+b") as file:
            for change in patched.difference.changes:
                file.seek(change.offset)
                file.write(change.new)
    return bool(patched)


@contextlib.contextmanager
def _keeping_the_trailer_last(path: Path, size: int) -> Iterator[None]:
    """Keep a program's appended data at the end of the file, where the program expects it.

    If the edit grows the file, the data is appended again after what was added.
    """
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


def _run_patchelf(program: str, path: Path, member: str, edit: BinaryEdit, elf: ElfFile, fix: str) -> None:
    for library in edit.remove_needed:
        if library in elf.version_needs:  # patchelf would leave the versions, and ld.so aborts on that
            cause = f"needs symbol versions from {library}, so its link to that library cannot be removed"
            raise FaultError.of("bad-edit", cause, file=member, fix=f"link it without {library}")
    if edit.rpath and elf.rpath is not None and elf.runpath is not None:
        # If a file has both RPATH and RUNPATH, --set-rpath would leave one of them unchanged.
        process.run([program, "--remove-rpath", path], file=member, fix=fix)
    arguments = _patchelf_arguments(edit, elf)
    process.run([program, *arguments, path], file=member, fix=fix)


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
