"""Builds that are bound to give a wrong wheel stop before their compilers run, and say why."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from manywheel.gpucode.flags import missed_gpus, without_unneeded_gencodes
from tests.support.guides import write
from tests.support.inputs import published
from tests.support.plain import MODULE
from tests.support.served import serve_folder
from tests.support.toolchains import cuda_home, cuobjdump
from tests.support.tools import manywheel, run

HERE = ("--no-isolation", f"--python={sys.executable}")
CUDA = "{accelerator: cu130, cuda_arch: [8.0, 9.0]}"
KERNEL = "__global__ void k(float *x) { *x += 1; }\nvoid launch(float *x) { k<<<1, 1>>>(x); }\n"
GATED = """\
import os
from setuptools import Extension, setup
sources = ["plain.c"]
if os.getenv("PLAIN_GPU", "no") == "yes":
    sources.append("kernel.cu")
setup(name="plain", version="1.0", ext_modules=[Extension("plain", sources)])
"""
CUSTOM = """\
import os, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
class Build(build_ext):
    def build_extension(self, extension):
        if os.getenv("PLAIN_GPU") == "1":
            subprocess.run({command!r}, shell=True, check=True)
            open(os.environ["COMPILED"], "w")
            extension.extra_objects += ["kernel.o", os.environ["CUDA_HOME"] + "/lib/libcudart_static.a"]
        super().build_extension(extension)
setup(name="plain", version="1.0", ext_modules=[Extension("plain", ["plain.c"])],
      cmdclass={{"build_ext": Build}})
"""
NVCC = "nvcc -c -Xcompiler=-fPIC kernel.cu -o kernel.o"
CMAKE = {
    "pyproject.toml": """\
[build-system]
requires = ["scikit-build-core", "cmake", "ninja"]
build-backend = "scikit_build_core.build"
[project]
name = "plain"
version = "1.0"
""",
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.22)
project(plain LANGUAGES C)
option(PLAIN_CUDA "Build the kernels" OFF)
if(PLAIN_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 80-real)
  enable_language(CUDA)
  set(KERNELS kernel.cu)
endif()
add_library(plain SHARED never.c ${KERNELS})
""",
    "never.c": "#error compiled",
    "kernel.cu": "#error compiled",
}
DOWNLOADING = """\
import os, urllib.request
from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
FORCE_BUILD = os.getenv("PLAIN_FORCE_BUILD", "FALSE") == "TRUE"
class Cached(bdist_wheel):
    def run(self):
        if FORCE_BUILD:
            return super().run()
        os.makedirs(self.dist_dir, exist_ok=True)
        try:
            urllib.request.urlretrieve({url!r}, os.path.join(self.dist_dir, {name!r}))
        except urllib.error.HTTPError:
            super().run()
setup(name="plain", version="1.0", ext_modules=[Extension("plain", ["plain.c"])],
      cmdclass={{"bdist_wheel": Cached}})
"""


def build(name, *flags, expect=1):
    """Return the errors of a build as one text, and its whole output."""
    variables = {"CUDA_HOME": cuda_home(), "COMPILED": Path("compiled").absolute()}
    done = manywheel("build", name, "--json", *flags, env=variables, expect=expect)
    errors = [each for each in json.loads(done.stdout)["findings"] if each["severity"] == "error"]
    assert Path("dist").exists() is not bool(expect)
    return "\n".join(f"{each['code']}: {each['cause']}" for each in errors), done.stderr


def test_a_setup_py_that_leaves_out_its_kernels_stops_before_compiling_and_names_its_switch(plain):
    write(Path(), {"setup.py": GATED, "kernel.cu": KERNEL, "plain.c": "#error compiled"})
    errors, output = build(plain(CUDA, variant="cu130"), *HERE)
    assert errors.startswith("no-kernels: ")
    assert "setup.py:4" in errors and 'PLAIN_GPU: "yes"' in errors
    assert "#error" not in output


def test_a_custom_build_without_kernels_fails_once_its_wheel_is_seen(plain):
    write(Path(), {"setup.py": CUSTOM.format(command=NVCC), "kernel.cu": KERNEL})
    errors, _ = build(plain(CUDA, variant="cu130"), *HERE)
    assert "the finished wheel holds none" in errors and "PLAIN_GPU" in errors


def test_kernels_in_a_library_that_repair_will_bundle_count(plain):
    write(Path(), {"kernel.cu": KERNEL})
    hook = "nvcc -shared -Xcompiler=-fPIC -arch=sm_80 kernel.cu -o libk.so"
    links = "libraries=['k'], library_dirs=['.'], runtime_library_dirs=[os.getcwd()], "
    links += "extra_link_args=['-Wl,--no-as-needed', '-lk']"
    write(Path(), {"setup.py": Path("setup.py").read_text().replace('["plain.c"]', f'["plain.c"], {links}')})
    name = plain(CUDA, f"build: {{sccache: no}}\nhooks: {{before_build: {hook}}}", "cu130")
    assert build(name, *HERE, expect=0)[0] == ""
    repaired = manywheel("repair", *Path("dist").iterdir(), f"--build={name}", "--plat=auto")
    assert "no-device-code" not in repaired.stderr


def test_prune_archs_keeps_nvcc_from_compiling_for_undeclared_gpus(plain):
    flags = ["-gencode", "arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]
    setup = CUSTOM.format(command="").replace(
        "''", f"' '.join([{NVCC!r}, *extension.extra_compile_args['nvcc']])"
    )
    setup = setup.replace('["plain.c"])', f'["plain.c"], extra_compile_args={{"nvcc": {flags}}})')
    setup = setup.replace("        super()", "        extension.extra_compile_args = []\n        super()")
    write(Path(), {"setup.py": setup, "kernel.cu": KERNEL})
    target = "{accelerator: cu130, cuda_arch: 9.0}"
    build(
        plain(target, "env: {PLAIN_GPU: 1}\nbuild: {sccache: no, prune_archs: yes}", "cu130"), *HERE, expect=0
    )
    listed = run(cuobjdump(), "--list-elf", *Path(".manywheel").glob("*/source/kernel.o")).stdout
    assert ("sm_90" in listed, "sm_80" in listed) == (True, False)


@pytest.mark.parametrize(
    ("declared", "kept"),
    [
        (["8.6"], "sm_80"),
        (["9.0"], "sm_90 sm_90a"),
        (["12.0"], "compute_90"),
        (["8.0", "9.0+PTX"], ""),
        (["7.5"], ""),
    ],
)
def test_pruning_keeps_the_best_code_for_each_declared_gpu(declared, kept):
    everything = "sm_80 sm_90 sm_90a compute_90"

    def flags(codes):
        return ["-O3", *(f"-gencode=arch=compute_80,code={code}" for code in codes.split())]

    assert without_unneeded_gencodes(flags(everything), declared) == flags(kept or everything)


@pytest.mark.parametrize("through", ["", "make", "each GPU in turn"])
def test_flags_that_miss_a_declared_gpu_stop_the_first_nvcc(plain, through):
    command = f"{NVCC} -gencode arch=compute_80,code=sm_80"
    write(Path(), {"kernel.cu": KERNEL, "Makefile": f"all:\n\t{command} && {command} && {command}\n"})
    if through == "each GPU in turn":
        command = f"{command.replace('kernel.o', 'kernel_sm80.o')}"
        write(Path(), {"both.sh": f"{NVCC} -arch=sm_90 -gencode arch=compute_80,code=sm_80"})
        write(Path(), {"setup.py": CUSTOM.format(command=f"{command}; sh both.sh")})
    else:
        write(Path(), {"setup.py": CUSTOM.format(command=through or command)})
    name = plain(CUDA, "env: {PLAIN_GPU: 1}\nbuild: {sccache: no}", "cu130")
    if through == "each GPU in turn":
        assert build(name, *HERE, expect=0)[0] == ""
        return
    errors, _ = build(name, *HERE)
    assert "gpu-flags-missing: `cuda_arch` declares 9.0" in errors and "only for sm_80" in errors
    assert not Path("compiled").exists()
    plain(CUDA, "env: {PLAIN_GPU: 1}\nbuild: {sccache: no, early_checks: no}", "cu130")
    assert build(name, *HERE, expect=0)[0] == ""


@pytest.mark.parametrize(
    ("env", "expected"),
    [("{}", ["no-kernels", "-DPLAIN_CUDA=ON"]), ("{CMAKE_ARGS: -DPLAIN_CUDA=ON}", ["declares 9.0", "sm_80"])],
)
def test_a_cmake_project_is_judged_as_soon_as_it_is_configured(plain, env, expected):
    published("scikit_build_core-*")
    Path("setup.py").unlink()
    write(Path(), CMAKE)
    errors, output = build(plain(CUDA, f"env: {env}\nbuild: {{sccache: no}}", "cu130"))
    assert [part for part in expected if part not in errors] == []
    assert "#error" not in output


def test_a_cmake_project_that_hands_its_kernels_to_make_is_not_stopped(plain):
    published("scikit_build_core-*")
    Path("setup.py").unlink()
    cmake = (
        "cmake_minimum_required(VERSION 3.22)\nproject(plain NONE)\ninstall(FILES libk.so DESTINATION p)\n"
    )
    cmake += "add_custom_target(k ALL COMMAND make -C ${CMAKE_SOURCE_DIR})"
    recipe = "all:\n\tnvcc -shared -Xcompiler=-fPIC -arch=sm_80 kernel.cu -o libk.so\n"
    write(Path(), {**CMAKE, "CMakeLists.txt": cmake, "Makefile": recipe, "kernel.cu": KERNEL})
    assert build(plain(CUDA, variant="cu130"), expect=0)[0] == ""


def test_a_declared_gpu_that_gets_only_ptx_is_a_warning_that_names_the_cure(plain):
    write(Path(), {"setup.py": CUSTOM.format(command=f"{NVCC} -arch=sm_80"), "kernel.cu": KERNEL})
    _, output = build(plain(CUDA, "env: {PLAIN_GPU: 1}\nbuild: {sccache: no}", "cu130"), *HERE, expect=0)
    assert "warning[gpu-flags-missing] `cuda_arch` declares 9.0" in output and "`gpu_env`" in output


def test_a_gpu_that_torch_does_not_know_stops_the_build_before_it_compiles(plain):
    """The real torch decides. Its CPU build is enough to work out nvcc's flags."""
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python=env",
        "install",
        "--no-compile",
        "setuptools",
        published("torch-2.13.0+cpu-*"),
    )
    setup = GATED.replace("import os", "import os, torch.utils.cpp_extension")
    write(Path(), {"setup.py": setup, "kernel.cu": KERNEL, "plain.c": "#error compiled"})
    metadata = next(Path("env").rglob("torch-*.dist-info"))
    metadata.rename(metadata.with_suffix(".hidden"))  # otherwise it is refused for being a CPU torch
    name = plain("{accelerator: cu130, cuda_arch: [10.0f]}", "env: {PLAIN_GPU: 'yes'}", "cu130")
    errors, output = build(name, "--no-isolation", "--python=env/bin/python")
    assert "this torch cannot compile for all of 10.0f" in errors
    assert "#error" not in output


def test_a_downloaded_wheel_is_refused_and_a_missed_download_is_not(plain, tmp_path):
    name = plain()
    released = Path(manywheel("build", name, *HERE, "-o", "released").stdout.strip())
    assert zipfile.is_zipfile(released)
    with serve_folder(tmp_path / "released") as host:
        url = f"{host.url}/{released.name.replace('+', '%2B')}"
        write(Path(), {"setup.py": DOWNLOADING.format(url=url, name=released.name), "plain.c": "#error mine"})
        errors, _ = build(name, *HERE)
        assert errors.startswith("wheel-downloaded: ") and 'PLAIN_FORCE_BUILD: "TRUE"' in errors
        plain(rest="env: {PLAIN_FORCE_BUILD: TRUE}\nbuild: {sccache: no}")
        assert "#error mine" in build(name, *HERE)[1]
        released.unlink()
        Path("plain.c").write_text(MODULE)
        assert build(plain(), *HERE, expect=0)[0] == ""


@pytest.mark.parametrize(
    ("flags", "declared", "missed"),
    [
        ("-gencode arch=compute_80,code=sm_80", ["8.6", "9.0"], ["9.0"]),
        ("-gencode=arch=compute_80,code=compute_80", ["7.5", "9.0"], ["7.5"]),
        ('"--generate-code=arch=compute_80,code=[compute_80,sm_80]"', ["9.0"], []),
        ("-gencode arch=compute_90a,code=sm_90a", ["9.0a", "10.0"], ["10.0"]),
        ("-arch=sm_80", ["9.0"], []),
        ("-arch compute_80 -code sm_80", ["9.0"], ["9.0"]),
        ("--offload-arch=gfx90a,gfx1030 --offload-arch=gfx11-generic", ["gfx1100", "gfx942"], ["gfx942"]),
        ("-arch=all-major -gencode arch=compute_80,code=sm_80", ["9.0"], None),
        ("-march=native -O3", ["9.0"], None),
    ],
)
def test_compiler_flags_are_read_as_the_compiler_reads_them(flags, declared, missed):
    verdict = missed_gpus(flags, declared)
    assert (verdict and verdict.missed) == missed
