"""Reused deflate blocks, read back by the standard zlib."""

import random
import struct
import zipfile
import zlib

from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel.archive import blocks
from manywheel.archive.packer import Packed, Packer
from manywheel.archive.reader import ZipReader
from manywheel.archive.splice import Splicer
from manywheel.archive.writer import ZipWriter


def mixed_content(rng, size):
    """Text, noise and runs give dynamic, stored and fixed blocks, with references across their borders."""
    words = [rng.randbytes(rng.randrange(2, 40)) for _ in range(300)]
    parts = []
    while sum(map(len, parts)) < size:
        parts += [
            b"".join(rng.choices(words, k=rng.randrange(3000))),
            rng.randbytes(rng.choice([0, 0, 9000])),
            bytes(99),
        ]
    return b"".join(parts)[:size]


def splice(folder, content, edit, level=6, memory=2):
    deflater = zlib.compressobj(level, zlib.DEFLATED, -15, memory)
    stream = deflater.compress(content) + deflater.flush()
    with (folder / "a.zip").open("wb") as file:
        writer = ZipWriter(file)
        writer.add(
            "a",
            Packed(
                zipfile.ZIP_DEFLATED, zlib.crc32(content), len(content), len(stream), b"", lambda: [stream]
            ),
            0o644,
            0,
        )
        writer.finish()
    with ZipReader(folder / "a.zip") as reader, Packer(6, 2, folder) as packer:
        splicer = Splicer(reader, reader.members[0])
        splicer.extract(folder / "a")
        assert (folder / "a").read_bytes() == content
        edited = edit(bytearray(content))
        (folder / "a").write_bytes(edited)
        packed = splicer.pack(folder / "a", packer, lambda _: None)
        result = b"".join(packed.compressed())
    inflater = zlib.decompressobj(-15)
    assert (inflater.decompress(result), inflater.eof, inflater.unused_data) == (edited, True, b"")
    assert (packed.size, packed.crc, packed.compressed_size) == (len(edited), zlib.crc32(edited), len(result))
    return stream, result


def test_any_edit_at_any_bit_phase(tmp_path, monkeypatch):
    phases = set()
    reuse = Splicer._reuse

    def noting(self, start, end):
        phases.add((start % 8, end % 8))
        return reuse(self, start, end)

    monkeypatch.setattr(Splicer, "_reuse", noting)

    @settings(max_examples=250)
    @given(st.integers(0, 10**6), st.sampled_from([0, 1, 6, 9]), st.sampled_from([1, 2, 4, 8]))
    def holds(seed, level, memory):
        rng = random.Random(seed)

        def edit(data):
            for _ in range(rng.randrange(5) if data else 0):
                data[
                    rng.choice([rng.randrange(len(data)), rng.randrange(len(data)) | 0x7FFF]) % len(data)
                ] ^= 0x55
            return rng.choice([data, data + b"more", data[: rng.randrange(len(data) + 1)]])

        splice(
            tmp_path,
            mixed_content(rng, rng.choice([0, 70_000, 1 << 20, 900_001, 1_300_000])),
            edit,
            level,
            memory,
        )

    holds()
    assert ({start for start, _ in phases}, {end for _, end in phases}) == ({0, 2, 4, 6}, set(range(8)))


def test_most_of_the_old_stream_is_reused(tmp_path):
    def edit(data):
        struct.pack_into("<I", data, 100, 7)
        return data + b"appended"

    old, new = splice(tmp_path, mixed_content(random.Random(1), 6 << 20), edit, level=1, memory=8)
    assert old[len(old) // 5 : -len(old) // 5] in new


def test_without_zlib_ng_everything_is_compressed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "native_library", lambda: None)
    old, new = splice(tmp_path, mixed_content(random.Random(1), 1 << 20), lambda data: data, level=1)
    assert old[1000:2000] not in new
