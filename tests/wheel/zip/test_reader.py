import random
import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel.errors import InputError
from manywheel.wheel.scan import take_inventory
from manywheel.wheel.zip import deflate
from manywheel.wheel.zip.reader import MemberView, ZipReader


def zipped(path, content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        archive.writestr("big", content)
    return path


@pytest.mark.parametrize(
    ("method", "library"),
    [
        (zipfile.ZIP_DEFLATED, deflate.native_library),
        (zipfile.ZIP_DEFLATED, lambda: deflate.NativeZlib("libz.so.1", "")),
        (zipfile.ZIP_DEFLATED, lambda: None),
        (zipfile.ZIP_STORED, deflate.native_library),
    ],
)
def test_a_view_reads_anywhere_after_one_pass(tmp_path, monkeypatch, method, library):
    monkeypatch.setattr("manywheel.wheel.zip.reader.native_library", library)
    rng = random.Random(1)
    content = b"".join(rng.randbytes(400_000) + bytes(rng.choice([0, 100_000, 5_000_000])) for _ in range(12))
    with ZipReader(zipped(tmp_path / "a.zip", content, method)) as reader:
        view = MemberView(reader, reader.members[0], 2 << 20)
        windows = list(view.stream())
        assert b"".join(windows) == content
        assert max(map(len, windows)) <= 2 << 20
        for offset in [*(rng.randrange(len(content)) for _ in range(40)), len(content) - 3, len(content)]:
            size = rng.choice([1, 64, 3_000_000])
            assert view.read(offset, size) == content[offset : offset + size]


@pytest.mark.parametrize(("declared", "cause"), [(10, "holds more than"), (6000, "but the ZIP declares")])
def test_a_false_size_is_refused(tmp_path, declared, cause):
    data = bytearray(zipped(tmp_path / "a.zip", bytes(5000)).read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, declared)
    (tmp_path / "a.zip").write_bytes(data)
    with ZipReader(tmp_path / "a.zip") as reader, pytest.raises(InputError, match=cause):
        reader.read(reader.members[0])


def test_any_damage_gives_the_true_content_or_a_clean_error(project):
    project.extension()
    wheel = project.wheel()
    original = wheel.read_bytes()
    with ZipReader(wheel) as reader:
        hashes = {file.sha256 for file in take_inventory(reader, 1).files.values()}

    @settings(max_examples=400)
    @given(st.lists(st.tuples(st.integers(-600, 200), st.integers(0, 255)), min_size=1, max_size=3))
    def survives(changes):
        data = bytearray(original)
        for at, byte in changes:
            data[at] = byte
        wheel.write_bytes(data)
        try:
            with ZipReader(wheel) as reader:
                assert {file.sha256 for file in take_inventory(reader, 1).files.values()} <= hashes
        except InputError:
            pass

    survives()
