import pytest

from manywheel.errors import InputError
from manywheel.gpucode.architectures import (
    cuda_support,
    mentions_arch,
    names_an_arch,
    parse_cuda_archs,
    parse_rocm_archs,
    rocm_support,
)
from manywheel.gpucode.model import CodeObject
from tests.gpucode.samples import code_of


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("8.0;9.0", "8.0 9.0"),
        (" 8.0, 9.0 ;\n", "8.0 9.0"),
        ("sm_90a 90 9.0a SM_100f", "9.0a 9.0 10.0f"),
        (["120", "12.0+ptx"], "12.0 12.0+PTX"),
        ("", ""),
    ],
)
def test_cuda_lists(typed, meant):
    assert " ".join(map(str, parse_cuda_archs(typed))) == meant


def test_rocm_lists():
    assert parse_rocm_archs("gfx90a:xnack-;GFX942, gfx11-generic gfx10-3-generic;gfx942") == (
        "gfx90a:xnack-",
        "gfx942",
        "gfx11-generic",
        "gfx10-3-generic",
    )


@pytest.mark.parametrize(
    ("parse", "good", "bad"),
    [
        (parse_cuda_archs, "8.0", ["12", "9", "8.10", "9.0b", "Ampere", "+PTX", "gfx942"]),
        (parse_rocm_archs, "gfx942", ["gfx110", "gfx", "942", "gfx90a:xnack", "9.0"]),
    ],
)
def test_every_bad_item_is_named(parse, good, bad):
    with pytest.raises(InputError) as raised:
        parse([good, *bad])
    assert [finding.cause.split("`")[1] for finding in raised.value.findings] == bad


@pytest.mark.parametrize(
    ("entries", "gpu", "service"),
    [
        ("sm_80 compute_80", 80, "native"),
        ("sm_80 compute_80", 89, "compatible"),
        ("sm_80 compute_80", 90, "PTX only"),
        ("sm_80 compute_80", 75, "not at all"),
        ("sm_80", 90, "not at all"),
        ("sm_86", 80, "not at all"),
        ("sm_90a", 90, "native"),
        ("sm_100a compute_100a", 103, "not at all"),
        ("sm_100f", 103, "compatible"),
        ("sm_103f", 100, "not at all"),
        ("compute_100f", 103, "PTX only"),
        ("compute_100f", 120, "not at all"),
        ("other_90", 90, "not at all"),
    ],
)
def test_cuda_service(entries, gpu, service):
    assert cuda_support(code_of(entries).containers[0].entries, gpu).label == service


@pytest.mark.parametrize(
    ("target", "gpu", "service"),
    [
        ("gfx90a", "gfx90a:xnack+", "native"),
        ("gfx90a:xnack-", "gfx90a", "native"),
        ("gfx90a:sramecc+:xnack-", "gfx90a:xnack+", "not at all"),
        ("gfx1100", "gfx1101", "not at all"),
        ("gfx1100", "gfx11-generic", "not at all"),
        ("gfx11-generic", "gfx11-generic", "native"),
        ("gfx11-generic", "gfx1151", "compatible"),
        ("gfx11-generic", "gfx1170", "not at all"),
        ("gfx10-3-generic", "gfx1036", "compatible"),
        ("gfx9-generic", "gfx90a", "not at all"),
        ("gfx9-4-generic:xnack-", "gfx950", "compatible"),
        ("gfx12-generic", "gfx1250", "not at all"),
        ("amdgcnspirv", "gfx942", "compatible"),
    ],
)
def test_rocm_service(target, gpu, service):
    assert rocm_support([CodeObject(target, 1)], gpu).label == service


@pytest.mark.parametrize(
    ("file_name", "meant_for", "not_for"),
    [
        ("TensileLibrary_lazy_gfx1100.dat", "gfx1100", "gfx110"),
        ("TensileLibrary_lazy_gfx1100.dat", "gfx11-generic", "gfx1101"),
        ("Kernels.so-000-gfx90a-xnack-.hsaco", "gfx90a:xnack-", "gfx908"),
        ("gfx90a68.db", "gfx90a", "gfx90a6"),
        ("gfx942130.db", "gfx942", "gfx9421"),
        ("gfx942e4.HIP.fdb.txt", "gfx942", "gfx950"),
        ("gfx1030_36.db", "gfx1030", "gfx1036"),
        ("aotriton.images/amd-gfx120x/flash.aks2", "gfx1201", "gfx1250"),
        ("blas_lib_gfx110X.kpack", "gfx1102", "gfx1151"),
        ("Kernels-gfx11-generic.hsaco", "gfx1151", "gfx1200"),
    ],
)
def test_data_files(file_name, meant_for, not_for):
    assert names_an_arch(file_name)
    assert mentions_arch(file_name, meant_for)
    assert not mentions_arch(file_name, not_for)


@pytest.mark.parametrize("file_name", ["TensileLibrary_fallback.dat", "gfx_table.txt", "Conv_gfx9_fp32.s"])
def test_data_for_every_gpu(file_name):
    assert not names_an_arch(file_name)
