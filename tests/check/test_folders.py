"""A whole dist/ folder: sdists, other platforms' wheels, files compared with each other, and the report."""

import gzip
import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from manywheel import api
from tests.support.archives import PKG_INFO, PYPROJECT, pip_install, sdist
from tests.support.project import ARCH, PYTHON, Installed, Project
from tests.support.tools import manywheel, manywheel_json, run

ANY, LINUX = "py3-none-any", f"{PYTHON}-{PYTHON}-manylinux_2_36_{ARCH}"


def special(kind, target=""):
    member = tarfile.TarInfo()
    member.type, member.linkname = kind, target
    return member


def test_a_folder_of_linux_wheels_other_wheels_and_an_sdist_passes(project):
    project.files["p/e.cp311-win_amd64.pyd"] = b"MZ"
    project.wheel("cp311-cp311-win_amd64")
    project.files = {"p/__init__.py": "", "p/e.cpython-311-darwin.so": b"\xcf\xfa\xed\xfe"}
    project.wheel("cp311-cp311-macosx_11_0_arm64")
    project.files = {"p/__init__.py": ""}
    project.extension()
    project.wheel(LINUX)
    assert pip_install(sdist()) == ["p/__init__.py"]
    Path("dist/.gitignore").touch()
    Path("dist/notes.txt").touch()
    done = manywheel("check", "dist", "--strict")
    assert len(re.findall(r"^dist/\S+: check passed$", done.stdout, re.MULTILINE)) == 4
    assert done.stdout.count("not examined, since they are not for Linux") == 2
    assert re.findall(r"\w+\[.*", done.stderr) == [
        "note[file-skipped] dist/: only wheels and .tar.gz files are taken, and not notes.txt"
    ]
    assert [(r.input.parent.name, r.ok) for r in api.check("dist", pypi=True)] == [("dist", True)] * 4


@pytest.mark.parametrize("command", ["check", "repair", "show", "preflight"])
def test_a_glob_that_matched_nothing_says_so(command):
    Path("dist").mkdir()
    assert "dist/ has no wheel" in manywheel(command, "dist/*.whl", expect=2).stderr
    assert "gone/ has no wheel, and does not exist" in manywheel(command, "gone/*.whl", expect=2).stderr


def test_an_empty_folder_does_not_pass():
    Path("dist").mkdir()
    assert "has no wheel and no sdist" in manywheel("check", "dist", expect=2).stderr


def test_other_platforms_wheels_are_checked_for_metadata_and_names(project, check):
    project.files |= {"p/e.cp310-win_amd64.pyd": b"MZ", "tests/__init__.py": ""}
    project.extension("p/linux.so")
    assert check("--cuda-arch=9.0", tag="cp311-cp311-win_amd64", metadata="Requires-Dist: x >\n")["seen"] == [
        "error bad-requirement",
        "error wrong-python p/e.cp310-win_amd64.pyd",
        "warning foreign-binary p/linux.so",
        "warning stray-files tests/__init__.py",
    ]


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        ({"pyproject.toml": None}, "error bad-sdist"),
        ({"pyproject.toml": "[project"}, "error bad-sdist p-1/pyproject.toml"),
        ({"pyproject.toml": "\ufeff" + PYPROJECT}, "error bad-sdist p-1/pyproject.toml"),
        ({"pyproject.toml": "[build-system]"}, "error bad-sdist p-1/pyproject.toml"),
        (
            {"pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["gone"]'},
            "error bad-sdist p-1/pyproject.toml",
        ),
        ({"../../outside": ""}, "error bad-member-name ../outside"),
        ({"link": special(tarfile.SYMTYPE, "/etc/hostname")}, "error bad-member-name p-1/link"),
        ({"pipe": special(tarfile.FIFOTYPE)}, "error bad-member-name p-1/pipe"),
    ],
    ids=[
        "no build file",
        "bad TOML",
        "byte-order mark",
        "no requires",
        "no backend",
        "outside",
        "link",
        "pipe",
    ],
)
def test_an_sdist_that_pip_refuses_is_an_error(check, files, seen):
    assert pip_install(sdist(files)) is None
    assert check(wheel=sdist(files))["seen"] == [seen]


def test_an_sdist_that_builds_another_version_is_an_error(check):
    path = sdist({"pyproject.toml": PYPROJECT.replace('"1"', '"2"')})
    assert pip_install("--no-index", "--find-links=dist", "p==1") is None
    assert check(wheel=path)["seen"] == ["error metadata-mismatch p-1/pyproject.toml"]
    path = sdist({"pyproject.toml": PYPROJECT.replace('"1"', '"1.0"')})
    assert pip_install("--no-index", "--find-links=dist", "p==1") == ["p/__init__.py"]
    assert check(wheel=path)["seen"] == []


def test_an_sdists_metadata_is_checked(check):
    linked = {"real.toml": PYPROJECT, "pyproject.toml": special(tarfile.SYMTYPE, "real.toml")}
    assert check(wheel=sdist(linked))["seen"] == []
    in_tree = PYPROJECT.replace("[project]", 'backend-path = ["."]\n[project]')
    assert check(wheel=sdist({"pyproject.toml": in_tree}))["seen"] == []
    assert check(wheel=sdist({"link": special(tarfile.SYMTYPE, "p/__init__.py")}))["seen"] == []
    assert check(wheel=sdist(name="p-2.tar.gz"))["seen"] == ["error metadata-mismatch"]
    assert check(wheel=sdist({"PKG-INFO": f"{PKG_INFO}Requires-Dist: x >\n"}))["seen"] == [
        "error bad-requirement"
    ]
    assert check("--max-size=10", wheel=sdist())["seen"] == ["error over-budget"]
    with_readme = {"pyproject.toml": f'{PYPROJECT}readme = "README.md"\n'}
    assert check(wheel=sdist(with_readme))["seen"] == ["warning bad-sdist p-1/pyproject.toml"]
    assert check(wheel=sdist(with_readme | {"README.md": ""}))["seen"] == []


@pytest.mark.parametrize(
    "fault", ["cut off", "bad CRC", "not gzip", "not tar", "no PKG-INFO", "no top folder"]
)
def test_a_file_that_is_no_whole_sdist_is_refused(fault):
    path = sdist(
        {"PKG-INFO": None} if fault == "no PKG-INFO" else {}, top="" if fault == "no top folder" else "p-1/"
    )
    data = path.read_bytes()
    damaged = {
        "cut off": data[:-9],
        "bad CRC": data[:-8] + bytes(8),
        "not gzip": b"text",
        "not tar": gzip.compress(b"x"),
    }
    path.write_bytes(damaged.get(fault, data))
    (report,) = manywheel_json("check", path, expect=2)["wheels"]
    assert [f["code"] for f in report["findings"]] == ["bad-archive" if fault in damaged else "bad-sdist"]


@pytest.mark.parametrize(
    ("limit", "files"),
    [
        ("members=3", {"a": "", "b": ""}),
        ("unpacked-size=50000", {"a": "x" * 60_000}),
        ("metadata-size=20000", {"x" * 30_000: ""}),
        ("metadata-size=20000", {"PKG-INFO": PKG_INFO + "\n" * 30_000}),
    ],
    ids=["members", "size", "header", "metadata"],
)
def test_an_sdist_over_a_limit_is_refused(limit, files):
    said = manywheel("check", sdist(files), "--limit", limit, expect=2).stderr
    assert f"the limit {limit.partition('=')[0]} is" in said
    manywheel("check", sdist(files))


def test_an_sdist_with_a_requirement_that_its_wheel_lacks_is_a_warning(project, check):
    wheel = project.wheel(ANY, "Requires-Dist: added-by-repair\n")
    assert check(wheel=sdist(), after=[wheel])["seen"] == []
    requiring = f"{PKG_INFO}Requires-Dist: numpy\n"
    for first, second in ((wheel, sdist({"PKG-INFO": requiring})), (Path("dist/p-1.tar.gz"), wheel)):
        assert check(wheel=second, after=[first])["seen"] == ["warning wheels-disagree"]
    assert (
        check(wheel=sdist({"PKG-INFO": f"{requiring}Dynamic: requires-dist\n"}), after=[wheel])["seen"] == []
    )


def test_a_python_whose_wheel_lacks_an_extension_is_a_warning(project, check):
    without = project.wheel(f"cp39-cp39-manylinux_2_36_{ARCH}")
    project.extension()
    report = check(after=[without])
    assert report["seen"] == ["warning wheels-disagree"]
    assert f"{without.name} lacks the extension module p.e" in report["text"]
    assert check(after=[project.wheel(f"cp39-cp39-manylinux_2_36_{ARCH}")])["seen"] == []


def test_a_platform_whose_wheel_has_no_extension_is_a_warning(project, check):
    without = project.wheel("cp311-cp311-win_amd64")
    fallback = project.wheel(ANY)
    project.extension()
    assert check(after=[without])["seen"] == ["warning wheels-disagree"]
    assert check(after=[fallback])["seen"] == []


def test_repair_says_that_an_sdist_is_no_wheel():
    assert "as an sdist is" in manywheel("repair", sdist(), expect=2).stderr


def test_two_projects_that_write_one_path_are_an_error(project, check, tmp_path):
    other = Project(tmp_path, "q")
    project.files |= {"shared/__init__.py": "", "shared/util.py": "OWNER = 'p'"}
    other.files |= {"shared/__init__.py": "", "q-1.data/purelib/shared/util.py": "OWNER = 'q'"}
    pip_install(other.wheel(ANY), project.wheel(ANY))
    assert next(Path("by-pip").rglob("util.py")).read_text() == "OWNER = 'p'"
    assert check(tag=ANY, after=[other.wheel(ANY)])["seen"] == ["error path-clash shared/util.py"]
    assert check(tag=LINUX, after=[other.wheel("py3-none-win_amd64")])["seen"] == []
    assert check(tag=LINUX, after=[other.wheel(f"cp39-cp39-manylinux_2_36_{ARCH}")])["seen"] == []


def test_a_command_of_two_projects_clashes_and_a_header_does_not(project, check, tmp_path):
    other = Project(tmp_path, "q")
    for each in (project, other):
        each.files[f"{each.name}-1.data/headers/api.h"] = each.name
    assert check(tag=ANY, after=[other.wheel(ANY)])["seen"] == []
    for each in (project, other):
        each.files[f"{each.name}-1.dist-info/entry_points.txt"] = f"[console_scripts]\ngo = {each.name}:main"
    pip_install(other.wheel(ANY), project.wheel(ANY))
    assert len(list(Path("by-pip").rglob("api.h"))) == 2
    assert "from q " not in Path("by-pip/bin/go").read_text()
    assert check(tag=ANY, after=[other.wheel(ANY)])["seen"] == ["error path-clash bin/go"]


def test_two_builds_of_one_package_under_two_names_are_only_a_note(project, check, tmp_path):
    other = Project(tmp_path, "p_cu130")
    other.files = {"p/__init__.py": "GPU = True"}
    assert check(tag=ANY, after=[other.wheel(ANY)])["seen"] == ["note path-clash"]
    requiring = other.wheel(ANY, "Requires-Dist: p\n")
    assert check(tag=ANY, after=[requiring])["seen"] == ["error path-clash p/__init__.py"]


def test_two_projects_with_different_libraries_of_one_soname_are_a_warning(project, check, tmp_path):
    other = Project(tmp_path, "q")
    for each, value in ((project, 1), (other, 2)):
        library = each.files[f"{each.name}/libcore.so"] = each.library("libcore.so", value=value)
        each.extension(needs=[library], rpath="$ORIGIN")
    installed = Installed(tmp_path / "env", project.wheel(), other.wheel())
    assert installed.run("import p.e, q.e; print(q.e.value())").stdout == "1\n"
    assert check(after=[other.wheel(LINUX)])["seen"] == ["warning shared-soname p/libcore.so"]

    repaired = []
    for each in (project, other):  # the fix
        library = each.files.pop(f"{each.name}/libcore.so")
        each.extension(needs=[library])
        repaired.append(each.repair()["path"])
    assert check(wheel=repaired[0], after=repaired[1:])["seen"] == []
    assert Installed(tmp_path / "env", *repaired).run("import p.e, q.e; print(q.e.value())").stdout == "2\n"


def test_one_cause_is_one_finding_and_the_most_serious_comes_first(project):
    missing = project.library("libgone.so.1")
    for name in "abcd":
        project.extension(f"p/{name}.so", needs=[missing], rpath=f"/build/{name}")
    project.files["README.md"] = ""
    wheel = project.wheel(LINUX)
    findings = manywheel_json("check", wheel, expect=1)["wheels"][0]["findings"]
    assert [(f["code"], len(f.get("also", ()))) for f in findings if f["code"] != "symbols-not-checked"] == [
        ("missing-library", 3),
        ("build-path", 3),
        ("stray-files", 0),
    ]
    said = manywheel("check", wheel, expect=1).stderr
    assert re.findall(r"^(\w+)\[", said, re.MULTILINE) == ["error", "warning", "note", "note"]
    assert "    also in p/b.so, p/c.so and 1 more\n" in said
    assert "also p/d.so: looks for libraries in /build/d" in manywheel("check", wheel, "-v", expect=1).stderr

    (report,) = api.check(wheel, ignore=["missing-library:p/a.so", "build-path"])
    assert [each.file for each in report.findings[0].for_each_file()] == ["p/b.so", "p/c.so", "p/d.so"]


def test_strict_fails_on_any_warning_that_is_not_ignored(project):
    project.files["tests/__init__.py"] = ""
    wheel = project.wheel(ANY)
    manywheel("check", wheel)
    assert "check FAILED (1 warning)" in manywheel("check", wheel, "--strict", expect=1).stdout
    manywheel("check", wheel, "--strict", "--ignore=stray-files")
    manywheel("check", wheel, "--strict", "--ignore=stray-files", "--ignore=bytecode", expect=1)
    assert not api.check(wheel, strict=True, ignore=["stray-files", "bytecode"])[0].ok


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_wheel_in_a_folder_with_a_semicolon_and_a_hash_passes_with_stderr_closed(project, installer):
    project.extension()
    Path("a; b #c %41").mkdir()
    wheel = shutil.copy(project.wheel(LINUX), "a; b #c %41")
    for command in (["check"], ["show"], ["repair"], ["preflight", "--installer", installer]):
        done = run(
            "sh", "-c", '"$@" 2>&-', "sh", sys.executable, "-m", "manywheel", *command, wheel, "--json"
        )
        assert json.loads(done.stdout)["exit_code"] == 0
