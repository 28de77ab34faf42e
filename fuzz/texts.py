"""The seeds that are text. Each uses as much of its format as manywheel reads."""

METADATA = """\
Requires-Python: >=3.10,<4
Provides-Extra: gpu
Requires-Dist: torch[opt]==2.13.*; (python_version >= "3.10" and extra == "gpu") or os_name in "posix"
Requires-Dist: nvidia-cuda-runtime~=13.0
Requires-Dist: other @ file:///other.whl
License: one
 two

Text.
"""
CONFIG = b"""\
format: 1
project: p
python: &all [3.10, 3.14t]
targets:
  - &cuda {accelerator: cuda, version: [12.6], cuda_arch: [8.0, 12.0+PTX], ptx: keep, plat: auto}
  - {<<: *cuda, version: 13.0, arch: aarch64, image: "images/cuda:{version}-{arch}"}
  - {accelerator: rocm, version: 7.2, rocm_arch: "gfx90a;gfx942", image: none}
exclude:
  - {python: 3.14t, accelerator: rocm}
runners: {x86_64: [self-hosted, large]}
repair: {strip: true, exclude: ["libx*"], max_size: 850MB, zip_compression_level: 3}
check: {ignore: [build-path]}
preflight: {import: [p], timeout: 1.5}
"""
SETUP_PY = b"""\
import os, sys, torch, urllib.request
from os import environ, getenv as get
from packaging.version import Version, parse
from torch.utils.cpp_extension import CUDA_HOME, CppExtension, CUDAExtension
NAME: str = "p"
FORCE = os.environ.get("P_FORCE_BUILD", "FALSE").lower() in ("1", "true")
def switch(name, default="0"):
    return bool(int(get(f"P_{name}", default)))
def archs():
    return environ.get("P_ARCHS", "80;90").split(";")
flags = ["-O3"] + [f"-gencode=arch=compute_{a},code=sm_{a}" for a in archs()]
if parse(torch.version.cuda) >= Version("12.8") and "120" in archs():
    flags += ["-gencode", "arch=compute_120,code=sm_120"]
elif "--cpu" in sys.argv or not switch("CUDA"):
    sys.argv.remove("--cpu")
try:
    import ninja
except ImportError:
    raise SystemExit("no ninja")
class Wheel(bdist_wheel):
    def run(self):
        if FORCE:
            return super().run()
        urllib.request.urlretrieve("https://example.invalid/%s.whl" % NAME, "p.whl")
has_gpu = torch.cuda.is_available() and CUDA_HOME is not None or os.getenv("FORCE_CUDA") == "1"
kind = CUDAExtension if has_gpu else CppExtension
with open("version.txt") as file:
    for line in file:
        while line[-1:] != "x": break
setup(name=NAME, ext_modules=[kind("p._C", ["kernel.cu"], py_limited_api=True)], python_requires=">=3.10",
      install_requires=["torch>=2.4"], cmdclass={"bdist_wheel": Wheel}, **{"zip_safe": (lambda: 0)()})
"""
CMAKE = b"""\
cmake_minimum_required(VERSION 3.22)
project(p VERSION 1.2.0 LANGUAGES CXX) # a comment
#[=[ a long
comment ]=]
option(P_CUDA "Use \\"CUDA\\"" OFF)
set(BACKEND "cpu" CACHE STRING [[The backend]])
set_property(CACHE BACKEND PROPERTY STRINGS cpu cuda hip)
string(TOLOWER "${BACKEND}" lower)
macro(add name)
  list(APPEND all ${${name}})
endmacro()
function(gpu)
  enable_language(CUDA)
  return()
endfunction()
if(NOT DEFINED ENV{P_ARCHS} AND (P_CUDA OR "${lower}" STREQUAL "cuda"))
  gpu()
  find_package(CUDAToolkit 12 REQUIRED)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    set(CMAKE_CUDA_ARCHITECTURES 80;90a-real;120)
  endif()
elseif(lower MATCHES "^(hip|rocm)$" OR lower IN_LIST all)
  enable_language(HIP)
  set(CMAKE_HIP_ARCHITECTURES $ENV{P_ARCHS})
else()
  message(FATAL_ERROR "no")
endif()
foreach(each IN LISTS all)
  include(${CMAKE_CURRENT_SOURCE_DIR}/CMakeLists.txt)
endforeach()
add_subdirectory(.)
target_link_libraries(p PRIVATE CUDA::cublas)
"""
PYPROJECT = b"""\
[build-system]
requires = ["scikit-build-core", "torch>=2.4; os_name == 'posix'"]
build-backend = "scikit_build_core.build"
[project]
name = "p"
version = "1.2.0"
requires-python = ">=3.10,<3.15"
dependencies = ["torch"]
optional-dependencies = {test = ["pytest"]}
[dependency-groups]
test = ["pytest", {include-group = "more"}]
more = ["numpy"]
[tool.scikit-build]
wheel.py-api = "cp310"
cmake = {source-dir = ".", args = ["-DP_CUDA=ON"], define = {A = {env = "A", default = "1"}}}
[tool.pytest.ini_options]
testpaths = ["tests"]
[tool.cibuildwheel]
build = "cp3{11,12}-*"
skip = ["*musllinux*"]
enable = ["cpython-freethreading"]
environment = 'A=1 B="$A x"'
config-settings = {"cmake.build-type" = "Release"}
test-command = ["pytest {project}/tests"]
test-groups = ["test"]
test-extras = "test"
[tool.cibuildwheel.linux]
archs = ["x86_64", "aarch64"]
before-all = "dnf install -y x"
manylinux-x86_64-image = "manylinux_2_28"
repair-wheel-command = "auditwheel repair --exclude libx.so -w {dest_dir} {wheel}"
[[tool.cibuildwheel.overrides]]
select = "*aarch64"
inherit.environment = "append"
environment = {C = "1"}
"""
VERSION_FILES = (
    b"version.txt\n1.2.0a0\n",
    b"pyproject.toml\n" + PYPROJECT,
    b'setup.py\nV = "1.2.0"\ndef v():\n    return f"{V}+cu" if x else V + ".dev"\nsetup(version=v())\n',
    b"p/__init__.py\n__version__: str = '1.2.0'\n",
    b"setup.cfg\n[metadata]\nversion = 1.2.0\n",
    b'uv.lock\n[[package]]\nname = "p"\nversion = "1.2.0"\nsource = { editable = "." }\n',
    b"CMakeLists.txt\n# version 1\nproject(p\n VERSION 1.2.0)\n",
    b"meson.build\nproject('p', version: '1.2.0')\n",
)
TOOL_TEXTS = (
    b"nvcc -gencode arch=compute_80,code=sm_80 --generate-code=arch=compute_90a,code=[sm_90a,compute_90]",
    b'nvcc -arch=sm_90 -code="lto_90"\nhipcc --offload-arch=gfx90a:xnack- --offload-arch gfx11-generic',
    b"  7:\tfile=liba.so [0];  dynamically loaded by /p/e.so [0]\n  7:\tcalling init: /p/liba.so\n"
    b"  7:\topening file=/p/liba.so [0]; direct_opencount=1\n  7:\tmanywheel\0ctypes\0libb.so\0/p/x.py\n"
    b"  8:\tmanywheel\0forked\x007\n  8:\tmanywheel\0starting\n  7:\tmanywheel\0finished\n",
    b'{"name": "matmul", "status": "passed", "seconds": 0.5, "detail": "x"}',
    b"refs/tags/v1.2.0-rc1",
    b"localhost:5000/own/image:1",
)
MACHINE_TEXTS = (
    b"# folders\n/opt/lib\ninclude ld.so.conf.d/*.conf /etc/ld.so.*\n",
    b"Package: a\nVersion: 1:2.0-1\n/usr/lib/liba.so\nSee /usr/share/common-licenses/GPL-3.\n\n",
    b"P:a\nV:2.0-r1\nF:usr/lib\nR:liba.so\n",
    b"__version__ = '2.14.0+cu130'\ncuda: Optional[str] = '13.0'\nhip = '7.2.1'\n",
    b"on: {workflow_call: {inputs: {version: {}}, secrets: {A: {}}}}\n"
    b"jobs: {a: {permissions: {id-token: write}}}",
)
