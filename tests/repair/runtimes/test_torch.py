"""Extensions of torch, against a small stand-in. preflight/test_real_torch.py has the real one."""

import json
from pathlib import Path

import pytest

from tests.support import providers
from tests.support.guides import write
from tests.support.project import Installed, dynamic, extract

CUDA_PARTS = {"torch/lib/libc10_cuda.so": {}}


def against(project, torch, *names, more=(), code=""):
    """Build an extension against this torch. Only the extension's RPATH shows where the torch is."""
    lib = providers.environment(project.root, torch).site / "torch/lib"
    project.extension(needs=[*(lib / name for name in names or ["libtorch.so"]), *more], code=code)


def test_torch_is_linked_required_and_supplies_libgomp(project):
    torch = providers.torch(project.root)
    against(project, torch, more=[project.library("libgomp.so.1", value=1000)])
    report = project.repair()
    assert (report["bundled"], report["findings"], report["requirements"]) == (
        [],
        [],
        ["torch<2.15,>=2.14.1"],
    )
    assert (
        project.repair("-w", "again", wheel=report["path"])["path"].read_bytes()
        == report["path"].read_bytes()
    )
    installed = project.install(report["path"], torch.path)
    assert installed.value() == 42
    assert installed.run("import p, sys; print('torch' in sys.modules)").stdout == "True\n"
    assert installed.mapped("import p.e", "libgomp") == [installed.site / "torch/lib/libgomp.so.1"]


def test_a_torch_that_is_not_here_is_still_required(project):
    project.extension(needs=[project.library("libtorch.so")])
    report = project.repair()
    assert (report["bundled"], report["requirements"], report["codes"]) == ([], ["torch"], ["torch-unpinned"])
    assert project.repair("--local-version", "cpu.torch2.13")["requirements"] == ["torch<2.14,>=2.13"]


@pytest.mark.parametrize(
    ("version", "declared", "code", "added"),
    [
        ("2.14.0+cpu", "torch>=2", "", ["torch<2.15,>=2.14.0"]),
        ("2.14.1", "torch==2.14.1", "", []),
        ("2.14.1", "torch==2.2.2; sys_platform == 'darwin'", "", ["torch<2.15,>=2.14.1"]),
        ("2.15.0.dev20261001+cpu", "numpy", "", ["torch==2.15.0.dev20261001"]),
        ("2.14.1", "numpy", "void aoti_torch_x(void); void *use = aoti_torch_x;", ["torch>=2.14"]),
        ("2.14.1", "torch>=2.10", "void aoti_torch_x(void); void *use = aoti_torch_x;", []),
    ],
)
def test_the_pin(project, version, declared, code, added):
    stable_abi = {"torch/lib/libtorch.so": {"code": "void aoti_torch_x(void) {}"}}
    against(project, providers.torch(project.root, version, more=stable_abi), code=code)
    assert (
        project.repair(wheel=project.wheel(metadata=f"Requires-Dist: {declared}\n"))["requirements"] == added
    )


def test_a_torch_that_contradicts_the_wheel_is_refused(project):
    against(project, providers.torch(project.root))
    assert project.repair(wheel=project.wheel(metadata="Requires-Dist: torch<2.14\n"), expect=1)["codes"] == [
        "wrong-provider"
    ]
    assert project.repair("--local-version", "cpu.torch2.13", expect=1)["codes"] == ["wrong-provider"]
    against(project, providers.torch(project.root), more=[project.library("libc10_cuda.so")])
    assert "libc10_cuda.so" in project.repair(expect=1)["findings"][0]["cause"]


def test_a_cuda_torch_pins_the_runtime_itself(project):
    more = [project.library("libcudart.so.13"), project.library("libnvjpeg.so.13")]
    against(project, providers.torch(project.root, cuda="13.0", more=CUDA_PARTS), "libc10_cuda.so", more=more)
    assert [text.partition("<")[0] for text in project.repair()["requirements"]] == ["nvidia-nvjpeg", "torch"]


def test_classic_rocm_comes_from_torch_under_torchs_name_for_it(project):
    parts = {
        "torch/lib/libc10_hip.so": {},
        "torch/lib/libamdhip64.so": {"soname": "libamdhip64.so.7", "value": 70},
    }
    torch = providers.torch(project.root, more=parts)
    against(project, torch, "libc10_hip.so", more=[project.library("libamdhip64.so.7")])
    report = project.repair()
    assert report["bundled"] == []
    installed = project.install(report["path"], torch.path)
    assert (installed.value(), len(installed.mapped("import p.e", "libamdhip64"))) == (71, 1)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (None, "p.e needs torch<2.15,>=2.14.1. Install it with"),
        (
            {"version": "2.13.0", "cuda": "13.0", "more": CUDA_PARTS},
            "was built for torch<2.15,>=2.14.1, but torch 2.13.0",
        ),
        ({"version": "2.14.1+cpu"}, "needs a torch built for CUDA 13, but torch 2.14.1+cpu is installed"),
        ({"cuda": "12.6", "more": CUDA_PARTS}, "needs a torch built for CUDA 13"),
    ],
)
def test_the_wrong_torch_says_what_to_install(project, other, message):
    torch = providers.torch(project.root, cuda="13.0", more=CUDA_PARTS)
    against(project, torch, "libc10_cuda.so", more=[project.library("libcudart.so.13")])
    wheel = project.repair("--local-version", "cu130")["path"]
    wheels = [providers.torch(project.root, **other).path] if other else []
    last = Installed(project.root / "env", wheel, *wheels).run("import p.e", expect=1).stderr.splitlines()[-1]
    assert last.startswith("ImportError: ")
    assert message in last
    assert last.endswith("/whl/cu130") is (other is None)  # only a missing torch is to be installed


def test_a_library_opened_by_path_gets_a_warning_about_the_wrong_torch(project):
    project.files["p/ops.so"] = project.library("ops.so", needs=[project.library("libc10_cuda.so")])
    wheel = project.repair("--local-version", "cu130.torch2.14")["path"]
    warned = project.install(wheel, providers.torch(project.root).path).run("import p").stderr
    assert "p needs a torch built for CUDA 13" in warned


def test_a_loose_requirement_is_not_mistaken_for_a_series(project):
    project.extension(needs=[project.library("libtorch.so")])
    wheel = project.repair(wheel=project.wheel(metadata="Requires-Dist: torch==2.*\n"))["path"]
    assert project.install(wheel, providers.torch(project.root).path).value() == 2


def test_doubtful_calls(project):
    torch = providers.torch(project.root, cuda="12.6", more=CUDA_PARTS)
    against(project, torch, "libc10_cuda.so")
    assert project.repair("--local-version", "cu130", expect=1)["codes"] == ["wrong-variant"]
    assert project.repair("--exclude", "libc10*")["codes"] == ["torch-excluded", "build-path"]
    against(project, torch, "libc10_cuda.so", more=[project.library("libcudart.so.12")])
    codes = project.repair("--runtime", "bundle", env={"CUDA_HOME": "/absent"})["codes"]
    assert codes[:2] == ["no-such-toolkit", "second-runtime"]


@pytest.mark.parametrize("label", ["rocm10.0", "rocm10.1"])
def test_rocm_10_has_hip_7(project, label):
    build, parts = f"hip = '7.15.0'\nrocm = '{label[4:]}.0'", {"torch/lib/libc10_hip.so": {}}
    torch = providers.torch(project.root, "2.16.0", more=parts, build=build)
    against(project, torch, "libc10_hip.so")
    assert project.install(project.repair("--local-version", label)["path"], torch.path).value() == 1


def test_a_torch_that_uses_therock_decides_against_a_toolkit_folder(project):
    parts, pin = {"torch/lib/libc10_hip.so": {}}, "Requires-Dist: rocm[libraries]==7.14.0\n"
    torch = providers.torch(project.root, "2.14.1+rocm7.14", more=parts, metadata=pin, build="hip = '7.14.0'")
    against(project, torch, "libc10_hip.so", more=[project.library("libamdhip64.so.7")])
    report = project.repair("--local-version=rocm7.14", env={"ROCM_HOME": project.build})
    assert (report["bundled"], report["findings"]) == ([], [])
    assert "$ORIGIN/../_rocm_sdk_core/lib" in dynamic(extract(report["path"], "e.so"), "RPATH")[0]


@pytest.mark.parametrize(
    ("version", "extras", "added"),
    [
        ("2.14.1", "cudart,curand", []),
        ("2.16.0", "cudart", ["nvidia-curand"]),
        ("2.30.0", "cudart,curand", []),
    ],
)
def test_what_torch_brings_is_read_from_its_metadata(project, version, extras, added):
    pins = f"Requires-Dist: cuda-toolkit[{extras}]==13.0.3\n"
    more = [project.library("libcudart.so.13"), project.library("libcurand.so.10")]
    torch = providers.torch(project.root, version, "13.0", CUDA_PARTS, pins)
    against(project, torch, "libc10_cuda.so", more=more)
    assert [text.partition("<")[0] for text in project.repair()["requirements"]] == [*added, "torch"]


def test_without_torchs_metadata_the_catalog_file_says_what_it_brings(project):
    brings = {
        "variants": "cu130",
        "pythons": "3.12",
        "on_pypi": {},
        "brings": "nvidia-cuda-runtime nvidia-curand",
    }
    more = [project.library("libcudart.so.13"), project.library("libcurand.so.10")]
    against(project, providers.torch(project.root, "2.30.0", "13.0", CUDA_PARTS), "libc10_cuda.so", more=more)
    assert project.repair()["requirements"][0].startswith("nvidia-curand")
    learned = json.dumps({"format_version": 1, "torch": {"2.30": brings}})
    write(Path(), {"ci/manywheel.yml": "project: p\n", "ci/manywheel.catalog.json": learned})
    assert [text.partition("<")[0] for text in project.repair()["requirements"]] == ["torch"]


def test_a_wheel_that_only_requires_torch_shares_its_openmp_and_keeps_its_range(project):
    torch = providers.torch(project.root)
    project.extension(needs=[project.library("libgomp.so.1", value=1000)])
    report = project.repair(wheel=project.wheel(metadata="Requires-Dist: torch>=2.4\n"))
    assert (report["bundled"], report["requirements"], report["codes"]) == ([], [], ["system-openmp"])
    assert project.install(report["path"], torch.path).value() == 40
