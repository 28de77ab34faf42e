"""List the SYCL device images in a binary, as Intel's compiler embeds them.

Each target has a section of images with zeros between them, and any image may be a zstd frame. An image that
was compiled ahead of time is an `ar` archive with a member for each GPU, or one ELF file for a single GPU.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from manywheel import limits
from manywheel.elf.image import ByteSource
from manywheel.gpucode.headers import MOST_EXPANSION, ZSTD, UnreadableError, decompressor_for
from manywheel.gpucode.model import SPIRV, Bundle, CodeObject

SECTION_PREFIX = "__CLANG_OFFLOAD_BUNDLE__sycl-"
_AHEAD_OF_TIME = "spir64_gen"
_ZSTD_MAGIC, _ARCHIVE_MAGIC = b"\x28\xb5\x2f\xfd", b"!<arch>\n"
_MEMBER_HEADER = re.compile(rb"([\w.-]{1,15})/ *[ \d]{32}(\d+) *`\n")
_MEMBER_HEADER_SIZE = 60
_PRODUCT_NOTE = re.compile(rb"\x08\0\0\0\x04\0\0\0\x06\0\0\0IntelGT\0(....)", re.DOTALL)
_CHUNK = 64 << 10
# The names that TORCH_XPU_ARCH_LIST uses, by the first two numbers of a GPU's IP version.
_GPU_NAMES = {
    **dict.fromkeys(("12.55", "12.56", "12.57"), "dg2"),
    **dict.fromkeys(("20.1", "20.2"), "bmg"),
    "12.60": "pvc",
    "12.70": "mtl-u",
    "12.71": "mtl-h",
    "12.74": "arl-h",
    "20.4": "lnl-m",
    "30.0": "ptl-h",
    "30.1": "ptl-u",
}


def read_images(source: ByteSource, target: str, offset: int, end: int) -> list[Bundle]:
    """Read the section of one target, such as spir64_gen. Raise UnreadableError if it makes no sense."""
    if target != _AHEAD_OF_TIME:  # these images all serve the same devices, so they count as one
        return [Bundle(offset, (CodeObject(target, end - offset),))]
    images: list[Bundle] = []
    section = _Stream(source.read(at, min(_CHUNK, end - at)) for at in range(offset, end, _CHUNK))
    while section.skip_zeros():
        start = section.position
        is_compressed = section.peek(len(_ZSTD_MAGIC)) == _ZSTD_MAGIC
        image = _Stream(_decompressed(section)) if is_compressed else section
        entries = _archive(image) if image.peek(len(_ARCHIVE_MAGIC)) == _ARCHIVE_MAGIC else _single(image)
        if is_compressed:
            while image.read(_CHUNK):
                pass
            stored = section.position - start
            entries = [entry._replace(size=entry.size * stored // image.position) for entry in entries]
        images.append(Bundle(offset + start, tuple(entries), is_compressed))
        limits.enforce("gpu-code-entries", len(images), at_least=True)
    return images


class _Stream:
    """Bytes that arrive in chunks, and are read once from start to end."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._held, self.position = chunks, b"", 0

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and (chunk := next(self._chunks, b"")):
            self._held += chunk
        return self._held[:size]

    def read(self, size: int) -> bytes:
        content = self.peek(size)
        self._held, self.position = self._held[size:], self.position + len(content)
        return content

    def put_back(self, content: bytes) -> None:
        self._held, self.position = content + self._held, self.position - len(content)

    def skip(self, size: int) -> None:
        while size > 0:
            if not (skipped := len(self.read(min(size, _CHUNK)))):
                raise UnreadableError("an image is cut short")
            size -= skipped

    def skip_zeros(self) -> bool:
        """Move to the next byte that is not zero, and tell whether there is one."""
        while chunk := self.read(_CHUNK):
            if rest := chunk.lstrip(b"\0"):
                self.put_back(rest)
                return True
        return False


def _decompressed(section: _Stream) -> Iterator[bytes]:
    """Yield the content of the zstd frame that comes next, and leave `section` just behind that frame."""
    (decompressor, damaged), start, produced = decompressor_for(ZSTD), section.position, 0
    while not decompressor.eof:
        if (
            not (stored := section.read(_CHUNK) if decompressor.needs_input else b"")
            and decompressor.needs_input
        ):
            raise UnreadableError("an image is cut short")
        try:
            plain = decompressor.decompress(stored, _CHUNK)
        except damaged as problem:
            raise UnreadableError(f"a compressed image is damaged ({problem})") from None
        if decompressor.eof:
            section.put_back(decompressor.unused_data)
        if (produced := produced + len(plain)) > MOST_EXPANSION * (section.position - start) + _CHUNK:
            raise UnreadableError("a compressed image expands far more than GPU code can")
        if plain:
            yield plain


def _archive(image: _Stream) -> list[CodeObject]:
    image.skip(len(_ARCHIVE_MAGIC))
    entries = []
    while header := _MEMBER_HEADER.fullmatch(image.peek(_MEMBER_HEADER_SIZE)):
        name, size = header[1].decode(), int(header[2])
        image.skip(_MEMBER_HEADER_SIZE + size)
        image.read(size % 2)
        if name == "generic_ir":
            entries.append(CodeObject(SPIRV, size))
        elif not name.startswith("pad_"):
            entries.append(CodeObject(_gpu_name(name.removeprefix("64.")), size))
        limits.enforce("gpu-code-entries", len(entries), at_least=True)
    if not entries:
        raise UnreadableError("an image's archive has no member for a GPU")
    return entries


def _single(image: _Stream) -> list[CodeObject]:
    """Read ELF files to the end of the stream. Each names its GPU in a note."""
    gpus, start, tail = set(), image.position, b""
    while chunk := image.read(_CHUNK):
        for note in _PRODUCT_NOTE.finditer(tail + chunk):
            number = int.from_bytes(note[1], "little")
            gpus.add(_gpu_name(f"{number >> 22}.{number >> 14 & 0xFF}.{number & 0x3F}"))
        limits.enforce("gpu-code-entries", len(gpus), at_least=True)
        tail = chunk[-_MEMBER_HEADER_SIZE:]
    if not gpus:
        raise UnreadableError("an image does not say which GPU it is for")
    return [CodeObject(gpu, (image.position - start) // len(gpus)) for gpu in sorted(gpus)]


def _gpu_name(name: str) -> str:
    return _GPU_NAMES.get(name.rpartition(".")[0], name)
