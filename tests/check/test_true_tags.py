"""Tags that admit a machine or a Python on which the wheel fails. Each test shows that failure first."""

import importlib.metadata
import struct
import sys

import pytest
from packaging.requirements import Requirement

from tests.support.containers import image, podman
from tests.support.kernels import python_of
from tests.support.preflight import preflight
from tests.support.project import ARCH, PYTHON
from tests.support.sysroots import Sysroot
from tests.support.tools import run, tool

PLATFORM = f"manylinux_2_36_{ARCH}"
OLD_GLIBC = f"{PYTHON}-{PYTHON}-manylinux_2_28_{ARCH}"


def calling(symbol):
    return f'int call(void) __asm__("{symbol}"); int keep(void) {{ return call(); }}'


def import_with(python, project, *prefix, **options):
    return run(*prefix, python, "-c", "import e", cwd=project.build / "ext/p", **options)


def headers_of(version):
    return f"-I{next(python_of(version).parents[1].glob('include/python3*'))}"


def abi3audit_accepts(wheel):
    return not run(sys.executable, "-m", "abi3audit", wheel, expect=None).returncode


def test_a_symbol_that_is_newer_than_the_abi3_tag_is_an_error(project, check):
    project.extension("p/e.abi3.so", "-DPy_LIMITED_API=0x030A0000", code=calling("PyType_GetName"))
    assert "undefined symbol: PyType_GetName" in import_with(python_of("3.10"), project, expect=1).stderr
    report = check(tag=f"cp310-abi3-{PLATFORM}")
    assert (report["seen"], abi3audit_accepts(report["input"])) == (
        ["error abi-violation p/e.abi3.so"],
        False,
    )
    assert "PyType_GetName (3.11)" in report["text"] and "tag the wheel cp311-abi3" in report["text"]
    fixed = check(tag=f"cp311-abi3-{PLATFORM}")
    assert (fixed["seen"], abi3audit_accepts(fixed["input"])) == ([], True)
    assert check(tag=f"cp310-abi3-{PLATFORM}", metadata="Requires-Python: >=3.11\n")["seen"] == []


def test_a_symbol_outside_the_stable_abi_is_an_error_also_in_a_linked_library(project, check):
    library = project.files["p/libcore.so"] = project.library("libcore.so", code=calling("_PyUnicode_Ready"))
    project.extension("p/e.abi3.so", needs=[library], rpath="$ORIGIN")
    (project.build / "ext/p/libcore.so").symlink_to(library)
    assert "undefined symbol: _PyUnicode_Ready" in import_with(python_of("3.13"), project, expect=1).stderr
    assert check(tag=f"cp310-abi3-{PLATFORM}")["seen"] == ["error abi-violation p/libcore.so"]
    assert check()["seen"] == []


def test_a_py_name_that_an_excluded_library_may_define_is_only_a_warning(project, check):
    library = project.library("libshiboken.so", code="int PyOwn_Thing(void) { return 1; }")
    project.extension("p/e.abi3.so", needs=[library], code=calling("PyOwn_Thing"))
    seen = check("--exclude=libshiboken.so", tag=f"cp310-abi3-{PLATFORM}")["seen"]
    assert [line for line in seen if "abi-violation" in line] == ["warning abi-violation p/e.abi3.so"]


def test_the_wheels_own_py_names_and_weak_symbols_are_no_violation(project, check):
    library = project.files["p/libcore.so"] = project.library(
        "libcore.so", code="int PyOwn_Thing(void) { return 1; }"
    )
    weak = (
        'int newer(void) __asm__("PyType_GetName") __attribute__((weak)); void *use(void) { return newer; }'
    )
    project.extension("p/e.abi3.so", needs=[library], rpath="$ORIGIN", code=calling("PyOwn_Thing") + weak)
    (project.build / "ext/p/libcore.so").symlink_to(library)
    import_with(python_of("3.10"), project)
    assert check(tag=f"cp310-abi3-{PLATFORM}")["seen"] == []


def on_glibc_228(project, **options):
    container = ("run", "--rm", "--pull=never", f"--volume={project.build}/ext/p:/p:ro", "--workdir=/p")
    return podman(*container, image("glibc228"), "python", "-c", "import e", **options)


@pytest.mark.parametrize(("symbol", "since"), [("shm_open", 34), ("getaddrinfo_a", 34), ("gettid", 30)])
def test_a_function_that_the_tags_glibc_lacks_is_an_error(project, check, symbol, since):
    """Without libc to link, the symbol gets no version, as on a builder whose glibc lacks it."""
    project.extension(None, "-nostdlib", code=calling(symbol))
    import_with(sys.executable, project)
    if symbol != "shm_open":  # that image's Python links librt itself
        assert f"undefined symbol: {symbol}" in on_glibc_228(project, expect=1).stderr
    report = check(tag=OLD_GLIBC)
    assert (report["seen"], symbol in report["text"]) == (["error symbol-too-new p/e.so"], True)
    assert int(project.repair()["platforms"][0].split("_")[2]) in range(since, 35)
    assert check()["seen"] == []


def test_the_older_library_helps_only_the_module_that_links_it(project, check):
    older = project.library("libanl.so.1", code="void getaddrinfo_a(void) {}")
    project.extension("p/linked.so", "-nostdlib", "-xnone", older, code=calling("getaddrinfo_a"))
    project.extension(None, "-nostdlib", code=calling("getaddrinfo_a"))
    on_glibc_228(project, expect=1)
    assert check(tag=OLD_GLIBC)["seen"] == ["error symbol-too-new p/e.so"]


def test_linking_the_older_library_is_the_fix_and_a_definition_in_the_wheel_is_sound(project, check):
    project.extension(None, "-nostdlib", code=calling("getaddrinfo_a"))
    assert "link it with -lanl" in check(tag=OLD_GLIBC)["text"]
    older = project.library("libanl.so.1", code="void getaddrinfo_a(void) {}")
    project.extension(None, "-nostdlib", "-xnone", older, code=calling("getaddrinfo_a"))
    on_glibc_228(project)
    assert check(tag=OLD_GLIBC)["seen"] == []
    own = project.files["p/libown.so"] = project.library(
        "libown.so", "-nostdlib", code="void gettid(void) {}"
    )
    project.extension(None, "-nostdlib", needs=[own], rpath="$ORIGIN", code=calling("gettid"))
    assert check(tag=OLD_GLIBC)["seen"] == []


@pytest.mark.parametrize(("attribute", "seen"), [("weak", []), ("used", ["error symbol-too-new p/e.so"])])
def test_only_a_private_glibc_symbol_that_must_exist_is_an_error(project, check, attribute, seen):
    code = f"void _dl_get_tls_static_info(void) __attribute__(({attribute}));"
    loader = run("gcc", "-print-file-name=ld-linux-x86-64.so.2").stdout.strip()
    project.extension(
        None, "-xnone", loader, code=code + "void *use(void) { return _dl_get_tls_static_info; }"
    )
    assert "GLIBC_PRIVATE" in run("readelf", "--dyn-syms", "-W", project.files["p/e.so"]).stdout
    import_with(sys.executable, project)
    report = check()
    assert (report["seen"], "internal to glibc" in report["text"]) == (seen, bool(seen))


@pytest.mark.parametrize(("page", "seen"), [(4096, ["warning page-size p/libcore.so"]), (65536, [])])
def test_an_aarch64_library_for_small_pages_is_a_warning(project, check, page, seen):
    sysroot = Sysroot("aarch64")
    project.cc = sysroot.cc
    library = project.files["p/libcore.so"] = project.library("libcore.so", f"-Wl,-z,max-page-size={page}")
    program = project.program("p/tool", needs=[library])
    del project.files["p/tool"]
    done = run(tool("qemu-aarch64"), "-p", "65536", "-L", sysroot.path, program, expect=None)
    assert (done.returncode != 0) == bool(seen), done.stderr
    report = check(tag="py3-none-manylinux_2_36_aarch64")
    assert report["seen"] == seen


AVX2 = '__attribute__((constructor)) static void start(void) { %s __asm__("vpaddd %%ymm0, %%ymm0, %%ymm0"); }'


@pytest.mark.skipif(ARCH != "x86_64", reason="it uses x86 instructions")
@pytest.mark.parametrize(
    "guard",
    ["", 'unsigned a = 7, b, c = 0, d; __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d)); if (b & 32)'],
    ids=["always", "after cpuid"],
)
def test_newer_instructions_are_a_warning_and_fail_on_an_emulated_baseline(project, check, guard):
    tool("qemu-x86_64")
    project.extension(None, "-O2", "-nostdlib", "-Wa,-mx86-used-note=yes", code=AVX2 % guard)
    assert "x86-64-v3" in run("readelf", "--notes", project.files["p/e.so"]).stdout
    assert check()["seen"] == ([] if guard else ["warning isa-level p/e.so"])
    assert check("--disable-isa-ext-check")["seen"] == []
    assert preflight(project.wheel(), "--cpu=x86-64-v3")["codes"] == []
    report = preflight(project.wheel(), "--cpu=baseline", expect=0 if guard else 1)
    assert report["codes"] == ([] if guard else ["import-failed"])
    assert guard or "on an emulated baseline processor, import p.e" in report["causes"]["import-failed"]
    assert guard or "Illegal instruction" in report["causes"]["import-failed"]


def test_without_qemu_the_cpu_is_not_tested(project):
    project.extension()
    report = preflight(project.wheel(), "--cpu=baseline", env={"PATH": ""}, expect=3)
    assert report["codes"] == ["no-emulator"]


FREE_THREADED = """#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "e"};
PyMODINIT_FUNC PyInit_e(void) {
    Py_DECREF(PyList_New(0));
    PyObject *m = PyModule_Create(&module); %s; return m; }
"""


@pytest.mark.parametrize("declaration", ["", "PyUnstable_Module_SetGIL(m, Py_MOD_GIL_NOT_USED)"])
def test_a_module_that_turns_the_gil_on_is_a_warning(project, check, declaration):
    python, tag = python_of("3.13t"), f"cp313-cp313t-{PLATFORM}"
    source = FREE_THREADED % declaration
    project.files["p/e.so"] = project.compile(
        project.build / "ext/p/e.so", source, "-shared", headers_of("3.13t")
    )
    assert ("GIL) has been enabled" in import_with(python, project).stderr) != bool(declaration)
    assert check(tag=tag)["seen"] == ([] if declaration else ["warning enables-gil p/e.so"])
    report = preflight(project.wheel(tag), "--python", python, "--installer=pip")
    assert report["codes"] == ([] if declaration else ["enables-gil"])


def test_manywheel_requires_a_pip_that_knows_free_threaded_tags():
    """Python 3.11 comes with pip 23.2.1, which takes a cp313t wheel for another machine's."""
    (pip,) = (r for r in map(Requirement, importlib.metadata.requires("manywheel")) if r.name == "pip")
    assert "23.2.1" not in pip.specifier


@pytest.mark.parametrize(("built_for", "tagged"), [("3.13", "3.13t"), ("3.13t", "3.13")])
def test_a_module_for_the_other_kind_of_python_is_an_error(project, check, built_for, tagged):
    module = project.build / "ext/p/e.so"
    project.files["p/e.so"] = project.compile(module, FREE_THREADED % "", "-shared", headers_of(built_for))
    assert import_with(python_of(tagged), project, expect=None).returncode
    assert check(tag=f"cp313-cp{tagged.replace('.', '')}-{PLATFORM}")["seen"] == ["error wrong-python p/e.so"]


def test_a_table_past_its_segments_end_but_on_its_page_is_read_as_the_loader_reads_it(project, check):
    """Some versions of patchelf, followed by strip, leave a program like this."""
    program = project.program("p/tool")
    data = bytearray(program.read_bytes())
    first = next(at for at in range(64, 64 + 56 * data[0x38], 56) if data[at : at + 4] == b"\1\0\0\0")
    struct.pack_into("<QQ", data, first + 32, 0x340, 0x340)  # its symbols and strings lie after that
    program.write_bytes(data)
    assert run(program).stdout == "0 0"
    assert check()["seen"] == []
