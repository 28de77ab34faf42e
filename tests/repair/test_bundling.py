"""Finding libraries and giving every binary a path to them. Each result is installed and imported."""

import json
import re

import pytest

from tests.support.project import ARCH, PYTHON, Link, dynamic, extract, members
from tests.support.tools import manywheel, run

DLOPEN = """#include <dlfcn.h>
static int opened(const char *name, const char *function) {
    void *library = dlopen(name, RTLD_NOW);
    return library ? ((int (*)(void)) dlsym(library, function))() : -1000;
}"""


def test_a_chain_is_bundled_under_hashed_names(project):
    b = project.library("libb.so.2.1", soname="libb.so.2", value=20)
    (project.lib / "libb.so.2").symlink_to(b.name)
    project.extension(needs=[project.library("liba.so", needs=[b], value=100)])
    report = project.repair()
    a_name, b_name = (library["destination"].removeprefix("p.libs/") for library in report["bundled"])
    assert re.fullmatch(r"libb-[0-9a-f]{8}\.so\.2\.1", b_name)
    a, e = extract(report["path"], a_name), extract(report["path"], "e.so")
    assert (dynamic(a, "SONAME"), dynamic(a, "NEEDED")[0], dynamic(a, "RPATH")) == (
        [a_name],
        b_name,
        ["$ORIGIN"],
    )
    assert (dynamic(e, "RPATH"), dynamic(e, "RUNPATH")) == (["$ORIGIN/../p.libs"], [])
    assert project.install(report["path"]).value() == 120


def test_symbol_versions_follow_a_renamed_library(project):
    (project.root / "versions").write_text("A_1 { global: *; };")
    project.extension(needs=[project.library("liba.so", f"-Wl,--version-script={project.root}/versions")])
    assert project.install(project.repair()["path"]).value() == 1


def test_a_library_older_than_the_one_built_against_is_refused(project):
    for folder, version in ((project.lib, "A_2"), (project.root / "old", "A_1")):
        (project.root / "versions").write_text(f"{version} {{ global: *; }};")
        project.library("liba.so", f"-Wl,--version-script={project.root}/versions", folder=folder)
    project.extension(needs=[project.lib / "liba.so"], rpath="")
    (finding,) = project.repair(env={"LD_LIBRARY_PATH": project.root / "old"}, expect=1)["findings"]
    assert finding["code"] == "library-too-old"
    assert "A_2" in finding["cause"]


def test_libraries_that_need_each_other(project):
    a = project.library("liba.so")
    b = project.library("libb.so", f"-L{project.lib}", "-l:liba.so", rpath="$ORIGIN")
    project.extension(needs=[project.library(a.name, needs=[b])])
    assert project.install(project.repair()["path"]).value() == 2


def test_two_builds_of_one_soname_each_reach_their_own_user(project):
    for name, value in (("e", 1), ("f", 2)):
        project.extension(
            f"p/{name}.so", needs=[project.library("liba.so", value=value, folder=project.build / name)]
        )
    assert project.repair("--keep-name", "liba*", expect=1)["codes"] == ["name-clash"]
    installed = project.install(project.repair()["path"])
    assert installed.run("import p.e, p.f; print(p.e.value(), p.f.value())").stdout == "1 2\n"


def test_a_library_that_is_loaded_already_is_not_searched_for_again(project):
    q = project.library("libq.so", value=10)
    older = project.library("libq.so", value=500, folder=project.build / "older").parent
    for rpath in ("", str(older)):
        project.extension(needs=[q, project.library("liba.so", needs=[q], rpath=rpath)])
        report = project.repair()
        assert [library["source"] for library in report["bundled"]] == [str(q), str(project.lib / "liba.so")]
    assert project.install(report["path"]).value() == 21


def test_the_wheels_own_copy_of_an_allow_listed_library(project):
    project.files["p/vendor/libz.so.1"] = z = project.library("libz.so.1", value=3)
    project.extension("p/f.so", "-l:libz.so.1")
    project.extension(needs=[z])
    report = project.repair()
    assert [(f["code"], f["file"]) for f in report["findings"]] == [("system-copy-used", "p/f.so")]
    del project.files["p/vendor/libz.so.1"]
    without = project.repair("-w", "without", expect=1)  # the system's libz lacks the function that e calls
    assert without["codes"] == ["system-copy-used", "missing-symbol"]
    assert str(z) in without["findings"][0]["cause"]
    assert project.install(report["path"]).value() == 3


def test_libpython_stays_below_a_program_that_embeds_python(project):
    project.program(
        "p/tool", needs=[project.library("libemb.so", needs=[project.library("libpython3.11.so")])]
    )
    assert "libpython3.11.so" in dynamic(extract(project.repair()["path"], "libemb-*"), "NEEDED")


def test_an_included_folder_keeps_every_library_and_its_own_paths(project):
    project.files["p/libx.so"] = project.library("libx.so")
    plugins = project.build / "plugins"
    for name, value in (("a", 2), ("b", 3)):
        project.library("libx.so", value=value, folder=plugins / name, rpath="$ORIGIN/../more")
    (plugins / "c").mkdir()
    (plugins / "c/libx.so").symlink_to("../b/libx.so")
    (plugins / "c/liby.so").symlink_to("../b/libx.so")
    wheel = project.repair("--include", f"{plugins}=p/plugins")["path"]
    assert dynamic(extract(wheel, "a/libx.so"), "RUNPATH") == ["$ORIGIN/../more"]
    installed = project.install(wheel)
    for name, value in (("a/libx.so", 2), ("b/libx.so", 3), ("c/libx.so", 3), ("c/liby.so", 3)):
        code = f"import ctypes; print(ctypes.CDLL('{installed.site}/p/plugins/{name}').x_value())"
        assert int(installed.run(code).stdout) == value


def test_a_pure_wheel_that_is_given_a_library_becomes_a_platform_wheel(project):
    wheel = project.wheel("py3-none-any", purelib=True)
    report = project.repair("--include", f"{project.library('liba.so')}=p", wheel=wheel)
    assert "p/liba.so" in members(report["path"])
    assert report["platforms"][0].startswith("manylinux")
    assert project.repair("--include", "/absent", wheel=wheel, expect=1)["codes"] == ["include-failed"]


def test_additions_that_an_installer_would_refuse(project):
    project.extension(needs=[project.library("liba.so")])
    assert project.repair("-L", ".data", expect=1)["codes"] == ["bad-member-name"]
    (project.build / "data").mkdir()
    (project.build / "data/\udcff").write_text("x")
    assert project.repair("--include", project.build / "data", expect=1)["codes"] == ["bad-member-name"]


def test_the_wheels_copy_is_used_openly_and_a_different_build_is_pointed_out(project):
    project.files["p/data/liba.so"] = project.library("liba.so", value=200, folder=project.build / "other")
    project.extension(needs=[project.library("liba.so")])
    report = project.repair()
    assert report["codes"] == ["different-library"]
    assert {"name": "liba.so", "origin": "wheel", "reason": "the wheel has it in p/data"} in report["linked"]
    project.files["p/zz/deep/liba.so"] = project.lib / "liba.so"
    report = project.repair()
    assert (report["codes"], project.install(report["path"]).value()) == ([], 1)


def test_a_dropped_path_that_dlopen_relied_on(project):
    project.library("libnum.so.1")
    project.library("libunrelated.so")
    project.extension(code=DLOPEN, value='opened("libnum.so.1", "num_value")', rpath=str(project.lib))
    assert [finding["fix"] for finding in project.repair()["findings"]] == ["pass --include libnum.so.1"]
    assert project.repair("--include", "libnum.so.1")["codes"] == ["no-licence-text"]


def test_copies_can_be_kept_to_link_against(project):
    project.files["p/liba.so"] = project.files["p/liba.so.1"] = real = project.library("liba.so.1")
    assert project.repair()["codes"] == ["library-alias"]
    assert members(project.repair("--keep-copies")["path"])["p/liba.so"] == real.read_bytes()


def test_a_need_given_as_a_build_path(project):
    a = project.library("liba.so", soname="")
    project.extension("p/e.so", "-xnone", a, code="int a_value(void);", value="a_value()")
    assert dynamic(project.files["p/e.so"], "NEEDED")[0] == str(a)
    assert project.install(project.repair()["path"]).value() == 1


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        (["--keep-name", "liba.*"], r"p\.libs/liba\.so\.1"),
        (["--lib-dir", "p/lib/"], r"p/lib/liba-\w{8}\.so\.1"),
        (["-L", "/.libs"], r"p/\.libs/liba-\w{8}\.so\.1"),
        (["--lib-sdir", "_vendor"], r"p_vendor/liba-\w{8}\.so\.1"),
    ],
)
def test_names_and_folders_can_be_chosen(project, flags, pattern):
    project.extension(needs=[project.library("liba.so.1")])
    report = project.repair(*flags)
    assert re.fullmatch(pattern, report["bundled"][0]["destination"])
    assert project.install(report["path"]).value() == 1


@pytest.mark.parametrize(
    ("dtags", "flags", "variables", "winner"),
    [
        ("disable", [], ["LD_LIBRARY_PATH"], "lib"),
        ("enable", [], ["LD_LIBRARY_PATH"], "LD_LIBRARY_PATH"),
        ("enable", [], ["LD_LIBRARY_PATH", "AUDITWHEEL_LD_LIBRARY_PATH"], "AUDITWHEEL_LD_LIBRARY_PATH"),
        ("enable", ["--ldpaths", "/absent"], ["LD_LIBRARY_PATH"], "lib"),
    ],
)
def test_this_machine_is_searched_in_the_loaders_order(project, dtags, flags, variables, winner):
    project.extension("p/e.so", f"-Wl,--{dtags}-new-dtags", needs=[project.library("liba.so")])
    env = {name: project.library("liba.so", folder=project.build / name).parent for name in variables}
    assert project.repair(*flags, env=env)["bundled"][0]["source"] == str(project.build / winner / "liba.so")


def test_a_library_for_another_machine_is_passed_over(project):
    project.extension(needs=[project.library("liba.so")], rpath="")
    project.cc = "aarch64-linux-gnu-gcc"
    foreign = project.library("liba.so", folder=project.build / "arm").parent
    assert "is for aarch64" in project.repair("--ldpaths", foreign, expect=1)["findings"][0]["cause"]
    assert project.install(project.repair("--ldpaths", f"{foreign}:{project.lib}")["path"]).value() == 1


def test_build_paths_go_even_when_nothing_else_changes(project):
    project.extension(rpath="/build/lib:$ORIGIN/../other/lib:build::$ORIGIN/../../../../../../src")
    project.extension("p/f.so", rpath="/build/lib")
    wheel = project.repair()["path"]
    assert dynamic(extract(wheel, "e.so"), "RPATH") == ["$ORIGIN/../other/lib"]
    assert dynamic(extract(wheel, "f.so"), "R(?:UN)?PATH") == []


def test_a_file_that_is_right_is_left_alone(project):
    project.files["p/lib/liba.so"] = a = project.library("liba.so")
    e = project.extension(needs=[a], rpath="$ORIGIN/lib")
    report = project.repair()
    assert (report["edited"], report["bundled"], report["findings"]) == ([], [], [])
    assert members(report["path"])["p/e.so"] == e.read_bytes()


def test_a_library_in_the_wheel_is_given_a_path_and_never_bundled_or_renamed(project):
    project.files["p/deep/lib/liba.so"] = a = project.library("liba.so")
    project.extension(needs=[a])
    report = project.repair("--rename", "liba*")
    assert (report["bundled"], report["codes"]) == ([], ["pattern-unmatched"])
    assert dynamic(extract(report["path"], "e.so"), "RPATH") == ["$ORIGIN/deep/lib"]
    assert project.install(report["path"]).value() == 1


def test_a_library_in_the_wheel_under_another_name_than_its_soname(project):
    project.files["p/liba.so.1.2"] = a = project.library("liba.so.1.2", soname="liba.so.1")
    project.extension(needs=[a])
    assert project.install(project.repair()["path"]).value() == 1


def test_a_library_that_relied_on_the_load_order_loads_cold(project):
    project.files["p/b/libb.so"] = b = project.library("libb.so")
    project.files["p/a/liba.so"] = a = project.library("liba.so", needs=[b], rpath="")
    project.extension(needs=[b, a], rpath="$ORIGIN/a:$ORIGIN/b")
    report = project.repair()
    assert [edit["file"] for edit in report["edited"]] == ["p/a/liba.so"]
    installed = project.install(report["path"])
    assert (
        installed.run(f"import ctypes; print(ctypes.CDLL('{installed.site}/p/a/liba.so').a_value())").stdout
        == "2\n"
    )


def test_a_bundled_library_uses_the_wheels_own(project):
    project.files["p/libb.so"] = b = project.library("libb.so")
    project.extension(needs=[project.library("liba.so", needs=[b])])
    installed = project.install(project.repair()["path"])
    assert installed.mapped("import p.e", "libb") == [installed.site / "p/libb.so"]


@pytest.mark.parametrize("scheme", ["platlib", "purelib"])
def test_an_extension_under_data(project, scheme):
    project.extension(f"p-1.data/{scheme}/p/e.so", needs=[project.library("liba.so")])
    report = project.repair()
    assert ("binary-in-purelib" in report["codes"]) is (scheme == "purelib")
    assert not any("purelib" in name for name in members(report["path"]))
    assert project.install(report["path"]).value() == 1


def test_programs_and_scripts_still_run(project):
    a = project.library("liba.so", value=7)
    project.extension(needs=[a])
    project.program("p-1.data/scripts/script", needs=[a])
    project.program("p-1.data/scripts/plain")
    project.program("p/bin/fixed", "-no-pie", needs=[a])
    project.program("p/bin/static", "-static")
    wheel = project.repair()["path"]
    assert members(wheel)["p-1.data/scripts/plain"].startswith(b"\x7fELF")
    installed = project.install(wheel)
    programs = [
        installed.folder / "bin/script",
        installed.folder / "bin/plain",
        *sorted(installed.site.glob("p/bin/*")),
    ]
    assert [run(program, "x", "y z", env={}).stdout for program in programs] == ["7 2", "0 2", "7 2", "0 2"]


def test_files_outside_site_packages_reach_their_libraries_on_any_python(project):
    a = project.library("liba.so", value=7)
    project.files["p-1.data/data/lib/libd.so"] = d = project.library("libd.so", needs=[a])
    project.program("p-1.data/data/bin/tool", needs=[d])
    project.extension(needs=[d, a])
    installed = project.install(project.repair(wheel=project.wheel(f"{PYTHON}-abi3-linux_{ARCH}"))["path"])
    assert (installed.value(), run(installed.folder / "bin/tool", env={}).stdout) == (15, "8 0")
    assert len(installed.mapped("import p.e", "liba-")) == 1


def test_a_path_that_depends_on_the_python_version_is_written_only_if_the_tag_fixes_it(project):
    project.files["p/liba.so"] = a = project.library("liba.so")
    project.program("p-1.data/data/bin/tool", needs=[a])
    assert project.repair(wheel=project.wheel(f"py3-none-linux_{ARCH}"), expect=1)["codes"] == [
        "unreachable-library"
    ]
    assert run(project.install(project.repair()["path"]).folder / "bin/tool", env={}).stdout == "1 0"


@pytest.mark.parametrize("stored_as", ["links", "copies"])
def test_second_names_of_a_library_load_one_copy(project, stored_as):
    real = project.library("liba.so.1.2", soname="liba.so.1", code="int calls;", value="++calls")
    project.files["p/liba.so.1.2"] = real
    project.files["p/liba.so.1"] = Link("liba.so.1.2") if stored_as == "links" else real
    project.files["p/liba.so"] = Link("liba.so.1") if stored_as == "links" else real
    project.extension(needs=[real], rpath="$ORIGIN")
    wheel = project.repair()["path"]
    assert project.repair("-w", "again", wheel=wheel)["path"].read_bytes() == wheel.read_bytes()
    installed = project.install(wheel)
    calls = [
        f"ctypes.CDLL('{installed.site}/p/{name}').a_value()"
        for name in ("liba.so", "liba.so.1", "liba.so.1.2")
    ]
    assert installed.run(f"import ctypes, p.e; print(p.e.value(), {', '.join(calls)})").stdout == "1 2 3 4\n"


def test_other_links_become_what_they_point_to(project):
    project.extension()
    project.files |= {"p/data/x.txt": "text", "p/x.txt": Link("alias/x.txt"), "p/alias": Link("../p/data")}
    found = members(project.repair()["path"])
    assert found["p/x.txt"] == found["p/alias/x.txt"] == b"text"
    project.files |= {"p/out": Link("/etc/passwd"), "p/loop": Link("loop"), "p/up": Link("../../x")}
    assert project.repair(expect=1)["codes"] == ["broken-link"] * 3


def test_the_driver_is_never_bundled(project):
    driver = project.library("libcuda.so.1", code="int cuInit(void) { return 0; }")
    project.extension("p/e.so", "-xnone", driver, code="int cuInit(void);", value="cuInit()")
    report = project.repair(env={"LD_LIBRARY_PATH": project.lib})
    assert report["bundled"] == []
    assert {library["name"]: library["origin"] for library in report["linked"]}["libcuda.so.1"] == "driver"
    assert project.repair("--include", project.lib / "libcuda.so.1", expect=1)["codes"] == ["include-failed"]


def test_exclude_leaves_a_library_and_all_below_it(project):
    project.extension(needs=[project.library("libx.so.5", needs=[project.library("libb.so")])])
    report = project.repair("--exclude", "libx.so.*")
    assert report["bundled"] == []
    assert [(f["severity"], f["code"]) for f in report["findings"]] == [("note", "build-path")]
    assert dynamic(extract(report["path"], "e.so"), "NEEDED")[0] == "libx.so.5"
    (finding,) = (
        f for f in project.repair("--exclude", "libx.so")["findings"] if f["code"] == "pattern-unmatched"
    )
    assert "--exclude libx.so " in finding["cause"]
    assert "libx.so.5" in finding["fix"]


@pytest.mark.parametrize("name", ["libpython3.11.so.1.0", "libpython3.14t.so.1.0", "libpython3.so"])
def test_libpython_is_dropped(project, name):
    project.library(name)
    project.extension("p/e.so", f"-L{project.lib}", f"-l:{name}", value=4)
    report = project.repair()
    assert (report["bundled"], report["codes"]) == ([], ["libpython"])
    assert name not in dynamic(extract(report["path"], "e.so"), "NEEDED")
    assert project.install(report["path"]).value() == 4


@pytest.mark.parametrize("is_also_linked", [False, True])
def test_include_makes_a_bare_name_work_for_dlopen(project, is_also_linked):
    real = project.library(
        "libnum.so.1", needs=[project.library("libb.so", value=0)], code="int n;", value="++n"
    )
    (project.lib / "libnum.so").symlink_to(real.name)
    needs = [real] if is_also_linked else []
    project.extension(
        code=DLOPEN, value='opened("libnum.so", "num_value")', needs=needs, rpath=str(project.lib)
    )
    wheel = project.repair("--include", "libnum.so")["path"]
    installed = project.install(wheel)
    assert installed.value() == (1 + 2 if is_also_linked else 1)
    assert (
        project.repair("--include", "libnum.so", "-w", "again", wheel=wheel)["path"].read_bytes()
        == wheel.read_bytes()
    )


def test_include_ships_files_folders_and_programs(project):
    project.extension()
    tool = project.program("tool", needs=[project.library("liba.so")])
    del project.files["tool"]
    (project.build / "kernels/deep").mkdir(parents=True)
    (project.build / "kernels/deep/k.dat").write_text("k")
    (project.build / "x.json").write_text("{}")
    items = [
        "kernels=p/share",
        "kernels",
        "x.json=p/y.json",
        "x.json=p/config",
        "bin/tool=p/bin/",
        "lib/liba.so=p/lib",
    ]
    wheel = project.repair(*(f"--include={project.build}/{item}" for item in items))["path"]
    expected = {
        "p/share/deep/k.dat",
        "p.libs/kernels/deep/k.dat",
        "p/y.json",
        "p/config/x.json",
        "p/lib/liba.so",
    }
    assert expected <= members(wheel).keys()
    clash = project.repair(f"--include={project.build}/x.json=p/e.so/", "--include=libabsent.so", expect=1)
    assert sorted(clash["codes"]) == ["include-failed", "name-clash"]
    assert run(project.install(wheel).site / "p/bin" / tool.name, env={}).stdout == "1 0"


def test_every_missing_library_is_reported_with_its_chain(project):
    b, c = project.library("libb.so"), project.library("libx.so")
    project.extension(needs=[project.library("liba.so", needs=[b]), c])
    b.unlink()
    c.unlink()
    done = manywheel("repair", project.wheel(), expect=1)
    assert "p/e.so: needs libx.so" in done.stderr
    assert (
        f"needs libb.so, which is neither in the wheel nor on this machine\n"
        f"    reached by p/e.so -> {project.lib}/liba.so" in done.stderr
    )
    assert not (project.root / "wheelhouse").exists()


def test_a_dry_run_prints_the_plan_that_then_runs(project):
    project.extension(needs=[project.library("liba.so")])
    assert "edit     p/e.so: liba.so -> liba-" in manywheel("repair", project.wheel(), "--dry-run").stdout
    planned = project.repair("--dry-run")
    assert not (project.root / "wheelhouse").exists()
    done = project.repair()
    assert json.dumps({**planned, "size": done["size"]}, default=str) == json.dumps(done, default=str)


def test_a_program_is_walked_before_a_plugin_that_shares_its_library(project):
    """The library's own dependency is found only through the program's RPATH."""
    own = project.build / "own"
    shared = project.library("liba.so", needs=[project.library("libb.so")], rpath="", folder=own)
    project.files["p/liba.so"] = shared
    project.files["p/plugin.so"] = project.library("plugin.so", needs=[shared], rpath="$ORIGIN", folder=own)
    project.program("p/tool", "-Wl,--disable-new-dtags", needs=[shared], rpath=f"$ORIGIN:{project.lib}")
    assert [library["name"] for library in project.repair()["bundled"]] == ["libb.so"]
