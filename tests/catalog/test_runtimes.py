import copy
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from packaging.markers import Marker
from packaging.requirements import Requirement

from manywheel.catalog import runtimes
from manywheel.catalog.runtimes import CatalogError, Library, load
from tests.support.tools import run

CATALOG = load()
CUDA13, ROCM = CATALOG.runtimes["cuda13"], CATALOG.runtimes["rocm"]
each_runtime = pytest.mark.parametrize("runtime", CATALOG.runtimes.values(), ids=CATALOG.runtimes)


def names(libraries, role):
    return [library.name for library in libraries if library.role == role]


def test_rocm_is_23_and_5_with_differences_by_version():
    base = names(ROCM.at("7.2"), "preload")
    assert (len(base), len(names(ROCM.at("7.2"), "bundle"))) == (23, 5)
    assert ROCM.at("7.2.1") == ROCM.at("7.2.0-43") == ROCM.at("7.2")
    newer = names(ROCM.at("7.14"), "preload")
    assert set(base) - set(newer) == {"librocm_smi64.so"}
    assert set(newer) - set(base) == {"libhipfile.so"} and "libamd_smi.so" in base
    assert ROCM.at(None) == ROCM.at("10.0") == ROCM.at("7.14")


@pytest.mark.parametrize(
    ("name", "soname", "expected"),
    [
        ("libamdhip64.so", "libamdhip64.so", True),
        ("libamdhip64.so", "libamdhip64.so.7.2.70200", True),
        ("libamdhip64.so", "libamdhip64.so.debug", False),
        ("libamdhip64.so", "libamdhip64-1a2b3c4d.so.7", False),
        ("libcudart.so.13", "libcudart.so.13.0.96", True),
        ("libcudart.so.13", "libcudart.so.130", False),
        ("libcudart.so.13", "libcudart.so", False),
        ("libcudnn_*.so.9", "libcudnn_ops.so.9.24.0", True),
        ("libcudnn_*.so.9", "libcudnn_ops.so.8", False),
    ],
)
def test_a_name_matches_its_numbered_continuations(name, soname, expected):
    assert Library(name, "bundle").matches(soname) is expected


@pytest.mark.parametrize(
    ("soname", "expected"),
    [
        ("libcudart.so.12", ["cuda12"]),
        ("libcufft.so.12", ["cuda13"]),
        ("libcurand.so.10", ["cuda12", "cuda13"]),
        ("libnvrtc-builtins.so.13.2", ["cuda13"]),
        ("libamdhip64.so.7", ["rocm", "therock"]),
        ("librocm_sysdeps_liblzma.so.5", ["therock"]),
        ("libc10.so", ["torch"]),
        ("libcuda.so.1", []),
        ("libnuma.so.1", []),
    ],
)
def test_runtimes_that_hold_a_soname(soname, expected):
    assert [runtime.name for runtime, _ in CATALOG.matches(soname)] == expected


def test_drivers_and_plugins():
    assert all(map(CATALOG.is_driver, ["libcuda.so.1", "libnvidia-ml.so.1", "libze_loader.so.1"]))
    assert not any(map(CATALOG.is_driver, ["libcudart.so.13", "libdrm_amdgpu.so.1", "libtpu.so"]))
    assert all(map(CATALOG.is_plugin, ["nvshmem_transport_ucx.so.3", "nvidia/lib/libcufile_rdma.so.1"]))
    assert not CATALOG.is_plugin("libcufile.so.0")


@pytest.mark.parametrize("soname", ["libgomp.so.1", "libomp.so.5", "libtbb.so.12", "libmpi.so.12"])
def test_everyday_libraries_do_not_imply_a_runtime(soname):
    assert {library.generic for _, library in CATALOG.matches(soname)} == {True}


def test_project_rules():
    torch = CATALOG.project("Torch")
    assert (torch.lib_dir, torch.whole_list) == ("torch/lib", True)
    assert "libgomp.so.1" in torch.keep_names
    assert CATALOG.project("torchvision") is None


@pytest.mark.parametrize(
    ("runtime", "distribution", "version", "expected"),
    [
        ("cuda13", "nvidia-cufft", "13.2", "12.2"),
        ("cuda13", "nvidia-cudnn-cu13", "13.4", "9.12"),
        ("cuda12", "nvidia-cuda-runtime-cu12", "12.7", "12.6"),
        ("cuda12", "nvidia-cuda-runtime-cu12", "12.10", "12.9"),
        ("cuda12", "nvidia-cuda-runtime-cu12", None, "12.9"),
        ("cuda12", "nvidia-nvfatbin-cu12", "12.1", "12.4"),
        ("therock", "rocm-sdk-core", "7.11.0", "7.11"),
        ("cuda13", "numpy", "13.0", ""),
    ],
)
def test_minimum(runtime, distribution, version, expected):
    assert CATALOG.runtimes[runtime].minimum(distribution, version) == expected


def test_labels():
    assert re.match(CUDA13.label, "cu130.torch2.14").group("major", "minor") == ("13", "0")
    assert re.match(ROCM.label, "rocm7.14").group("major", "minor") == ("7", "14")
    assert not re.match(CUDA13.label, "cu126")


@each_runtime
def test_requirement_texts_parse(runtime):
    if runtime.marker:
        Marker(runtime.marker)
    for distribution in runtime.distributions.values():
        Requirement(distribution.via or distribution.name)
        assert runtime.minimum(distribution.name) or not runtime.versions


@each_runtime
def test_what_is_opened_by_name_is_listed_and_keeps_that_name(runtime):
    for library in runtime.libraries:
        for name in library.opens:
            opened = runtime.find(name)
            assert opened and (opened.keep_name or opened.role == "driver"), name


def test_a_new_minor_is_one_entry():
    cuda = load({"cuda12": {"versions": {"12.10": {"nvidia-cuda-runtime-cu12": "12.10"}}}}).runtimes["cuda12"]
    assert list(cuda.versions)[-2:] == ["12.9", "12.10"]
    assert cuda.minimum("nvidia-cuda-runtime-cu12", "12.10") == "12.10"
    assert cuda.minimum("nvidia-cufft-cu12", "12.10") == "11.4"


def test_libraries_and_distributions_merge_by_name():
    overrides = {
        "therock": {
            "distributions": {"rocm-sdk-core": {"with_torch": "false"}},
            "libraries": [
                {"name": "libhiprtc.so", "optional": "true", "needs": ["libleaf.so"]},
                {"name": "libleaf.so", "role": "preload"},
                {"name": "liblast.so", "role": "bundle"},
            ],
        }
    }
    untouched = copy.deepcopy(overrides)
    therock = load(overrides).runtimes["therock"]
    core, hiprtc = therock.distributions["rocm-sdk-core"], therock.find("libhiprtc.so.7")
    assert (core.with_torch, core.via) == (False, "rocm")
    assert (hiprtc.optional, hiprtc.folder) == (True, "_rocm_sdk_core/lib")
    assert therock.libraries[therock.libraries.index(hiprtc) - 1].name == "libleaf.so"
    assert therock.libraries[-1].name == "liblast.so"
    assert overrides == untouched


def test_a_new_major_extends_the_last():
    entry = {
        "extends": "cuda13",
        "title": "CUDA 14",
        "label": "cu(?P<major>14)(?P<minor>[0-9]+)",
        "versions": {"14.0": {"nvidia-cublas": "14.0"}},
        "libraries": [{"name": "libcublasLt.so.14", "replaces": "libcublasLt.so.13"}],
    }
    catalog = load({"cuda14": entry})
    cuda = catalog.runtimes["cuda14"]
    assert list(cuda.versions) == ["14.0"]
    assert cuda.minimum("nvidia-cufft", "14.0") == CUDA13.minimum("nvidia-cufft")
    assert cuda.find("libcublasLt.so.13") is None
    assert cuda.find("libcublas.so.13").needs == ("libcublasLt.so.14",)
    assert catalog.runtimes["cuda13"] == CUDA13


def library(**fields):
    return {"libraries": [{"name": "libx.so", "role": "bundle", **fields}]}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ([], "runtimes.cuda13: must be a mapping"),
        ({"colour": "green"}, "unknown key 'colour'"),
        ({"title": ""}, "title: is missing or empty"),
        ({"title": ["CUDA"]}, "title: must be a string"),
        ({"auto": "copy"}, "auto: 'copy' is not one of link, bundle"),
        ({"label": "cu("}, "label: missing )"),
        ({"label": "cu13"}, "label: must be a regular expression with the named groups"),
        ({"homes": "CUDA_HOME"}, "homes: must be a list"),
        ({"homes": ["A", "A"]}, "homes: A is listed twice"),
        ({"home_folders": ["../lib"]}, "'../lib' must be a plain relative path"),
        ({"extends": "cuda12"}, "exists already"),
        ({"versions": {13.6: {}}}, "versions: must be a mapping whose keys are strings"),
        ({"versions": {"13": {}}}, "'13' is not of the form X.Y"),
        ({"versions": {"13.6": {"nvidia-cublas": 13.6}}}, "13.6.nvidia-cublas: 13.6 is not a string"),
        ({"versions": {"13.6": {"cublas": "13.6"}}}, "versions.13.6: cublas is not under distributions"),
        ({"distributions": {"My_Lib": {}}}, "My_Lib: must be a normalized name"),
        ({"distributions": {"x": {"require_via": "true"}}}, "x: `require_via` needs `via`"),
        ({"libraries": ["libx.so"]}, "libraries[0]: must be a mapping"),
        ({"libraries": [{"role": "bundle"}]}, "libraries[0]: has no name"),
        ({"libraries": [{"name": "libx.so"}]}, "[libx.so].role: is missing"),
        ({"libraries": library()["libraries"] * 2}, "libx.so is listed twice"),
        ({"os_libraries": library(name="libcudart.so.13")["libraries"]}, "libcudart.so.13 is listed twice"),
        (library(name="lib/libx.so"), "'lib/libx.so' is not a bare .so file name"),
        (library(name=""), "name: is missing or empty"),
        (library(name="libcudart.so.13.0"), "[libcudart.so.13.0]: is covered already by libcudart.so.13"),
        (library(name="libnvidia-ml.so.1"), "[libnvidia-ml.so.1]: is also a driver"),
        (library(name="libze_loader.so.1"), "[libze_loader.so.1]: is also a driver"),
        (library(name="libx*.so", role="preload"), "a preloaded library's name cannot be a pattern"),
        (library(replaces="liby.so"), "[libx.so]: replaces 'liby.so', which is not listed"),
        (library(optional="maybe"), "[libx.so].optional: must be true or false"),
        (library(since="13.2", until="13.0"), "[libx.so]: `since` is later than `until`"),
        (library(since="new"), "[libx.so]: 'new' is not of the form X.Y"),
        (library(folder="x/lib"), "[libx.so]: give both distribution and folder"),
        (library(distribution="x", folder="x/lib"), "[libx.so]: x is not under distributions"),
        (library(distribution="nvidia-npp", folder="/usr/lib"), "[libx.so].folder: '/usr/lib' must be"),
        (library(distribution="nvidia-npp", folder="../../../lib"), "[libx.so].folder"),
        (library(distribution="nvidia-npp", folder="a:b"), "[libx.so].folder"),
        (library(needs="liby.so"), "[libx.so].needs: must be a list"),
        (library(needs=["liby.so"]), "[libx.so]: needs liby.so, which is not listed"),
        (library(name="libcudart.so.13", role="preload", needs=["libnccl.so.2"]), "must be listed before it"),
        (library(data=[{"source": "db"}]), "[libx.so].data[0].destination: is missing"),
        (library(data=[{"source": "db", "destination": "../../db"}]), "data[0].destination: '../../db'"),
        (library(data=[{"source": "db", "destination": "db", "filter": "some"}]), "data[0].filter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_entry_is_named(entry, message):
    with pytest.raises(CatalogError, match=re.escape(message)) as caught:
        load({"cuda13": entry})
    assert str(caught.value).startswith("runtimes.cuda13")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"extends": "cuda11"}, "runtimes.new: extends 'cuda11', which is not one of cuda12, cuda13"),
        (
            {"title": "New", "accelerator": "npu", "auto": "link"},
            "runtimes.new.libraries: is missing or empty",
        ),
    ],
)
def test_a_bad_new_runtime_is_named(entry, message):
    with pytest.raises(CatalogError, match=re.escape(message)):
        load({"new": entry})


def test_a_key_repeated_in_the_file_is_refused(tmp_path, monkeypatch):
    damaged = tmp_path / "runtimes.json"
    damaged.write_text(Path(runtimes.PATH).read_text().replace('"12.8": {', '"12.6": {'))
    monkeypatch.setattr(runtimes, "PATH", str(damaged))
    with pytest.raises(CatalogError, match=r"12\.6 is listed twice"):
        load()


@pytest.mark.parametrize(
    "loading",
    [
        "import runpy; load = runpy.run_path('runtimes.py')['load']",
        "import importlib.util as u; spec = u.spec_from_file_location('any', 'runtimes.py');"
        "module = u.module_from_spec(spec); spec.loader.exec_module(module); load = module.load",
    ],
    ids=["runpy", "importlib"],
)
def test_a_build_script_loads_it_by_path_with_nothing_installed(loading, tmp_path):
    for file in (runtimes.__file__, runtimes.PATH):
        shutil.copy(file, tmp_path)
    script = f"{loading}; import json; print(json.dumps([x.name for x in load().runtimes['rocm'].at('7.2')]))"
    listed = json.loads(run(sys.executable, "-I", "-S", "-c", script, cwd=tmp_path).stdout)
    assert listed == [library.name for library in ROCM.at("7.2")]
