import json
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel import limits
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.read import Sniffer, read_device_code
from tests.gpucode import samples
from tests.gpucode.samples import COMPRESSIONS, Source, names, read_file, read_section, section

GFX942 = "hipv4-amdgcn-amd-amdhsa--gfx942"


def targets(code):
    return [sorted(entry.target for entry in bundle.entries) for bundle in code.bundles]


def test_cuda_listing_agrees_with_cuobjdump(cuda_library):
    code = read_file(cuda_library)
    assert names(code) == samples.cuobjdump_names(cuda_library)
    assert set(code.bytes_by_arch()) == {"sm_80", "compute_80", "sm_90", "compute_90", "sm_90a", "sm_100f"}
    assert sum(code.bytes_by_arch().values()) + 2 * 16 == len(section(cuda_library, ".nv_fatbin"))
    assert json.loads(json.dumps(code.to_json()))["cuda_containers"] == 2


def test_relocatable_code_is_listed_too(rdc_library):
    found = names(read_file(rdc_library))
    assert sorted(found) == sorted(samples.cuobjdump_names(rdc_library)) == ["compute_90", "sm_90", "sm_90"]


def test_hip_bundles(hip_library):
    code = read_file(hip_library)
    assert targets(code) == [["gfx1030", "gfx90a:xnack-"], ["gfx90a"]]
    assert all(size > 1000 for size in code.bytes_by_arch().values())


def test_only_headers_are_read_and_only_forwards(cuda_library):
    source = Source(cuda_library.read_bytes())
    code = read_device_code(source, samples.sections_of(cuda_library))
    assert source.reads == sorted(source.reads)
    assert sum(size for _, size in source.reads) <= 64 * len(names(code))


@pytest.mark.parametrize(("version", "method"), COMPRESSIONS)
def test_compressed_bundles(hip_library, version, method):
    first, second = read_file(hip_library).bundles
    plain = hip_library.read_bytes()[first.offset : second.offset]
    packed = samples.compressed(plain, version, method)
    code = read_section(".hip_fatbin", samples.paged(packed, samples.bundle({GFX942: b"x"})) + packed)
    assert targets(code) == [["gfx1030", "gfx90a:xnack-"], ["gfx942"], ["gfx1030", "gfx90a:xnack-"]]
    assert [bundle.compressed for bundle in code.bundles] == [True, False, True]
    assert 0 < sum(entry.size for entry in code.bundles[0].entries) <= len(packed)


@pytest.mark.parametrize(("version", "method"), COMPRESSIONS)
def test_decompressing_stops_at_the_table_unless_the_size_is_unknown(version, method):
    plain = samples.bundle({GFX942: random.Random(0).randbytes(1 << 20)})
    source = Source(samples.compressed(plain, version, method))
    assert targets(read_device_code(source, {".hip_fatbin": (0, source.size)})) == [["gfx942"]]
    assert (sum(size for _, size in source.reads) < 140_000) == (version > 1)


def test_zstd_may_be_missing(monkeypatch):
    packed = samples.compressed(samples.bundle({GFX942: b"x"}), 3, "zstd")
    monkeypatch.setattr("manywheel.gpucode.headers._ZSTD_MODULE", "absent_zstd")
    assert "absent_zstd is not installed" in read_section(".hip_fatbin", packed).unreadable


def test_target_names_old_and_new():
    listed = [
        "host-x86_64-unknown-linux-gnu-",
        "hip-amdgcn-amd-amdhsa-gfx906",
        "hipv4-amdgcn-amd-amdhsa--gfx9-4-generic:sramecc+:xnack-",
        "hip-spirv64-amd-amdhsa--amdgcnspirv",
    ]
    code = read_section(".hip_fatbin", samples.bundle(dict.fromkeys(listed, b"x")))
    assert targets(code) == [["amdgcnspirv", "gfx9-4-generic:sramecc+:xnack-", "gfx906"]]


def test_code_moved_to_kpack_files_is_not_looked_for():
    sections = {".hip_fatbin": (0, 1 << 30), ".rocm_kpack_ref": (0, 4)}
    assert read_device_code(Source(b"junk"), sections) == DeviceCode(in_kpack=True)


def test_no_device_code():
    assert read_section(".text", b"code") is None
    assert read_section(".nv_fatbin", b"") is None


@pytest.mark.parametrize("containers", [1, 5000])
def test_more_entries_than_the_limit_are_refused_and_not_called_damaged(containers):
    section = samples.container(*[b""] * (5000 // containers)) * containers
    assert len(names(read_section(".nv_fatbin", section))) == 5000
    with (
        limits.changed({"gpu-code-entries": 4999}),
        pytest.raises(limits.LimitError, match="gpu-code-entries"),
    ):
        read_section(".nv_fatbin", section)


def test_unknown_kinds_of_entry_are_carried_along():
    assert names(read_section(".nv_fatbin", samples.container(bytes(8), kind=8))) == ["other_90"]


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        (".nv_fatbin", samples.container(bytes(8))[:-8], "runs past the end"),
        (".nv_fatbin", samples.container(bytes(8)) + bytes(50_000) + b"\1", "cut short"),
        (".nv_fatbin", struct.pack("<IHHQ", 0xBA55ED50, 2, 16, 0), "known version"),
        (".nv_fatbin", samples.container(bytes(7)), "impossible size"),
        (".nv_fatbin", samples.container(bytes(8), arch=0), "architecture"),
        (".hip_fatbin", samples.bundle({GFX942: b"xx"})[:-1], "impossible size"),
        (".hip_fatbin", samples.bundle({"openmp-nvptx64--sm_90": b"x"}), "unknown target"),
        (".hip_fatbin", b"CCOB\4\0\1\0" + bytes(40), "unknown version"),
        (".hip_fatbin", b"CCOB\1\0\7\0" + bytes(40), "unknown method"),
        (".hip_fatbin", b"CCOB\1\0\1\0" + b"\1" * 40, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_parse_exactly_says_why(name, content, why):
    code = read_section(name, content)
    assert why in code.unreadable
    assert not code.containers and not code.bundles


def test_impossible_sections():
    source = Source(samples.container(bytes(8)))
    assert "cut off" in read_device_code(source, {".nv_fatbin": (8, source.size)}).unreadable
    twice = dict.fromkeys([".nv_fatbin", "__nv_relfatbin"], (0, source.size))
    assert "overlaps" in read_device_code(source, twice).unreadable


@pytest.fixture(scope="module")
def originals(cuda_library, hip_library):
    hip = section(hip_library, ".hip_fatbin")
    contents = [(".nv_fatbin", section(cuda_library, ".nv_fatbin")), (".hip_fatbin", hip)]
    contents += [(".hip_fatbin", samples.paged(samples.compressed(hip, *how)) * 2) for how in COMPRESSIONS]
    with_reads = []
    for name, content in contents:
        read_device_code(source := Source(content), {name: (0, len(content))})
        with_reads.append((name, content, source.reads))
    return with_reads


@settings(max_examples=600)
@given(data=st.data())
def test_damage_never_raises_and_never_misleads_the_sniffer(originals, data):
    name, content, reads = originals[data.draw(st.integers(0, len(originals) - 1))]
    damaged = bytearray(content)
    for offset, size in data.draw(st.lists(st.sampled_from(reads), min_size=1, max_size=3)):
        at = offset + data.draw(st.integers(0, size - 1))
        patch = data.draw(st.binary(min_size=1, max_size=8))
        damaged[at : at + len(patch)] = patch
    content = bytes(damaged[: data.draw(st.none() | st.integers(0, len(damaged)))])

    sniffer = Sniffer()
    step = data.draw(st.integers(100, 20_000))
    for offset in range(0, len(content), step):
        sniffer.feed(offset, content[offset : offset + step])
    sniffed = read_device_code(sniffer.over(Source(content)), {name: (0, len(content))})
    assert sniffed == read_section(name, content)
