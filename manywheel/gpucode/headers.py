"""Parse the headers of CUDA fat binaries, and of HIP offload bundles, plain or compressed.

NVIDIA does not document its headers, so anything unexpected in them is rejected. HIP bundles are read as
clang-offload-bundler writes them.

A parser is a generator: it yields the offset and size that it needs next, and is sent those bytes. The same
parser can therefore read a file, or a stream that cannot be rewound. For the sake of streams, requests never
go backwards and are never larger than `LARGEST_REQUEST`.
"""

from __future__ import annotations

import importlib
import re
import struct
import sys
import zlib
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from manywheel import limits
from manywheel.elf.image import ByteSource
from manywheel.gpucode.model import Bundle, CodeObject, Container, Entry, EntryKind
from manywheel.text import decode

# CUDA fat binaries
FATBIN_SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, header size
CONTAINER_HEADER = struct.Struct("<8sQ")  # signature, size of the entries
_ENTRY_HEADER = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS: dict[int, EntryKind] = {1: "ptx", 2: "cubin"}
_VARIANT_FLAGS = {0x100000: "a", 0x200000: "f"}
_ALIGNMENT = 8
_PLAUSIBLE_ARCHS = range(10, 1000)

# HIP offload bundles
PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
_PLAIN_HEADER = struct.Struct("<24sQ")  # magic, number of entries
_TABLE_ROW = struct.Struct("<QQQ")  # offset, size, length of the name that follows
TARGET = rb"gfx[\w-]+(?::\w+[+-])*"
_TARGET_IN_NAME = re.compile(rb"[\w.-]+?-(" + TARGET + rb"|amdgcnspirv)")
_MOST_BUNDLE_ENTRIES = 1024
_LONGEST_NAME = 256

_COMPRESSED_HEADER = struct.Struct("<4sHH")  # magic, version, method
# By version: the total size (which version 1 lacks), the plain size, and a hash.
_COMPRESSED_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_ZLIB, ZSTD = 0, 1
_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSED_CHUNK = 2 << 10
_PLAIN_CHUNK = 16 << 10
MOST_EXPANSION = 1000  # real GPU code stays far below this ratio; zstd can reach 30,000

T = TypeVar("T")
Record = TypeVar("Record", Container, Bundle)
Steps = Generator[tuple[int, int], bytes, T]

LARGEST_REQUEST = 16 << 10
_SMALLEST_RECORD = 8


def read_container(offset: int, end: int) -> Steps[tuple[Container, int]]:
    """Parse the container at `offset`, and return it with the offset at which it ends."""
    signature, size = yield from unpack(CONTAINER_HEADER, offset, end)
    if signature != FATBIN_SIGNATURE:
        raise UnreadableError(f"byte {offset} does not start a container of a known version")
    at = offset + CONTAINER_HEADER.size
    container_end = at + size
    if container_end > end:
        raise UnreadableError(f"the container at byte {offset} runs past the end of the section")
    entries: list[Entry] = []
    while at < container_end:
        entries.append((yield from _read_entry(at, container_end)))
        limits.enforce("gpu-code-entries", len(entries), at_least=True)
        at += entries[-1].size
    return Container(offset, tuple(entries)), container_end


def read_bundle(offset: int, end: int) -> Steps[tuple[Bundle, int]]:
    """Parse the bundle at `offset`, and return it with the offset at which it ends."""
    magic, version, method = yield from unpack(_COMPRESSED_HEADER, offset, end)
    if magic == COMPRESSED_MAGIC:
        return (yield from _read_compressed(offset, end, version, method))
    entries, bundle_end = yield from _read_table(offset, end)
    return Bundle(offset, entries), bundle_end


class UnreadableError(Exception):
    """GPU code is damaged or in an unknown format. The message omits the file's name."""


def run(steps: Steps[T], source: ByteSource) -> T:
    """Run a parser over a byte source and return its result."""
    try:
        offset, size = next(steps)
        while offset + size <= source.size:
            offset, size = steps.send(source.read(offset, size))
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise UnreadableError("the file is cut off inside this section")


def take(offset: int, size: int, end: int) -> Steps[bytes]:
    """Request `size` bytes from `offset`, which must not reach past `end`."""
    if offset + size > end:
        raise UnreadableError(f"the record at byte {offset} is cut short")
    return (yield offset, size)


def unpack(layout: struct.Struct, offset: int, end: int) -> Steps[tuple[Any, ...]]:
    """Request one struct from `offset`, and unpack it."""
    return layout.unpack((yield from take(offset, layout.size, end)))


def walk(
    read_record: Callable[[int, int], Steps[tuple[Record, int]]], offset: int, end: int
) -> Steps[list[Record]]:
    """Parse a series of records with only zeros between them. `read_record` returns a record and its end."""
    records = []
    entries = 0
    while (offset := (yield from _skip_zeros(offset, end))) < end:
        record, offset = yield from read_record(offset, end)
        records.append(record)
        entries += len(record.entries) or 1
        limits.enforce("gpu-code-entries", entries, at_least=True)
    return records


def is_zeros(chunk: bytes) -> bool:
    """Return whether every byte is zero."""
    return chunk == bytes(len(chunk))


def _read_entry(offset: int, end: int) -> Steps[Entry]:
    kind_number, header_size, payload_size, arch, flags = yield from unpack(_ENTRY_HEADER, offset, end)
    size = header_size + payload_size
    if header_size < _ENTRY_HEADER.size or size % _ALIGNMENT or offset + size > end:
        raise UnreadableError(f"the entry at byte {offset} has an impossible size")
    kind = _KINDS.get(kind_number, "other")
    variant = "".join(letter for flag, letter in _VARIANT_FLAGS.items() if flags & flag)
    if kind != "other" and (arch not in _PLAUSIBLE_ARCHS or len(variant) > 1):
        raise UnreadableError(f"the entry at byte {offset} has an unknown kind of architecture")
    return Entry(kind, arch, variant, size)


def _read_table(offset: int, end: int) -> Steps[tuple[tuple[CodeObject, ...], int]]:
    magic, count = yield from unpack(_PLAIN_HEADER, offset, end)
    if magic != PLAIN_MAGIC or count > _MOST_BUNDLE_ENTRIES:
        raise UnreadableError(f"byte {offset} does not start an offload bundle")
    entries = []
    at = bundle_end = offset + _PLAIN_HEADER.size
    for _ in range(count):
        start, size, name_size = yield from unpack(_TABLE_ROW, at, end)
        if not 0 < name_size <= _LONGEST_NAME or offset + start + size > end:
            raise UnreadableError(f"the entry at byte {at} has an impossible size")
        name = yield from take(at + _TABLE_ROW.size, name_size, end)
        at += _TABLE_ROW.size + name_size
        bundle_end = max(bundle_end, at, offset + start + size)
        if found := _TARGET_IN_NAME.fullmatch(name):
            entries.append(CodeObject(found[1].decode(), size))
        elif not name.startswith(b"host-"):
            raise UnreadableError(f"a bundle holds code for an unknown target, {decode(name)!a}")
    return tuple(entries), bundle_end


def _read_compressed(offset: int, end: int, version: int, method: int) -> Steps[tuple[Bundle, int]]:
    if version not in _COMPRESSED_SIZES:
        raise UnreadableError(f"the compressed bundle at byte {offset} has the unknown version {version}")
    sizes_at, layout = offset + _COMPRESSED_HEADER.size, _COMPRESSED_SIZES[version]
    *total_size, plain_size = yield from unpack(layout, sizes_at, end)
    bundle_end = offset + total_size[0] if total_size else end
    if bundle_end > end:
        raise UnreadableError(f"the compressed bundle at byte {offset} runs past the end of the section")
    stream = _CompressedPayload(method, sizes_at + layout.size, bundle_end)
    entries, _ = yield from stream.parse(_read_table(0, plain_size))
    if not total_size:
        bundle_end = yield from stream.find_end(plain_size)
    shares = (CodeObject(target, size * (bundle_end - offset) // plain_size) for target, size in entries)
    return Bundle(offset, tuple(shares), compressed=True), bundle_end


class _CompressedPayload:
    """The content of a compressed bundle, decompressed only as far as it is needed."""

    def __init__(self, method: int, offset: int, end: int) -> None:
        self._decompressor, self._error = decompressor_for(method)
        self._start = self._offset = offset
        self._end = end
        self._produced = 0

    def parse(self, steps: Steps[T]) -> Steps[T]:
        """Run a parser over the decompressed bytes."""
        plain = b""
        try:
            at, size = next(steps)
            while True:
                while len(plain) < at + size:
                    if self._decompressor.eof:
                        raise UnreadableError("a compressed bundle ends inside its table")
                    plain += yield from self._more()
                at, size = steps.send(plain[at : at + size])
        except StopIteration as finished:
            result: T = finished.value
            return result

    def find_end(self, plain_size: int) -> Steps[int]:
        """Decompress the rest and return where the bundle ends, which a version 1 header does not record."""
        while not self._decompressor.eof and self._produced <= plain_size:
            yield from self._more()
            self._bound_expansion()
        if self._produced != plain_size:
            raise UnreadableError("a compressed bundle does not have the size that its header gives")
        return self._used_end

    @property
    def _used_end(self) -> int:
        return self._offset - len(self._decompressor.unused_data)

    def _bound_expansion(self) -> None:
        if self._produced > MOST_EXPANSION * (self._used_end - self._start) + _PLAIN_CHUNK:
            raise UnreadableError("a compressed bundle expands far more than GPU code can")

    def _more(self) -> Steps[bytes]:
        # zlib hands back the input that it has not used yet; zstd keeps it.
        plain = self._decompress(getattr(self._decompressor, "unconsumed_tail", b""))
        while not plain and not self._decompressor.eof:
            size = max(1, min(_COMPRESSED_CHUNK, self._end - self._offset))
            plain = self._decompress((yield from take(self._offset, size, self._end)))
            self._offset += size
        self._produced += len(plain)
        return plain

    def _decompress(self, compressed: bytes) -> bytes:
        try:
            plain: bytes = self._decompressor.decompress(compressed, _PLAIN_CHUNK)
        except self._error as problem:
            raise UnreadableError(f"a compressed bundle is damaged ({problem})") from None
        return plain


def decompressor_for(method: int) -> tuple[Any, type[Exception]]:
    """Return a decompressor for a bundle's method, and the class of error that it raises."""
    if method == _ZLIB:
        return zlib.decompressobj(), zlib.error
    if method != ZSTD:
        raise UnreadableError(f"a bundle is compressed by the unknown method {method}")
    try:
        zstd = importlib.import_module(_ZSTD_MODULE)
    except ImportError:
        raise UnreadableError(f"it is compressed with zstd, and {_ZSTD_MODULE} is not installed") from None
    return zstd.ZstdDecompressor(), zstd.ZstdError


def _skip_zeros(offset: int, end: int) -> Steps[int]:
    size = _SMALLEST_RECORD  # most records follow at once, so look no further than a header at first
    while offset < end:
        chunk = yield offset, min(size, end - offset)
        if not is_zeros(chunk):
            return offset + len(chunk) - len(chunk.lstrip(b"\0"))
        offset += len(chunk)
        size = min(2 * size, LARGEST_REQUEST)
    return end
