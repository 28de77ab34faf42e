"""The compiler cache of one build: what is a miss, and what happens when the cache is broken or is off."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from manywheel.builder.python_flags import equivalent_settings
from manywheel.environments.standalone.compiler_launcher import Compilation
from tests.builder.test_build import HERE, script, seen
from tests.support import kernels
from tests.support.guides import write
from tests.support.inputs import published
from tests.support.project import extract
from tests.support.toolchains import bwrap, cuda_home
from tests.support.tools import CACHE, manywheel, manywheel_json, run, tool

CUDA = "{accelerator: cu130, cuda_arch: 9.0}"


class Builds:
    """Builds the project in the current folder again and again, with one cache."""

    def __init__(self, plain, folder):
        self.plain, self.cache = plain, folder / ".cache"
        self.variables = {"PATH": kernels.path_with(folder / ".bin", sccache=True), "SCCACHE_DIR": self.cache}
        self.variables["SCCACHE_CONF"] = os.devnull
        kernels.write_project()
        write(folder, {".cache/CACHEDIR.TAG": ""})

    def __call__(self, target="cpu", rest="", variant="cpu", prefix=(), **variables):
        """Return the hits and misses, and keep the findings' codes and the module."""
        name = self.plain(target, rest, variant)
        variables = os.environ | {key: str(value) for key, value in (self.variables | variables).items()}
        done = run(*prefix, sys.executable, "-m", "manywheel", "build", name, "--json", *HERE, env=variables)
        report = json.loads(done.stdout)
        self.codes = [finding["code"] for finding in report["findings"]]
        self.path = extract(Path(report["wheel"]).absolute(), "plain*.so")
        self.module = self.path.read_bytes()
        return report["cache"] and (report["cache"]["hits"], report["cache"]["misses"])

    def value(self, function):
        return int(
            run(sys.executable, "-c", f"import ctypes; print(ctypes.CDLL('{self.path}').{function}())").stdout
        )


@pytest.fixture
def build(plain, tmp_path):
    return Builds(plain, tmp_path)


def change(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_a_changed_header_flag_gpu_list_or_host_function_is_a_miss(build):
    def cuda(target=CUDA, **variables):
        return build(target, variant="cu130", CUDA_HOME=cuda_home(), **variables)

    assert cuda() == (0, 3)
    change("value.h", "1", "2")
    assert (cuda(), build.value("core")) == ((1, 2), 2)
    change("kernel.cu", "return 10", "return 20")  # nvcc's preprocessed text does not show this
    assert (cuda(), build.value("on_host")) == ((2, 1), 20)
    for_sm_90 = build.module
    assert cuda(NVCC_APPEND_FLAGS="--use_fast_math") == (2, 1)
    assert cuda(CUDA.replace("9.0", "8.0")) == (2, 1)
    assert build.module != for_sm_90
    assert (cuda(), build.module) == ((3, 0), for_sm_90)


@pytest.mark.parametrize("sccache", ["the published one", "the machine's"])
def test_a_kernel_is_compiled_once_on_a_miss_and_never_on_a_hit(build, tmp_path, sccache):
    """The statistics cannot show this: sccache also starts a compiler to ask it questions."""
    if sccache == "the machine's":
        (tmp_path / ".bin/sccache").unlink()
        tool("sccache")
    script(tmp_path / ".bin/gcc", f'echo "$*" >>{tmp_path}/.calls; exec {tool("gcc")} "$@"')
    for _ in ("cold", "warm"):
        build(CUDA, variant="cu130", CUDA_HOME=cuda_home())
        assert len(re.findall(r" -c .*kernel.*cudafe1.cpp", Path(".calls").read_text())) == 1


def test_a_changed_pragma_is_a_miss_and_nvccs_flags_for_the_host_are_left_alone(build):
    """gcc leaves OpenMP's pragmas out when it only follows the directives."""
    loop = 'extern "C" int sum(void) { int s = 0;\n#pragma omp parallel num_threads(3) reduction(+:s)\n'
    loop += "s++; return s; }"
    kernels.write_project(
        kernel_cu=kernels.SOURCES["kernel.cu"] + loop, host_rsp="-fopenmp -fno-strict-aliasing"
    )
    change("setup.py", '"-Xcompiler=-fPIC"', '"-Xcompiler=-fPIC", "-Xcompiler", "@host.rsp"')
    change("setup.py", '"stdc++"', '"gomp"); extension.libraries.append("stdc++"')
    for threads, hits in ((3, 0), (5, 2)):
        change("kernel.cu", "num_threads(3)", f"num_threads({threads})")
        assert (build(CUDA, variant="cu130", CUDA_HOME=cuda_home())[0], build.value("sum")) == (hits, threads)


@pytest.mark.parametrize(("own", "added"), [("--threads 4", ""), ("-t4", ""), ("", "--threads=4 -O3")])
def test_nvccs_threads_do_not_shuffle_what_is_hashed(monkeypatch, own, added):
    """With several threads, nvcc prints about one plan in eight in another order."""
    monkeypatch.setenv("NVCC_APPEND_FLAGS", added)
    Path("a.cu").touch()
    gpus = [f"-gencode=arch=compute_{gpu},code=sm_{gpu}" for gpu in (80, 86, 90)]
    compilation = Compilation({}, [f"{cuda_home()}/bin/nvcc", "-c", "a.cu", *own.split(), *gpus], "a.cu")
    plans = [compilation._preprocessor_commands() for _ in range(25)]
    assert (len(plans[0]), plans) == (4, plans[:1] * 25)


def test_a_file_of_options_with_gccs_own_quoting_is_left_to_gcc(build):
    write(Path(), {"flags.rsp": "-DUNUSED=it's"})
    assert build(CFLAGS="@flags.rsp") == (0, 0)


def test_a_changed_c_flag_line_number_or_torch_version_is_a_miss(build, tmp_path):
    assert (build(), build(CFLAGS="-g -O1")) == ((0, 2), (0, 2))
    change("core.c", "int core", "\n\nint core")  # only the debug information changes
    assert build() == (1, 1)
    run(sys.executable, "-m", "venv", "--without-pip", ".env")
    (site,) = Path(".env").glob("lib/*/site-packages")
    (site / "setuptools.pth").write_text(str(Path(pytest.__file__).parents[1]))
    uses = []
    for version in ("2.14.0", "2.14.0", "2.14.1"):
        write(site, {"torch.egg-info/PKG-INFO": f"Name: torch\nVersion: {version}\n"})
        flags = ("--no-isolation", "--python=.env/bin/python")
        uses.append(
            manywheel_json("build", build.plain(rest=""), *flags, env=build.variables)["cache"]["hits"]
        )
    assert uses == [0, 2, 0]


def test_a_file_that_the_assembler_embeds_is_never_stale(build):
    """sccache alone gives the old object here."""
    core = 'asm(".data; answer: .incbin \\"data\\"; .text");\n'
    core += 'extern const char answer __attribute__((visibility("hidden")));\n'
    kernels.write_project(core_c=core + "int core(void) { return answer; }")
    for answer in b"ab":
        Path("data").write_bytes(bytes([answer]))
        assert build()[1] >= 1
        assert (build.value("core"), build.codes) == (answer, ["file-not-cached"])


@pytest.mark.parametrize("flags", ["-specs=tools/specs", "-Btools", "-B tools/"])
def test_a_changed_file_that_a_flag_names_is_a_miss(build, flags):
    """These specs change the code, but not the preprocessed text."""
    kernels.write_project(core_c="enum E { A }; int core(void) { return sizeof(enum E); }")
    whole = run("gcc", "-dumpspecs").stdout  # a file in a -B folder replaces all of them
    for flag, size in (("-fno-short-enums", 4), ("-fshort-enums", 1)):
        write(Path(), {"tools/specs": whole.replace("*cc1:\n", f"*cc1:\n{flag} ")})
        assert (build(CFLAGS=flags), build.value("core")) == ((0, 2), size)


def damage(cache, how):
    for file in (path for path in cache.rglob("*") if path.is_file() and path.stat().st_size):
        content = bytearray(file.read_bytes())
        content[len(content) // 3] ^= 1
        file.write_bytes({"cut short": content[:100], "one bit": content, "empty": b""}[how])


def test_a_damaged_cache_only_costs_time(build):
    def cuda():
        """nvcc writes its process id into the symbol table, so only what is loaded can be compared."""
        hits, _ = build(CUDA, variant="cu130", CUDA_HOME=cuda_home())
        run("objcopy", "--output-target=binary", "--remove-section=.note.gnu.build-id", build.path, ".loaded")
        return hits, Path(".loaded").read_bytes()

    cold = cuda()
    for how in ("cut short", "one bit", "empty"):
        damage(build.cache, how)
        assert cuda() == cold, how


def test_a_full_read_only_or_unusable_cache_only_costs_time(build, tmp_path):
    sandbox = (bwrap(), "--dev-bind", "/", "/")
    build()
    cold = build.module
    build(prefix=(*sandbox, "--ro-bind", build.cache, build.cache))
    assert build.module == cold
    (tmp_path / ".file").touch()
    for options in (
        {"prefix": (*sandbox, "--size", "4096", "--tmpfs", build.cache)},
        {"prefix": (*sandbox, "--tmpfs", build.cache, "--remount-ro", build.cache)},
        {"SCCACHE_DIR": tmp_path / ".file/cache"},
        {"SCCACHE_CONF": tmp_path / "core.c"},
    ):
        build(**options)
        assert (build.module, build.codes) == (cold, ["cache-unusable"]), options
    assert (build(SCCACHE_DIR=tmp_path / ".tiny", SCCACHE_CACHE_SIZE="1K"), build.module) == ((0, 2), cold)


def test_a_compiler_named_by_its_path_is_cached_and_its_errors_are_shown_once(build):
    assert [build(CC=tool("gcc")) for _ in range(2)] == [(0, 2), (2, 0)]
    change("core.c", "return VALUE", "return undeclared_name")
    said = manywheel("build", build.plain(rest=""), *HERE, env=build.variables, expect=1).stderr
    assert len(re.findall(r"error: .undeclared_name. undeclared", said)) == 1


def test_torchs_ninja_builder_caches_a_compiler_named_by_its_path(build):
    run(sys.executable, "-m", "venv", "--without-pip", ".env")
    packages = ("setuptools", "ninja", published("torch-2.13.0+cpu-*"))
    run(sys.executable, "-m", "pip", "--python=.env", "install", "--no-compile", *packages)
    write(Path(), {".env/CACHEDIR.TAG": "", "core.cpp": "int core() { return 1; }"})
    Path("setup.py").write_text(
        "from setuptools import Extension, setup\n"
        "from torch.utils.cpp_extension import BuildExtension\n"
        "setup(name='plain', version='1.0', ext_modules=[Extension('plain', ['core.cpp'])],\n"
        "      cmdclass={'build_ext': BuildExtension})\n"
    )
    command = ("build", build.plain(rest=""), "--no-isolation", "--python=.env/bin/python", "--json")
    for expected in ({"hits": 0, "misses": 1}, {"hits": 1, "misses": 0}):
        done = manywheel(*command, env=build.variables | {"CXX": tool("g++")})
        assert ("[1/1] " in done.stderr, json.loads(done.stdout)["cache"]) == (True, expected)


def test_the_machines_own_sccache_is_used_whatever_its_age(build, tmp_path):
    (tmp_path / ".bin/sccache").unlink()
    tool("sccache")
    cuda = {"target": CUDA, "variant": "cu130", "CUDA_HOME": cuda_home()}
    assert ([build(**cuda) for _ in range(2)], build.codes) == ([(0, 3), (3, 0)], [])
    cold = build.value("on_host")
    damage(build.cache, "one bit")
    assert (build(**cuda)[0], build.value("on_host")) == (0, cold)
    assert (build(SCCACHE_DIR=tmp_path / "core.c"), build.codes) == ((0, 2), ["cache-unusable"])


def test_pythons_of_one_family_get_one_set_of_flags_that_keeps_their_optimisation():
    kernels.path_with(Path("bin"), "3.10", "3.13")
    found = [equivalent_settings(str(CACHE / f"tools/pythons/{v}/bin/python")) for v in ("3.10", "3.13")]
    old, new = (re.sub(r" -isystem \S+", "", str(settings)) for settings in found)
    assert old == new
    assert {"-O2", "-DNDEBUG", "-fno-strict-overflow"} <= {*found[0]["CFLAGS"].split()}


def test_a_missing_sccache_is_an_error_only_with_a_bucket(plain, tmp_path):
    for name in ("gcc", "as", "ld", "uname"):
        script(tmp_path / "bin" / name, f'exec {shutil.which(name)} "$@"')
    bare = {"PATH": tmp_path / "bin", "CC": "gcc", "LDSHARED": "gcc -shared", "GITHUB_ACTIONS": "true"}
    failed = manywheel("build", plain(rest=""), *HERE, env={**bare, "SCCACHE_BUCKET": "b"}, expect=1)
    assert re.search("^::error::SCCACHE_BUCKET is set", failed.stderr, re.MULTILINE)
    assert not list(Path().rglob("seen.json"))
    passed = manywheel("build", plain(rest=""), *HERE, env=bare)
    assert re.search("^::warning::sccache is not installed", passed.stderr, re.MULTILINE)
    assert "warning[sccache-missing]" in passed.stderr


def test_a_release_hides_a_remote_cache_even_from_a_project_that_sets_sccache_up_itself(plain):
    variables = {"SCCACHE_BUCKET": "b", "MANYWHEEL_OWN_CACHE_ONLY": "1"}
    rest = "build: {sccache: false}\nhooks: {before_build: 'echo bucket is ${SCCACHE_BUCKET-unset}'}"
    assert "bucket is unset" in manywheel("build", plain(rest=rest), *HERE, env=variables).stderr


def test_with_sccache_off_torch_does_not_wrap_the_compiler(plain):
    """The function that decides this is taken from the real torch, and asked."""
    assert manywheel_json("build", plain(), *HERE)["cache"] is None
    helper = zipfile.ZipFile(published("torch-2.13.0+cpu-*")).read("torch/utils/cpp_extension.py").decode()
    wrapping = re.search(r"^def _wrap_compiler.*?(?=^\S)", helper, re.MULTILINE | re.DOTALL)[0]
    code = "import os, shutil; from unittest.mock import Mock; logger = torch = Mock(version=Mock(hip=None))"
    code += f"\nIS_WINDOWS = IS_HIP_EXTENSION = False\n{wrapping}\nprint(_wrap_compiler('c++'))"
    bare = {"PATH": Path(tool("sccache")).parent}
    assert "sccache" in run(sys.executable, "-c", code, env=bare).stdout
    assert "sccache" not in run(sys.executable, "-c", code, env=seen() | bare).stdout


def test_with_sccache_off_meson_finds_none_that_caches(plain):
    """Meson takes whatever `sccache` is first on PATH."""
    tool("sccache")
    Path("meson.build").touch()
    manywheel("build", plain(), *HERE)
    assert run("sccache", "echo", "not a compiler", env=seen()).stdout == "not a compiler\n"


@pytest.mark.parametrize(("variant", "compiler"), [("cu130", "nvcc"), ("rocm7.2", "hipcc")])
def test_torch_is_told_to_use_the_lanes_own_gpu_compiler(plain, tmp_path, variant, compiler):
    script(tmp_path / "rocm/bin/hipcc", "")
    path = f"{cuda_home()}/bin:{kernels.path_with(tmp_path / '.bin', sccache=True)}"
    variables = {
        "PATH": path,
        "ROCM_HOME": tmp_path / "rocm",
        "CUDA_HOME": cuda_home(),
        "SCCACHE_DIR": ".cache",
    }
    manywheel("build", plain(variant, "check: {ignore: no-device-code}"), *HERE, env=variables)
    assert re.fullmatch(rf"\S+/sccache \S+/bin/{compiler}", seen()["PYTORCH_NVCC"])
