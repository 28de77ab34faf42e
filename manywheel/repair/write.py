"""Write a repair plan as a wheel, and read it back before it gets its final name.

If the wheel does not read back correctly, the cause is a bug in manywheel or a failing disk.
"""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import itertools
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO

from manywheel.errors import FaultError, InputError
from manywheel.options.repair import RepairOptions
from manywheel.progress import Progress
from manywheel.repair.edit import LARGE, MemberPreparer, PreparedMember
from manywheel.repair.plan import PlannedFile, RepairPlan
from manywheel.text import parse_size, size_text
from manywheel.threads import Workers
from manywheel.wheel.metadata import format_record
from manywheel.wheel.scan import WheelFile
from manywheel.wheel.zip.directory import STORED, Member, dos_timestamp, storage_problems, stream_directory
from manywheel.wheel.zip.reader import PLAIN_WINDOW, MemberReader, ZipReader
from manywheel.wheel.zip.splice import Difference
from manywheel.wheel.zip.writer import DEFAULT_LEVEL, Packer, ZipWriter, draft_in, synced

_BUDGET = 64 << 20  # bytes of memory for members that are being prepared or verified
_LEAST_CHARGE = 256 << 10
_Named = tuple[str, PlannedFile]

_READ_BACK_FIX = "no wheel was written; please report this"


class WheelBuilder:
    """Writes the wheel that a plan describes, taking unchanged members from the input wheel."""

    def __init__(
        self, reader: ZipReader, plan: RepairPlan, options: RepairOptions, threads: int, progress: Progress
    ) -> None:
        self._reader = reader
        self._plan = plan
        self._options = options
        self._threads = threads
        self._progress = progress

    def write(self, inputs: Collection[Path]) -> Path:
        """Write the wheel into the output folder, verify it, and return its path.

        A file in `inputs` is never replaced: an output of the same name must have the same bytes.
        """
        folder = self._options.wheel_dir
        folder.mkdir(parents=True, exist_ok=True)
        with draft_in(folder) as (draft, stream):
            with synced(stream):
                fingerprints = assemble(
                    self._reader, self._plan, self._options, self._threads, self._progress, stream
                )
                self._check_budget(draft.stat().st_size)
                verify_directory(draft, fingerprints)
            stream.close()  # NFS may report a full disk only now
            if self._reader.has_changed():
                raise FaultError.of(
                    "input-changed", "changed while it was being repaired", fix="run the repair again"
                )
            return self._publish(draft, folder / str(self._plan.name), inputs)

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


def assemble(
    reader: ZipReader,
    plan: RepairPlan,
    options: RepairOptions,
    threads: int,
    progress: Progress,
    draft: BinaryIO,
) -> Sequence[int]:
    """Write and verify every member. Return the writer's fingerprints, for `verify_directory`."""
    level = options.zip_compression_level
    with (
        Packer(DEFAULT_LEVEL if level in (None, -1) else level or 0, threads) as packer,
        Workers(threads) as workers,
    ):
        assembly = _Assembly(
            reader, options, MemberPreparer(reader, packer, options), workers, progress, draft
        )
        return assembly.run(plan)


def verify_member(
    windows: Iterable[bytes], name: str, expected: bytes, difference: Difference | None
) -> bytes:
    """Check the content of a written member against its expected SHA-256, and return its hash.

    With a `difference`, `expected` is the hash before the edit: the member must contain each change, and have
    that hash once the changes are undone. So the original does not have to be inflated again.
    """
    digest = hashlib.sha256()
    compared = hashlib.sha256() if difference else digest
    offset = 0
    with _blaming_the_output():
        for window in windows:
            digest.update(window)
            if difference:
                if (old := difference.undo(offset, window)) is None:
                    raise InputError.of("bad-archive", "is missing a part of its edit", file=name)
                compared.update(old)
            offset += len(window)
        if compared.digest() != expected:
            raise InputError.of("bad-archive", "does not match its hash", file=name)
    return digest.digest()


def verify_directory(path: Path, fingerprints: Sequence[int]) -> None:
    """Check that the ZIP directory lists exactly the members that were written, at the same offsets."""
    with _blaming_the_output(), path.open("rb") as file:
        entries, start = stream_directory(file.fileno())
        if problems := list(storage_problems(_as_written(entries, fingerprints), start)):
            raise InputError(*problems)


class _Assembly:
    """Writes the members in order, while other threads prepare later ones and verify earlier ones.

    Each member in flight is charged an estimate of its memory, and the total stays within `_BUDGET`.
    """

    def __init__(
        self,
        reader: ZipReader,
        options: RepairOptions,
        preparer: MemberPreparer,
        workers: Workers,
        progress: Progress,
        draft: BinaryIO,
    ) -> None:
        self._reader = reader
        self._preparer = preparer
        self._workers = workers
        self._progress = progress
        self._writer = ZipWriter(draft)
        self._read_back = MemberReader(draft.fileno())
        self._may_copy = options.zip_compression_level is None
        epoch = options.source_date_epoch
        self._fixed_time = None if epoch is None else dos_timestamp(epoch)
        # New files take the time of the build, never of the repair.
        self._build_time = next(m.timestamp for m in reader.members if m.name.endswith(".dist-info/WHEEL"))

        self._waiting: deque[_Named] = deque()
        self._preparing: deque[tuple[Future[PreparedMember | None], int]] = deque()  # each with its charge
        self._verifying: dict[str, tuple[Future[bytes], int]] = {}
        self._charged = 0
        self._changed_size = 1
        self._hashes: dict[str, bytes] = {}
        self._sizes: dict[str, int] = {}

    def run(self, plan: RepairPlan) -> Sequence[int]:
        groups = [
            (kind, list(files)) for kind, files in itertools.groupby(plan.files.items(), self._is_copied)
        ]
        self._waiting.extend(item for is_copied, files in groups if not is_copied for item in files)
        self._changed_size += sum(file.size for _, file in self._waiting)
        self._progress.stage("writing and verifying", sum(file.size for file in plan.files.values()))
        for is_copied, files in groups:
            self._prepare_ahead()
            if is_copied:
                self._copy(files)
            else:
                for name, file in files:
                    self._write(name, file)
        self._collect(list(self._verifying))

        name = f"{plan.dist_info}/RECORD"
        record = PlannedFile(format_record(map(self._row, plan.files.items()), name))
        self._waiting.append((name, record))
        self._write(name, record)
        self._writer.finish()
        self._collect([name])
        return self._writer.fingerprints

    def _row(self, item: _Named) -> tuple[str, bytes, int]:
        name, file = item
        if name in self._hashes:
            return name, self._hashes[name], self._sizes[name]
        assert isinstance(file.source, WheelFile)
        return name, file.source.sha256, file.source.member.size

    def _is_copied(self, item: _Named) -> bool:
        """Return whether a member can be copied from the input without being compressed again."""
        _, file = item
        if not self._may_copy or not isinstance(file.source, WheelFile) or file.edit:
            return False
        return file.source.member.method != STORED or not file.size

    def _copy(self, files: list[_Named]) -> None:
        members = [file.source.member for _, file in files if isinstance(file.source, WheelFile)]
        stored = self._reader.compressed_each(members)
        for (name, file), (member, content) in zip(files, stored, strict=True):
            compressed = self._reader.compressed(member) if content is None else (content,)
            self._writer.copy(
                name, member, compressed, file.permissions, self._fixed_time or member.timestamp
            )
        self._progress.advance(sum(member.size for member in members))

    def _prepare_ahead(self) -> None:
        """Start preparing as many of the waiting members as the memory budget allows."""
        self._collect([name for name, (future, _) in self._verifying.items() if future.done()])
        while self._waiting:
            name, file = self._waiting[0]
            charge = min(_LEAST_CHARGE + file.size, LARGE)
            if self._charged + charge <= _BUDGET and not (self._preparing and self._workers.count == 1):
                self._preparing.append(
                    (self._workers.submit(self._preparer.prepare_ahead, name, file), charge)
                )
                self._charged += charge
                self._waiting.popleft()
            elif self._preparing:
                return
            else:
                self._collect([next(iter(self._verifying))])

    def _write(self, name: str, file: PlannedFile) -> None:
        self._prepare_ahead()
        future, charge = self._preparing.popleft()
        own_time = file.source.member.timestamp if isinstance(file.source, WheelFile) else self._build_time
        early = future.result()
        with contextlib.nullcontext(early) if early else self._preparer.prepare_now(name, file) as ready:
            member = self._writer.add(name, ready.packed, file.permissions, self._fixed_time or own_time)
        self._sizes[name] = member.size
        plain = self._workers.paced(self._counted(member), member.size / self._changed_size)
        verified = self._workers.submit(verify_member, plain, name, ready.sha256(), ready.difference)
        held = ready.difference.held_bytes if ready.difference else 0
        self._verifying[name] = verified, held + min(_LEAST_CHARGE + member.size, 4 * PLAIN_WINDOW)
        self._charged += self._verifying[name][1] - charge

    def _counted(self, member: Member) -> Iterator[bytes]:
        for window in self._read_back.stream(member):
            self._progress.advance(len(window))
            yield window

    def _collect(self, names: Iterable[str]) -> None:
        """Wait until these members are verified, and record their hashes."""
        for name in names:
            future, charge = self._verifying.pop(name)
            self._hashes[name] = future.result()
            self._charged -= charge


def _as_written(entries: Iterable[Member], fingerprints: Sequence[int]) -> Iterator[Member]:
    for entry, fingerprint in itertools.zip_longest(entries, fingerprints):
        if entry is None or hash(entry) != fingerprint:
            raise InputError.of("bad-archive", "the directory is not what was written")
        yield entry


@contextlib.contextmanager
def _blaming_the_output() -> Iterator[None]:
    try:
        yield
    except InputError as problem:
        raise FaultError.of(
            "bad-output", f"the new wheel does not read back: {problem}", fix=_READ_BACK_FIX
        ) from None
