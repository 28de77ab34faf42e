"""`--runtime bundle` and `bundle-all`, on toolkits of small libraries with the real names and layout."""

import shutil

import pytest

from manywheel.catalog import runtimes
from tests.support import providers
from tests.support.project import Project, members
from tests.support.providers import DLOPEN

DATA = {
    "lib/rocblas/library": [
        "Tensile_gfx942.dat",
        "Kernels.so-000-gfx1100.hsaco",
        "Tensile_gfx1101.dat",
        "Manifest.txt",
    ],
    "lib/hipblaslt/library": ["gfx942/Tensile.dat", "gfx950/Tensile.dat"],
    "lib/hipsparselt/library": ["Tensile_gfx942.dat"],
    "share/miopen/db": ["gfx942130.db", "gfx90a68.db", "other.db"],
}


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    return providers.classic_rocm(tmp_path_factory.mktemp("rocm"), DATA).build


def repair(project, home, *flags, **options):
    return project.repair("--ldpaths", "", *flags, env={"ROCM_HOME": home}, **options)


def below(report, folder):
    return sorted(name.removeprefix(folder) for name in members(report["path"]) if name.startswith(folder))


def test_what_is_needed_opened_and_read_is_bundled(project, rocm):
    project.extension(needs=[rocm / "lib/libhsa-runtime64.so.7", rocm / "lib/libMIOpen.so.7"], rpath="")
    report = repair(project, rocm)
    names = {library["name"] for library in report["bundled"]}
    assert {"libMIOpen.so.7", "librocblas.so.7", "libamd_comgr.so.7", "libnuma.so.1"} <= names
    assert "librccl.so.7" not in names
    assert below(report, "p.libs/lib/rocblas/library/") == sorted(
        DATA["lib/rocblas/library"]
    )  # no GPU is known
    assert below(report, "p.libs/share/miopen/db/") == sorted(DATA["share/miopen/db"])
    assert (
        report["requirements"],
        repair(project, rocm, "-w", "again", wheel=report["path"])["path"].read_bytes(),
    ) == ([], report["path"].read_bytes())

    installed = project.install(report["path"])
    assert installed.value() >= 100  # its dlopen of the bare libnuma.so worked
    code = "import p, ctypes; print(*(ctypes.CDLL(n).numa_value() for n in ('libnuma.so', 'libnuma.so.1')))"
    assert installed.run(code).stdout == "1 2\n"


def test_data_is_filtered_to_the_declared_gpus(project, rocm, hip_code):
    project.files["p/libkernel.so"] = hip_code("gfx942", "gfx1100")
    project.extension(needs=[rocm / "lib/libMIOpen.so.7"], rpath="")
    for flags in (["--rocm-arch", "gfx942;gfx1100"], []):  # without the flag, the wheel's own code decides
        report = repair(project, rocm, *flags)
        assert below(report, "p.libs/lib/rocblas/library/") == [
            "Kernels.so-000-gfx1100.hsaco",
            "Manifest.txt",
            "Tensile_gfx942.dat",
        ]
        assert below(report, "p.libs/lib/hipblaslt/library/") == ["gfx942/Tensile.dat"]
        assert below(report, "p.libs/share/miopen/db/") == ["gfx942130.db"]


def test_a_declared_gpu_without_rocblas_data_is_named(project, rocm, hip_code):
    home = shutil.copytree(rocm, project.root / "rocm", symlinks=True)
    (home / "lib/rocblas/library/Kernels.so-000-gfx1100.hsaco").rename(
        home / "lib/rocblas/library/K-gfx110.hsaco"
    )
    project.files["p/libkernel.so"] = hip_code("gfx942", "gfx1100")
    project.extension(needs=[home / "lib/librocblas.so.7"], rpath="")
    findings = repair(project, home, "--rocm-arch", "gfx942;gfx1100", expect=1)["findings"]
    (cause,) = (finding["cause"] for finding in findings if finding["severity"] == "error")
    assert cause == "librocblas.so has no data for gfx1100 in lib/rocblas/library"


@pytest.fixture
def hip_code(project):
    """A library with a bundle header for these GPUs. The real compiler here is too old to target them."""

    def build(*gpus):
        names = ["host-x86_64-unknown-linux", *(f"hipv4-amdgcn-amd-amdhsa--{gpu}" for gpu in gpus)]
        bundle = b"__CLANG_OFFLOAD_BUNDLE__" + len(names).to_bytes(8, "little")
        for at, name in enumerate(names):
            bundle += (
                b"".join(
                    n.to_bytes(8, "little") for n in (1024 + 8 * max(at - 1, 0), 8 * bool(at), len(name))
                )
                + name.encode()
            )
        data = ",".join(map(str, bundle.ljust(1024, b"\0") + b"\1" * 8 * len(gpus)))
        return project.library(
            "libkernel.so",
            code=f'__attribute__((section(".hip_fatbin"), aligned(4096))) const char code[] = {{{data}}};',
        )

    return build


@pytest.mark.parametrize(
    ("name", "flags", "folder"),
    [("p", ["--runtime", "bundle-all"], "p.libs/lib/"), ("torch", [], "torch/lib/")],
)
def test_the_whole_list(tmp_path, rocm, name, flags, folder):
    project = Project(tmp_path, name)
    project.extension(needs=[rocm / "lib/libamdhip64.so.7"], rpath="")
    report = repair(project, rocm, *flags)
    expected = {f"{library.name}.7" for library in runtimes.load().runtimes["rocm"].at("7.2")}
    assert len(expected) == 28
    expected |= {name.removesuffix(".7") for name in expected}  # PyTorch ships every bare name
    assert {file for file in below(report, folder) if "/" not in file} == expected | {
        "libnuma.so",
        "libnuma.so.1",
    }
    assert (
        repair(project, rocm, *flags, "-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )
    assert project.install(report["path"]).value(f"{name}.e") == 100


def test_all_that_the_list_misses_is_reported_at_once(project, rocm):
    home = shutil.copytree(rocm, project.root / "rocm", symlinks=True)
    for path in [*home.glob("lib/librccl*"), *home.glob("lib/libhipfft*"), *home.glob("lib/libmagma*")]:
        path.unlink()
    (home / "deep/down").mkdir(parents=True)
    for path in home.glob("lib/librocm-core*"):
        path.rename(home / "deep/down" / path.name)
    project.extension(needs=[home / "lib/libamdhip64.so.7"], rpath="")
    findings = repair(project, home, "--runtime", "bundle-all", expect=1)["findings"]
    assert [f["cause"].split()[0] for f in findings if f["severity"] == "error"] == [
        "libhipfft.so",
        "librccl.so",
    ]
    repair(project, home, "--runtime", "bundle-all", "--exclude", "librccl*", "--exclude", "libhipfft*")


def test_cuda_parts_that_are_opened_keep_their_names_and_come_from_provider_wheels(project):
    cudnn = {
        "nvidia/cudnn/lib/libcudnn.so.9": {"code": DLOPEN, "value": 'opens("libcudnn_ops.so.9")'},
        "nvidia/cudnn/lib/libcudnn_graph.so.9": {},
        "nvidia/cudnn/lib/libcudnn_ops.so.9": {"needs": ["libcudnn_graph.so.9"]},
    }
    nvrtc = {
        "nvidia/cu13/lib/libnvrtc.so.13": {"code": DLOPEN, "value": 'opens("libnvrtc-builtins.so.13.0")'},
        "nvidia/cu13/lib/libnvrtc-builtins.so.13.0": {},
    }
    wheels = [
        providers.provider(project.root, "nvidia-cudnn-cu13", "9.1", cudnn),
        providers.provider(project.root, "nvidia-cuda-nvrtc", "13.0", nvrtc),
    ]
    project.extension(needs=[wheels[0].lib / "libcudnn.so.9", wheels[1].lib / "libnvrtc.so.13"], rpath="")
    source = providers.environment(project.root, *wheels)
    report = project.repair("--runtime", "bundle", "--python", source.python, "--ldpaths", "")
    assert below(report, "p.libs/") == sorted(path.rpartition("/")[2] for path in {**cudnn, **nvrtc})
    assert report["requirements"] == []
    assert project.install(report["path"]).value() == 200


@pytest.mark.parametrize("mode", ["auto", "link", "bundle", "bundle-all"])
def test_drivers_and_stubs_are_never_bundled(project, mode):
    home = project.root / "cuda"
    needs = [
        project.library(name, folder=home / "lib64/stubs")
        for name in ("libcuda.so.1", "libnvidia-ml.so.1", "libnvjpeg.so.13")
    ]
    project.extension(needs=needs)
    is_bundled = mode.startswith("bundle")
    report = project.repair(
        "--runtime", mode, "--ldpaths", "", env={"CUDA_HOME": home}, expect=int(is_bundled)
    )
    assert report["bundled"] == []
    if is_bundled:
        assert "is a stub" in next(f["cause"] for f in report["findings"] if f["code"] == "missing-library")


def test_a_toolkit_without_its_data_or_with_its_code_elsewhere(project):
    blas = project.library(
        "librocblas.so.5", code='__attribute__((section(".rocm_kpack_ref"))) char ref[] = "x";'
    )
    project.extension(needs=[blas])
    assert repair(project, project.build, expect=1)["codes"] == ["cannot-bundle", "missing-data"]


def test_a_part_that_comes_from_the_system_and_not_from_the_toolkit_gets_a_warning(project, rocm, tmp_path):
    home, system = shutil.copytree(rocm, tmp_path / "rocm", symlinks=True), tmp_path / "system"
    system.mkdir()
    project.extension(needs=[home / "lib/libamdhip64.so.7"], rpath="")
    flags, variables = ("--ldpaths", system), {"ROCM_HOME": home}
    assert "mixed-runtime" not in project.repair(*flags, env=variables)["codes"]
    for path in home.glob("lib/libamd_comgr*"):
        path.rename(system / path.name)
    assert "mixed-runtime" in project.repair(*flags, env=variables)["codes"]
