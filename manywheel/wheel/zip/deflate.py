"""Inflate from the start of any deflate block, and record where blocks start.

Python's zlib module can do neither, so this calls the C library through ctypes.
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


__all__ = ["HISTORY", "RAW_DEFLATE", "zlib"]

RAW_DEFLATE = -15
HISTORY = 1 << 15

_Z_OK, _Z_STREAM_END, _Z_MEM_ERROR, _Z_BUF_ERROR = 0, 1, -4, -5
_Z_NO_FLUSH, _Z_BLOCK = 0, 5
_UNUSED_BITS, _IN_LAST_BLOCK, _AT_BLOCK_END = 63, 64, 128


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


def _history(library: NativeZlib, handle: object) -> bytes:
    buffer, length = ctypes.create_string_buffer(HISTORY), ctypes.c_uint32()
    library.get_history(handle, buffer, ctypes.byref(length))
    return buffer.raw[: length.value]
