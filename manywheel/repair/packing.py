"""Prepare one new or changed member for writing: edit it, verify the edit, and compress the result."""

from __future__ import annotations

import contextlib
import itertools
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from manywheel.elf.image import ByteSource, BytesSource, FileSource
from manywheel.options.repair import RepairOptions
from manywheel.repair.edit import edit_binary, patch_binary, uses_patchelf_alone
from manywheel.repair.plan import PlannedFile
from manywheel.wheel.scan import WheelFile
from manywheel.wheel.zip.reader import MemberView, ZipReader
from manywheel.wheel.zip.splice import Difference, PageSums, Patched, splice, windows
from manywheel.wheel.zip.writer import Packed, Packer, Tally, file_windows

LARGE = 24 << 20  # a larger member is compressed while it is written, and not into memory
_KEPT = 8 << 20  # bytes cached at each end of a member that is being edited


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
        self._patchelf_alone = uses_patchelf_alone(options.patcher)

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
        """Prepare the member that the writer has reached. Write it inside the `with`, which compresses it."""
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
            edit_binary(path, name, file.edit, self._patchelf_alone)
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
