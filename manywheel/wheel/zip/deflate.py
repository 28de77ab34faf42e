"""Treat a deflate stream as blocks: find them, inflate from any of them, and make some that can be joined.

Python's zlib module does not tell where a block starts, so this calls the C library through ctypes.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import zlib
else:
    try:
        from zlib_ng import zlib_ng as zlib
    except ImportError:  # zlib-ng has no wheel for some architectures, s390x among them
        import zlib
try:
    from deflate import deflate_compress as libdeflate
except ImportError:  # nor has libdeflate
    libdeflate = None  # type: ignore[assignment]


__all__ = ["HISTORY", "RAW_DEFLATE", "zlib"]

RAW_DEFLATE = -15
HISTORY = 1 << 15

_Z_OK, _Z_STREAM_END, _Z_MEM_ERROR, _Z_BUF_ERROR = 0, 1, -4, -5
_Z_NO_FLUSH, _Z_BLOCK = 0, 5
_UNUSED_BITS, _IN_LAST_BLOCK, _AT_BLOCK_END = 63, 64, 128
_STORED_HEADER_BITS = 3
_EMPTY_STORED_BODY = b"\x00\x00\xff\xff"


class Checkpoint(NamedTuple):
    """The start of a deflate block. Inflating can resume there, given the 32 KiB of output before it."""

    plain_offset: int
    bit_offset: int
    history: bytes = b""


START = Checkpoint(0, 0)


class CheckpointRequest(NamedTuple):
    """Asks `inflate` to call `add` with checkpoints that are at least `spacing` bytes apart."""

    spacing: int
    with_history: bool
    add: Callable[[Checkpoint], object]


def inflate(
    library: NativeZlib,
    compressed: Iterable[bytes],
    start: Checkpoint,
    window: int,
    request: CheckpointRequest | None,
) -> Iterator[bytes]:
    """Inflate a raw deflate stream from a checkpoint, and yield `window` bytes at a time.

    `compressed` must begin with the byte that holds the checkpoint's first bit. Raises zlib.error for bad
    data, and EOFError unless the stream ends exactly where `compressed` does.
    """
    stream, buffer = _ZStream(), bytearray(window)
    handle, address = ctypes.byref(stream), ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    library.begin(handle)
    try:
        if start.history:
            library.set_history(handle, start.history, len(start.history))
        fed, phase = divmod(start.bit_offset, 8)
        window_start = start.plain_offset
        due = window_start + request.spacing if request else 0
        stream.next_out, stream.avail_out = address, window
        status = _Z_OK
        for part in compressed:
            if status == _Z_STREAM_END:
                raise EOFError
            fed += len(part)
            if phase:
                library.prime(handle, 8 - phase, part[0] >> phase)
            stream.next_in, stream.avail_in = part[bool(phase) :], len(part) - bool(phase)
            phase = 0
            while True:
                # Each return to Python takes the GIL, so stop at block ends only when a checkpoint is due.
                stops = request and due <= window_start + (0 if request.spacing >= window else window)
                status = library.inflate(handle, _Z_BLOCK if stops else _Z_NO_FLUSH)
                if status != _Z_OK and not (status == _Z_BUF_ERROR and stream.avail_in):
                    break
                reached = window_start + window - stream.avail_out
                at_block = stream.data_type & (_AT_BLOCK_END | _IN_LAST_BLOCK) == _AT_BLOCK_END
                if request and stops and at_block and reached >= due:
                    bit = (fed - stream.avail_in) * 8 - (stream.data_type & _UNUSED_BITS)
                    history = _history(library, handle) if request.with_history else b""
                    request.add(Checkpoint(reached, bit, history))
                    due = reached + request.spacing
                if not stream.avail_out:
                    yield bytes(buffer)
                    window_start += window
                    stream.next_out, stream.avail_out = address, window
            if status == _Z_MEM_ERROR:
                raise MemoryError
            if status not in (_Z_STREAM_END, _Z_BUF_ERROR):  # Z_BUF_ERROR only asks for more input
                raise zlib.error((stream.message or b"bad data").decode())
        if stream.avail_out < window:
            yield ctypes.string_at(address, window - stream.avail_out)
        if status != _Z_STREAM_END or stream.avail_in:
            raise EOFError
    finally:
        library.end(handle)


def compress_part(plain: bytes, level: int, ends_stream: bool) -> bytes:
    """Compress one part of a stream into whole blocks and whole bytes, so that the parts can be joined.

    libdeflate is faster than zlib-ng and compresses 3% better, but it can only write a complete stream.
    """
    if libdeflate is None or not (library := native_library()):
        deflater = zlib.compressobj(level, zlib.DEFLATED, RAW_DEFLATE)
        return deflater.compress(plain) + deflater.flush(zlib.Z_FINISH if ends_stream else zlib.Z_SYNC_FLUSH)
    stream = libdeflate(plain, level)
    if ends_stream:
        return bytes(stream)
    *_, last_start, end = _block_bounds(library, bytes(stream), len(plain))
    stream[last_start // 8] &= ~(1 << last_start % 8)  # a block's first bit says that it is the last one
    return cut_after_block(bytes(stream), end)


def cut_after_block(stream: bytes, end_bit: int) -> bytes:
    """Cut a stream where a block ends, and add an empty stored block, which ends on a byte boundary."""
    size, phase = divmod(end_bit, 8)
    last = stream[size] & (1 << phase) - 1 if phase else 0
    return stream[:size] + bytes([last]) + bytes(phase + _STORED_HEADER_BITS > 8) + _EMPTY_STORED_BODY


@functools.cache
def native_library() -> NativeZlib | None:
    """Return the C library behind the zlib module in use, or else the system's zlib, or else None."""
    module = getattr(zlib, "__file__", None)
    for path, prefix in ((module, "zng_"), (module, ""), ("libz.so.1", "")):
        try:
            if path:
                return NativeZlib(path, prefix)
        except (AttributeError, OSError):
            continue
    return None


class NativeZlib:
    """The inflate functions of zlib-ng, whose names start with `zng_`, or of zlib."""

    def __init__(self, path: str, prefix: str) -> None:
        library = ctypes.CDLL(path)
        self.inflate = library[f"{prefix}inflate"]
        self.end = library[f"{prefix}inflateEnd"]
        self.prime = library[f"{prefix}inflatePrime"]
        self.set_history = library[f"{prefix}inflateSetDictionary"]
        self.get_history = library[f"{prefix}inflateGetDictionary"]
        self._begin = library["zng_inflateInit2" if prefix else "inflateInit2_"]
        self._version_check = () if prefix else (b"1.2.8", ctypes.sizeof(_ZStream))

    def begin(self, handle: object) -> None:
        """Initialise a z_stream for raw deflate data."""
        if self._begin(handle, RAW_DEFLATE, *self._version_check) != _Z_OK:
            raise MemoryError


class _ZStream(ctypes.Structure):
    """The z_stream struct."""

    _fields_ = (
        ("next_in", ctypes.c_char_p),
        ("avail_in", ctypes.c_uint32),
        ("total_in", ctypes.c_ulong),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint32),
        ("total_out", ctypes.c_ulong),
        ("message", ctypes.c_char_p),
        ("private", ctypes.c_void_p * 4),
        ("data_type", ctypes.c_int),
        ("unused", ctypes.c_ulong * 2),
    )


def _block_bounds(library: NativeZlib, compressed: bytes, size: int) -> list[int]:
    """Return the bit at which each block of a small, valid stream starts, and then the bit at its end."""
    stream, buffer = _ZStream(), ctypes.create_string_buffer(size + 1)
    stream.next_in, stream.avail_in = compressed, len(compressed)
    stream.next_out, stream.avail_out = ctypes.addressof(buffer), len(buffer)
    handle, bounds = ctypes.byref(stream), [0]
    library.begin(handle)
    try:
        while not stream.data_type & _IN_LAST_BLOCK:
            if library.inflate(handle, _Z_BLOCK) != _Z_OK:
                raise MemoryError  # nothing else can go wrong with a valid stream
            bounds.append(8 * (len(compressed) - stream.avail_in) - (stream.data_type & _UNUSED_BITS))
    finally:
        library.end(handle)
    return bounds


def _history(library: NativeZlib, handle: object) -> bytes:
    buffer, length = ctypes.create_string_buffer(HISTORY), ctypes.c_uint32()
    library.get_history(handle, buffer, ctypes.byref(length))
    return buffer.raw[: length.value]
