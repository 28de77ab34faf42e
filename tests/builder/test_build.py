import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.guides import write
from tests.support.inputs import published
from tests.support.loopback_index import serve_indexes
from tests.support.project import Project
from tests.support.toolchains import cuda_home
from tests.support.tools import manywheel, manywheel_json, run

SCM_PROJECT = """\
[build-system]
requires = ["setuptools", "setuptools-scm"]
[project]
name = "{}"
dynamic = ["version"]
[tool.setuptools]
py-modules = []
[tool.setuptools_scm]
"""
HERE = ("--no-isolation", f"--python={sys.executable}")  # saves making an environment
WITHOUT_KERNELS = "build: {sccache: no}\ncheck: {ignore: no-device-code}"  # for plain C on a GPU lane


def seen():
    (record,) = Path(".manywheel").glob("*/source/seen.json")
    return json.loads(record.read_text())


def stand_in(folder, name, version, files, metadata=""):
    project = Project(folder, name, version)
    project.files = files
    return project.wheel("py3-none-any", metadata, purelib=True)


def torch(folder, version, cuda):
    return stand_in(folder, "torch", version, {"torch/version.py": f"cuda = {cuda!r}"})


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_the_wheel_gets_the_runs_version_whatever_the_project_says(plain):
    report = manywheel_json("build", plain(), "--version=v1.0-rc3", *HERE)
    (wheel,) = Path("dist").iterdir()
    assert str(wheel) == report["wheel"]
    assert wheel.name.startswith("plain-1.0+cpu-3-cp3")
    assert b"Version: 1.0+cpu" in zipfile.ZipFile(wheel).read("plain-1.0+cpu.dist-info/METADATA")
    findings = manywheel_json("check", wheel)["wheels"][0]["findings"]
    assert {finding["code"] for finding in findings} <= {"unportable-tag", "build-path"}


def test_a_version_that_cannot_be_read_beforehand_is_compared_with_the_backends(plain):
    Path("setup.py").write_text(Path("setup.py").read_text().replace('"1.0"', "str(2.3)"))
    assert "version_file" in manywheel("build", plain(), "--ref=nightly", *HERE, expect=1).stderr
    assert not Path("dist").exists()


def test_one_variants_objects_do_not_reach_the_next_wheel(plain):
    Path("plain.c").write_text(Path("plain.c").read_text() + "int MARK;")
    for mark in ("first_mark", "second_mark"):
        manywheel("build", plain(rest=f"env: {{CFLAGS: -DMARK={mark}}}\nbuild: {{sccache: no}}"), *HERE)
        archive = zipfile.ZipFile(next(Path("dist").iterdir()))
        assert mark.encode() in archive.read(archive.namelist()[0])


def test_hooks_run_around_the_backend_and_can_stop_it(plain):
    before = """['test ! -e seen.json', 'echo "$DESIRED_CUDA" > "$MANYWHEEL_CHECKOUT/said"']"""
    after = """'test -f "$MANYWHEEL_WHEEL" -a -f seen.json && exit 7'"""
    name = plain(rest=f"hooks: {{before_build: {before}, after_build: {after}}}")
    assert "the after_build hook exited with status 7" in manywheel("build", name, *HERE, expect=1).stderr
    assert (Path("said").read_text(), Path("dist").exists()) == ("cpu\n", False)


def test_a_compiler_error_is_shown(plain):
    Path("plain.c").write_text("#error mine")
    done = manywheel("build", plain(), "--json", *HERE, expect=1)
    assert "#error mine" in done.stderr
    assert [finding["code"] for finding in json.loads(done.stdout)["findings"]] == ["build-failed"]


@pytest.mark.parametrize(
    ("old", "new", "rest", "message"),
    [
        ('name="plain"', 'name="other"', "", "the config's project is plain"),
        ('[Extension("plain", ["plain.c"])]', "[]", "", "a pure wheel"),
        ("", "", "abi3: true", "`abi3` in the config asks for"),
        ('"1.0",', '"1.0", options={"bdist_wheel": {"py_limited_api": "cp39"}},', "", "set `abi3: true`"),
    ],
)
def test_a_wheel_that_the_matrix_does_not_expect_is_refused(plain, old, new, rest, message):
    Path("setup.py").write_text(Path("setup.py").read_text().replace(old, new))
    assert message in manywheel("build", plain(rest=rest), *HERE, expect=1).stderr
    assert not Path("dist").exists()


def test_what_this_machine_cannot_build_exits_3(plain):
    other = "s390x" if platform.machine() != "s390x" else "x86_64"
    name = plain(f"{{accelerator: cpu, arch: {other}}}", variant="cpu").replace("x86_64", other)
    assert f"must be built on {other}" in manywheel("build", name, expect=3).stderr
    plain("{accelerator: cpu, image: none, python: 3.99}")
    assert "Python 3.99 is not on this machine" in manywheel("build", "py3.99-cpu-x86_64", expect=3).stderr
    assert "this build is for 3.99" in manywheel("build", "py3.99-cpu-x86_64", *HERE, expect=2).stderr
    name = plain("{accelerator: cu121, image: none}", variant="cu121")
    done = manywheel("build", name, env={"CUDA_HOME": cuda_home()}, expect=3)
    assert f"no cuda 12.1 toolkit; {cuda_home().resolve()} is 13.0" in done.stderr


def test_the_toolkit_is_found_behind_a_wrapper_script(plain, tmp_path):
    # No usual folder has this toolkit version, so it can be found only through the compiler on PATH.
    home = tmp_path / "cuda"
    script(home / "bin/nvcc", f'echo "nvcc, release 12.1"; echo "#$ TOP={home}/bin/.." >&2')
    script(tmp_path / "local/bin/nvcc", f'exec {home}/bin/nvcc "$@"')
    name = plain("{accelerator: cu121, image: none}", variant="cu121")
    report = manywheel_json("build", name, *HERE, env={"PATH": f"{tmp_path}/local/bin:{os.environ['PATH']}"})
    assert report["toolkit"] == seen()["CUDA_HOME"] == str(home)


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """A default index that has the newest torch, as the real one does."""
    with serve_indexes(tmp_path / "indexes") as served:
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", served.publish("default", torch(tmp_path, "2.14.9", "12.6")))
        index = f"{{torch: {{distributions: {{torch: {{index: '{served.url}/{{variant}}'}}}}}}}}"
        served.config = f"torch: 2.14\n{WITHOUT_KERNELS}\nruntimes: {index}\n"
        yield served


def test_torch_comes_from_the_variants_index_and_cupti_headers_from_their_wheel(plain, indexes, tmp_path):
    indexes.publish("cu130", torch(tmp_path, "2.14.7+cu130", "13.0"), torch(tmp_path, "2.15.0+cu130", "13.0"))
    cupti = published("nvidia_cuda_cupti-13*")
    rest = f"{indexes.config}repair: {{require: 'nvidia-cuda-cupti=={cupti.name.split('-')[1]}'}}"
    Path("plain.c").write_text(f"#include <cupti_version.h>\n{Path('plain.c').read_text()}")
    report = manywheel_json("build", plain("cu130", rest, "cu130.torch2.14"), env={"CUDA_HOME": cuda_home()})
    assert (report["torch"], report["toolkit"]) == ("2.14.7+cu130", str(cuda_home().resolve()))
    assert (seen()["FORCE_CUDA"], seen()["CUDA_HOME"]) == ("1", report["toolkit"])
    header = zipfile.ZipFile(cupti).read("nvidia/cu13/include/cupti_version.h")
    assert Path(seen()["CUPTI_INCLUDE_DIR"], "cupti_version.h").read_bytes() == header


def test_a_torch_of_another_variant_is_refused(plain, indexes, tmp_path):
    indexes.publish("cu130", torch(tmp_path, "2.14.7", "12.6"))
    name = plain("cu130", indexes.config, "cu130.torch2.14")
    done = manywheel("build", name, env={"CUDA_HOME": cuda_home()}, expect=1)
    assert "its torch is 2.14.7, built for cu126" in done.stderr


@pytest.mark.parametrize(
    ("wanted", "channel", "version", "variant"),
    [
        ("nightly", "nightly", "2.16.0.dev20261001+cpu", "cpu.torchnightly"),
        ("2.15.0rc1", "test", "2.15.0+cpu", "cpu.torch2.15"),
    ],
)
def test_a_nightly_or_a_candidate_of_torch_comes_from_its_channel(
    plain, indexes, tmp_path, wanted, channel, version, variant
):
    indexes.publish("cpu", torch(tmp_path, "2.14.7+cpu", None))
    indexes.publish(f"{channel}/cpu", torch(tmp_path, version, None))
    name = plain("cpu", indexes.config.replace("2.14", wanted), variant)
    assert manywheel_json("build", name)["torch"] == version


@pytest.mark.parametrize("version", ["2.14.0a0+abc.nv26.10", "2.14.0"])
def test_the_images_own_torch_is_used_and_nothing_replaces_it(plain, tmp_path, version):
    """The image's Python is itself a virtual environment here, as it often is."""
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    (site,) = Path("env").glob("lib/*/site-packages")
    zipfile.ZipFile(torch(tmp_path, version, None)).extractall(site)
    (links := tmp_path / "links").mkdir()
    torch(links, "2.14.0+cpu", None)
    Path("pyproject.toml").write_text('[build-system]\nrequires = ["setuptools", "torch>=2.4"]')
    Path("setup.py").write_text(f"import torch.version\n{Path('setup.py').read_text()}")
    name = plain(rest="torch: 2.14\ntorch_from: image\nbuild: {sccache: no}", variant="cpu.torch2.14")
    assert "has torch installed" in manywheel("build", name, expect=3).stderr
    path = {"PATH": f"{tmp_path / 'env/bin'}:{os.environ['PATH']}"}
    path["PIP_FIND_LINKS"] = f"{os.environ['PIP_FIND_LINKS']} {links}"
    assert manywheel_json("build", name, env=path)["torch"] == version
    assert not list(Path(".manywheel").glob("*/venv/lib/*/site-packages/torch*"))


def test_only_the_project_gets_the_runs_version(plain, tmp_path):
    """A build requirement that comes as an sdist would otherwise take it from setuptools-scm's variable."""
    published("setuptools_scm-*")
    helper = {
        "PKG-INFO": "Metadata-Version: 2.1\nName: helper\nVersion: 7.0\n",
        "pyproject.toml": SCM_PROJECT.format("helper"),
    }
    write(tmp_path / "links/helper-7.0", helper)
    shutil.make_archive("links/helper-7.0", "gztar", "links", "helper-7.0")
    Path("pyproject.toml").write_text(SCM_PROJECT.format("plain"))
    Path("setup.py").write_text(Path("setup.py").read_text().replace('version="1.0", ', ""))
    hook = "hooks: {before_build: pip install --force-reinstall --no-cache-dir helper}"
    name = plain(rest=f"build: {{sccache: no, requires: helper==7.0}}\n{hook}")
    links = {"PIP_FIND_LINKS": f"{os.environ['PIP_FIND_LINKS']} {tmp_path / 'links'}"}
    report = manywheel_json("build", name, "--version=3.1", env=links)
    assert (Path(report["wheel"]).name.split("-")[1], report["findings"]) == ("3.1+cpu", [])


def test_headers_and_libraries_that_the_toolkit_lacks_come_from_nvidias_wheels(plain, tmp_path):
    assert not (cuda_home() / "include/nvjpeg.h").exists()
    write(
        tmp_path, {"kernel.cu": "#include <nvjpeg.h>\n__global__ void k() {}\nauto f = nvjpegCreateSimple;"}
    )
    hook = "hooks: {before_build: nvcc -shared -Xcompiler=-fPIC -cudart=none kernel.cu -lnvjpeg -o k.so}"
    report = manywheel_json(
        "build", plain("cu130", f"{WITHOUT_KERNELS}\n{hook}"), env={"CUDA_HOME": cuda_home()}
    )
    assert report["toolkit"] == str(cuda_home().resolve())
    assert "libnvjpeg.so.13" in run("readelf", "-d", *Path(".manywheel").glob("*/source/k.so")).stdout


def test_nvcc_compresses_kernels_whatever_starts_it(plain, tmp_path):
    functions = "".join(f"__global__ void k{n}(float *x) {{ *x = sinf(*x) + {n}; }}\n" for n in range(30))
    write(tmp_path, {"kernel.cu": functions})
    compiling = "nvcc -arch=sm_90 -fatbin kernel.cu -o"
    hook = f"hooks: {{before_build: ['{compiling} small', 'NVCC_APPEND_FLAGS= {compiling} large']}}"
    manywheel("build", plain("cu130", f"{WITHOUT_KERNELS}\n{hook}"), *HERE, env={"CUDA_HOME": cuda_home()})
    (copy,) = Path(".manywheel").glob("*/source")
    assert (copy / "small").stat().st_size < (copy / "large").stat().st_size / 2


def test_a_wheel_without_extension_modules_can_be_built_once_for_every_python(plain):
    name = plain(rest="py3-none: true\nlabel: none\nbuild: {sccache: no}")
    assert "has extension modules for one Python" in manywheel("build", name, *HERE, expect=1).stderr
    Path("plain.c").write_text("int answer(void) { return 42; }")
    wheel = Path(manywheel_json("build", name, *HERE)["wheel"])
    assert wheel.name == "plain-1.0-py3-none-linux_x86_64.whl"
    assert re.findall(rb"Tag: .*", zipfile.ZipFile(wheel).read("plain-1.0.dist-info/WHEEL")) == [
        b"Tag: py3-none-linux_x86_64"
    ]


def test_without_isolation_a_torch_with_egg_info_counts(plain):
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    (site,) = Path("env").glob("lib/*/site-packages")
    (site / "setuptools.pth").write_text(sysconfig.get_path("purelib"))
    (site / "torch-2.14.0-py3.egg-info").mkdir()
    (site / "torch-2.14.0-py3.egg-info/PKG-INFO").write_text("Name: torch\nVersion: 2.14.0\n")
    name = plain(rest="torch: 2.14\nbuild: {sccache: no}", variant="cpu.torch2.14")
    assert manywheel_json("build", name, "--no-isolation", "--python=env/bin/python")["torch"] == "2.14.0"


def test_therock_comes_from_its_wheels_and_says_where_it_is(plain, tmp_path):
    entry_points = "[console_scripts]\nrocm-sdk = rocm_sdk:main\n"
    module = f"import sys\ndef main(): assert sys.argv[1:] == ['path', '--root']; print({str(tmp_path)!r})"
    files = {"rocm_sdk.py": module, "rocm-7.14.0.dist-info/entry_points.txt": entry_points}
    wheel = stand_in(tmp_path, "rocm", "7.14.0", files, "Provides-Extra: libraries\nProvides-Extra: devel\n")
    links = f"{os.environ['PIP_FIND_LINKS']} {wheel.parent}"
    name = plain("rocm7.14", WITHOUT_KERNELS)
    manywheel("build", name, env={"PIP_FIND_LINKS": links, "ROCM_HOME": "/usr"})
    assert (seen()["ROCM_HOME"], seen()["ROCM_PATH"], seen()["USE_ROCM"]) == (
        str(tmp_path),
        str(tmp_path),
        "1",
    )


def test_oneapis_compiler_follows_torchs_runtime(plain, indexes, tmp_path):
    files, pin = {"torch/version.py": "xpu = '20250302'"}, "Requires-Dist: intel-sycl-rt==2025.3.2\n"
    runtime = stand_in(tmp_path, "intel_sycl_rt", "2025.3.2", {})
    indexes.publish("xpu", stand_in(tmp_path, "torch", "2.14.7+xpu", files, pin), runtime)
    script(tmp_path / "oneapi/setvars.sh", 'export CHOSEN="$(cat "${2#--config=}")"')
    (tmp_path / "oneapi/compiler/2026.1").mkdir(parents=True)
    name, variables = plain("xpu", indexes.config, "xpu.torch2.14"), {"ONEAPI_ROOT": tmp_path / "oneapi"}
    assert "has oneAPI 2025.3" in manywheel("build", name, env=variables, expect=3).stderr
    (tmp_path / "oneapi/compiler/2025.3").mkdir()
    manywheel("build", name, env=variables)
    assert seen()["CHOSEN"] == "compiler=2025.3"


def test_oneapis_script_is_sourced(plain, tmp_path):
    script(tmp_path / "oneapi/setvars.sh", "echo chatter; export CMPLR_ROOT='a b'")
    manywheel("build", plain("xpu"), *HERE, env={"ONEAPI_ROOT": tmp_path / "oneapi"})
    assert seen()["CMPLR_ROOT"] == "a b"
