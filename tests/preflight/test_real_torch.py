"""Repair the published torch wheels, and an extension built against them, then import the results."""

import re
import shutil
import zipfile

import pytest

from tests.support.inputs import WHEELS, published, raw_torch
from tests.support.project import Installed
from tests.support.tools import manywheel_json, run, tool


@pytest.mark.parametrize("flags", [[], ["--rename", "libgomp*"]])
def test_raw_cpu_torch_imports_after_a_repair(flags):
    command = ["repair", raw_torch(), *flags]
    (repair,) = manywheel_json(*command)["wheels"]
    assert repair["findings"] == []
    (bundled,) = repair["bundled"]
    edited = {edit["file"] for edit in repair["edited"]}
    if not flags:
        assert bundled["destination"] == "torch/lib/libgomp.so.1"
        assert not any(name.startswith("torch/lib/libtorch") for name in edited)
    assert "torch/bin/test_api" in edited
    with zipfile.ZipFile(repair["output"]) as archive:
        assert [name for name in archive.namelist() if "libgomp" in name and "dist-info" not in name] == [
            bundled["destination"]
        ]

    options = ["--installer", "uv", "--no-index", "--find-links", WHEELS, "--import", "torch"]
    (preflight,) = manywheel_json("preflight", repair["output"], *options)["wheels"]
    openmp = [(lib["path"], lib["origin"]) for lib in preflight["libraries"] if "libgomp" in lib["path"]]
    assert openmp == [(bundled["destination"], "wheel")]


@pytest.fixture(scope="module")
def cuda_torch(tmp_path_factory):
    """Raw CUDA torch with no RPATH at all, repaired with no flags and installed with NVIDIA's wheels."""
    folder = tmp_path_factory.mktemp("cuda-torch")
    (report,) = manywheel_json("repair", raw_torch("cu130"), "-w", folder, cwd=folder)["wheels"]
    installed = Installed(folder / "env")
    offline = ["--offline", "--no-index", "--find-links", WHEELS, "--cache-dir", folder / "cache"]
    run(tool("uv"), "pip", "install", "--python", installed.python, *offline, report["output"])
    yield report, installed
    shutil.rmtree(folder)


@pytest.mark.large
def test_raw_cuda_torch_imports_with_nothing_set(cuda_torch):
    report, installed = cuda_torch
    assert [library["destination"] for library in report["bundled"]] == ["torch/lib/libgomp.so.1"]
    assert report["requirements"] == []  # its own pins already bring the runtime
    mapped = installed.mapped("import torch; assert (torch.ones(9) @ torch.ones(9)) == 9", ".so")
    nvidia = [path for path in mapped if re.match("lib(cu|nv|nccl)", path.name)]
    assert {"libcudart.so.13", "libcublas.so.13", "libcudnn.so.9"} <= {path.name for path in nvidia}
    assert all(path.is_relative_to(installed.site / "nvidia") for path in nvidia)
    assert [path for path in mapped if "libgomp" in path.name] == [installed.site / "torch/lib/libgomp.so.1"]


EXTENSION = """
#include <omp.h>
#include <torch/extension.h>

static torch::Tensor threads_times(torch::Tensor x) {
    int count = 0;
    #pragma omp parallel reduction(+ : count)
    count += 1;
    return x * count;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("threads_times", &threads_times); }
"""
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

flags = {"extra_compile_args": ["-fopenmp", "-O0", "-g0"], "extra_link_args": ["-fopenmp"]}
setup(name="omp", version="1", packages=["omp"], cmdclass={"build_ext": BuildExtension},
      ext_modules=[CppExtension("omp._C", ["omp.cpp"], **flags)])
"""


@pytest.mark.large
def test_an_openmp_extension_shares_torchs_libgomp(tmp_path):
    installed = Installed(tmp_path / "env")
    install = [
        tool("uv"),
        "pip",
        "install",
        "--python",
        installed.python,
        "--no-index",
        "--find-links",
        WHEELS,
    ]
    run(*install, published("torch-2.14.1-*"), "setuptools")
    (tmp_path / "omp").mkdir()
    for name, text in (("omp.cpp", EXTENSION), ("setup.py", SETUP), ("omp/__init__.py", "from ._C import *")):
        (tmp_path / name).write_text(text)
    run(installed.python, "setup.py", "bdist_wheel")

    (report,) = manywheel_json("repair", *tmp_path.glob("dist/*.whl"), env={"VIRTUAL_ENV": installed.folder})[
        "wheels"
    ]
    assert (report["bundled"], report["findings"], report["requirements"]) == (
        [],
        [],
        ["torch<2.15,>=2.14.1"],
    )
    run(*install, report["output"])
    code = "import omp, torch; torch.set_num_threads(7); assert omp.threads_times(torch.ones(1)) == 7"
    assert installed.mapped(code, "libgomp") == [installed.site / "torch/lib/libgomp.so.1"]
    shutil.rmtree(installed.folder)


CURAND = (
    "int curandGetVersion(int *); static int version(void) { int v = 0; curandGetVersion(&v); return v; }"
)


@pytest.mark.large
@pytest.mark.parametrize(("version", "folder"), [("2.14.1", WHEELS), ("2.16.0", WHEELS / "torch-2.16")])
def test_an_extension_that_links_curand_imports_after_a_fresh_install(project, version, folder):
    published(f"torch-{version}-*", folder)
    install = [tool("uv"), "pip", "install", "--no-index", "-f", folder, "-f", WHEELS, "--python"]
    built_in = Installed(project.root / "builder")
    run(*install, built_in.python, f"torch=={version}", "nvidia-curand")
    links = [f"-L{built_in.site}/{lib}" for lib in ("torch/lib", "nvidia/cu13/lib")]
    project.extension(None, *links, "-lc10_cuda", "-l:libcurand.so.10", code=CURAND, value="version()")
    report = project.repair("--python", built_in.python)
    shutil.rmtree(built_in.folder)
    assert any("curand" in text for text in report["requirements"]) is (version == "2.16.0")
    fresh = Installed(project.root / "fresh")
    run(*install, fresh.python, report["path"])
    assert fresh.value() > 10_000
    shutil.rmtree(fresh.folder)
