"""The example, built by the real nvcc and hipcc, and loaded with their toolkits hidden."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import providers
from tests.support.inputs import WHEELS, published
from tests.support.project import Installed, Project, extract, members
from tests.support.saxpy import build_saxpy
from tests.support.toolchains import cuda_home, cuobjdump
from tests.support.tools import manywheel_json, run, tool

MODULE = "_saxpy*.so"


def built(tmp_path_factory, backend, **options):
    return build_saxpy(tmp_path_factory.mktemp(backend), backend, **options)


# These depend on the toolkit, and on whether the Python brings a libstdc++ of its own, as conda's does.
OF_THE_MACHINE = ("no-licence-text", "system-copy-used")


@pytest.fixture(scope="module")
def cuda_wheel(tmp_path_factory):
    return built(tmp_path_factory, "cuda")


@pytest.fixture(scope="module")
def hip_wheel(tmp_path_factory):
    return built(tmp_path_factory, "hip")


@pytest.fixture(scope="module")
def hip7_wheel(tmp_path_factory):
    """The HIP build with ROCm 7's soname. Its package names amdsmi, as torch does."""
    wheel = built(tmp_path_factory, "hip")
    module = extract(wheel, MODULE)
    for binary in (module, wheel.parents[1] / "build/native/libsaxpy.so.1"):
        run(tool("patchelf"), "--replace-needed", "libamdhip64.so.5", "libamdhip64.so.7", binary)
    repacked = Project(wheel.parents[1], "saxpy", "1.0.0")
    repacked.files = {name: content for name, content in members(wheel).items() if "dist-info" not in name}
    repacked.files[f"saxpy/{module.name}"] = module
    repacked.files["saxpy/monitor.py"] = "def start():\n    import amdsmi\n"
    return repacked.wheel()


def listing(wheel, pattern=MODULE):
    """The entries, as cuobjdump sees them."""
    path = extract(wheel, pattern)
    text = "".join(run(cuobjdump(), flag, path, expect=None).stdout for flag in ("-lelf", "-lptx"))
    return {
        f"{'sm' if kind == 'cubin' else 'compute'}_{arch}"
        for arch, kind in re.findall(r"sm_(\w+)\.(cubin|ptx)", text)
    }


@pytest.mark.parametrize("mode", ["auto", "bundle"])
def test_cuda_loads_with_the_toolkit_hidden(project, cuda_wheel, mode):
    report = project.repair("--runtime", mode, "--local-version", "cu130", wheel=cuda_wheel)
    runtime = [published("nvidia_cuda_runtime-13.0*")] if mode == "auto" else []
    assert len(report["requirements"]) == len(runtime)
    installed = project.install(report["path"], *runtime)
    on_system = re.findall(r"=> (.*libcudart.*)", run("/sbin/ldconfig", "-p").stdout)
    hidden = providers.hiding(cuda_home(), cuda_wheel.parents[1] / "build", *on_system)
    (mapped,) = installed.mapped("import saxpy; assert saxpy.backend == 'cuda'", "libcudart", prefix=hidden)
    assert mapped.parent == installed.site / ("nvidia/cu13/lib" if runtime else "saxpy.libs")
    manywheel_json("preflight", report["path"], "--installer", "uv", "--no-index", "-f", WHEELS)


def test_hip_loads_with_the_toolkit_hidden(project, hip_wheel):
    providers.debian_hip()  # the names below are those of Debian's build
    report = project.repair("--rocm-arch", "gfx90a;gfx1030", wheel=hip_wheel)
    assert {"libamdhip64.so.5", "libamd_comgr.so.2", "libnuma.so.1"} <= {b["name"] for b in report["bundled"]}
    hidden = providers.hiding(
        *(library["source"] for library in report["bundled"] if "libffi" not in library["name"])
    )
    installed = project.install(report["path"])
    assert installed.mapped(
        "import saxpy; assert saxpy.backend == 'hip'", "libamdhip64.so.", prefix=hidden
    ) == [installed.site / "saxpy.libs/libamdhip64.so.5"]
    assert (
        "gpu-not-served" in project.repair("--rocm-arch", "gfx90a;gfx942", wheel=hip_wheel, expect=1)["codes"]
    )


AMDSMI = """
import ctypes
libraries = {}
try:
    libraries["libamd_smi.so"] = ctypes.CDLL("libamd_smi.so")
except OSError:
    pass
value = libraries["libamd_smi.so"].amd_smi_value
"""


@pytest.mark.parametrize("is_installed_for_repair", [True, False])
def test_therock_fails_in_both_known_ways_until_it_is_repaired(project, hip7_wheel, is_installed_for_repair):
    hip_wheel = hip7_wheel
    core, selector = providers.therock(project.root)
    binding = providers.provider(project.root, "amdsmi", "1", {}, {"amdsmi.py": AMDSMI})
    before = Installed(project.root / "before", hip_wheel, core.path, binding.path)
    lib = before.site / providers.CORE
    failure = before.run(f"import ctypes; ctypes.CDLL('{lib}/libamdhip64.so.7'); import saxpy", expect=1)
    assert "librocm_sysdeps_liblzma.so.5: cannot open shared object file" in failure.stderr
    preloaded = f"import ctypes; ctypes.CDLL('{lib}/libamd_smi.so.26'); import amdsmi"
    assert "KeyError: 'libamd_smi.so'" in before.run(preloaded, expect=1).stderr

    flags = (
        ["--python", before.python]
        if is_installed_for_repair
        else ["--runtime", "link", "--local-version", "rocm7.14"]
    )
    report = project.repair(*flags, wheel=hip_wheel)
    assert [library["name"] for library in report["bundled"]] == ["libsaxpy.so.1"]
    assert report["requirements"] == ['rocm==7.14.*; platform_system == "Linux"']
    assert (
        project.repair(*flags, "-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )
    shutil.rmtree(before.folder)

    hidden = providers.hiding(
        *providers.debian_hip(), providers.SYSTEM / "libnuma.so.1", hip_wheel.parents[1] / "build"
    )
    together = project.install(report["path"], core.path, binding.path)
    apart = Installed(project.root / "apart", report["path"])
    (apart.site / "other.pth").write_text(str(together.site))
    code = (
        "import saxpy, amdsmi, ctypes; ctypes.CDLL('libnuma.so').numa_available; assert amdsmi.value() == 1"
    )
    for installed in (together, apart):
        assert installed.mapped(code, "libamdhip64", prefix=hidden) == [
            together.site / providers.CORE / "libamdhip64.so.7"
        ]
    manywheel_json(
        "preflight", report["path"], "--installer", "uv", "--no-index", "-f", Path(selector.path).parent
    )


@pytest.mark.parametrize(
    ("flags", "left", "codes"),
    [
        (["--cuda-arch", "8.0;9.0"], {"sm_80", "sm_90"}, ["gpus-lost"]),
        ([], {"sm_80", "sm_90", "compute_90"}, ["ptx-kept"]),
        (["--cuda-arch", "8.0;9.0+PTX"], {"sm_80", "sm_90", "compute_90"}, ["ptx-kept"]),
        (["--cuda-arch", "8.0;9.0", "--ptx", "keep"], {"sm_80", "sm_90", "compute_90"}, []),
        (["--ptx", "strip"], {"sm_80", "sm_90"}, ["gpus-lost"]),
        (["--cuda-arch", "9.0", "--prune-archs", "--strip"], {"sm_90"}, ["gpus-lost"]),
        (["--cuda-arch", "8.6", "--prune-archs"], {"sm_80"}, ["gpus-lost"]),
    ],
)
def test_a_release_is_trimmed_by_the_rule_and_cuobjdump_agrees(project, cuda_wheel, flags, left, codes):
    report = project.repair(*flags, wheel=cuda_wheel)
    assert (listing(report["path"]), [code for code in report["codes"] if code not in OF_THE_MACHINE]) == (
        left,
        codes,
    )
    dropped = {name for file in report["device_code"]["files"] for name in file["dropped_entries"]}
    assert dropped == listing(cuda_wheel) - left
    assert (report["device_code"]["ptx_bytes"] + report["device_code"]["pruned_bytes"] > 0) is bool(dropped)
    assert ("12.0" in report["device_code"]["lost_gpus"]) is ("compute_90" in dropped)
    assert (
        project.repair(*flags, "-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )


def test_a_dev_version_keeps_its_ptx(project, tmp_path_factory):
    wheel = built(tmp_path_factory, "cuda", version="1.1.0.dev20261001")
    assert "compute_90" in listing(project.repair("--cuda-arch", "8.0;9.0", wheel=wheel)["path"])


@pytest.mark.parametrize(
    ("flags", "code", "gpu"),
    [
        (["--cuda-arch", "7.5;8.0"], "gpu-not-served", "7.5"),
        (["--cuda-arch", "12.0", "--ptx", "strip"], "ptx-needed", "12.0"),
    ],
)
def test_a_promise_that_would_be_broken_is_refused(project, cuda_wheel, flags, code, gpu):
    (finding,) = (
        f for f in project.repair(*flags, wheel=cuda_wheel, expect=1)["findings"] if f["severity"] == "error"
    )
    assert finding["code"] == code
    assert gpu in finding["cause"]


def test_declared_gpus_with_no_device_code_at_all(project):
    project.extension()
    assert project.repair("--cuda-arch", "9.0", expect=1)["codes"] == ["no-device-code"]


def test_vendor_and_bundled_code_is_never_touched(project, cuda_wheel):
    kernel = extract(cuda_wheel, MODULE)
    project.files["p/libnvjpeg.so.11"] = project.files["p/libcutensor.so.2"] = project.files["p/own.so"] = (
        kernel
    )
    shutil.copy(kernel, project.root / "libother.so")
    flags = ["--ptx", "strip", "--include", project.root / "libother.so", "--lib-dir", "p/lib"]
    wheel = project.repair(*flags)["path"]
    names = ("own.so", "libnvjpeg*", "libcutensor*", "libother.so")
    assert ["compute_90" in listing(wheel, name) for name in names] == [False, True, True, True]
    assert members(project.repair(*flags, "-w", "again", wheel=wheel)["path"]) == members(wheel)


def test_the_size_budget(project, cuda_wheel):
    assert project.repair("--max-size", "1kB", wheel=cuda_wheel, expect=1)["codes"] == ["over-budget"]
    assert list((project.root / "wheelhouse").iterdir()) == []
    project.repair("--max-size", "1.5 MiB", wheel=cuda_wheel)
