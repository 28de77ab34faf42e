"""List the GPU code in a binary by reading only its headers, without inflating a large member twice."""

from __future__ import annotations

import bisect
import ctypes
import heapq
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from manywheel.elf.image import ByteSource
from manywheel.gpucode import sycl
from manywheel.gpucode.headers import (
    COMPRESSED_MAGIC,
    FATBIN_SIGNATURE,
    PLAIN_MAGIC,
    Steps,
    UnreadableError,
    is_zeros,
    read_bundle,
    read_container,
    run,
    walk,
)
from manywheel.gpucode.model import Bundle, Container, DeviceCode
from manywheel.limits import LimitError

# An -rdc build keeps its PTX only in __nv_relfatbin. The driver uses that PTX to link again for a GPU that
# has no cubin, so the containers in that section count like those in .nv_fatbin.
_CUDA_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_HIP_SECTION = ".hip_fatbin"
KPACK_SECTION = ".rocm_kpack_ref"

_BUNDLE_MAGICS = (PLAIN_MAGIC[: len(FATBIN_SIGNATURE)], COMPRESSED_MAGIC)
_BUNDLE_ALIGNMENT = 4096
_WORD = 4
_OVERLAP = len(FATBIN_SIGNATURE) - 1  # how many bytes of a magic number can lie in the previous window

_BUDGET = 32 << 20
_BOOKKEEPING = 256  # bytes of budget charged per guess and per excerpt, so the budget limits time too


def read_device_code(source: ByteSource, sections: Mapping[str, tuple[int, int]]) -> DeviceCode | None:
    """Return a binary's GPU code, or None if it has none. `sections` maps names to offset and size."""
    in_kpack = KPACK_SECTION in sections  # then the HIP section is still listed, but its bytes are gone
    names: tuple[str, ...] = _CUDA_SECTIONS if in_kpack else (*_CUDA_SECTIONS, _HIP_SECTION)
    names += tuple(name for name in sections if name.startswith(sycl.SECTION_PREFIX))
    spans = sorted((*sections[name], name) for name in names if name in sections and sections[name][1])
    for (offset, size, name), (next_offset, _, next_name) in itertools.pairwise(spans):
        if offset + size > next_offset:
            return DeviceCode(unreadable=f"{name} overlaps {next_name}")
    containers: list[Container] = []
    bundles: list[Bundle] = []
    images: list[Bundle] = []
    for offset, size, name in spans:
        if offset + size > source.size:
            return DeviceCode(unreadable=f"{name}: the file is cut off inside this section")
        try:
            if name == _HIP_SECTION:
                bundles += run(walk(read_bundle, offset, offset + size), source)
            elif name.startswith(sycl.SECTION_PREFIX):
                images += sycl.read_images(
                    source, name.removeprefix(sycl.SECTION_PREFIX), offset, offset + size
                )
            else:
                containers += run(walk(read_container, offset, offset + size), source)
        except UnreadableError as problem:
            return DeviceCode(unreadable=f"{name}: {problem}")
    if not (containers or bundles or images or in_kpack):
        return None
    return DeviceCode(tuple(containers), tuple(bundles), in_kpack, images=tuple(images))


class Sniffer:
    """Saves the headers of GPU code while a large member streams past.

    The section table, which says where the GPU code is, comes only at the end of a binary. So the sniffer
    starts a parser wherever a magic number appears, and saves the bytes that the parser requests. The
    parser's result is discarded, so a wrong guess only costs time. Call `feed` with each window (chunk) of
    the member, then pass `over(source)` to `read_device_code`.
    """

    def __init__(self) -> None:
        self._excerpts = _Excerpts()
        self._guesses = 0
        self._earliest_guess = 0
        self._parser: Steps[object] | None = None
        self._request = (0, 0)
        self._carried = b""  # the last bytes fed, which a parser or the magic number search may still need
        self._end = 0

    def feed(self, offset: int, window: bytes) -> None:
        """Examine the member's next window, which starts at `offset`."""
        if not self._has_budget():
            return
        self._end = offset + len(window)
        candidates = _find_candidates(offset, window, self._carried)
        while self._has_budget() and (parser := self._parser or self._start_parser(candidates)):
            at, size = self._request
            if at + size > self._end:
                break
            content = self._between(at, at + size, offset, window)
            self._excerpts.add(at, content)
            try:
                self._request = parser.send(content)
            except (UnreadableError, LimitError, StopIteration):  # a wrong guess, or the end of the section
                self._parser = None
                self._earliest_guess = max(self._earliest_guess, at)
        carry_from = self._end - _OVERLAP
        if self._parser and self._has_budget():
            carry_from = min(carry_from, self._request[0])
        self._carried = self._between(carry_from, self._end, offset, window)

    def over(self, source: ByteSource) -> ByteSource:
        """Wrap `source` so that reads are answered from the saved bytes where possible."""
        self._excerpts.add(self._end - len(self._carried), self._carried)
        return _Overlay(self._excerpts, source)

    def _has_budget(self) -> bool:
        return self._excerpts.cost + self._guesses * _BOOKKEEPING < _BUDGET

    def _start_parser(self, candidates: Iterator[tuple[int, bool]]) -> Steps[object] | None:
        while self._has_budget() and (candidate := next(candidates, None)):
            self._guesses += 1
            at, is_cuda = candidate
            if at >= self._earliest_guess:
                self._earliest_guess = at + 1
                unknown_end = sys.maxsize
                self._parser = (
                    walk(read_container, at, unknown_end) if is_cuda else walk(read_bundle, at, unknown_end)
                )
                self._request = next(self._parser)
                break
        return self._parser

    def _between(self, start: int, end: int, offset: int, window: bytes) -> bytes:
        if start >= offset:
            return window[start - offset : end - offset]
        return (self._carried[start - offset :] + window[: max(0, end - offset)])[: end - start]


class _Excerpts:
    """Disjoint pieces of a file, added in rising order. A run of zeros is kept as its length alone."""

    def __init__(self) -> None:
        self.cost = 0
        self._pieces: list[tuple[int, int, bytes | None]] = []

    def add(self, offset: int, content: bytes) -> None:
        last_start, last_end, last_content = self._pieces[-1] if self._pieces else (0, 0, b"")
        start, end = max(offset, last_end), offset + len(content)
        if start >= end:
            return
        fresh = content[start - offset :]
        if not is_zeros(fresh):
            self._pieces.append((start, end, fresh))
            self.cost += _BOOKKEEPING + len(fresh)
        elif last_content is None and start == last_end:
            self._pieces[-1] = (last_start, end, None)
        else:
            self._pieces.append((start, end, None))
            self.cost += _BOOKKEEPING

    def get(self, offset: int, end: int) -> bytes | None:
        index = bisect.bisect_right(self._pieces, offset, key=lambda piece: piece[1])
        parts = []
        while offset < end:
            if index == len(self._pieces) or self._pieces[index][0] > offset:
                return None
            start, piece_end, content = self._pieces[index]
            stop = min(end, piece_end)
            parts.append(bytes(stop - offset) if content is None else content[offset - start : stop - start])
            offset, index = stop, index + 1
        return b"".join(parts)


class _Overlay:
    """A byte source that answers from the saved excerpts where it can."""

    def __init__(self, excerpts: _Excerpts, source: ByteSource) -> None:
        self.size = source.size
        self._excerpts = excerpts
        self._source = source

    def read(self, offset: int, size: int) -> bytes:
        kept = self._excerpts.get(offset, offset + size)
        return self._source.read(offset, size) if kept is None else kept


def _find_candidates(offset: int, window: bytes, before: bytes) -> Iterator[tuple[int, bool]]:
    """Yield each offset where a container or bundle may start, in order, and whether it is a CUDA one.

    `before` holds the bytes just before the window, since a magic number may span both.
    """
    seam, seam_offset = before + window[:_OVERLAP], offset - len(before)
    in_seam = [
        (seam_offset + at, magic == FATBIN_SIGNATURE)
        for magic in (FATBIN_SIGNATURE, *_BUNDLE_MAGICS)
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
    """Find CUDA signatures with wmemchr, which releases the GIL and is about ten times as fast as `find`.

    wmemchr compares words that are aligned in memory, while containers are aligned in the file. So this looks
    for whichever four bytes of the signature fall on a word of this window.
    """
    skew = offset % _WORD
    word = int.from_bytes(FATBIN_SIGNATURE[skew : skew + _WORD], sys.byteorder, signed=True)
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
