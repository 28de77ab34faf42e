"""Where preflight says that each loaded library came from."""

import pytest

from manywheel.elf.read import read_elf_file
from manywheel.elf.synthesize import alias_library
from tests.support.preflight import CONSTRUCTOR, preflight
from tests.support.project import Project
from tests.support.tools import manywheel


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_each_library_is_traced_to_its_source(project, installer):
    dependency = Project(project.root, "q")
    dependency.extension()
    project.files["p/__init__.py"] = "import q.e, ssl, lzma, ctypes, sqlite3"
    project.extension(needs=[project.library("liba.so", "-l:libstdc++.so.6")])
    wheel = project.repair("--keep-name", "*", "--require", "q")["path"]
    report = preflight(wheel, "--installer", installer, "--no-index", "-f", dependency.wheel().parent)
    assert [run["module"] for run in report["imports"]] == ["p", "p.e"]
    paths = {library["path"]: (library["origin"], library["distribution"]) for library in report["libraries"]}
    assert paths["p.libs/liba.so"] == paths["p/e.so"] == ("wheel", "p")
    assert paths["q/e.so"] == ("dependency", "q")
    assert report["origins"]["libstdc++.so.6"] == "system"
    assert report["origins"]["liblzma.so.5"] == "interpreter"


def test_an_unrepaired_wheel_fails_although_it_imports_here(project):
    project.extension(needs=[project.library("liba.so", needs=[project.library("libb.so")])])
    done = manywheel("preflight", project.wheel(), "--installer", "uv", expect=1)
    assert f"liba.so, libb.so were loaded from this machine ({project.lib}), for p/e.so" in done.stderr
    assert preflight(project.wheel(), "--allow", "liba.*")["origins"]["libb.so"] == "allowed"


@pytest.mark.parametrize("how", ["links", "dlopen", "ctypes"])
def test_what_the_wheel_needs_is_borrowed_even_if_the_interpreter_loads_it_too(project, how):
    project.files["p/__init__.py"] = "import lzma, ctypes\n" + (
        "ctypes.CDLL('liblzma.so.5')" if how == "ctypes" else ""
    )
    code = CONSTRUCTOR.format('dlopen("liblzma.so.5", RTLD_NOW);') if how == "dlopen" else ""
    project.extension("p/e.so", *(["-l:liblzma.so.5"] if how == "links" else []), code=code)
    report = preflight(project.wheel(), expect=1)
    assert [name for name, origin in report["origins"].items() if origin == "borrowed"] == ["liblzma.so.5"]


@pytest.mark.parametrize(
    "call", ['dlopen("libnum.so", RTLD_NOW);', 'dlclose(dlopen("libnum.so", RTLD_NOW));']
)
def test_a_library_opened_by_a_constructor_is_named_and_include_fixes_it(project, call):
    project.library("libnum.so")
    project.extension(code=CONSTRUCTOR.format(call), rpath=str(project.lib))
    (finding,) = preflight(project.wheel(), expect=1)["findings"]
    assert finding["cause"].startswith("libnum.so was loaded")
    assert "--include" in finding["fix"]
    assert preflight(project.repair("--include", "libnum.so")["path"])["origins"]["libnum.so"] == "wheel"


def test_the_driver_and_what_it_needs_are_the_hosts(project):
    project.extension(needs=[project.library("libcuda.so.1", needs=[project.library("libinner.so")])])
    origins = preflight(project.wheel())["origins"]
    assert origins["libcuda.so.1"] == origins["libinner.so"] == "driver"


def test_a_private_copy_of_an_allow_listed_library_is_borrowed(project):
    project.extension(needs=[project.library("libz.so.1")])
    assert preflight(project.wheel(), expect=1)["origins"]["libz.so.1"] == "borrowed"
    assert preflight(project.wheel(), "--allow", "libz.so.1")["origins"]["libz.so.1"] == "allowed"


def test_allow_matches_a_librarys_path_too(project):
    project.extension(needs=[project.library("liba.so")])
    assert preflight(project.wheel(), "--allow", f"{project.lib}/*")["origins"]["liba.so"] == "allowed"
    assert preflight(project.wheel(), "--allow", "/elsewhere/*", expect=1)["origins"]["liba.so"] == "borrowed"


def test_a_libpython_that_the_wheel_links_is_borrowed(project):
    project.extension(needs=[project.library("libpython3.99.so.1.0")])
    assert preflight(project.wheel(), expect=1)["origins"]["libpython3.99.so.1.0"] == "borrowed"


def test_importing_only_other_projects_modules_is_reported(project):
    assert preflight(project.wheel(), "--import", "os")["codes"] == ["nothing-loaded"]


def test_binaries_that_no_import_loads_are_counted(project):
    project.extension()
    project.files["p/libplugin.so"] = project.library("libplugin.so")
    project.program("p/bin/tool")
    (finding,) = preflight(project.wheel())["findings"]
    assert finding["cause"] == "no import loaded 2 of its 3 binaries: p/bin/tool, p/libplugin.so"
    assert (finding["severity"], "manywheel check" in finding["fix"]) == ("note", True)


@pytest.mark.parametrize(
    ("own", "other", "title"),
    [
        ("libgomp-a34b3233.so.1", "libiomp5.so", "OpenMP"),
        ("libcudart.41118559.so.12", "libcudart.so.13", "CUDA"),
        ("libamdhip64.so", "libamdhip64.so.7", "HIP"),
    ],
)
def test_two_copies_of_a_runtime_are_both_named(project, own, other, title):
    dependency = Project(project.root, "q")
    for owner, name in ((project, own), (dependency, other)):
        owner.files[f"{owner.name}/{name}"] = library = owner.library(name)
        owner.extension(needs=[library], rpath="$ORIGIN")
    project.files["p/__init__.py"] = "import q.e"
    wheel = project.wheel(metadata="Requires-Dist: q\n")
    (finding,) = preflight(wheel, "--no-index", "-f", dependency.wheel().parent)["findings"]
    assert (finding["code"], finding["severity"]) == ("duplicate-runtime", "warning")
    assert finding["cause"].endswith(f"2 {title} runtimes: p/{own} (p) and q/{other} (q)")


def test_an_alias_of_a_runtime_is_no_second_copy(project):
    project.files["p/libgomp.so.1"] = real = project.library("libgomp.so.1")
    target = read_elf_file(real).target
    project.files["p/libgomp.so"] = alias_library("libgomp.so", real.name, "$ORIGIN", target)
    project.files["p/__init__.py"] = "import ctypes; ctypes.CDLL(__path__[0] + '/libgomp.so')"
    assert preflight(project.wheel())["findings"] == []


@pytest.mark.parametrize("wheel_too", ["", "links", "ctypes"])
def test_what_only_a_dependency_borrows_is_a_warning_that_names_it(project, wheel_too):
    linked = project.library("liba.so", needs=[project.library("libb.so")])
    dependency = Project(project.root, "q")
    dependency.extension(needs=[linked], code=CONSTRUCTOR.format('dlopen("libb.so", RTLD_NOW);'))
    dependency.files["q/__init__.py"] = f"import ctypes; ctypes.CDLL('{project.library('libd.so')}')"
    opens = "; ctypes.CDLL('liba.so')" if wheel_too == "ctypes" else ""
    project.files["p/__init__.py"] = f"import ctypes, q.e{opens}"
    project.extension(needs=[linked] if wheel_too == "links" else [])
    wheel = project.wheel(metadata="Requires-Dist: q\n")
    report = preflight(wheel, "-f", dependency.wheel().parent, expect=int(bool(wheel_too)))
    blamed = {row["name"]: row["borrowed_by"] for row in report["libraries"] if row["origin"] == "borrowed"}
    assert blamed == {**dict.fromkeys(("liba.so", "libb.so"), "p" if wheel_too else "q"), "libd.so": "q"}
    (finding,) = (finding for finding in report["findings"] if finding["severity"] == "warning")
    assert (finding["code"], finding["cause"][:9]) == ("dependency-borrows", "q loaded ")
