import pytest

from tests.support.archives import auditwheel
from tests.support.project import ARCH, PYTHON, members
from tests.support.tools import manywheel, run

pytestmark = pytest.mark.skipif(ARCH != "x86_64", reason="the expected tags are those of x86_64")


def calling(function):
    return f"void {function}(void); void (*use_{function})(void) = {function};"


@pytest.mark.parametrize(
    ("function", "link", "flags", "env", "best"),
    [
        ("puts", [], [], {}, "manylinux_2_5"),
        ("clock_gettime", [], [], {}, "manylinux_2_17"),
        ("getrandom", [], [], {}, "manylinux_2_26"),
        ("dlopen", [], [], {}, "manylinux_2_34"),
        ("puts", ["-lmvec"], [], {}, "manylinux_2_24"),
        ("_ZSt28__throw_bad_array_new_lengthv", ["-l:libstdc++.so.6"], [], {}, "manylinux_2_34"),
        ("puts", [], ["--plat", "manylinux_2_28_x86_64"], {}, "manylinux_2_5"),
        ("puts", [], ["--plat", "manylinux2014_x86_64", "--only-plat"], {}, "manylinux_2_17"),
        ("getrandom", [], [], {"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"}, "manylinux_2_26"),
        ("puts", [], ["--no-update-tags"], {}, "linux"),
    ],
)
def test_the_same_tags_as_auditwheel(project, function, link, flags, env, best):
    project.extension(needs=[project.library("liba.so", "-fno-builtin", *link, code=calling(function))])
    ours = project.repair(*flags, env=env)["path"]
    theirs = auditwheel(project, project.wheel(), *flags, env=env)
    assert ours.name == theirs.name
    assert f"{best}_x86_64" in ours.name
    assert members(ours).keys() == {name for name in members(theirs) if not name.endswith("/")} | {
        "p-1.dist-info/sboms/manywheel.cdx.json"
    }
    tags = [
        {line for line in members(w)["p-1.dist-info/WHEEL"].splitlines() if b"Tag" in line}
        for w in (ours, theirs)
    ]
    assert tags[0] == tags[1]


def test_an_unmet_plat_names_the_file_symbol_chain_and_fix(project):
    b = project.library("libb.so", code=calling("getrandom"))
    project.extension(needs=[project.library("liba.so", needs=[b])])
    message = manywheel("repair", project.wheel(), "--plat", "manylinux2014_x86_64", expect=1).stderr
    assert f"{b}: needs getrandom@GLIBC_2.25 from libc.so.6" in message
    assert f"reached by p/e.so -> {project.lib}/liba.so -> {b}" in message
    assert "repair in an image that is as old as manylinux_2_17_x86_64" in message
    assert "--plat manylinux_2_26_x86_64" in message


def test_a_higher_isa_level_is_refused_for_a_baseline_tag(project):
    project.extension("p/e.so", "-march=x86-64-v3", "-mneeded")
    (finding,) = project.repair(expect=1)["findings"]
    assert (finding["code"], finding["file"]) == ("isa-level", "p/e.so")
    assert "x86-64-v3" in finding["cause"]
    assert "manylinux_2_5_x86_64" in project.repair("--disable-isa-ext-check")["platforms"]


def test_a_private_symbol_of_a_promised_library_is_refused(project):
    project.extension(
        needs=[project.library("libz.so.1", code="void z_errmsg(void) {}")], code=calling("z_errmsg")
    )
    report = project.repair("--plat", "manylinux_2_28_x86_64", expect=1)
    assert report["codes"] == ["system-copy-used", "symbol-forbidden"]


def test_packed_relocations_need_glibc_2_36_even_without_the_marker(project):
    project.extension(
        "p/e.so", "-nostdlib", "-Wl,-z,pack-relative-relocs", needs=[project.library("liba.so")]
    )
    assert b"GLIBC_ABI_DT_RELR" not in project.files["p/e.so"].read_bytes()
    assert project.repair()["platforms"] == ["manylinux_2_36_x86_64"]


def test_an_untrue_tag_is_dropped_and_a_true_one_kept(project):
    project.extension(code=calling("getrandom"))
    report = project.repair(
        wheel=project.wheel(f"{PYTHON}-{PYTHON}-manylinux2014_x86_64.manylinux_2_29_x86_64")
    )
    assert report["platforms"] == ["manylinux_2_26_x86_64", "manylinux_2_29_x86_64"]
    assert report["codes"] == ["untrue-tag"]


def test_musl(project):
    project.cc = "musl-gcc"
    project.program("p/run", needs=[project.library("liba.so", value=9)])
    report = project.repair(wheel=project.wheel("py3-none-linux_x86_64"))
    assert (report["platforms"], len(report["bundled"])) == (["musllinux_1_2_x86_64"], 1)
    assert project.repair("--plat", "musllinux_1_1_x86_64")["platforms"] == ["musllinux_1_1_x86_64"]
    assert project.repair("--plat", "manylinux_2_34_x86_64", expect=2)["codes"] == ["usage"]
    plain = project.repair("--plat", "linux_x86_64", wheel=project.wheel("py3-none-linux_x86_64"))
    assert run(project.install(plain["path"]).site / "p/run", env={}).stdout == "9 0"


@pytest.mark.parametrize("plat", ["manylinux_2_28_aarch64", "musllinux_1_2_x86_64"])
def test_a_plat_that_cannot_apply_lists_those_that_can(project, plat):
    project.extension()
    assert "manylinux_2_28_x86_64" in project.repair("--plat", plat, expect=2)["findings"][0]["fix"]


def test_binaries_in_a_wheel_that_calls_itself_pure(project):
    project.files["p/liba.so"] = project.library("liba.so")
    wheel = project.repair(wheel=project.wheel("py3-none-any", purelib=True))["path"]
    assert wheel.name == "p-1-py3-none-manylinux1_x86_64.manylinux_2_5_x86_64.whl"
    assert b"Root-Is-Purelib: false" in members(wheel)["p-1.dist-info/WHEEL"]


def test_a_pure_wheel_passes_only_when_allowed(project):
    wheel = project.wheel("py3-none-any", purelib=True)
    assert project.repair(wheel=wheel, expect=1)["codes"] == ["pure-wheel"]
    env = {"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"}
    output = project.repair("--allow-pure-python-wheel", wheel=wheel, env=env)["path"]
    assert output.name == wheel.name
    assert members(output)["p-1.dist-info/WHEEL"] == members(wheel)["p-1.dist-info/WHEEL"]


def test_a_static_program_keeps_its_tags_for_both_c_libraries(project):
    project.program("p-1.data/scripts/run", "-static")
    tags = ["manylinux1_x86_64", "manylinux_2_5_x86_64", "musllinux_1_1_x86_64"]
    wheel = project.wheel(f"py3-none-{'.'.join(tags)}")
    for flags in ([], ["--plat", tags[-1]]):
        report = project.repair(*flags, wheel=wheel)
        assert (report["platforms"], report["codes"]) == (tags, [])
