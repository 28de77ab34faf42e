"""`manywheel show`. tests/agreement compares its predictions with repair and with the real loader."""

from tests.support import providers
from tests.support.project import ARCH
from tests.support.tools import manywheel, manywheel_json

GETRANDOM = {"code": "#include <sys/random.h>", "value": "getrandom(0, 0, 0)"}


def test_the_tree_has_each_origin_and_the_tag_has_its_reason(project, tmp_path):
    q = providers.provider(project.root, "q", "1.0", {"q/lib/libq.so.1": {}})
    project.files["p/libown.so"] = own = project.library("libown.so")
    outer = project.library("liba.so", needs=[project.library("libb.so", **GETRANDOM)])
    project.extension(needs=[own, outer, q.lib / "libq.so.1", project.library("libx.so")])
    flags = ["--provider", "q", "--python", providers.environment(project.root, q).python]
    lines = manywheel("show", project.wheel(), *flags, "--exclude", "libx.so").stdout.splitlines()
    tree = [line.replace("`--", "|--") for line in lines[2 : lines.index("", 2)] if "[system]" not in line]
    assert tree == [
        "p/e.so",
        "|-- libown.so  [wheel] p/libown.so",
        f"|-- liba.so  [host] {outer}, which repair bundles",
        f"|   |-- libb.so  [host] {project.lib / 'libb.so'}, which repair bundles",
        "|-- libq.so.1  [provider] q 1.0, in q/lib",
        "|-- libx.so  [excluded] left to the user's machine",
    ]
    assert f"Repair would tag it manylinux_2_26_{ARCH}." in lines
    assert f"{project.lib / 'libb.so'} needs getrandom@GLIBC_2.25 from libc.so.6" in lines[-1]
    assert not (tmp_path / "wheelhouse").exists()


def test_json_names_the_symbols_that_decide_the_tag(project):
    project.extension(**GETRANDOM)
    (report,) = manywheel_json("show", project.wheel())["wheels"]
    assert report["tag"] == report["best_tag"] == f"manylinux_2_26_{ARCH}"
    assert report["decided_by"] == [
        {
            "rules_out": f"manylinux_2_24_{ARCH}",
            "code": "symbol-too-new",
            "file": "p/e.so",
            "library": "libc.so.6",
            "version": "GLIBC_2.25",
            "symbols": ["getrandom"],
        }
    ]


def test_a_wheel_that_repair_would_refuse_is_still_described(project):
    project.extension(needs=[project.library("libgone.so")])
    (project.lib / "libgone.so").unlink()
    done = manywheel("show", project.wheel())
    assert "libgone.so  [missing]" in done.stdout
    assert "Repair would refuse it" in done.stdout
    assert "at best" in done.stdout
    assert "error[missing-library]" in done.stderr


def test_a_pure_wheel_and_a_file_that_is_no_wheel(project, tmp_path):
    assert "no binaries" in manywheel("show", project.wheel("py3-none-any")).stdout
    (tmp_path / "x-1-py3-none-any.whl").write_text("text")
    assert "error[" in manywheel("show", tmp_path / "x-1-py3-none-any.whl", expect=2).stderr


def test_a_damaged_module_is_not_taken_for_no_binary(project):
    project.files["p/e.so"] = project.extension().read_bytes()[:3000]
    done = manywheel("show", project.wheel())
    assert "Repair would refuse it" in done.stdout
    assert "error[damaged-elf]" in done.stderr


def test_a_library_that_is_met_twice_is_expanded_once_and_an_untrue_tag_is_named(project):
    shared = project.library("libb.so", **GETRANDOM)
    project.extension(needs=[project.library("liba.so", needs=[shared]), shared])
    done = manywheel("show", project.wheel(f"py3-none-manylinux1_{ARCH}"))
    assert [line.endswith("(*)") for line in done.stdout.splitlines() if "- libb.so" in line] == [True, False]
    assert "warning[untrue-tag]" in done.stderr
