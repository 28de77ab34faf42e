from manywheel.gpucode.architectures import Support, parse_cuda_archs, parse_rocm_archs
from manywheel.gpucode.coverage import coverage_findings, cuda_coverage
from manywheel.gpucode.model import DeviceCode
from tests.gpucode.samples import code_of, read_file


def findings(*codes, cuda="", rocm="", **labelled):
    by_file = {f"lib{index}.so": code for index, code in enumerate(codes)}
    return coverage_findings(by_file, parse_cuda_archs(cuda), parse_rocm_archs(rocm), **labelled)


def verdicts(*codes, **declared):
    return [(finding.severity, finding.code) for finding in findings(*codes, **declared)]


def test_all_containers_and_some_are_told_apart(cuda_library):
    coverage = cuda_coverage({"lib.so": read_file(cuda_library)}, 103)
    assert (coverage.by_all, coverage.by_some) == (Support.PTX_ONLY, Support.COMPATIBLE)
    assert coverage.to_json()["containers"] == {"none": 0, "ptx_only": 1, "compatible": 1, "native": 0}


def test_code_for_every_declared_gpu_gives_no_finding(cuda_library, hip_library):
    assert findings(read_file(cuda_library), cuda="8.0;8.9;9.0a", label="cu130") == []
    assert findings(read_file(hip_library), rocm="gfx90a", label="rocm7.2") == []
    assert findings(label="cpu") == []


def test_a_gpu_with_no_code_is_an_error_that_names_it(hip_library):
    (cuda,) = findings(code_of("sm_80"), cuda="8.0;9.0")
    (rocm,) = findings(read_file(hip_library), rocm="gfx90a;gfx1100")
    assert {(finding.severity, finding.code) for finding in (cuda, rocm)} == {("error", "gpu-not-served")}
    assert cuda.cause.startswith("9.0 ") and rocm.cause.startswith("gfx1100 ")


def test_ptx_only_is_a_warning():
    assert verdicts(code_of("sm_80 compute_80"), cuda="9.0") == [("warning", "gpu-ptx-only")]


def test_no_device_code_at_all():
    assert verdicts(cuda="9.0", label="cu130") == [("error", "no-device-code")]
    assert verdicts(code_of("sm_90"), rocm="gfx942") == [("error", "no-device-code")]
    for label, accelerator in (("cu130", "cuda"), ("rocm7.2", "rocm")):
        assert verdicts(label=label, accelerator=accelerator) == [("warning", "no-device-code")]


def test_kernels_for_one_gpu_are_no_fault():
    assert verdicts(code_of("sm_80 sm_90", "sm_90a"), cuda="8.0;9.0") == [("note", "gpu-partly-served")]


def test_a_gpu_that_little_serves_is_a_warning():
    assert verdicts(code_of("sm_90", "sm_90", "sm_75"), cuda="7.5") == [("warning", "gpu-partly-served")]
    (finding,) = findings(code_of("sm_80 sm_90"), code_of("sm_80"), cuda="9.0")
    assert (finding.severity, finding.file) == ("warning", "lib1.so")


def test_ptx_in_relocatable_code_counts(rdc_library):
    assert "error" not in dict(verdicts(read_file(rdc_library), cuda="12.0"))


def test_what_cannot_be_seen_is_never_an_error():
    assert verdicts(DeviceCode(in_kpack=True), rocm="gfx942", label="rocm7.14") == []
    assert verdicts(DeviceCode(unreadable="why"), cuda="9.0") == [
        ("warning", "device-code-unreadable"),
        ("warning", "gpu-not-served"),
    ]
