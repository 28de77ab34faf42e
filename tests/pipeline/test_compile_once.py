"""A lane's Pythons share their objects, with each build backend and compiler."""

import re
import sysconfig
from pathlib import Path

import pytest

from tests.support import kernels
from tests.support.guides import write
from tests.support.inputs import WHEELS, published
from tests.support.project import Project, extract
from tests.support.toolchains import cuda_home, rocm_home
from tests.support.tools import manywheel, manywheel_json, run

CUDA = "{accelerator: cu130, cuda_arch: 9.0}"


@pytest.fixture
def lane(tmp_path, monkeypatch):
    """Write a config for several Pythons whose own compiler flags differ, and return run's variables."""
    (tmp_path / "checkout").mkdir()
    monkeypatch.chdir(tmp_path / "checkout")
    published("sccache-*")

    def configure(target, pythons=("3.10", "3.13"), rest=""):
        config = f"project: plain\npython: [{', '.join(pythons)}]\ntargets: [{target}]\n{rest}"
        write(Path(), {"ci/manywheel.yml": config})
        links = f"{WHEELS} {tmp_path / 'links'}"
        return {"PATH": kernels.path_with(tmp_path / "bin", *pythons), "PIP_FIND_LINKS": links}

    (tmp_path / "links").mkdir()
    return configure


def cache_use(variables, *globs):
    builds = manywheel_json("run", "--image=none", *globs, env=variables)["builds"]
    assert [
        f for build in builds for f in build["findings"] if "cache" in f["code"] or "python" in f["code"]
    ] == []
    return [(build["cache"]["hits"], build["cache"]["misses"]) for build in builds]


def device_code(wheel, section=".nv_fatbin"):
    run(
        "objcopy", f"--dump-section={section}=../section", extract(wheel.absolute(), "plain*.so"), "../unused"
    )
    return Path("../section").read_bytes()


def test_only_what_includes_python_is_compiled_again_and_a_second_run_compiles_nothing(lane, tmp_path):
    """The header is in each Python's own site-packages, and names its path, as torch's assertions do.

    It also depends on the time at which it was written, as gcc's `#pragma once` does in torch's headers.
    """
    headers = Project(tmp_path / "links", "headers", "1.0")
    origin = "static const char *const origin __attribute__((used)) = __FILE__ __TIMESTAMP__;"
    headers.files = {"headers/required.h": origin}
    links = headers.wheel("py3-none-any", purelib=True).parent
    included = {
        name.replace(".", "_"): f"#include <required.h>\n{kernels.SOURCES[name]}"
        for name in ("core.c", "kernel.cu")
    }
    kernels.write_project(**included)
    variables = lane(CUDA, rest="build: {requires: headers}") | {"CUDA_HOME": cuda_home()}
    variables["PIP_FIND_LINKS"] += f" {links}"
    assert cache_use(variables) == [(0, 3), (2, 1)]
    cold, warm = sorted(Path("wheelhouse").iterdir())
    assert device_code(cold) == device_code(warm) != b""
    first = extract(warm.absolute(), "plain*.so").read_bytes()

    Path("setup.py").write_text(Path("setup.py").read_text() + "# A change to a Python file.\n")
    done = manywheel("run", "--image=none", "py3.13*", env=variables)
    assert re.search(r"passed .* 3 hits, 0 misses ", done.stdout)
    assert extract(warm.absolute(), "plain*.so").read_bytes() == first


@pytest.mark.parametrize("strip", [True, False])
def test_pythons_debug_flag_is_left_out_only_if_repair_would_strip_the_result(lane, strip):
    if "-g" not in sysconfig.get_config_var("CFLAGS").split():
        pytest.skip("this Python passes no -g")
    kernels.write_project()
    hook = 'unzip -p "$MANYWHEEL_WHEEL" "*.so" > "$MANYWHEEL_CHECKOUT/../built.so"'
    rest = f"repair: {{strip: {strip}}}\nhooks: {{after_build: '{hook}'}}"
    variables = lane("cpu", rest=rest)
    config = Path("ci/manywheel.yml")
    config.write_text(config.read_text().replace("3.10, 3.13", sysconfig.get_python_version()))
    assert cache_use(variables) == [(0, 2)]
    assert (".debug_info" in run("readelf", "--sections", "../built.so").stdout) != strip


@pytest.mark.parametrize(
    ("backend", "env", "trials"),
    [(kernels.CMAKE, "CMAKE_GENERATOR: Unix Makefiles", 1), (kernels.MESON, "", 0)],
    ids=["CMake", "meson"],
)
def test_other_backends_need_no_change(lane, backend, env, trials):
    kernels.write_project(backend)
    variables = lane(CUDA, rest=f"env: {{{env}}}")
    assert cache_use(variables | {"CUDA_HOME": cuda_home()}) == [(0, 3 + trials), (2 + trials, 1)]


def test_a_note_names_the_flags_that_keep_two_pythons_from_sharing_objects(lane):
    kernels.write_project()
    variables = lane("{accelerator: cpu, image: none}")

    def notes():
        builds = manywheel_json("run", "--image=none", env=variables)["builds"]
        return [f["cause"] for b in builds for f in b["findings"] if f["code"] == "compiler-flags-differ"]

    assert notes() == []
    # This stands for a Python that was configured with another flag.
    patch = "import sys, sysconfig\nif sys.version_info >= (3, 13):\n"
    patch += "    sysconfig.get_config_vars()['CFLAGS'] += ' -fno-plt'"
    hook = 'cp sitecustomize.py "$VIRTUAL_ENV"/lib/python3.1?/site-packages'
    write(Path(), {"sitecustomize.py": patch})
    with open("ci/manywheel.yml", "a") as config:
        config.write(f"hooks: {{before_build: '{hook}'}}")
    (cause,) = notes()
    assert cause.endswith("because only Python 3.13 passes -fno-plt")


def test_hipcc_is_cached_too(lane):
    kernels.write_project()
    rest = "repair: {exclude: libamdhip64.so.*}"
    variables = lane("{accelerator: rocm, version: 5.2, image: none, rocm_arch: gfx90a}", rest=rest)
    assert cache_use(variables | {"ROCM_HOME": rocm_home()}) == [(0, 3), (2, 1)]
    cold, warm = sorted(Path("wheelhouse").iterdir())
    assert device_code(cold, ".hip_fatbin") == device_code(warm, ".hip_fatbin") != b""


def test_a_free_threaded_python_gets_objects_of_its_own(lane):
    """core.c sees only pyconfig.h, whose Py_GIL_DISABLED changes the layout of every object."""
    core = "#include <pyconfig.h>\n#ifdef Py_GIL_DISABLED\nint no_gil;\n#else\nint has_gil;\n#endif\n"
    kernels.write_project(core_c=core)
    assert cache_use(lane("{accelerator: cpu, image: none}", ("3.13", "3.13t"))) == [(0, 2), (0, 2)]
    libraries = [
        extract(wheel.absolute(), "plain*.so").read_bytes() for wheel in sorted(Path("wheelhouse").iterdir())
    ]
    assert [(b"has_gil" in each, b"no_gil" in each) for each in libraries] == [(True, False), (False, True)]


def test_the_summary_names_the_header_that_makes_kernels_depend_on_python(lane, tmp_path):
    write(tmp_path, {"include/torch/extension.h": "#include <Python.h>\n"})
    kernels.write_project(
        kernel_cu=f'#include "common.h"\n{kernels.SOURCES["kernel.cu"]}',
        common_h="#include <torch/extension.h>\n",
    )
    python = 'FLAGS = ["-I" + __import__("sysconfig").get_path("include"), '
    Path("setup.py").write_text(Path("setup.py").read_text().replace("FLAGS = [", python))
    variables = lane(CUDA) | {"CUDA_HOME": cuda_home(), "CPATH": tmp_path / "include"}
    said = manywheel("run", "--image=none", "py3.10*", env=variables).stderr
    assert re.search(
        r"warning\[kernels-include-python\].* 2 Pythons.*: common.h includes torch/extension.h .for kernel",
        said,
    )
    assert re.search(r"fix: .*<torch/all.h>.*job_per_python", said)
