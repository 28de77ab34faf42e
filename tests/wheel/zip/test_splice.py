"""Reused deflate blocks, read back by the standard zlib."""

import hashlib
import itertools
import random
import zipfile
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel.elf.image import BytesSource
from manywheel.errors import FaultError
from manywheel.repair.write import verify_member
from manywheel.wheel.zip import deflate
from manywheel.wheel.zip import splice as splicing
from manywheel.wheel.zip.reader import MemberView, ZipReader
from manywheel.wheel.zip.splice import ByteChange, Difference, PageSums, Patched, splice, windows
from manywheel.wheel.zip.writer import Packed, Packer, ZipWriter
from tests.support.project import Installed
from tests.support.tools import run, tool


def mixed_content(rng, size):
    """Return text, noise and runs, which deflate to dynamic, stored and fixed blocks with back references."""
    words = [rng.randbytes(rng.randrange(2, 40)) for _ in range(300)]
    parts = []
    while sum(map(len, parts)) < size:
        parts += [
            b"".join(rng.choices(words, k=rng.randrange(3000))),
            rng.randbytes(rng.choice([0, 0, 9000])),
            bytes(99),
        ]
    return b"".join(parts)[:size]


def write_zip(path, streams):
    """Write a ZIP. `streams` maps each member's name to its uncompressed and its deflated bytes."""
    with path.open("wb") as file:
        writer = ZipWriter(file)
        for name, (plain, stream) in streams.items():
            crc = zlib.crc32(plain)
            writer.add(name, Packed(zipfile.ZIP_DEFLATED, len(plain), [stream], crc.__int__), 0o644, 0x210000)
        writer.finish()
    return path


def deflated(content, level=6, memory=2):
    deflater = zlib.compressobj(level, zlib.DEFLATED, -15, memory)
    return deflater.compress(content) + deflater.flush()


def spliced(folder, content, stream, edited, threads=2):
    with (
        ZipReader(write_zip(folder / "a.zip", {"a": (content, stream)})) as reader,
        Packer(6, threads) as packer,
    ):
        first_pass = MemberView(reader, reader.members[0], 1 << 20)
        assert b"".join(first_pass.stream()) == content
        view = MemberView(reader, reader.members[0], 1 << 18, first_pass.checkpoints)
        changed = PageSums([content]).differences(PageSums([edited]))
        pieces = splice(view, BytesSource(edited), changed, packer)
        result = b"".join(part for piece in pieces for part in piece.compressed)
    inflater = zlib.decompressobj(-15)
    assert (inflater.decompress(result), inflater.eof, inflater.unused_data) == (edited, True, b"")
    return result


@pytest.fixture
def phases(monkeypatch):
    """Record the bit position, within a byte, at which each reused run of blocks starts and ends."""
    seen = []
    reuse = splicing._reuse

    def noting(reader, member, start, end):
        seen.append((start % 8, end and end % 8))
        return reuse(reader, member, start, end)

    monkeypatch.setattr(splicing, "_reuse", noting)
    return seen


def test_any_edit_at_any_bit_phase(tmp_path, phases):
    pool = mixed_content(random.Random(0), 3 << 20)

    @settings(max_examples=200)
    @given(st.integers(0, 10**6), st.sampled_from([0, 1, 6, 9]), st.sampled_from([1, 2, 4, 8]))
    def holds(seed, level, memory):
        rng = random.Random(seed)
        size = rng.choice([0, 70_000, 1 << 18, 400_001, 600_000, 600_000, 2_300_000])
        content = pool[rng.randrange(len(pool) - size) :][:size]
        data = bytearray(content)
        for _ in range(rng.randrange(8) if data else 0):
            data[(rng.randrange(size) | rng.choice([0, 0x7FFF])) % size] ^= 0x55
        edited = rng.choice([data, data + b"more", data[: rng.randrange(size + 1)]])
        spliced(tmp_path, content, deflated(content, level, memory), bytes(edited))

    holds()
    assert ({start for start, _ in phases}, {end for _, end in phases}) == ({*range(8)}, {*range(8), None})


def test_installers_read_every_bit_phase(tmp_path, project, phases):
    content = mixed_content(random.Random(2), 3 << 20)
    edited = bytearray(content)
    edited[::100_000] = bytes(byte ^ 1 for byte in content[::100_000])
    project.files["p/data"] = bytes(edited)
    stream = deflated(content)
    with ZipReader(write_zip(tmp_path / "a.zip", {"a": (content, stream)})) as reader, Packer(6, 1) as packer:
        changed = [(at, at + 1) for at in range(0, len(content), 100_000)]
        pieces = splice(
            MemberView(reader, reader.members[0], 1 << 20), BytesSource(bytes(edited)), changed, packer
        )
        result = b"".join(part for piece in pieces for part in piece.compressed)
    assert {start for start, _ in phases} == set(range(8))
    wheel = project.wheel("py3-none-any")
    with zipfile.ZipFile(wheel) as archive:
        streams = {name: (plain := archive.read(name), deflated(plain, 1)) for name in archive.namelist()}
    write_zip(wheel, streams | {"p/data": (edited, result)})
    run(tool("unzip"), "-tq", wheel)
    run(tool("pip"), "install", "--no-deps", "--target", tmp_path / "pip", wheel)
    for site in (tmp_path / "pip", Installed(tmp_path / "uv", wheel).site):
        assert (site / "p/data").read_bytes() == edited


def test_most_of_the_old_stream_is_reused_on_any_number_of_threads(tmp_path):
    content = mixed_content(random.Random(1), 6 << 20)
    old, edited = deflated(content, 1, 8), b"new" + content[3:] + content[: 3 << 20]
    (new,) = {spliced(tmp_path, content, old, edited, threads) for threads in (1, 4)}
    assert old[len(old) // 10 : -len(old) // 10] in new


@pytest.mark.parametrize("has_libz", [True, False])
def test_without_zlib_ng_the_system_zlib_finds_the_blocks(tmp_path, monkeypatch, has_libz):
    monkeypatch.setattr(
        "manywheel.wheel.zip.reader.native_library",
        lambda: deflate.NativeZlib("libz.so.1", "") if has_libz else None,
    )
    content = mixed_content(random.Random(1), 3 << 20)
    old = deflated(content, 1)
    assert (old[-9000:-8000] in spliced(tmp_path, content, old, b"new" + content[3:] + b"!")) == has_libz


@given(st.binary(max_size=60), st.lists(st.tuples(st.integers(0, 80), st.binary(max_size=12)), max_size=5))
def test_a_patched_file_is_what_the_writes_would_make(content, writes):
    expected = bytearray(content)
    for offset, data in filter(lambda write: write[1], writes):
        expected = expected.ljust(offset, b"\0")
        expected[offset : offset + len(data)] = data
    patched = Patched(BytesSource(content), writes)
    assert b"".join(windows(patched)) == expected
    for offset, size in itertools.product(range(0, 95, 3), (0, 1, 7, 99)):
        assert patched.read(offset, size) == expected[offset : offset + size]
    assert patched.difference.crc_after(zlib.crc32(content)) == zlib.crc32(expected)
    parts = [bytes(expected[at : at + 7]) for at in range(0, len(expected), 7)]
    digest = verify_member(parts, "a", hashlib.sha256(content).digest(), patched.difference)
    assert digest == hashlib.sha256(expected).digest()


def test_one_wrong_byte_anywhere_fails_the_verification():
    content = bytes(range(100))
    patched = Patched(BytesSource(content), [(10, b"inside"), (98, b"across the end")])
    for at in range(patched.size):
        wrong = bytearray(patched.read(0, patched.size))
        wrong[at] ^= 1
        with pytest.raises(FaultError, match="does not read back"):
            verify_member([bytes(wrong)], "a", hashlib.sha256(content).digest(), patched.difference)


def test_the_crc_of_a_change_gigabytes_from_the_end():
    zeros, count = bytes(1 << 24), 260

    def crc_of(start):
        crc = zlib.crc32(start)
        for _ in range(count):
            crc = deflate.zlib.crc32(zeros, crc)
        return crc

    difference = Difference((ByteChange(1, b"ld", b"ne"),), 3 + count * len(zeros))
    assert difference.crc_after(crc_of(b"old")) == crc_of(b"one")
