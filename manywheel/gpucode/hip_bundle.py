"""Parse the headers of HIP offload bundles, plain or compressed, as clang-offload-bundler writes them."""

from __future__ import annotations

import importlib
import re
import struct
import sys
import zlib
from typing import Any

from manywheel.gpucode.model import Bundle, CodeObject
from manywheel.gpucode.parsing import Steps, T, UnreadableError, take, unpack
from manywheel.text import decode

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"

_PLAIN_HEADER = struct.Struct("<24sQ")  # magic, number of entries
_TABLE_ROW = struct.Struct("<QQQ")  # offset, size, length of the name that follows
_TARGET_IN_NAME = re.compile(rb"[\w.-]+?-(gfx[\w-]+(?::\w+[+-])*|amdgcnspirv)")
_MOST_ENTRIES = 1024
_LONGEST_NAME = 256

_COMPRESSED_HEADER = struct.Struct("<4sHH")  # magic, version, method
# By version: the total size (which version 1 lacks), the plain size, and a hash.
_COMPRESSED_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_ZLIB, _ZSTD = 0, 1
_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSED_CHUNK = 2 << 10
_PLAIN_CHUNK = 16 << 10
_MOST_EXPANSION = 1000  # machine code stays far below it; zstd can reach 30,000


def read_bundle(offset: int, end: int) -> Steps[tuple[Bundle, int]]:
    """Parse the bundle at `offset`, and return it with the offset at which it ends."""
    magic, version, method = yield from unpack(_COMPRESSED_HEADER, offset, end)
    if magic == COMPRESSED_MAGIC:
        return (yield from _read_compressed(offset, end, version, method))
    entries, bundle_end = yield from _read_table(offset, end)
    return Bundle(offset, entries), bundle_end


def _read_table(offset: int, end: int) -> Steps[tuple[tuple[CodeObject, ...], int]]:
    magic, count = yield from unpack(_PLAIN_HEADER, offset, end)
    if magic != PLAIN_MAGIC or count > _MOST_ENTRIES:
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
        self._decompressor, self._error = _decompressor_for(method)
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
        if self._produced > _MOST_EXPANSION * (self._used_end - self._start) + _PLAIN_CHUNK:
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


def _decompressor_for(method: int) -> tuple[Any, type[Exception]]:
    if method == _ZLIB:
        return zlib.decompressobj(), zlib.error
    if method != _ZSTD:
        raise UnreadableError(f"a bundle is compressed by the unknown method {method}")
    try:
        zstd = importlib.import_module(_ZSTD_MODULE)
    except ImportError:
        raise UnreadableError(f"it is compressed with zstd, and {_ZSTD_MODULE} is not installed") from None
    return zstd.ZstdDecompressor(), zstd.ZstdError
