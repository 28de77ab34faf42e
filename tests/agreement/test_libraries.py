"""Small inputs on which the commands must agree about where a library comes from, and whether it loads."""

import shutil

import pytest

from manywheel import api
from tests.agreement.reports import errors, repaired_and_checked
from tests.support import providers
from tests.support.project import ARCH, PYTHON, dynamic, members, misalign
from tests.support.tools import tool

MANYLINUX = f"{PYTHON}-{PYTHON}-manylinux_2_28_{ARCH}"


def test_versions_from_the_wheels_own_copy_of_a_policy_library_do_not_count(project, tmp_path):
    script = tmp_path / "zlib.map"
    script.write_text("ZLIB_1.2.12 { global: z_value; };")
    own = project.files["p/libz.so.1"] = project.library("libz.so.1", f"-Wl,--version-script={script}")
    project.extension(needs=[own], rpath="$ORIGIN")
    repaired = repaired_and_checked(project.wheel())
    project.extension()
    (without_libz,) = api.repair(project.wheel(), wheel_dir="plain")
    assert repaired.to_json()["platforms"] == without_libz.to_json()["platforms"]


@pytest.fixture(params=["libfoo.so.22.0git", "libssl.so.1.1.1k"])
def provider(request, project):
    """A distribution with a library whose version is not all digits, and an extension that needs it."""
    provider = providers.provider(project.root, "q", "1.0", {f"q/lib/{request.param}": {"value": 7}})
    provider.python = providers.environment(project.root, provider).python
    project.extension(needs=[provider.lib / request.param])
    return provider


def test_repair_links_a_providers_library_with_letters_in_its_version(project, provider):
    (repaired,) = api.repair(project.wheel(), provider="q", python=provider.python)
    assert (repaired.ok, repaired.to_json()["bundled"]) == (True, [])
    shutil.rmtree(provider.build)
    assert errors(*api.check(repaired.output, python=provider.python)) == set()
    assert project.install(repaired.output, provider.path).value() == 7


def test_check_finds_a_providers_library_with_letters_in_its_version(project, provider):
    project.extension(needs=list(provider.lib.iterdir()), rpath="$ORIGIN/../q/lib")
    wheel = project.wheel(MANYLINUX, "Requires-Dist: q\n")
    assert project.install(wheel, provider.path).value() == 7
    (checked,) = api.check(wheel, python=provider.python)
    assert [finding.code for finding in checked.findings if finding.severity != "note"] == []


def test_exclude_matches_the_file_name_of_an_absolute_need(project, tmp_path):
    library = project.library("libfoo.so", soname="", folder=tmp_path / "abs")
    module = project.extension("p/e.so", f"-Wl,{library}", code="int foo_value(void);", value="foo_value()")
    assert str(library) in dynamic(module, "NEEDED")
    repaired = repaired_and_checked(project.wheel(), exclude="libfoo.so")
    assert repaired.to_json()["bundled"] == []
    assert project.install(repaired.output).value(env={"LD_LIBRARY_PATH": str(library.parent)}) == 1


def test_exclude_matches_the_path_of_a_library(project):
    project.extension(needs=[project.library("libyaml-0.so.2")])
    repaired = repaired_and_checked(project.wheel(), exclude="*/libyaml*")
    assert [name for name in members(repaired.output) if "libyaml" in name] == []
    assert "pattern-unmatched" not in {finding.code for finding in repaired.findings}


def test_repair_reports_a_driver_that_the_wheel_ships(project):
    driver = project.files["p/libcuda.so.1"] = project.library("libcuda.so.1")
    project.extension(needs=[driver], rpath="$ORIGIN")
    (repaired,) = api.repair(project.wheel())
    assert repaired.ok  # it loads and satisfies its tag, so check's error is a warning here
    assert errors(*api.check(repaired.output)) == {"bundled-driver"}
    assert ("bundled-driver", "warning") in {(found.code, found.severity) for found in repaired.findings}


def misaligned(project):
    library = project.library("liba.so")
    project.extension(needs=[library])
    misalign(library)


def relr_without_marker(project):
    """Build a library that glibc refuses: it has packed relocations, but no GLIBC_ABI_DT_RELR version."""
    tool("ld.lld")
    code = "#include <unistd.h>\nstatic int one = 1; int *pointers[] = {&one, &one};"
    flags = ["-fuse-ld=lld", "-Wl,--pack-dyn-relocs=relr"]
    library = project.library("liba.so", *flags, code=code, value="*pointers[!getpid()]")
    assert b"GLIBC_ABI_DT_RELR" not in library.read_bytes()
    project.extension(needs=[library])


@pytest.mark.parametrize("spoil", [misaligned, relr_without_marker])
def test_the_real_loader_refuses_these_libraries(project, spoil):
    """This shows that the refusal which the next test expects is not a false alarm."""
    spoil(project)
    built = providers.environment(project.root, project.wheel())
    assert built.run("import p.e", expect=None).returncode != 0


@pytest.mark.parametrize("spoil", [misaligned, relr_without_marker])
def test_repair_refuses_to_bundle_a_library_that_cannot_load(project, tmp_path, spoil):
    spoil(project)
    (repaired,) = api.repair(project.wheel())
    assert repaired.exit_code == 1
    assert any("liba" in found.file for found in repaired.findings if found.severity == "error")
    assert not list(tmp_path.glob("wheelhouse/*.whl"))


def test_check_fails_packed_relocations_without_the_marker(project):
    relr_without_marker(project)
    library = project.files["p/liba.so"] = project.lib / "liba.so"
    project.extension(needs=[library], rpath="$ORIGIN")
    (checked,) = api.check(project.wheel(f"{PYTHON}-{PYTHON}-manylinux_2_36_{ARCH}"))
    assert {found.file for found in checked.findings if found.severity == "error"} == {"p/liba.so"}
