"""Wheels that work alone, and harm another package in the same process. Each test shows that harm first."""

import sysconfig
import zipfile
from pathlib import Path

import pytest

from ci.fetch_inputs import ALONE
from tests.support import providers
from tests.support.inputs import WHEELS, published
from tests.support.preflight import preflight
from tests.support.project import Installed, Project
from tests.support.sysroots import Sysroot
from tests.support.toolchains import c_compiler
from tests.support.tools import run, tool

TLS = "__thread char buffer[1200]; char *use(void) { return buffer; }"
HALF_OF_SMALLEST = "import p.e, sys; print(sys.float_info.min / 2 > 0)"


@pytest.mark.parametrize(
    ("model", "seen"), [("initial-exec", ["warning static-tls p/e.so"]), ("global-dynamic", [])]
)
def test_much_static_tls_is_a_warning(project, check, tmp_path, model, seen):
    neighbour = Project(tmp_path, "q")
    # uv links files with the same content to one inode, which the loader would take for one library.
    neighbour.extension(None, "-ftls-model=initial-exec", code=f"static {TLS}", value=1)
    project.extension(None, f"-ftls-model={model}", code=f"static {TLS}")
    installed = Installed(tmp_path / "env", project.wheel(), neighbour.wheel())
    assert (installed.value("p.e"), installed.value("q.e")) == (0, 1)
    together = installed.run("import p.e, q.e", expect=None).stderr
    assert ("cannot allocate memory in static TLS block" in together) == bool(seen)
    assert check()["seen"] == seen


STREAMS = """#include <Python.h>
#include <sstream>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "e"};
PyMODINIT_FUNC PyInit_e() {
    std::ostringstream text; text << 1ul << 1.5;
    return text.str() == "11.5" ? PyModule_Create(&module) : NULL; }
"""


def cxx_module(project, source, *flags):
    output = project.build / "e.so"
    output.parent.mkdir(exist_ok=True)
    include = f"-I{sysconfig.get_path('include')}"
    run(
        c_compiler("g++"),
        "-shared",
        "-fPIC",
        include,
        "-xc++",
        "-",
        "-xnone",
        "-o",
        output,
        *flags,
        input=source,
    )
    project.files[f"{project.name}/e.so"] = output


@pytest.mark.parametrize("fix", [[], ["-Wl,--exclude-libs,ALL"]], ids=["exported", "hidden"])
def test_a_static_libstdcxx_that_is_exported_is_a_warning(project, check, tmp_path, fix):
    cxx_module(project, STREAMS, "-static-libstdc++", *fix)
    installed = Installed(tmp_path / "env", project.wheel())
    # The system's libstdc++ then takes the numbers of its locale's facets from the wheel's copy.
    address = (
        "import p.e, ctypes as c; print(*(c.addressof(c.c_int.in_dll(c.CDLL(name), "
        "'%s')) for name in (p.e.__file__, 'libstdc++.so.6')))"
    )
    done = installed.run(address % "_ZNSt7__cxx118numpunctIcE2idE", expect=1 if fix else 0)
    assert fix or len(set(done.stdout.split())) == 1
    assert check()["seen"] == ([] if fix else ["warning second-cxx-runtime p/e.so"])


def test_a_bundled_libstdcxx_is_a_warning_and_the_systems_is_not(project, check):
    cxx_module(project, STREAMS)
    assert check()["seen"] == []
    project.files["p/libstdc++.so.6"] = (providers.SYSTEM / "libstdc++.so.6").resolve()
    cxx_module(project, STREAMS, "-Wl,-rpath,$ORIGIN")
    assert check()["seen"] == ["warning second-cxx-runtime p/libstdc++.so.6"]


def test_a_library_with_a_system_librarys_soname_is_a_warning(project, check):
    own = project.files["p/libz.so.1"] = project.library("libz.so.1")
    project.extension(needs=[own], rpath="$ORIGIN")
    wheel = project.wheel()
    assert check()["seen"] == ["warning shared-soname p/libz.so.1"]
    installed = project.install(wheel)
    use = "import ctypes; ctypes.CDLL('libz.so.1').zlibVersion"
    installed.run(use)
    assert "undefined symbol" in installed.run(f"import p.e; {use}", expect=1).stderr


def test_an_openmp_runtime_beside_torchs_is_a_warning(project, check, tmp_path):
    torch = providers.torch(tmp_path)
    python = ("--python", providers.environment(tmp_path, torch).python)
    code = "void GOMP_parallel(void) {}"
    own = project.files["p.libs/libgomp-0123abcd.so.1"] = project.library("libgomp-0123abcd.so.1", code=code)
    project.extension(needs=[own], rpath="$ORIGIN/../p.libs")
    assert check()["seen"] == []
    project.extension(needs=[own, torch.lib / "libtorch.so"], rpath="$ORIGIN/../p.libs:$ORIGIN/../torch/lib")
    wheel = project.wheel(metadata="Requires-Dist: torch\n")
    assert len(Installed(tmp_path / "env", wheel, torch.path).mapped("import torch, p.e", "libgomp")) == 2
    report = check(*python, metadata="Requires-Dist: torch\n")
    assert report["seen"] == ["warning duplicate-runtime p.libs/libgomp-0123abcd.so.1"]

    del project.files["p.libs/libgomp-0123abcd.so.1"]  # the fix
    project.extension(needs=[project.library("libgomp.so.1", code=code), torch.lib / "libtorch.so"])
    repaired = project.repair(*python)["path"]
    assert check(*python, wheel=repaired)["seen"] == []
    assert len(Installed(tmp_path / "env", repaired, torch.path).mapped("import torch, p.e", "libgomp")) == 1


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_fast_maths_start_up_code_is_a_warning(project, check, linker):
    """gcc 13 and later link that code into a library only when they are asked to."""
    tool(f"ld.{linker}")
    start_up = run("gcc", "-print-file-name=crtfastmath.o").stdout.strip()
    constructor = "int n; __attribute__((constructor)) static void start(void) { n++; }"
    for flags, is_harmless in ((["-O3"], True), (["-xnone", start_up], False)):
        project.extension(None, f"-fuse-ld={linker}", *flags, code=constructor)
        assert check()["seen"] == ([] if is_harmless else ["warning fast-math p/e.so"])
        assert preflight(project.wheel())["codes"] == ([] if is_harmless else ["fast-math"])
        assert (
            Installed(Path("env").absolute(), project.wheel()).run(HALF_OF_SMALLEST).stdout
            == f"{is_harmless}\n"
        )


def test_fast_math_is_found_on_aarch64_too(project, check):
    project.cc = Sysroot("aarch64").cc
    start_up = run(project.cc, "-print-file-name=crtfastmath.o").stdout.strip()
    project.files["p/libcore.so"] = project.library("libcore.so", "-xnone", start_up)
    assert check(tag="py3-none-manylinux_2_36_aarch64")["seen"] == ["warning fast-math p/libcore.so"]


BINDS = """#include <pybind11/pybind11.h>
struct Group {};
PYBIND11_MODULE(e, m) { %s; }
"""


def test_another_pybind11_than_torchs_is_a_warning(project, check, tmp_path):
    """A stand-in for torch binds a class with torch's real headers, and the extension takes that class."""
    for name, wheel, part in (
        ("torchs", published("torch-2.13.0+cpu-*"), "torch/include/pybind11/"),
        ("older", published("pybind11-2.13*", WHEELS / ALONE), "pybind11/include/"),
    ):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(name, [member for member in archive.namelist() if member.startswith(part)])
    torch = Project(tmp_path, "torch", "2.13.0")
    cxx_module(
        torch,
        BINDS % 'pybind11::class_<Group>(m, "Group").def(pybind11::init<>())',
        "-Itorchs/torch/include",
        "-Wl,-soname,libtorch_python.so",
    )
    bindings = torch.files["torch/lib/libtorch_python.so"] = torch.files["torch/e.so"]
    torch.files["torch/version.py"] = "cuda = None\nhip = None\n"
    python = providers.environment(tmp_path, torch.wheel()).python
    for include, is_sound in (("older/pybind11/include", False), ("torchs/torch/include", True)):
        links = ("-Wl,--no-as-needed", bindings, "-Wl,-rpath,$ORIGIN/../torch/lib")
        cxx_module(project, BINDS % 'm.def("take", [](Group &) {})', f"-I{include}", *links)
        installed = Installed(tmp_path / "env", project.wheel(), torch.wheel())
        said = installed.run("import torch.e, p.e; p.e.take(torch.e.Group())", expect=None).stderr
        assert ("TypeError" not in said) == is_sound
        report = check("--python", python, metadata="Requires-Dist: torch\n")
        assert report["seen"] == ([] if is_sound else ["warning pybind-mismatch p/e.so"])
