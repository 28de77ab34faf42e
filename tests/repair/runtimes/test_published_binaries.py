"""Binaries from published wheels for ROCm, XPU and torch's stable ABI, repaired as if just built."""

from pathlib import Path

import pytest

from manywheel.catalog import runtimes
from manywheel.deps.names import soname_conflict
from tests.support import providers
from tests.support.act import PYTHON
from tests.support.in_process import call_json, codes
from tests.support.inputs import gpu_wheel
from tests.support.project import ARCH, dynamic, members

ROCM_6, XFORMERS = ("torch_spline_conv_rocm-*", "_basis_cuda*.so"), ("xformers-*", "_C.so")


def taken(project, wheel, glob, member="p/libreal.so"):
    """Put a published binary into the project."""
    files = members(gpu_wheel(wheel))
    project.files[member] = files[min(name for name in files if Path(name).match(glob))]


def report_of(command, wheel, *flags, expect=0):
    return call_json(command, wheel, *flags, expect=expect)["wheels"][0]


@pytest.mark.parametrize("binary", [ROCM_6, ("bitsandbytes-*", "*_rocm64.so")])
def test_a_rocm_6_binary_cannot_be_labelled_7(project, binary):
    taken(project, *binary)
    assert "wrong-variant" in project.repair("--local-version=rocm7.14", expect=1)["codes"]
    project.version = "1+rocm7.14"
    causes = [finding["cause"] for finding in report_of("check", project.wheel(), expect=1)["findings"]]
    assert any(", but the wheel is labelled rocm7.14, which has lib" in cause for cause in causes)


@pytest.mark.parametrize(
    ("wheel", "label"),
    [
        ("jax_rocm7_plugin-*", "rocm7.14"),
        ("jax_rocm10_plugin-*", "rocm10.0"),
        ("jax_rocm10_plugin-*", "rocm10.1"),
    ],
)
def test_a_build_against_therock_is_linked_to_its_wheels(project, wheel, label):
    taken(project, wheel, "_solver*.so")
    report = project.repair(f"--local-version={label}", "--ldpaths=")
    assert report["bundled"] == []
    assert f"libraries]=={label.removeprefix('rocm')}.*" in report["requirements"][0]


def test_without_a_label_its_rpath_shows_that_it_was_built_against_therock(project):
    taken(project, "jax_rocm10_plugin-*", "_solver*.so")
    assert project.repair("--ldpaths=")["requirements"][0].startswith("rocm[")


def test_the_sonames_of_rocm_7_0_fit_only_its_labels():
    from_cupy = gpu_wheel("cupy_rocm_7_0-*")
    needed = set()
    for name, content in members(from_cupy).items():
        if name.startswith("cupy_backends/") and name.endswith(".so"):
            Path("library").write_bytes(content)
            needed |= set(dynamic("library", "NEEDED"))
    assert {"libamdhip64.so.7", "libhipblas.so.3"} <= needed
    catalog = runtimes.load()
    assert [name for name in needed if soname_conflict(catalog, "rocm7.0", name)] == []
    assert {"libamdhip64.so.7", "libhipblas.so.3"} <= {
        n for n in needed if soname_conflict(catalog, "rocm6.4", n)
    }


@pytest.mark.parametrize(("version", "oneapi"), [("0.13.0", "<2026,>=2025"), ("0.17.0", "<2027,>=2026")])
def test_an_xpu_extension_takes_the_oneapi_of_its_soname_and_gets_no_false_warning(project, version, oneapi):
    published = gpu_wheel(f"torchcodec_xpu-{version}-*")
    findings = call_json("check", published, "--exclude=libav*", "--exclude=libva*", expect=None)["wheels"][0]
    assert not [
        f for f in findings["findings"] if f["code"] == "missing-library" and "libintlc" in f["cause"]
    ]
    taken(project, "bitsandbytes-*", f"*_xpu{oneapi[-4:]}.so")
    report = project.repair("--local-version=xpu", "--ldpaths=")
    assert (report["bundled"], report["codes"]) == ([], [])
    assert any(text.startswith(f"intel-sycl-rt{oneapi}") for text in report["requirements"])


def test_the_oneapi_that_torch_requires_must_be_the_binarys(project):
    parts = {"torch/lib/libc10_xpu.so": {}}
    pin = "Requires-Dist: intel-sycl-rt==2025.3.2\n"
    torch = providers.torch(project.root, "2.12.0+xpu", more=parts, metadata=pin)
    flags = ("--python", providers.environment(project.root, torch).python, "--local-version=xpu")
    project.extension(needs=[torch.lib / "libc10_xpu.so"], rpath="")
    taken(project, "bitsandbytes-*", "*_xpu2025.so")
    assert project.repair(*flags)["bundled"] == []
    taken(project, "bitsandbytes-*", "*_xpu2026.so")
    assert "wrong-variant" in project.repair(*flags, expect=1)["codes"]


@pytest.mark.parametrize("has_images", [True, False])
def test_an_xpu_wheel_without_images_is_reported(project, has_images):
    taken(project, "bitsandbytes-*", "*_xpu2026.so" if has_images else "*_cpu.so")
    project.version = "1+xpu"
    assert ("no-device-code" in codes(report_of("check", project.wheel(), expect=None))) is not has_images


def lane(rest):
    Path("ci").mkdir(exist_ok=True)
    target = "{accelerator: cuda, version: 12.8, plat: auto}"
    Path("ci/manywheel.yml").write_text(f"project: p\npython: {PYTHON}\ntargets: {target}\n{rest}")


@pytest.mark.parametrize(
    ("setting", "variant", "advised"),
    [("torch_stable_abi: true", "cu128", False), ("", "cu128.torch2.10", True)],
)
def test_the_stable_abi_gets_a_lower_bound(project, setting, variant, advised):
    lane(f"torch: [2.11, 2.10]\n{setting}")
    taken(project, *XFORMERS)
    report = report_of("repair", project.wheel(), f"--build=py{PYTHON}-{variant}-{ARCH}", "--cuda-arch=")
    metadata = members(report["output"])[f"p-1+{variant}.dist-info/METADATA"].decode()
    assert [line for line in metadata.splitlines() if "torch" in line and "Dist" in line] == [
        "Requires-Dist: torch>=2.10"
    ]
    assert ("stable-abi" in codes(report)) is advised


def test_a_false_claim_of_the_stable_abi_is_refused(project):
    lane("torch: 2.10\ntorch_stable_abi: true")
    taken(project, ROCM_6[0], "_basis_cpu*.so")
    report = report_of(
        "repair", project.wheel(), f"--build=py{PYTHON}-cu128-{ARCH}", "--cuda-arch=", expect=1
    )
    assert "not-stable-abi" in codes(report)
    checked = report_of("check", project.wheel(), f"--build=py{PYTHON}-cu128-{ARCH}", expect=1)
    assert "not-stable-abi" in codes(checked)
