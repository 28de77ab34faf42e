"""Cases where loaders differ from each other or from the usual. Each is compared with the real loader."""

import shutil
import subprocess

import pytest

from manywheel.check.job import check_wheels
from manywheel.options.check import CheckOptions
from manywheel.preflight.child import _Output
from tests.support.preflight import preflight
from tests.support.project import ARCH, PYTHON

MUSL = f"{PYTHON}-{PYTHON}-musllinux_1_2_{ARCH}"
GLIBC = f"{PYTHON}-{PYTHON}-manylinux_2_34_{ARCH}"


def codes(wheel):
    (report,) = check_wheels([wheel], CheckOptions())
    return [finding.code for finding in report.findings if finding.severity != "note"]


def runs(project, wheel):
    """Whether p/run works from the unpacked wheel, once the build folder is gone."""
    shutil.rmtree(project.build, ignore_errors=True)
    unpacked = project.root / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    shutil.unpack_archive(wheel, unpacked, "zip")
    (unpacked / "p/run").chmod(0o755)
    return subprocess.run([unpacked / "p/run"], capture_output=True, env={}, check=False).returncode == 0


@pytest.fixture
def musl(project):
    project.cc = "musl-gcc"
    return project


def test_musl_inherits_a_runpath(musl):
    musl.files["p/lib/libb.so"] = b = musl.library("libb.so")
    musl.files["p/lib/liba.so"] = a = musl.library("liba.so", needs=[b], rpath="")
    musl.program("p/run", "-Wl,--enable-new-dtags", needs=[a], rpath="$ORIGIN/lib")
    wheel = musl.wheel(MUSL)
    assert (runs(musl, wheel), codes(wheel)) == (True, [])


def test_musl_inherits_a_runpath_on_the_build_machine_too(musl):
    a = musl.library("liba.so", needs=[musl.library("libb.so")], rpath="")
    musl.program("p/run", "-Wl,--enable-new-dtags", needs=[a])
    assert runs(musl, musl.repair()["path"])


@pytest.mark.parametrize(("soname", "rpath"), [("liba.so", "$ORIGIN:$ORIGIN/$LIB"), ("$ORIGIN/liba.so", "")])
def test_musl_knows_no_token_but_origin_in_a_search_path(musl, soname, rpath):
    musl.files["p/liba.so"] = a = musl.library("liba.so", soname=soname)
    musl.program("p/run", needs=[a], rpath=rpath)
    wheel = musl.wheel(MUSL)
    assert (runs(musl, wheel), codes(wheel)) == (False, ["unreachable-library"])
    repaired = musl.repair(wheel=wheel)["path"]
    assert (runs(musl, repaired), codes(repaired)) == (True, [])


@pytest.mark.parametrize(("cc", "tag", "expected"), [("gcc", GLIBC, ["build-path"]), ("musl-gcc", MUSL, [])])
def test_an_empty_entry_is_the_current_folder_for_glibc_alone(project, cc, tag, expected):
    project.cc = cc
    program = project.program("p/run", needs=[project.library("liba.so")], rpath="$ORIGIN:")
    done = subprocess.run([program], cwd=project.lib, capture_output=True, env={}, check=False)
    found = [code for code in codes(project.wheel(tag)) if code != "missing-library"]
    assert (done.returncode == 0, found) == (bool(expected), expected)


def test_musl_s_words_for_a_missing_symbol_are_a_loader_error(musl):
    a = musl.library("liba.so", code="int gone(void); int use(void) { return gone(); }")
    program = musl.program("p/run", "-Wl,--allow-shlib-undefined", needs=[a])
    output = _Output()
    for byte in subprocess.run([program], capture_output=True, check=False).stderr:
        output.search(bytes([byte]))
    assert output.loader_errors() == (f"Error relocating {a}: gone: symbol not found",)


@pytest.mark.parametrize(("token", "folder"), [("$LIB", "lib64"), ("${LIB}", "lib"), ("$PLATFORM", ARCH)])
def test_tokens_in_a_build_path_lead_to_the_library(project, token, folder):
    a = project.library("liba.so", folder=project.build / "sdk" / folder)
    project.program("p/run", needs=[a], rpath=f"{project.build}/sdk/{token}")
    assert runs(project, project.repair()["path"])


def test_the_baseline_is_bundled_and_not_a_build_for_this_processor(project):
    a = project.library("liba.so")
    project.library("liba.so", value=2, folder=project.lib / "glibc-hwcaps/x86-64-v2")
    project.program("p/run", needs=[a])
    assert [library["source"] for library in project.repair()["bundled"]] == [str(a)]


def test_glibc_passes_over_a_library_for_another_processor(project):
    project.files["p/ours/liba.so"] = a = project.library("liba.so")
    project.program("p/run", needs=[a], rpath="$ORIGIN/theirs:$ORIGIN/ours")
    project.cc = "aarch64-linux-gnu-gcc"
    project.files["p/theirs/liba.so"] = project.library("liba.so", folder=project.build / "theirs")
    wheel = project.wheel(GLIBC)
    assert (runs(project, wheel), codes(wheel)) == (True, ["foreign-binary"])


def test_preflight_sees_a_module_that_forbids_the_default_folders(project):
    project.extension("p/e.so", "-Wl,-z,nodefaultlib", "-l:libstdc++.so.6")
    report = preflight(project.wheel(), expect=1)
    assert "libstdc++.so.6: cannot open shared object file" in report["causes"]["import-failed"]
