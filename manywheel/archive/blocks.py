"""Inflating a member while noting where its deflate blocks end, which Python's zlib interface hides."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from manywheel.archive.codec import RAW_DEFLATE, zlib

WINDOW = 1 << 20
_Z_OK, _Z_STREAM_END, _Z_BUF_ERROR, _Z_BLOCK = 0, 1, -5, 5
_UNUSED_BITS, _IN_LAST_BLOCK, _AT_BLOCK_END = 63, 64, 128


class Boundary(NamedTuple):
    """Where a block starts."""

    plain_offset: int
    bit_offset: int


class _Stream(ctypes.Structure):
    _fields_ = (
        ("next_in", ctypes.c_char_p),
        ("avail_in", ctypes.c_uint32),
        ("total_in", ctypes.c_size_t),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint32),
        ("total_out", ctypes.c_size_t),
        ("private", ctypes.c_void_p * 5),
        ("data_type", ctypes.c_int),
        ("adler", ctypes.c_uint32),
        ("reserved", ctypes.c_ulong),
    )


@functools.cache
def native_library() -> ctypes.CDLL | None:
    """zlib-ng's own functions, which its Python module carries and exports. None where it does not."""
    try:
        library = ctypes.CDLL(zlib.__file__)
        _ = library.zng_inflateInit2, library.zng_inflate, library.zng_inflateEnd
    except (AttributeError, OSError):
        return None
    return library


def inflate_by_block(
    library: ctypes.CDLL, compressed: Iterable[bytes], starts: list[Boundary]
) -> Iterator[bytes]:
    """Windows of WINDOW bytes but for the last. Fills `starts`. On bad data it just stops: check the CRC."""
    stream, buffer = _Stream(), ctypes.create_string_buffer(WINDOW)
    handle = ctypes.byref(stream)
    if library.zng_inflateInit2(handle, RAW_DEFLATE) != _Z_OK:
        raise MemoryError
    starts.append(Boundary(0, 0))
    stream.next_out, stream.avail_out = ctypes.addressof(buffer), WINDOW
    try:
        for window in compressed:
            stream.next_in, stream.avail_in = window, len(window)
            while (status := library.zng_inflate(handle, _Z_BLOCK)) == _Z_OK:
                if stream.data_type & (_AT_BLOCK_END | _IN_LAST_BLOCK) == _AT_BLOCK_END:
                    starts.append(
                        Boundary(stream.total_out, stream.total_in * 8 - (stream.data_type & _UNUSED_BITS))
                    )
                if not stream.avail_out:
                    yield buffer.raw
                    stream.next_out, stream.avail_out = ctypes.addressof(buffer), WINDOW
            if status != _Z_BUF_ERROR:  # which only asks for more input
                break
        yield ctypes.string_at(buffer, WINDOW - stream.avail_out)
    finally:
        library.zng_inflateEnd(handle)
