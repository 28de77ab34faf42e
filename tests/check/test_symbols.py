"""Symbols: where they are checked, and that check says so where they are not."""

import pytest

from tests.check.test_libraries import TAG, imports
from tests.support.project import PYTHON
from tests.support.sysroots import Sysroot
from tests.support.tools import run

GONE = {"code": "int gone(void);", "value": "gone()"}
SCRIPT = "p-1.data/scripts/tool"


def test_a_script_is_held_to_the_library_that_is_shipped(project, check):
    project.files["p-1.data/data/lib/liba.so"] = a = project.library("liba.so")
    project.program(SCRIPT, needs=[a], rpath="$ORIGIN/../lib")
    assert check()["findings"] == []
    project.library("liba.so", "-Da_value=renamed")
    assert check()["seen"] == [f"error missing-symbol {SCRIPT}"]
    tool = project.install(project.wheel(TAG)).folder / "bin/tool"
    assert "undefined symbol: a_value" in run(tool, expect=None).stderr


def test_a_library_may_call_back_into_its_script(project, check):
    project.files["p-1.data/data/lib/liba.so"] = a = project.library(
        "liba.so", code="int main(); void *back = main;"
    )
    project.program(SCRIPT, needs=[a], rpath="$ORIGIN/../lib")
    assert check()["findings"] == []


def test_a_driver_excuses_only_its_own_names(project, check):
    driver = project.library("libcuda.so.1", code="int cuInit(void) { return 0; }")
    project.extension("p/e.so", "-xnone", driver, code="int cuInit(void);", value="cuInit()")
    report = check("--exclude", "libcuda.so.1")
    assert (report["seen"], "the driver's libcuda.so.1" in report["unchecked"]) == ([], True)
    project.extension(
        "p/e.so",
        "-xnone",
        driver,
        code="int cuInit(void), cublasGone(void);",
        value="cuInit() + cublasGone()",
    )
    report = check()
    assert report["seen"] == ["error missing-symbol p/e.so"]
    assert report["text"].startswith("uses cublasGone, not defined")


def test_a_sysroot_without_the_wheels_libc_is_not_used(project, check):
    project.extension(**GONE)
    (project.root / "empty").mkdir()
    for sysroot in (project.root / "empty", Sysroot("s390x").path):
        assert check("--sysroot", sysroot)["seen"] == ["error missing-symbol p/e.so", "note sysroot-ignored"]


def test_c_names_of_another_architecture_need_its_sysroot(project, check):
    project.cc = "s390x-linux-gnu-gcc"
    project.files["p/e.so"] = project.library("e.so", code="int gone(void); void PyInit_e(void) { gone(); }")
    tag = f"{PYTHON}-{PYTHON}-manylinux_2_28_s390x"
    report = check(tag=tag)
    assert (report["seen"], "has no libc.so.6" in report["unchecked"]) == ([], True)
    report = check("--sysroot", Sysroot("s390x").path, tag=tag)
    assert (report["seen"], report["unchecked"]) == (["error missing-symbol p/e.so"], "")


def test_a_library_that_is_excluded_by_a_glob_may_define_anything(project, check):
    library = project.library("libzed.so.1", code="int _ZN3zed1fEv(void) { return 1; }")
    project.extension("p/e.so", "-xnone", library, code="int _ZN3zed1fEv(void);", value="_ZN3zed1fEv()")
    report = check("--exclude", "*zed.so*")
    assert (report["seen"], "any of them may be in libzed.so.1" in report["unchecked"]) == ([], True)


def test_a_plugin_is_said_to_be_unchecked(project, check):
    project.files["p/plugin.so"] = project.library("plugin.so", **GONE)
    report = check()
    assert (report["seen"], "p/plugin.so were not checked" in report["unchecked"]) == ([], True)


@pytest.mark.parametrize("loader", ["nothing", "python", "a module"])
def test_a_symbol_of_a_library_that_is_not_linked(project, check, loader):
    project.files["p/libzed.so"] = project.library("libzed.so", code="int gone(void) { return 1; }")
    project.extension(**GONE)
    if loader == "python":
        project.files["p/__init__.py"] = "from ctypes import *; CDLL(__path__[0] + '/libzed.so', RTLD_GLOBAL)"
    elif loader == "a module":
        opens = '!dlopen("libzed.so", RTLD_NOW | RTLD_GLOBAL)'
        project.extension("p/f.so", code="#include <dlfcn.h>", value=opens, rpath="$ORIGIN")
        project.files["p/__init__.py"] = "from . import f; f.value()"
    report = check()
    assert report["seen"] == [
        "error missing-symbol p/e.so" if loader == "nothing" else "warning load-order p/e.so"
    ]
    where = "from" if loader == "nothing" else "defined only in"
    assert f"{where} p/libzed.so, which it does not link" in report["text"]
    assert imports(project) is (loader != "nothing")
