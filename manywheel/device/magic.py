"""Where in a window device code may start. This sees every byte of every large binary, so it must be fast."""

from __future__ import annotations

import ctypes
import heapq
import sys
from collections.abc import Callable, Iterator
from functools import cache

from manywheel.device.bundle import COMPRESSED_MAGIC, PLAIN_MAGIC
from manywheel.device.fatbin import SIGNATURE

_BUNDLE_MAGICS = (PLAIN_MAGIC[: len(SIGNATURE)], COMPRESSED_MAGIC)
_BUNDLE_ALIGNMENT = 4096
_WORD = 4
OVERLAP = len(SIGNATURE) - 1  # how much of a magic can lie in the window before


def candidates(offset: int, window: bytes, before: bytes) -> Iterator[tuple[int, bool]]:
    """Likely starts in rising order, each with whether it is CUDA's. `before` leads up to the window."""
    seam, seam_offset = before + window[:OVERLAP], offset - len(before)
    in_seam = [
        (seam_offset + at, magic == SIGNATURE)
        for magic in (SIGNATURE, *_BUNDLE_MAGICS)
        for at in _occurrences(seam, magic)
    ]
    yield from heapq.merge(sorted(in_seam), _containers(offset, window), sorted(_bundles(offset, window)))


def _occurrences(content: bytes, wanted: bytes) -> Iterator[int]:
    at = content.find(wanted)
    while at >= 0:
        yield at
        at = content.find(wanted, at + 1)


def _bundles(offset: int, window: bytes) -> Iterator[tuple[int, bool]]:
    first = -offset % _BUNDLE_ALIGNMENT
    initials = window[first::_BUNDLE_ALIGNMENT]
    for magic in _BUNDLE_MAGICS:
        for page in _occurrences(initials, magic[:1]):
            if window.startswith(magic, at := first + page * _BUNDLE_ALIGNMENT):
                yield offset + at, False


def _containers(offset: int, window: bytes) -> Iterator[tuple[int, bool]]:
    """wmemchr compares whole words without the GIL, about ten times as fast as `bytes.find`.

    It needs words that are aligned in memory, and containers are aligned in the file. So it looks for
    whichever four bytes of the signature fall on a word of this window.
    """
    skew = offset % _WORD
    word = int.from_bytes(SIGNATURE[skew : skew + _WORD], sys.byteorder, signed=True)
    # Not ctypes.cast: that makes a reference cycle, which keeps each window alive until the next collection.
    address = ctypes.c_size_t.from_buffer_copy(ctypes.c_char_p(window)).value
    at = 0
    while found := _wmemchr()(address + at, word, (len(window) - at) // _WORD):
        yield offset + found - address - skew, True
        at = found - address + _WORD


@cache
def _wmemchr() -> Callable[[int, int, int], int | None]:
    function = ctypes.CDLL(None).wmemchr
    function.argtypes = (ctypes.c_void_p, ctypes.c_int32, ctypes.c_size_t)
    function.restype = ctypes.c_void_p
    return function
