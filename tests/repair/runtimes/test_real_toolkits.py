"""Real runtimes and compilers, proven in a container that has no toolkit."""

import pytest

from tests.gpucode.samples import cuobjdump_names
from tests.support import providers
from tests.support.containers import SETTINGS, image
from tests.support.inputs import WHEELS, published
from tests.support.project import extract
from tests.support.toolchains import hip_clang, toolkit
from tests.support.tools import manywheel_json, run

FAST = ("--ldpaths", "", "-z", "0")
# conda-forge builds comgr against an LLVM that lacks a flag which comgr always passes, so hiprtc compiles
# nothing, bundled or not. The script first replaces that flag with a harmless one in the installed copy.
HIPRTC = """
import importlib.util, pathlib
comgr = pathlib.Path(importlib.util.find_spec("p").origin).parents[1] / "p.libs/libamd_comgr.so.2"
flag = b"-relink-builtin-bitcode-postop"
comgr.write_bytes(comgr.read_bytes().replace(flag, b"-info-output-file=/dev/null".ljust(len(flag), bytes(1))))

import ctypes, p.e
hiprtc, program, size = ctypes.CDLL("libhiprtc.so"), ctypes.c_void_p(), ctypes.c_size_t()
source = b'extern "C" __global__ void k(float *x) { x[threadIdx.x] += 1; }'
options = (ctypes.c_char_p * 1)(b"--offload-arch=gfx90a")
assert hiprtc.hiprtcCreateProgram(ctypes.byref(program), source, b"k.hip", 0, None, None) == 0
assert hiprtc.hiprtcCompileProgram(program, 1, options) == 0
assert hiprtc.hiprtcGetCodeSize(program, ctypes.byref(size)) == 0 and size.value > 1000
assert ctypes.CDLL("libamdhip64.so").hipRuntimeGetVersion(ctypes.byref(size)) == 0
"""
PLATFORMS = """
import ctypes, p.e
get_platforms = ctypes.CDLL(p.e.__file__)["_ZN4sycl3_V18platform13get_platformsEv"]
get_platforms(ctypes.create_string_buffer(64))  # the place for the vector that it returns
"""


def in_a_container(project, wheel, script, *flags):
    (project.root / "smoke.py").write_text(script)
    flags = ["--image", image("builder"), "--engine=podman", "--no-index", "--smoke=smoke.py", *flags]
    (report,) = manywheel_json("preflight", wheel, *flags, env=SETTINGS)["wheels"]
    assert {check["status"] for check in report["smoke"]} == {"passed"}
    return {library["name"]: library["origin"] for library in report["libraries"]}


def test_a_hip_extension_with_rocm_6_compiles_a_kernel_where_there_is_no_rocm(project):
    home, targets = toolkit("rocm6"), ("--offload-arch=gfx942", "--offload-arch=gfx11-generic")
    kernel = hip_clang(project.root / "k.o", *targets, "-mcode-object-version=6", "--offload-compress")
    project.extension(None, "-xnone", kernel, f"-L{home}/lib", "-lamdhip64", "-lhiprtc", rpath="")
    flags, variables = (*FAST, "--local-version=rocm6.1"), {"ROCM_HOME": home}
    assert "gpu-not-served" in project.repair(*flags, "--rocm-arch=gfx90a", env=variables, expect=1)["codes"]
    report = project.repair(*flags, "--rocm-arch=gfx942;gfx1101", env=variables)
    origins = in_a_container(project, report["path"], HIPRTC)
    assert {origin for name, origin in origins.items() if "hip" in name or "comgr" in name} == {"wheel"}


@pytest.mark.parametrize(("year", "soname"), [(2025, "libsycl.so.8"), (2026, "libsycl.so.9")])
def test_a_bundled_sycl_runtime_has_the_adapters_that_it_opens(project, year, soname):
    folder = WHEELS / f"oneapi-{year}"
    published("intel_sycl_rt-*", folder)
    intel = providers.environment(project.root, *folder.glob("*.whl"))
    project.extension(None, f"-L{intel.folder}/lib", f"-l:{soname}", rpath=f"{intel.folder}/lib")
    assert project.repair()["requirements"][0].startswith(f"intel-sycl-rt<{year + 1},>={year}.")
    report = project.repair(*FAST, "--runtime=bundle", "--python", intel.python)
    assert report["requirements"] == []
    origins = in_a_container(project, report["path"], PLATFORMS)
    assert origins[soname] == origins["libur_adapter_level_zero.so.0"] == "wheel"


def test_cuda_12_is_linked_stripped_of_ptx_and_imported(project):
    home = toolkit("cuda12")
    (project.root / "k.cu").write_text("__global__ void k(float *x) { *x += 1; }\n")
    run(home / "bin/nvcc", "-Xcompiler=-fPIC", "-arch=sm_70", "-c", "k.cu", "-o", "k.o")
    project.extension(None, "-xnone", "k.o", f"-L{home}/lib", "-lcudart", "-lstdc++", rpath="")
    assert cuobjdump_names(project.files["p/e.so"]) == ["sm_70", "compute_70"]
    report = project.repair("--local-version=cu129", "--cuda-arch=7.0")
    assert report["requirements"][0].startswith("nvidia-cuda-runtime-cu12<13,>=12.9")
    assert cuobjdump_names(extract(report["path"], "e.so")) == ["sm_70"]
    origins = in_a_container(project, report["path"], "import p.e", "--find-links", WHEELS)
    assert origins["libcudart.so.12"] not in ("wheel", "system")
