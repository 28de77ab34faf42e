import contextlib
import errno
import hashlib
import os
import random
import threading
import zipfile
import zlib

import pytest

from manywheel.wheel.zip import deflate
from manywheel.wheel.zip.directory import Member
from manywheel.wheel.zip.reader import ZipReader
from manywheel.wheel.zip.writer import BLOCK, Packed, Packer, Tally, ZipWriter, synced
from tests.support.tools import run, tool


@pytest.fixture(params=["libdeflate", "zlib"])
def compressor(request, monkeypatch):
    if request.param == "zlib":
        monkeypatch.setattr(deflate, "libdeflate", None)


@pytest.mark.usefixtures("compressor")
@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK, 3 * BLOCK + 17])
def test_packed_bytes_depend_on_neither_threads_nor_windows(size):
    content = (random.Random(size).randbytes(20_000) * 200)[:size]
    streams = set()
    for threads, window in ((1, BLOCK * 8), (4, 70_001), (2, BLOCK)):
        with Packer(6, threads) as packer:
            tally = Tally()
            windows = tally.over(content[at : at + window] for at in range(0, size, window))
            streams.add(b"".join(packer.compress(windows)))
    (stream,) = streams
    assert zlib.decompress(stream, -15) == content
    assert (tally.crc, tally.sha256) == (zlib.crc32(content), hashlib.sha256(content).digest())
    assert len(stream) < 20_000 + size // 25


@pytest.mark.usefixtures("compressor")
@pytest.mark.parametrize("level", [1, 6, 9])
def test_parts_that_end_on_any_bit_or_in_any_kind_of_block_can_be_joined(level):
    choices = random.Random(level)
    parts = [bytes(choices.choices(b"abcdefgh", k=size)) for size in (*range(200), 700_000)]
    parts += [choices.randbytes(size) for size in (1, 65_535, 65_536, 200_000)]  # these are stored
    stream = b"".join(deflate.compress_part(part, level, ends_stream=False) for part in parts)
    inflater = zlib.decompressobj(-15)
    assert (inflater.decompress(stream), inflater.eof) == (b"".join(parts), False)
    assert inflater.decompress(deflate.compress_part(b"end", level, ends_stream=True)) == b"end"
    assert (inflater.eof, inflater.unused_data) == (True, b"")


class SparseFile:
    """Skips over zeros, so that gigabytes cost no disk."""

    def __init__(self, file):
        self.file, self.flush, self.fileno = file, file.flush, file.fileno

    def write(self, data):
        if data is ZEROS:
            self.file.seek(len(data), 1)
        else:
            self.file.write(data)


ZEROS = bytes(1 << 26)


def test_sizes_and_offsets_past_4_gib(tmp_path):
    count, crc = 65, 0
    for _ in range(count):
        crc = zlib.crc32(ZEROS, crc)
    size = count * len(ZEROS)
    with (tmp_path / "a.zip").open("wb") as file:
        writer = ZipWriter(SparseFile(file))
        writer.add("huge", Packed(0, size, [ZEROS] * count, lambda: crc), 0o644, 0x210000)
        like = Member("", 0, zlib.crc32(b"the end"), 7, 7, 0, 0, 0)
        writer.copy("after", like, [b"the end"], 0o755, 0x210000)
        writer.finish()
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert archive.getinfo("huge").file_size == size
        assert archive.read("after") == b"the end"
    assert run(tool("unzip"), "-p", tmp_path / "a.zip", "after").stdout == "the end"
    with ZipReader(tmp_path / "a.zip") as reader:
        assert list(map(hash, reader.members)) == list(writer.fingerprints)
        assert sum(map(len, reader.stream(reader.members[0]))) == size
        assert reader.read(reader.members[1]) == b"the end"


@pytest.mark.parametrize("number", [errno.EIO, errno.EINVAL])
def test_a_failure_to_sync_meanwhile_is_raised_unless_the_file_system_cannot_sync(
    tmp_path, monkeypatch, number
):
    has_failed = threading.Event()

    def fail_once(_descriptor):  # as Linux does
        if not has_failed.is_set():
            has_failed.set()
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fail_once)
    outcome = (
        pytest.raises(OSError, match="Input/output") if number == errno.EIO else contextlib.nullcontext()
    )
    with outcome, (tmp_path / "a").open("wb") as file, synced(file):
        assert has_failed.wait(60)
