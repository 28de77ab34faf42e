"""Writing a plan out. The wheel gets its name only after it has been read back."""

from __future__ import annotations

import filecmp
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from manywheel.archive.packer import DEFAULT_LEVEL, Packed, Packer, file_windows
from manywheel.archive.reader import ZipReader
from manywheel.archive.record import format_record
from manywheel.archive.splice import Splicer
from manywheel.archive.writer import ZipWriter, draft_in
from manywheel.archive.zipformat import STORED, dos_timestamp
from manywheel.cores import run_all
from manywheel.elf.facts import ElfFile
from manywheel.errors import FaultError, InputError
from manywheel.inventory import WheelFile
from manywheel.progress import Progress
from manywheel.repair.editor import edit_binary
from manywheel.repair.options import RepairOptions
from manywheel.repair.plan import PLAIN, Plan, PlannedFile
from manywheel.repair.verify import verify_archive, verify_closure
from manywheel.sizes import parse_size, size_text


def windows_of(reader: ZipReader, file: PlannedFile) -> Iterable[bytes]:
    if isinstance(file.source, WheelFile):
        return reader.stream(file.source.member)
    return [file.source] if isinstance(file.source, bytes) else file_windows(file.source)


class WheelBuilder:
    def __init__(
        self, reader: ZipReader, plan: Plan, options: RepairOptions, threads: int, progress: Progress
    ) -> None:
        self._reader = reader
        self._plan = plan
        self._options = options
        self._threads = threads
        self._progress = progress
        self._edited: dict[str, ElfFile] = {}

    def write(self, inputs: Collection[Path]) -> Path:
        """`inputs` are never replaced: an output of the same name must be the same bytes."""
        folder = self._options.wheel_dir
        folder.mkdir(parents=True, exist_ok=True)
        level = self._options.zip_compression_level
        with (
            tempfile.TemporaryDirectory(prefix="manywheel-") as scratch,
            Packer(
                DEFAULT_LEVEL if level in (None, -1) else level or 0, self._threads, Path(scratch)
            ) as packer,
            draft_in(folder) as (draft, stream),
        ):
            fresh = self._pack_changed(packer, Path(scratch))
            verify_closure(self._plan, self._edited)
            written = self._assemble(stream, packer, fresh)
            self._check_budget(draft.stat().st_size)
            verify_archive(draft, written, [*fresh, self._record_name], self._threads, self._progress)
            if self._reader.has_changed():
                raise FaultError.of(
                    "input-changed", "changed while it was being repaired", fix="run the repair again"
                )
            return self._publish(draft, folder / str(self._plan.name), inputs)

    @property
    def _record_name(self) -> str:
        return f"{self._plan.dist_info}/RECORD"

    def _pack_changed(self, packer: Packer, scratch: Path) -> dict[str, Packed]:
        changed = [(name, file) for name, file in self._plan.files.items() if not self._is_copied(file)]
        changed.sort(key=lambda item: -item[1].size)
        self._progress.stage("editing and compressing", sum(file.size for _, file in changed))

        def pack(item: tuple[str, PlannedFile]) -> tuple[str, Packed]:
            name, file = item
            if not file.edit:
                return name, packer.pack(self._counted(windows_of(self._reader, file)))
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                copy = Path(folder, "binary")  # never a name from the wheel, which could read as an option
                return name, self._edit_and_pack(name, file, copy, packer)

        return dict(run_all(pack, changed, self._threads))

    def _edit_and_pack(self, name: str, file: PlannedFile, copy: Path, packer: Packer) -> Packed:
        if isinstance(file.source, WheelFile) and self._options.zip_compression_level is None:
            splicer = Splicer(self._reader, file.source.member)
            splicer.extract(copy)
            self._edited[name] = edit_binary(copy, name, file.edit)
            return splicer.pack(copy, packer, self._progress.advance)
        with copy.open("wb") as extracted:
            extracted.writelines(windows_of(self._reader, file))
        self._edited[name] = edit_binary(copy, name, file.edit)
        return packer.pack(self._counted(file_windows(copy)))

    def _is_copied(self, file: PlannedFile) -> bool:
        if (
            file.edit
            or not isinstance(file.source, WheelFile)
            or self._options.zip_compression_level is not None
        ):
            return False
        return file.source.member.method != STORED or not file.size

    def _counted(self, windows: Iterable[bytes]) -> Iterator[bytes]:
        for window in windows:
            self._progress.advance(len(window))
            yield window

    def _assemble(self, stream: BinaryIO, packer: Packer, fresh: dict[str, Packed]) -> dict[str, Packed]:
        written = {name: fresh.get(name) or self._as_stored(file) for name, file in self._plan.files.items()}
        record = format_record(((name, p.sha256, p.size) for name, p in written.items()), self._record_name)
        written[self._record_name] = packer.pack([record])

        epoch = self._options.source_date_epoch
        fixed_time = None if epoch is None else dos_timestamp(epoch)
        # New files take the time of the build, never of the repair.
        build_time = next(m.timestamp for m in self._reader.members if m.name.endswith(".dist-info/WHEEL"))
        self._progress.stage("writing", sum(packed.compressed_size for packed in written.values()))
        writer = ZipWriter(stream)
        for name, packed in written.items():
            file = self._plan.files.get(name)
            timestamp = (
                file.source.member.timestamp if file and isinstance(file.source, WheelFile) else build_time
            )
            writer.add(name, packed, file.permissions if file else PLAIN, fixed_time or timestamp)
            self._progress.advance(packed.compressed_size)
        writer.finish()
        return written

    def _as_stored(self, file: PlannedFile) -> Packed:
        assert isinstance(file.source, WheelFile)
        member = file.source.member
        sizes = (member.size, member.compressed_size)
        return Packed(
            member.method, member.crc, *sizes, file.source.sha256, lambda: self._reader.compressed(member)
        )

    def _check_budget(self, size: int) -> None:
        budget = parse_size(self._options.max_size or "")
        if budget is not None and size > budget:
            cause = f"would be {size_text(size)}, which is over the budget of {size_text(budget)}"
            raise FaultError.of("over-budget", cause, fix="try --strip, --prune-archs or --runtime link")

    def _publish(self, draft: Path, output: Path, inputs: Collection[Path]) -> Path:
        if not (output.exists() and any(path.exists() and output.samefile(path) for path in inputs)):
            os.replace(draft, output)
        elif not filecmp.cmp(draft, output, shallow=False):
            cause = f"the result would replace the input {output}"
            raise InputError.of("would-replace-input", cause, fix="choose another folder with -w")
        return output
