from pathlib import Path
from textwrap import dedent

import pytest

from manywheel.builder.project import hints

TORCH = "import os, torch\nfrom torch.utils.cpp_extension import CUDAExtension, CUDA_HOME\n"
SCIKIT_BUILD = '[build-system]\nrequires = ["scikit-build-core"]'


def project(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(dedent(text).encode())
    return Path()


def gated_by(condition, before=""):
    return project({"setup.py": f"{TORCH}{before}\nif {condition}:\n    CUDAExtension('x', ['x.cu'])\n"})


@pytest.mark.parametrize(
    ("condition", "value"),
    [
        ("os.getenv('GO', 'FALSE') == 'TRUE'", "TRUE"),
        ("os.environ.get('GO') == '1'", "1"),
        ("os.getenv('GO', '').lower() in ('yes', 'on')", "yes"),
        ("int(os.getenv('GO', '0'))", "1"),
        ("'GO' in os.environ", "1"),
        ("os.getenv('GO', '0') != '0'", "1"),
        ("not os.getenv('GO', 'skip') == 'skip'", "1"),
        ("os.getenv('GO', 'cpu') == 'cuda' and CUDA_HOME is not None", "cuda"),
    ],
)
def test_a_gate_is_named_with_the_value_that_opens_it(condition, value):
    folder = gated_by(condition)
    assert hints.gpu_gates(folder, "cuda", {}) == [
        f'setup.py:4 compiles GPU code if GO is {value}: add `env: {{GO: "{value}"}}` to the target'
    ]
    assert hints.gpu_gates(folder, "cuda", {"GO": value}) == []


def test_a_switch_with_the_wrong_value_is_still_named():
    (hint,) = hints.gpu_gates(gated_by("os.getenv('GO') == 'TRUE'"), "cuda", {"GO": "1"})
    assert "GO is TRUE" in hint


def test_a_helper_in_another_module_is_followed_and_its_caller_is_named():
    helper = (
        "from os import getenv\ndef flag(name, default=''):\n    return getenv('X_' + name, default) == 'ON'"
    )
    project(
        {"tools/env.py": helper, "tools/plain.py": "import os\ndef on(n):\n    return os.getenv(n) == 'y'"}
    )
    imports = "from tools.env import flag; from tools import plain"
    found = hints.gpu_gates(gated_by("flag('GPU') or plain.on('OTHER')", imports), "cuda", {})
    assert [hint.partition(":")[0] for hint in found] == ["tools/env.py", "setup.py"]
    assert "X_GPU is ON" in found[0]
    assert found[1].startswith("setup.py:4 compiles GPU code if OTHER is y")


def test_asking_for_a_gpu_comes_after_the_switch_that_overrides_it():
    first, second = hints.gpu_gates(gated_by("torch.cuda.is_available() or os.getenv('GO')"), "cuda", {})
    assert "GO is 1" in first
    assert second.startswith("setup.py:4 asks torch.cuda.is_available()")
    (only,) = hints.gpu_gates(gated_by("torch.cuda.is_available()"), "cuda", {"FORCE_CUDA": "1"})
    assert "accept FORCE_CUDA=1" in only


def test_switches_for_other_things_are_not_blamed():
    before = "if os.getenv('DEBUG') == '1' or torch.cuda.is_available(): print('.')"
    assert hints.gpu_gates(gated_by("True", before), "cuda", {}) == []


CMAKE = """\
    project(p LANGUAGES CXX)  # no CUDA (yet
    set(BACKEND "cpu" CACHE STRING "one of (cpu, cuda, hip)")
    #[[ enable_language(CUDA)
    ]]
    if(${BACKEND} STREQUAL "cuda" AND NOT APPLE)
      set(WITH_KERNELS ON)
    elseif(BACKEND STREQUAL "hip")
      enable_language(HIP)
    else()
      set(WITH_KERNELS OFF)
    endif()
    include(cmake/kernels.cmake)
"""
KERNELS = 'if(WITH_KERNELS)\n  set(GPU_ARCHS "75;80" CACHE STRING "")\n  enable_language(CUDA)\nendif()'


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + dedent(text).replace("\n", "\r\n")])
def test_a_cmake_option_is_followed_through_variables_and_included_files(saved):
    files = {"CMakeLists.txt": CMAKE, "cmake/kernels.cmake": KERNELS, "pyproject.toml": SCIKIT_BUILD}
    folder = project({name: saved(text) for name, text in files.items()})
    (hint,) = hints.gpu_gates(folder, "cuda", {})
    assert hint.startswith("CMakeLists.txt:2 ")
    assert '`env: {CMAKE_ARGS: "-DBACKEND=cuda"}`' in hint
    assert "-DBACKEND=hip" in hints.gpu_gates(folder, "rocm", {})[0]
    assert hints.gpu_gates(folder, "cuda", {"CMAKE_ARGS": "-DA=1 -DBACKEND:STRING=cuda"}) == []
    (listed,) = hints.gpu_list_settings(folder, "cuda")
    assert listed.startswith("cmake/kernels.cmake:2 ")
    assert '`gpu_env: {CMAKE_ARGS: "-DBACKEND=cuda -DGPU_ARCHS={gpus:80;90}"}`' in listed


def test_cmake_may_read_the_environment_and_cmake_args_is_not_promised_where_nothing_reads_it():
    text = 'option(A "" OFF)\nif(A OR "$ENV{B}" STREQUAL "yes")\nenable_language(CUDA)\nendif()'
    found = "\n".join(hints.gpu_gates(project({"CMakeLists.txt": text}), "cuda", {}))
    assert "A is ON: make the build pass -DA to CMake" in found
    assert '`env: {B: "yes"}`' in found


def test_the_switch_that_stops_a_download_is_found():
    setup = """\
        import os, urllib.request
        SKIP = os.getenv("P_SKIP") == "TRUE"
        OWN = os.getenv("P_OWN", "FALSE") == "TRUE"
        class Fetching(bdist_wheel):
            def fetch(self):
                urllib.request.urlretrieve(address(), "out")
            def run(self):
                if OWN:
                    return super().run()
                self.fetch()
    """
    assert hints.force_build_switches(project({"setup.py": setup})) == [
        'setup.py:3 builds from source if P_OWN is TRUE: add `env: {P_OWN: "TRUE"}` to the target'
    ]
    assert hints.force_build_switches(project({"setup.py": setup.replace("bdist_wheel", "Data")})) == []


@pytest.mark.parametrize(
    ("accelerator", "line", "spelled"),
    [
        ("cuda", "os.getenv('P_CUDA_ARCHS', '80;90;100').split(';')", "{gpus:80;90}"),
        ("cuda", "os.getenv('P_ARCH_LIST', '7.5 8.6').split()", "{gpus:8.0 9.0}"),
        ("cuda", "os.getenv('P_ARCHS', 'sm_75,sm_86')", "{gpus:sm_80,sm_90}"),
        ("rocm", "os.getenv('HIP_ARCHITECTURES', 'native').split()", "{gpus:gfx90a gfx942}"),
        ("rocm", "if torch.version.hip: os.getenv('GPU_ARCHS', 'native').split(';')", "{gpus:gfx90a;gfx942}"),
    ],
)
def test_a_gpu_variable_keeps_the_projects_spelling(accelerator, line, spelled):
    folder = project({"setup.py": TORCH + line})
    (hint,) = hints.gpu_list_settings(folder, accelerator)
    assert hint.startswith("setup.py:3 ")
    assert f'"{spelled}"' in hint
    assert hints.gpu_list_settings(folder, "cuda" if accelerator == "rocm" else "rocm") == []


def test_fixed_flags_give_the_list_for_the_toolkit():
    setup = """\
        flags = ["-gencode", "arch=compute_80,code=sm_80"]
        if nvcc_version() >= (12, 8):
            flags += ["-gencode=arch=compute_120,code=[sm_120,compute_120]"]
    """
    folder = project({"setup.py": setup})
    assert "`cuda_arch: [8.0]`" in hints.gpu_list_settings(folder, "cuda", "12.6")[0]
    assert "`cuda_arch: [8.0, 12.0+PTX]`" in hints.gpu_list_settings(folder, "cuda", "13.0")[0]
    project({"setup.py": "import skbuild", "CMakeLists.txt": "\nset(CMAKE_CUDA_ARCHITECTURES 75-real 86)"})
    (hint,) = hints.gpu_list_settings(folder, "cuda")
    assert hint.startswith("CMakeLists.txt:2 ")
    assert "[7.5, 8.6+PTX]" in hint


def test_cuda_libraries_come_from_the_projects_own_sources_and_links():
    files = {
        "src/a.cu": '#include <cusparse.h>\n#  include "curand_kernel.h"\n// no cufile here',
        "src/b.h": "#include <nvToolsExt.h>",
        "CMakeLists.txt": '# CUDA::cupti\nmessage("no nvjpeg here")\n'
        "target_link_libraries(p CUDA::cublasLt nvrtc)",
        "third_party/x/c.cu": "#include <cufft.h>",
    }
    assert hints.cuda_libraries(project(files)) == {"cusparse", "curand", "nvtx", "cublas", "nvrtc"}


CALLS = "".join(f"def f{n}():\n    {'; '.join([f'f{n + 1}()'] * 30)}\n" for n in range(12)) + "f0()"
ODD_PROJECTS = {
    "none": {},
    "syntax": {"setup.py": "print 'x'\0", "CMakeLists.txt": 'if((("', "pyproject.toml": "[a"},
    "shapes": {"pyproject.toml": "build-system = 1\n[tool.scikit-build]\ncmake = {define = 2, args = [3]}"},
    "folders": {"setup.py/x": "", "CMakeLists.txt/x": ""},
    "calls": {"setup.py": CALLS},
    "nesting": {"setup.py": "x = " + "+".join(["a"] * 5000), "CMakeLists.txt": "if(A)\n" * 5000},
    "doubling": {"setup.py": "x = 'a'\n" + "x = x + x\nx = str(list(x))\n" * 200},
    "cycles": {"CMakeLists.txt": "macro(m)\nm()\nm()\nendmacro()\nadd_subdirectory(.)\nelse()\nendif()\nm()"},
}


@pytest.mark.parametrize("files", ODD_PROJECTS.values(), ids=ODD_PROJECTS)
def test_an_odd_project_gives_no_hints(files):
    folder = project(files)
    assert hints.gpu_gates(folder, "cuda", {}) == []
    assert hints.force_build_switches(folder) == []
    assert hints.gpu_list_settings(folder, "rocm") == []
    assert hints.cuda_libraries(folder) == set()


def test_nothing_is_run():
    folder = gated_by("os.getenv('GO')", "open('ran', 'w').close(); os.system('touch ran')")
    assert hints.gpu_gates(folder, "cuda", {})
    assert not Path("ran").exists()
