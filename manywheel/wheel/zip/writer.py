"""Write a ZIP: copy members that are already compressed, and compress new ones on all cores."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import stat
import struct
import threading
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, NamedTuple

from manywheel.threads import Workers
from manywheel.wheel.zip.deflate import compress_part, zlib
from manywheel.wheel.zip.directory import (
    CENTRAL_HEADER,
    CENTRAL_MAGIC,
    DEFLATED,
    END,
    END64,
    END64_LOCATOR,
    END64_LOCATOR_MAGIC,
    END64_MAGIC,
    END_MAGIC,
    LOCAL_HEADER,
    LOCAL_MAGIC,
    MAX_16,
    MAX_32,
    STORED,
    UTF8_FLAG,
    ZIP64_EXTRA,
    Member,
)

_MADE_ON_UNIX = 3 << 8
_PLAIN_VERSION = 20
_ZIP64_VERSION = 45
_WIDE_FROM = 3 << 30  # use ZIP64 early: the header is written first, and compression can add bytes

DEFAULT_LEVEL = 6
BLOCK = 1 << 20
_SECONDS_BETWEEN_SYNCS = 0.02


class Packed(NamedTuple):
    """A member's data, ready to be written. The compression may happen while `compressed` is iterated."""

    method: int
    size: int
    compressed: Iterable[bytes]
    crc: Callable[[], int]  # known once `compressed` has run to its end


class ZipWriter:
    """Appends members to a ZIP file. Call `finish` after the last one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0
        self._directory = bytearray()
        self.fingerprints = array("q")  # hash() of each Member, which takes far less memory than the Member

    def copy(
        self, name: str, like: Member, compressed: Iterable[bytes], permissions: int, timestamp: int
    ) -> None:
        """Write a member whose data is already compressed. `like` gives the method, the CRC and the sizes."""
        mode = stat.S_IFREG | permissions
        member = Member(
            name, like.method, like.crc, like.size, like.compressed_size, mode, timestamp, self._offset
        )
        local, central = _headers(member)
        self._write(local)
        for window in compressed:
            self._write(window)
        self._directory += central
        self.fingerprints.append(hash(member))

    def add(self, name: str, packed: Packed, permissions: int, timestamp: int) -> Member:
        """Write a new member and return its directory entry. The member can be read back at once."""
        mode = stat.S_IFREG | permissions
        member = Member(name, packed.method, 0, packed.size, 0, mode, timestamp, self._offset)
        self._write(_headers(member)[0])
        start = self._offset
        for window in packed.compressed:
            self._write(window)
        member = member._replace(crc=packed.crc(), compressed_size=self._offset - start)
        local, central = _headers(member)
        self._file.flush()
        os.pwrite(self._file.fileno(), local, member.offset)
        self._directory += central
        self.fingerprints.append(hash(member))
        return member

    def finish(self) -> None:
        """Write the central directory and the end records."""
        start, count = self._offset, len(self.fingerprints)
        self._write(self._directory)
        end = self._offset
        size = end - start
        if count >= MAX_16 or max(start, size) >= MAX_32:
            versions = (_MADE_ON_UNIX | _ZIP64_VERSION, _ZIP64_VERSION)
            self._write(END64.pack(END64_MAGIC, END64.size - 12, *versions, 0, 0, count, count, size, start))
            self._write(END64_LOCATOR.pack(END64_LOCATOR_MAGIC, 0, end, 1))
        count = min(count, MAX_16)
        self._write(END.pack(END_MAGIC, 0, 0, count, count, min(size, MAX_32), min(start, MAX_32), 0))
        self._file.flush()

    def _write(self, data: bytes | bytearray) -> None:
        self._file.write(data)
        self._offset += len(data)


class Packer:
    """Compresses members on several threads. The output does not depend on the number of threads.

    `compress` may be called from any thread, and holds only a few blocks in memory at a time.
    """

    def __init__(self, level: int, threads: int) -> None:
        self.method = DEFLATED if level else STORED
        self._level = level
        self._workers = Workers(threads)

    def __enter__(self) -> Packer:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.close()

    def compress(
        self, windows: Iterable[bytes], ends_stream: bool = True, level: int | None = None
    ) -> Iterator[bytes]:
        """Yield the deflate stream for these bytes, at the packer's level unless another is given.

        To make one part of a longer stream, set `ends_stream` only for the last part.
        """
        if self.method == STORED:
            yield from windows
            return
        queued: deque[Future[bytes]] = deque()
        for block, is_last in _blocks(windows):
            if is_last:
                last = compress_part(block, level or self._level, ends_stream)
                yield from (future.result() for future in queued)
                yield last
            else:
                queued.append(self._workers.submit(compress_part, block, level or self._level, False))
                if len(queued) > self._workers.count:
                    yield queued.popleft().result()


class Tally:
    """Computes the CRC-32 and SHA-256 of data as it streams past."""

    def __init__(self) -> None:
        self.crc = 0
        self._digest = hashlib.sha256()

    @property
    def sha256(self) -> bytes:
        """The digest of the data so far."""
        return self._digest.digest()

    def over(self, windows: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the chunks of data unchanged, adding each to both checksums."""
        for window in windows:
            self._digest.update(window)
            self.crc = zlib.crc32(window, self.crc)
            yield window


@contextlib.contextmanager
def draft_in(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Create a temporary file for a new wheel, and delete it at the end unless the caller has renamed it.

    Its name does not match `*.whl`, so a partly written file cannot be mistaken for a wheel.
    """
    path = folder / f".manywheel-{os.urandom(8).hex()}.part"
    try:
        with path.open("x+b", buffering=1 << 20) as file:
            yield path, file
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def synced(file: BinaryIO) -> Iterator[None]:
    """Make sure that what the block writes is on the disk when it ends, and so survives a power cut.

    A thread keeps the disk busy meanwhile, which leaves little to wait for at the end.
    """
    is_done = threading.Event()

    def keep_syncing() -> None:
        while not is_done.wait(_SECONDS_BETWEEN_SYNCS):
            flush_to_disk(file)

    with ThreadPoolExecutor(1) as thread:
        syncing = thread.submit(keep_syncing)
        try:
            yield
        finally:
            is_done.set()
    syncing.result()  # the kernel reports a failed write only once
    file.flush()
    flush_to_disk(file)


def flush_to_disk(file: BinaryIO) -> None:
    """Wait until what the kernel has of a file is on the disk, if its file system can do that."""
    try:
        os.fsync(file.fileno())
    except OSError as problem:
        if problem.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise


def file_windows(path: Path) -> Iterator[bytes]:
    """Yield a file's content in chunks of `BLOCK` bytes."""
    with path.open("rb", buffering=0) as file:
        while window := file.read(BLOCK):
            yield window


def _headers(member: Member) -> tuple[bytes, bytes]:
    """Return a member's local header and its central directory header."""
    name, method, crc, size, compressed_size, mode, timestamp, offset, *_ = member
    raw_name = name.encode()
    flags = 0 if raw_name.isascii() else UTF8_FLAG
    version, local_extra, central_extra = _PLAIN_VERSION, b"", b""
    is_wide = size >= _WIDE_FROM or compressed_size >= MAX_32
    if is_wide or offset >= MAX_32:
        # Use ZIP64 for both sizes or neither, and the same in both headers: strict readers compare them.
        sizes = [size, compressed_size] if is_wide else []
        version, local_extra = _ZIP64_VERSION, _zip64_extra(sizes)
        central_extra = _zip64_extra([*sizes, offset] if offset >= MAX_32 else sizes)
        offset = min(offset, MAX_32)
        if is_wide:
            size = compressed_size = MAX_32
    shared = (version, flags, method, timestamp, crc, compressed_size, size, len(raw_name))
    local = LOCAL_HEADER.pack(LOCAL_MAGIC, *shared, len(local_extra))
    place = (len(central_extra), 0, 0, 0, mode << 16, offset)
    central = CENTRAL_HEADER.pack(CENTRAL_MAGIC, _MADE_ON_UNIX | version, *shared, *place)
    return local + raw_name + local_extra, central + raw_name + central_extra


def _zip64_extra(values: list[int]) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", ZIP64_EXTRA, 8 * len(values), *values) if values else b""


def _blocks(windows: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Regroup the data into fixed-size blocks, and yield `(block, is_last)`. The last may be empty."""
    held = b""
    for window in windows:
        if len(held) == BLOCK and window:
            yield held, False
            held = b""
        held += window
        whole = max(0, len(held) - 1) // BLOCK * BLOCK
        for at in range(0, whole, BLOCK):
            yield held[at : at + BLOCK], False
        held = held[whole:]
    yield held, True
