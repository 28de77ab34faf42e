import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from manywheel import config, matrix
from tests.support.tools import REPOSITORY, manywheel

TORCH = """\
import os, torch
from torch.utils.cpp_extension import CppExtension, CUDAExtension
setup(name="p", install_requires=["torch"])
"""
PROJECT = '[project]\nname = "p"\n'
SCIKIT_BUILD = PROJECT + '[build-system]\nrequires = ["scikit-build-core"]\n'
SETUP_CFG = "[metadata]\nname = My.Lib\n[options]\npython_requires = >=3.12,<3.14"


def init(files, *flags):
    """Run init, and check that its config is valid both as it is and with each suggestion taken."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text))
    manywheel("init", *flags)
    for line in written().splitlines():
        if re.match(r" *#\S", line):
            taking(line.strip())
    loaded = config.load(config.DEFAULT_PATH)
    planned = matrix.plan(loaded)
    assert planned.findings == ()
    return loaded, {lane.variant for lane in planned.lanes}


def written():
    return config.DEFAULT_PATH.read_text()


def comments():
    """Return the config with each wrapped comment on one line."""
    return re.sub(r"\n *# ", " ", written())


def taking(suggestion):
    """Return the config with the # deleted from the suggestions that start with this text."""
    assert suggestion in written()
    Path("taken.yml").write_text(written().replace(suggestion, suggestion[1:]))
    loaded = config.load(Path("taken.yml"))
    assert matrix.plan(loaded).findings == ()
    return loaded


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '\ufeff[project]\nname = "My.Lib"\nrequires-python = ">=3.12.2,<3.14"'},
        {"setup.py": "N = 'My.Lib'\nsetup(ext=E(name='x'), name=N, python_requires='>=3.12,<3.14')"},
        {
            "setup.py": "setup()",
            "setup.cfg": SETUP_CFG,
        },
    ],
)
def test_a_plain_project_gets_its_name_and_pythons_and_no_word_of_gpus(files):
    loaded, variants = init(
        {**files, "third_party/x.cu": "", "env/pyvenv.cfg": "", "env/x.cu": "", "docs/x.cu": ""}
    )
    assert (loaded.project, loaded.pythons, variants) == ("My.Lib", ("3.12", "3.13"), {"cpu"})
    assert loaded.label == "none"
    assert not any(word in config.DEFAULT_PATH.read_text().lower() for word in ("gpu", "cuda", "torch"))


def test_a_torch_cuda_extension_gets_both_axes():
    example = REPOSITORY / "examples/torch-extension"
    files = {f"ext/{name}": (example / name).read_text() for name in ("setup.py", "pyproject.toml")}
    loaded, variants = init(files, "--source=ext")
    assert (loaded.source, variants) == ("ext", {"cpu.torch2.16", "cu130.torch2.16"})
    assert (loaded.label, [target.env for target in loaded.targets]) == ("", [{}, {}])


def test_a_gpu_source_that_no_build_file_mentions_is_only_a_suggestion():
    _, variants = init({"setup.py": "setup(name='p')", "tools/k.cu": ""})
    assert variants == {"cpu"}
    assert "# tools/k.cu is cuda code, but no build file mentions it" in config.DEFAULT_PATH.read_text()


def test_the_limited_api_and_hip_sources_are_noticed():
    loaded, variants = init(
        {
            "setup.py": "setup(name='p', options={'py_limited_api': 'cp310'})",
            "src/a.hip": "",
            "src/Makefile": "CXX = hipcc",
        }
    )
    assert (loaded.abi3, variants) == (True, {"rocm7.2", "rocm10.0"})


def test_comments_say_nothing_and_the_projects_own_torch_bounds_hold():
    pyproject = '[project]\nname = "p"\ndependencies = ["torch<2.13"]\n[build-system]\nrequires = ["torch"]'
    setup = "E(py_limited_api=True)  # py_limited_api='cp310' one day; no CUDAExtension"
    loaded, variants = init({"pyproject.toml": pyproject, "setup.py": setup})
    assert (loaded.abi3, variants) == (False, {"cpu.torch2.12"})


def test_a_config_is_not_replaced_unasked():
    init({"setup.py": "setup(name='p')"})
    config.DEFAULT_PATH.write_text("mine")
    assert "--force" in manywheel("init", expect=1).stderr
    assert "project: p\n" in manywheel("init", "--dry-run").stdout
    assert config.DEFAULT_PATH.read_text() == "mine"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no pyproject.toml"),
        ({"pyproject.toml": "[project"}, "pyproject.toml: "),
        ({"setup.py": "setup(name='p')", "cibuildwheel.toml": "[tool"}, "cibuildwheel.toml: "),
        ({"setup.py": "setup(name=compute())"}, "--project"),
        ({"setup.py": "setup(name='p', python_requires='<3')"}, "requires Python <3"),
    ],
)
def test_what_cannot_be_read_is_said_and_nothing_is_written(files, message):
    for name, text in files.items():
        Path(name).write_text(text)
    assert message in manywheel("init", expect=2).stderr
    assert not Path("ci").exists()


def test_a_failed_write_leaves_no_file():
    Path("ci/manywheel.schema.json").mkdir(parents=True)
    Path("setup.py").write_text("setup(name='p')")
    assert "ci/manywheel.schema.json: " in manywheel("init", expect=1).stderr
    assert [path.name for path in Path("ci").iterdir()] == ["manywheel.schema.json"]


def test_the_next_steps_name_a_build_and_count_the_comments():
    Path("setup.py").write_text("setup(name='p')")
    said = manywheel("init").stdout
    name = re.search(r"manywheel run (\S+) --image none", said)[1]
    assert name in [build.name for build in matrix.plan(config.load(config.DEFAULT_PATH)).builds]
    assert "manywheel workflows" in said
    assert f"{len(re.findall('(?m)^#[a-z]', written()))} comments worth a look" in said


def test_functions_that_take_too_long_to_follow_do_not_hide_the_rest():
    calls = "".join(f"def f{n}():\n    {f'f{n + 1}();' * 30}\n" for n in range(12))
    assert init({"setup.py": calls + "f0()\nsetup(name='p')"})[0].project == "p"


def test_a_setup_py_that_cannot_be_parsed_is_pointed_out():
    init({"setup.py": "print 'x'", "PKG-INFO": "Name: p"})
    assert "cannot parse setup.py" in written()


def test_a_gate_goes_on_the_gpu_target_and_a_fallback_gives_a_cpu_target():
    gated = """
    if os.getenv("P_GPU", "0") == "1" or torch.cuda.is_available():
        CUDAExtension("p", ["a.cu"], ["-lineinfo"] if os.getenv("P_KIND", "dev") != "release" else [])
    else:
        CppExtension("p", ["a.cpp"])
    flags = ["-fopenmp"] if os.getenv("P_THREADS") == "on" else []
    flags += [] if os.getenv("P_PORTABLE") else ["-march=native"]
    flags += ["-O0"] if os.getenv("P_DEBUG") == "1" else []
    """
    loaded, _ = init({"setup.py": TORCH + dedent(gated)})
    assert [(target.accelerator, target.env) for target in loaded.targets] == [
        ("cpu", {}),
        ("cuda", {"P_GPU": "1"}),
    ]
    assert loaded.env == {"P_PORTABLE": "1"}
    assert taking("#P_THREADS").env["P_THREADS"] == "on"
    assert taking("#P_KIND").targets[1].env["P_KIND"] == "release"
    assert taking("#cuda_arch").targets[1].gpus == ("9.0",)
    assert "setup.py:9 uses OpenMP" in written()
    assert "P_DEBUG" not in written()


def test_a_gate_that_no_switch_opens_is_pointed_out():
    init({"setup.py": TORCH + "if torch.cuda.is_available(): CUDAExtension('p', ['a.cu'])"})
    assert "setup.py:4 asks torch.cuda.is_available()" in written()


def test_the_switch_that_forces_a_build_is_set_and_skipping_the_kernels_is_no_fallback():
    downloading = """
    if os.getenv("P_SKIP_CUDA") != "TRUE":
        CUDAExtension("p", ["a.cu"])
    class Fetching(bdist_wheel):
        def run(self):
            if os.getenv("P_FORCE_BUILD", "FALSE") == "TRUE":
                return super().run()
            urllib.request.urlretrieve(address(), "out")
    """
    loaded, variants = init({"setup.py": TORCH + dedent(downloading)})
    assert (loaded.env, variants) == ({"P_FORCE_BUILD": "TRUE"}, {"cu130.torch2.16"})


def test_fixed_flags_give_each_toolkit_its_own_list():
    flags = """
    flags = ["arch=compute_75,code=sm_75", "arch=compute_90,code=sm_90"]
    if nvcc_release() >= Version("12.8"):
        flags.append("arch=compute_120,code=sm_120")
    CUDAExtension("p", ["a.cu"], flags)
    """
    pyproject = '[build-system]\nrequires = ["torch<2.15"]'  # the last with CUDA 12
    loaded, _ = init({"setup.py": TORCH + dedent(flags), "pyproject.toml": pyproject})
    assert [(target.versions, target.gpus) for target in loaded.targets] == [
        (("12.6",), ("7.5", "9.0")),
        (("13.0",), ("7.5", "9.0", "12.0")),
    ]


def test_a_flag_for_one_gpu_is_only_suggested():
    loaded, _ = init({"setup.py": TORCH + "CUDAExtension('p', ['a.cu'], ['arch=compute_90a,code=sm_90a'])"})
    assert (loaded.targets[0].gpus, taking("#cuda_arch").targets[0].gpus) == ((), ("9.0a",))


def test_a_cmake_library_gets_its_backends_and_one_wheel_for_all_pythons():
    cmake = """\
    set(BACKEND cpu CACHE STRING "")
    if(BACKEND STREQUAL "cuda")
      enable_language(CUDA)
      set(CAPABILITIES "${ALL}" CACHE STRING "")
    elseif(BACKEND STREQUAL "hip")
      set(CMAKE_HIP_ARCHITECTURES ${P_ROCM_ARCH})
      if(DEFINED P_ROCM_ARCH)
      endif()
      enable_language(HIP)
    endif()
    add_library(p SHARED a.cpp)
    """
    pyproject = SCIKIT_BUILD.replace("[build-system]", 'dependencies = ["torch"]\n[build-system]')
    loaded, variants = init({"pyproject.toml": pyproject, "CMakeLists.txt": cmake, "a.cpp": ""})
    assert (loaded.py3_none, loaded.repair, variants) == (True, {}, {"cpu", "cu126", "cu130"})
    assert loaded.targets[1].gpu_env == {"CMAKE_ARGS": "-DBACKEND=cuda -DCAPABILITIES={gpus:80;90}"}
    rocm = taking("#- {accelerator: rocm").targets[2]
    assert rocm.gpu_env == {"CMAKE_ARGS": "-DBACKEND=hip -DP_ROCM_ARCH={gpus:gfx90a;gfx942}"}
    assert not init({"a.cpp": "#include <Python.h>"}, "--force")[0].py3_none


def test_the_options_that_leave_out_avx512_are_suggested_together_and_another_backend_is_not():
    cmake = """\
    project(p CXX)
    set(BACKEND cpu CACHE STRING "")
    add_library(p SHARED a.cpp)
    if(BACKEND STREQUAL "hip")
      enable_language(HIP)
    else()
      check_cxx_compiler_flag(-mavx512f HAS_F)
      check_cxx_compiler_flag(-mavx512bf16 HAS_BF16)
      if(HAS_F)
        target_compile_options(p PRIVATE -mavx512f -mavx512bw)
      endif()
      if(HAS_BF16)
        target_compile_options(p PRIVATE -mavx512bf16)
      endif()
    endif()
    """
    loaded, _ = init({"pyproject.toml": SCIKIT_BUILD, "CMakeLists.txt": cmake})
    assert loaded.targets[0].env == {}
    assert taking("#env: {CMAKE_ARGS").targets[0].env == {"CMAKE_ARGS": "-DHAS_F=OFF -DHAS_BF16=OFF"}
    assert "CMakeLists.txt:7 leaves out AVX-512" in comments()


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"pyproject.toml": PROJECT + '[tool.scikit-build]\nwheel.py-api = "cp311"'}, (True, "3.11", False)),
        ({"pyproject.toml": PROJECT + '[tool.scikit-build]\nwheel.py-api = "py3"'}, (False, "", True)),
        ({"pyproject.toml": PROJECT, "Cargo.toml": 'features = ["abi3-py39"]'}, (True, "", False)),
        ({"setup.py": "setup(name='p')\ndef tag(p):\n    return 'py39', 'none', p"}, (False, "", True)),
        (
            {"setup.py": "setup(name='p')\nif os.getenv('A'): o = {'py_limited_api': 'cp310'}"},
            (False, "", False),
        ),
    ],
)
def test_the_kind_of_wheel_is_read(files, kind):
    loaded, _ = init({name: text.replace("setup(", "import os\nsetup(") for name, text in files.items()})
    assert (loaded.abi3, loaded.abi3_from, loaded.py3_none) == kind


@pytest.mark.parametrize(("flags", "repair"), [("'-O3'", {"strip": True}), ("'-Wl,--strip-all'", {})])
def test_an_extension_of_setuptools_is_stripped_unless_it_strips_itself(flags, repair):
    loaded, _ = init({"setup.py": f"setup(name='p', ext_modules=[Extension('p', ['p.c'], [{flags}])])"})
    assert loaded.repair == repair


def test_imports_that_pyproject_lacks_are_required_and_no_name_is_guessed():
    setup = (
        "import json, numpy, helper, rare, pybind11\nfrom Cython import Build\ntry: import cffi\nexcept: pass"
    )
    pyproject = PROJECT + '[build-system]\nrequires = ["pybind11>=2"]'
    loaded, _ = init({"setup.py": setup, "helper.py": "", "pyproject.toml": pyproject})
    assert loaded.build["requires"] == ("cython", "numpy")
    assert "setup.py:1 imports rare" in written()


def test_tests_that_need_a_gpu_are_suggested_for_the_device():
    test = "import numpy, rare, torch, p\nx = torch.ones(1, device='cuda')"
    init({"setup.py": TORCH + "CUDAExtension('p', [])", "p/__init__.py": "", "tests/test_a.py": test})
    suggested = {"requires": ("pytest", "numpy"), "device_command": "python -m pytest {project}/tests"}
    assert taking("#test").test == suggested
    assert "tests/test_a.py:2 uses a GPU" in comments()
    assert "also import rare." in comments()


def test_the_suggested_command_does_not_import_the_checkout(tmp_path_factory):
    files = {
        "pyproject.toml": PROJECT + '[project.optional-dependencies]\ntest = ["pytest"]',
        "checkout_only.py": "",
        "tests/__init__.py": "",
        "tests/test_a.py": "import importlib.util as u\ndef test(): assert not u.find_spec('checkout_only')",
    }
    loaded, _ = init(files)
    suggested = taking("#test").test
    assert (loaded.test, suggested["extras"]) == ({}, ("test",))
    assert "1 passed" in in_empty_folder(suggested["command"], tmp_path_factory)


def in_empty_folder(command, tmp_path_factory):
    command = command.replace("{project}", shlex.quote(str(Path.cwd())))
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    folder = tmp_path_factory.mktemp("empty")
    return subprocess.check_output(["sh", "-c", command], cwd=folder, env=variables, text=True)


def with_cibuildwheel(settings, **files):
    return init({"pyproject.toml": SCIKIT_BUILD + dedent(settings), **files})[0]


def test_abi3_from_a_later_python_leaves_the_earlier_ones_their_own_wheels():
    loaded = with_cibuildwheel("""
    [[tool.cibuildwheel.overrides]]
    select = "cp3{8,9}-*"
    before-all = "old"
    [[tool.cibuildwheel.overrides]]
    select = "cp312-*"
    config-settings."wheel.py-api" = "cp312"
    before-build = "pip install abi3audit"
    repair-wheel-command = "abi3audit {wheel}"
    """)
    builds = [build for build in matrix.plan(loaded).builds if build.lane.arch == "x86_64"]
    assert [(build.python, build.is_abi3) for build in builds] == [
        ("3.10", False),
        ("3.11", False),
        ("3.12", True),
    ]
    assert loaded.build["config_settings"] == {"wheel.py-api": "cp312"}
    assert (loaded.hooks, "pyproject.toml:11 uses the stable ABI" in written()) == ({}, True)


def test_cibuildwheels_settings_for_linux_are_carried_over():
    loaded = with_cibuildwheel("""
    [dependency-groups]
    test = ["pytest", {include-group = "more"}]
    more = ["numpy>=2", {include-group = "test"}]
    [tool.cibuildwheel]
    build = "cp3{11..13}-* cp314t-*"
    skip = ["cp312-*", "*-musllinux*", "*_s390x"]
    environment = {REPLACED = "1"}
    before-build = ["make -C {project}/lib", "pip install torch"]
    before-test = "./fetch-data"
    config-settings = {setup-args = ["-Da=1", "-Db=2"]}
    test-command = ["pytest {package}/tests", "echo done"]
    test-requires = "mock -r more.txt"
    test-groups = ["test"]
    test-extras = "a,b"
    [tool.cibuildwheel.linux]
    archs = ["auto64", "s390x", "ppc64le"]
    environment = 'FLAGS="-O2 -g0" PATH=$PATH:/opt/bin'
    before-all = "dnf install -y x"
    manylinux-x86_64-image = "manylinux2014"
    repair-wheel-command = "repair --exclude libcuda.so.1 --exclude 'libtorch*' --exclude=libjvm.so"
    [tool.cibuildwheel.macos]
    before-all = "brew install x"
    [[tool.cibuildwheel.overrides]]
    select = "*linux*"
    inherit.environment = "append"
    environment = {MORE = "yes"}
    [[tool.cibuildwheel.overrides]]
    select = "*aarch64"
    before-all = "other"
    """)
    (target,) = loaded.targets
    assert (loaded.pythons, target.architectures) == (("3.11", "3.13", "3.14t"), ("x86_64", "aarch64"))
    assert (target.plat, loaded.env) == ("manylinux2014", {"FLAGS": "-O2 -g0", "MORE": "yes"})
    assert loaded.hooks == {"before_build": "dnf install -y x\nmake -C ./lib", "before_test": "./fetch-data"}
    assert loaded.build["config_settings"] == {"setup-args": ["-Da=1", "-Db=2"]}
    assert loaded.repair == {"exclude": ("libjvm.so",)}
    assert loaded.test == {
        "requires": ("mock", "pytest", "numpy>=2"),
        "extras": ("a", "b"),
        "command": "pytest {project}/tests && echo done",
    }
    for comment in (
        "PATH=$PATH:/opt/bin",
        "`-r more.txt`",
        "pyproject.toml:33 changes before-all for *aarch64",
    ):
        assert comment in comments()


def test_cibuildwheels_own_file_gives_an_image_and_the_sources_of_its_tests(tmp_path_factory):
    settings = """
    [tool.cibuildwheel]
    manylinux-x86_64-image = "registry.example/b_x86_64:1"
    manylinux-aarch64-image = "registry.example/b_aarch64:1"
    test-sources = ["tools/data.txt"]
    test-command = "cat tools/data.txt"
    """
    loaded = with_cibuildwheel("", **{"cibuildwheel.toml": settings, "tools/data.txt": "copied"})
    assert loaded.targets[0].image == "registry.example/b_{arch}:1"
    assert in_empty_folder(loaded.test["command"], tmp_path_factory) == "copied"


@pytest.mark.parametrize(
    "text", ["a: b # c", "'\"", "null", "~", "x\ny\n- z", " é\u2028\x7f ", "*a", "", "1.10"]
)
def test_the_projects_text_stays_text(text):
    quoted = json.dumps(text)
    settings = f"[tool.cibuildwheel]\nenvironment = {{A = {quoted}, B = {json.dumps('$' + text)}}}"
    assert with_cibuildwheel(settings).env == {"A": text}


@pytest.mark.parametrize("value", ["1", "true", "[1, [2]]", "{a = {b = 1}}", '"\'"', '""', "[{select = 1}]"])
def test_settings_of_the_wrong_shape_still_give_a_valid_config(value):
    keys = "build skip archs environment before-all before-test config-settings test-command test-requires"
    keys += (
        " test-groups test-extras test-sources repair-wheel-command manylinux-x86_64-image overrides linux"
    )
    loaded = with_cibuildwheel(
        "[tool.cibuildwheel]\n" + "".join(f"{key} = {value}\n" for key in keys.split())
    )
    assert loaded.project == "p"


def test_a_loop_over_backends_is_followed_and_unused_cmake_files_are_not():
    """A switch that leaves out every extension must not be taken for the way to a CPU build."""
    setup = """\
import itertools, os
from torch.utils.cpp_extension import CppExtension, CUDAExtension
kinds = ["cuda", "cpu"] if os.getenv("FORCE_CUDA", "0") == "1" else ["cpu"]
def extensions():
    for name, kind in itertools.product(os.listdir("src"), kinds):
        yield (CppExtension if kind == "cpu" else CUDAExtension)(name)
setup(name="p", ext_modules=[] if os.getenv("DOCS") == "1" else extensions())
"""
    cmake = "project(p LANGUAGES CXX CUDA)\nadd_library(p SHARED a.cpp)"
    loaded, _ = init({"setup.py": setup, "CMakeLists.txt": cmake, "src/a.cu": ""})
    assert [(target.accelerator, target.env) for target in loaded.targets] == [("cpu", {}), ("cuda", {})]


@pytest.mark.parametrize(
    ("header", "is_split"), [("torch/extension.h", True), ("c10/cuda/CUDAStream.h", False)]
)
def test_kernels_that_include_python_keep_a_job_for_each(header, is_split):
    files = {
        "setup.py": TORCH + 'CUDAExtension("p._C", ["csrc/bind.cpp", "csrc/gpu/k.cu"])',
        "csrc/bind.cpp": "#include <torch/extension.h>",
        "csrc/gpu/k.cu": '#include "../common.h"',
        "csrc/common.h": f"// #include <Python.h>\n#include <{header}>",
    }
    loaded, _ = init(files)
    assert (loaded.build.get("job_per_python", False), loaded.build.get("sccache")) == (is_split, None)
    assert ("csrc/common.h:2 includes torch/extension.h" in comments()) is is_split
