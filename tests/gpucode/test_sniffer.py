import random
import tracemalloc
import zipfile

import pytest

from manywheel.gpucode.headers import FATBIN_SIGNATURE
from manywheel.gpucode.read import Sniffer, read_device_code
from tests.gpucode import samples
from tests.gpucode.samples import COMPRESSIONS, Source
from tests.support.inputs import published

NOISE = random.Random(0).randbytes(8192)


def sniffed(content, step):
    sniffer = Sniffer()
    for offset in range(0, len(content), step):
        sniffer.feed(offset, content[offset : offset + step])
        sniffer.feed(min(offset + step, len(content)), b"")  # an inflater may yield nothing
    return sniffer


def assert_one_pass_is_enough(content, sections, step):
    source = Source(content)
    code = read_device_code(sniffed(content, step).over(source), sections)
    assert not code.unreadable
    assert code == read_device_code(Source(content), sections)
    assert source.reads == []


@pytest.mark.parametrize("step", [3, 7, 64, 4097, 4098, 1 << 21])
@pytest.mark.parametrize("library", ["cuda_library", "rdc_library", "hip_library"])
def test_real_libraries_need_no_second_read(request, library, step):
    path = request.getfixturevalue(library)
    assert_one_pass_is_enough(path.read_bytes(), samples.sections_of(path), step)


@pytest.mark.parametrize("step", [1, 1001, 1 << 21])
@pytest.mark.parametrize(("version", "method"), COMPRESSIONS)
def test_compressed_bundles_need_no_second_read(hip_library, version, method, step):
    packed = samples.compressed(samples.section(hip_library, ".hip_fatbin"), version, method)
    row = samples.paged(packed) + packed
    assert_one_pass_is_enough(NOISE + row, {".hip_fatbin": (len(NOISE), len(row))}, step)


@pytest.mark.parametrize("step", range(8189, 8201))
def test_a_magic_is_found_wherever_a_window_ends(step):
    cuda, hip = samples.container(NOISE), samples.bundle({"hipv4-amdgcn-amd-amdhsa--gfx942": NOISE})
    for name, record in {".nv_fatbin": cuda, ".hip_fatbin": hip}.items():
        assert_one_pass_is_enough(NOISE + record + NOISE, {name: (len(NOISE), len(record))}, step)


def test_gaps_from_an_earlier_trim_cost_no_memory():
    row = (samples.container(NOISE) + bytes(20 << 20)) * 2
    assert_one_pass_is_enough(NOISE + row + NOISE, {".nv_fatbin": (len(NOISE), len(row))}, 1_000_003)


def test_a_false_magic_does_not_hide_the_section_after_it():
    before = FATBIN_SIGNATURE + NOISE
    record = samples.container(NOISE)
    assert_one_pass_is_enough(before + record, {".nv_fatbin": (len(before), len(record))}, 1000)


def test_what_was_not_kept_comes_from_the_source():
    content = NOISE + samples.container(NOISE) + bytes(5000) + samples.container(NOISE)
    overlay = sniffed(content, 1000).over(Source(content))
    assert overlay.size == len(content)
    for offset in range(0, len(content) + 100, 13):
        assert overlay.read(offset, 40) == content[offset : offset + 40]


@pytest.mark.parametrize(
    "unit",
    [
        FATBIN_SIGNATURE[:4],
        FATBIN_SIGNATURE,
        samples.container(*[b""] * 100),
        samples.container() + bytes(8192) + NOISE,
    ],
    ids=["words", "signatures", "entries", "gaps"],
)
def test_memory_is_bounded_when_magics_are_everywhere(monkeypatch, unit):
    monkeypatch.setattr("manywheel.gpucode.read._BUDGET", 1 << 20)
    window = unit * ((1 << 20) // len(unit))
    tracemalloc.start()
    try:
        sniffer = Sniffer()
        for index in range(200):
            sniffer.feed(index * len(window), window)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.large
def test_torch_needs_no_second_inflate(tmp_path):
    with zipfile.ZipFile(published("torch-2.14.1-*")) as wheel:
        path = tmp_path / wheel.extract("torch/lib/libtorch_cuda.so", tmp_path)
    assert_one_pass_is_enough(path.read_bytes(), samples.sections_of(path), 1_000_003)
